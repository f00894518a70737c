# For few photos of many classes, as relation-rcnn_r18-frozen_small.
_base_ = "./fcos_r18_small.py"

model = dict(
    backbone=dict(frozen_stages=4),
    neck=dict(out_channels=128),
    bbox_head=dict(in_channels=128, feat_channels=128, stacked_convs=1),
    test_cfg=dict(score_thr=0.02),
)
train_cfg = dict(max_epochs=4)
optim_wrapper = dict(optimizer=dict(lr=1e-3))
