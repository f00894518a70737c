# A trained detector's RoI head, with a relation neck: mmrel train relation-neck --detector CHECKPOINT --data DIR
_base_ = ["../_base_/small_schedule.py", "../_base_/small_head_stage.py"]

# What changes in the detector's own head.
model = dict(roi_head=dict(neck=_base_.relation_neck))
stages = dict(roi_head=_base_.head_stage)
compare_heads = True
