# The baseline with relation necks and jointly trained learned NMS.
_base_ = "./faster-rcnn_r18_small.py"

model = dict(
    roi_head=dict(type="RelationRoIHead", neck=dict(type="RelationNeck", num_heads=8)),
    post_processor=dict(type="LearnedNMS", key_channels=256, num_heads=8, num_candidates=300, candidate_thr=0.01),
    train_cfg=dict(rcnn=dict(sampler=None, num_hard=128)),
)
