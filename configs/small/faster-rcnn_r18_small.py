# The baseline: a Faster R-CNN that trains in minutes on a laptop's CPU.
_base_ = ["mmdet::_base_/models/faster-rcnn_r50_fpn.py", "../_base_/small_schedule.py"]

image_scale = (384, 384)
model = dict(
    type="RelationDetector",
    base="FasterRCNN",
    fast=True,
    backbone=dict(
        depth=18, out_indices=(1, 2, 3), init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet18.tv_in1k")
    ),
    neck=dict(in_channels=[128, 256, 512], out_channels=64, num_outs=4),
    rpn_head=dict(
        in_channels=64,
        feat_channels=64,
        anchor_generator=dict(scales=[3, 4.25], ratios=[0.2, 0.5, 1.0, 2.0], strides=[8, 16, 32, 64]),
    ),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=64, featmap_strides=[8, 16, 32], finest_scale=64),
        bbox_head=dict(in_channels=64, fc_out_channels=512, reg_class_agnostic=True),
    ),
    train_cfg=dict(rpn_proposal=dict(nms_pre=400, max_per_img=300), rcnn=dict(sampler=dict(num=256, pos_fraction=0.5))),
    test_cfg=dict(rpn=dict(nms_pre=400, max_per_img=300)),
)
