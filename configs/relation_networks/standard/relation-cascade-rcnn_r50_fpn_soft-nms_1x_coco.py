_base_ = ["../../_base_/mmdet_cascade_rcnn.py", "../../_base_/paper_parts.py"]
model = dict(
    type="RelationDetector",
    base="CascadeRCNN",
    fast=True,
    roi_head=dict(type="RelationCascadeRoIHead", neck=_base_.paper.neck),
    test_cfg=dict(rcnn=dict(nms=_base_.paper.soft_nms)),
)
