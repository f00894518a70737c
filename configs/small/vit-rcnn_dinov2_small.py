# What `mmrel train --data DIR` starts from. It fits `image_scale`, `views.size`, the anchors and the schedule to DIR.
_base_ = ["../_base_/small_schedule.py", "../_base_/timed_stage.py", "../_base_/small_learned_nms.py"]

image_scale = (448, 448)
proposals = dict(nms_pre=200, score_thr=0.0, min_bbox_size=0, nms=dict(type="nms", iou_threshold=0.8))
model = dict(
    type="RelationDetector",
    base="ViTRCNN",
    data_preprocessor=dict(
        type="DetDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        pad_size_divisor=32,
    ),
    backbone=dict(type="FrozenDINOv2", init_cfg=dict(type="Pretrained", checkpoint="hf://facebook/dinov2-small")),
    num_patches=32,
    views=dict(size=(448, 448)),
    neck=dict(
        type="PixelTokenNeck",
        in_channels=3 * 384,
        channels=64,
        token_channels=256,
        raw_channels=384,
        channel_dropout=0.4,
    ),
    rpn_head=dict(
        type="GFLHead",  # It reads one map for each stride, and so leaves out the neck's fifth.
        in_channels=64,
        feat_channels=64,
        stacked_convs=1,
        norm_cfg=dict(type="GN", num_groups=8),
        reg_max=12,
        anchor_generator=dict(
            type="AnchorGenerator", ratios=[1.0], scales=[5], strides=[8, 16, 32, 64], center_offset=0.5
        ),
        loss_cls=dict(type="QualityFocalLoss", use_sigmoid=True),
        loss_bbox=dict(type="GIoULoss", loss_weight=2.0),
    ),
    roi_head=dict(
        type="QualityRoIHead",
        class_means=dict(type="ClassMeans", in_channels=384),
        second_look=True,
        bbox_roi_extractor=dict(type="TwoPartRoIExtractor", out_channels=64),
        bbox_head=dict(
            type="TwoPartBBoxHead",
            channels=64,
            token_channels=256,
            fc_out_channels=512,
            num_classes=80,
            reg_class_agnostic=True,
        ),
    ),
    train_cfg=dict(
        rpn=dict(assigner=dict(type="ATSSAssigner", topk=9, ignore_iof_thr=0.5), allowed_border=-1, pos_weight=-1),
        rpn_proposal=dict(proposals, nms_pre=128, max_per_img=64),
        rcnn=dict(num_jittered=32),
    ),
    test_cfg=dict(
        rpn=dict(proposals, nms_pre=400, max_per_img=150),
        rcnn=dict(score_thr=0.005, nms=dict(type="nms", iou_threshold=0.55), max_per_img=100),
    ),
    post_processor=dict(type="LearnedNMS"),
)
# The weights' mean over some 100 steps scores well at a high rate too. So validation can choose an early epoch, before
# the model has learned a small data set by heart.
# Not mmdet's own average, which would round the ViT's weights and so void the tokens that were kept.
average = dict(
    type="EMAHook", ema_type="MomentumAnnealingEMA", momentum=0.04, gamma=12, interval=4, update_buffers=True
)
stages = dict(
    detector=dict(
        _base_.timed_stage,
        optim_wrapper=dict(optimizer=dict(type="MuonAdamW", lr=1.5e-3)),
        custom_hooks=[average],
    ),
    post_processor=dict(_base_.learned_nms_stage, zooms=[(1.0, 1.0)]),  # Thinned tokens serve better, at no cost.
)
