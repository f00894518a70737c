# The paper's duplicate removal on a frozen detector: mmrel train learned-nms-paper --detector CHECKPOINT --data DIR
_base_ = ["../_base_/small_schedule.py", "../_base_/paper_parts.py"]

model = dict(post_processor=dict(_base_.paper.learned_nms, rescorer=dict(type="RankRescorer", initial_bias=0.0)))
stages = dict(post_processor=dict(train_cfg=dict(max_epochs=6)))
keep_if_worse = True
