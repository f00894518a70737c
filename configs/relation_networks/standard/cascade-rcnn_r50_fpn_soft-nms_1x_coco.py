_base_ = ["../../_base_/mmdet_cascade_rcnn.py", "../../_base_/paper_parts.py"]
model = dict(
    type="RelationDetector", base="CascadeRCNN", fast=True, test_cfg=dict(rcnn=dict(nms=_base_.paper.soft_nms))
)
