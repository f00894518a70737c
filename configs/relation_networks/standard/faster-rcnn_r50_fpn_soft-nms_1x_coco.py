_base_ = ["../../_base_/mmdet_faster_rcnn.py", "../../_base_/paper_parts.py"]
model = dict(type="RelationDetector", base="FasterRCNN", fast=True, test_cfg=dict(rcnn=dict(nms=_base_.paper.soft_nms)))
