# A one-stage baseline that trains in minutes on a laptop's CPU.
_base_ = "../_base_/small_schedule.py"

image_scale = (384, 384)
model = dict(
    type="RelationDetector",
    base="FCOS",
    fast=True,
    data_preprocessor=dict(
        type="DetDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        pad_size_divisor=32,
    ),
    backbone=dict(
        type="ResNet",
        depth=18,
        out_indices=(1, 2, 3),
        frozen_stages=1,
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet18.tv_in1k"),
    ),
    neck=dict(type="FPN", in_channels=[128, 256, 512], out_channels=64, num_outs=4, add_extra_convs="on_output"),
    bbox_head=dict(
        type="FCOSHead",
        num_classes=80,
        in_channels=64,
        feat_channels=64,
        stacked_convs=2,
        norm_cfg=dict(type="GN", num_groups=8),
        strides=[8, 16, 32, 64],
        regress_ranges=((-1, 48), (48, 96), (96, 192), (192, 1e8)),
        center_sampling=True,
        norm_on_bbox=True,
        centerness_on_reg=True,
        loss_bbox=dict(type="GIoULoss"),
    ),
    test_cfg=dict(nms_pre=1000, score_thr=0.05, nms=dict(type="nms", iou_threshold=0.6), max_per_img=100),
)
