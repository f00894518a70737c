_base_ = ["../../_base_/mmdet_cascade_rcnn.py", "../../_base_/paper_parts.py"]
model = dict(type="RelationDetector", base="CascadeRCNN", fast=True, post_processor=_base_.paper.learned_nms_fpn)
stages = _base_.paper.frozen_stages
