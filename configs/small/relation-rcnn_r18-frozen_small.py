# For few photos of many classes. Training the backbone on those erases more of ImageNet than it learns.
_base_ = "./relation-rcnn_r18_small.py"

model = dict(
    backbone=dict(frozen_stages=4),
    neck=dict(out_channels=128),
    rpn_head=dict(in_channels=128),
    roi_head=dict(bbox_roi_extractor=dict(out_channels=128), bbox_head=dict(in_channels=128)),
    test_cfg=dict(rcnn=dict(score_thr=0.005)),  # Rare classes seldom reach 0.05.
)
train_cfg = dict(max_epochs=6)
