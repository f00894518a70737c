# The paper's Faster R-CNN: one scale, a dilated last stage, and hard examples mined among all proposals.
_base_ = ["mmdet::_base_/models/faster-rcnn_r50-caffe-dc5.py", "../../_base_/paper_recipe.py"]

image_scale = (1000, 600)
proposals = dict(nms_pre=6000, max_per_img=300)
model = dict(
    type="RelationDetector",
    base="FasterRCNN",
    fast=True,
    backbone=dict(out_indices=(2, 3)),
    neck=dict(type="SingleScaleNeck", in_channels=2048, out_channels=256),
    rpn_head=dict(
        type="SingleScaleRPNHead",
        in_channels=1024,
        feat_channels=512,
        anchor_generator=dict(scales=[4, 8, 16, 32]),
        loss_bbox=dict(type="SmoothL1Loss", beta=1 / 9),
    ),
    roi_head=dict(
        type="RelationRoIHead",
        bbox_roi_extractor=dict(_delete_=True, type="PaperRoIExtractor", out_channels=256, featmap_strides=[16]),
        bbox_head=dict(in_channels=256, reg_class_agnostic=True, loss_bbox=dict(type="SmoothL1Loss")),
    ),
    train_cfg=dict(rpn_proposal=proposals, rcnn=dict(sampler=None, num_hard=128)),
    test_cfg=dict(rpn=proposals, rcnn=dict(score_thr=1e-3)),
)
