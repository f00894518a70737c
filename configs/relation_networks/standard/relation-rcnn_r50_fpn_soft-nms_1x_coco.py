_base_ = ["../../_base_/mmdet_faster_rcnn.py", "../../_base_/paper_parts.py"]
model = dict(
    type="RelationDetector",
    base="FasterRCNN",
    fast=True,
    roi_head=dict(type="RelationRoIHead", neck=_base_.paper.neck, bbox_head=dict(reg_class_agnostic=True)),
    train_cfg=dict(rcnn=dict(sampler=None, num_hard=512)),
    test_cfg=dict(rcnn=dict(nms=_base_.paper.soft_nms)),
)
