# The baseline with relation necks, and then learned NMS on the frozen result.
_base_ = ["./faster-rcnn_r18_small.py", "../_base_/small_head_stage.py", "../_base_/small_learned_nms.py"]

proposals = dict(nms_pre=250, max_per_img=128)  # Attention costs the square of their number.
model = dict(
    roi_head=dict(type="RelationRoIHead", neck=_base_.relation_neck),
    train_cfg=dict(rpn_proposal=proposals, rcnn=dict(sampler=None, num_hard=128)),
    test_cfg=dict(rpn=proposals),
    post_processor=dict(type="LearnedNMS"),
)
stages = dict(detector=dict(), post_processor=_base_.learned_nms_stage)
