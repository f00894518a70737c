# The paper's FPN, except that it learns its own proposals.
_base_ = ["mmdet::_base_/models/faster-rcnn_r50_fpn.py", "../../_base_/paper_recipe.py"]

image_scale = (1000, 800)
model = dict(
    type="RelationDetector",
    base="FasterRCNN",
    fast=True,
    data_preprocessor=dict(mean=[103.53, 116.28, 123.675], std=[1.0, 1.0, 1.0], bgr_to_rgb=False),
    backbone=dict(
        style="caffe",
        norm_cfg=dict(requires_grad=False),
        init_cfg=dict(checkpoint="open-mmlab://detectron2/resnet50_caffe"),
    ),
    roi_head=dict(
        type="RelationRoIHead",
        bbox_roi_extractor=dict(
            _delete_=True, type="PaperRoIExtractor", out_channels=256, featmap_strides=[4, 8, 16, 32]
        ),
        bbox_head=dict(reg_class_agnostic=True, loss_bbox=dict(type="SmoothL1Loss")),
    ),
    train_cfg=dict(rcnn=dict(sampler=None, num_hard=512)),
    test_cfg=dict(rcnn=dict(score_thr=1e-3)),
)
optim_wrapper = dict(optimizer=dict(lr=0.005))
