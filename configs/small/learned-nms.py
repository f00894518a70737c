# Learned NMS on a frozen detector: mmrel train learned-nms --detector CHECKPOINT --data DIR
_base_ = ["../_base_/small_schedule.py", "../_base_/small_learned_nms.py"]

model = dict(post_processor=dict(type="LearnedNMS"))
stages = dict(post_processor=_base_.learned_nms_stage)
