_base_ = [
    "mmdet::cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py",
    "../../_base_/plug_in.py",
    "../../_base_/paper_parts.py",
]
model = dict(
    type="RelationDetector",
    base="CascadeRCNN",
    roi_head=dict(type="RelationCascadeRoIHead", neck=_base_.paper.neck),
    test_cfg=dict(rcnn=dict(nms=_base_.paper.soft_nms)),
)
