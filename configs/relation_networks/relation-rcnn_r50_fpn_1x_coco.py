# mmdet's standard Faster R-CNN R50-FPN with the paper's relation modules and jointly trained learned NMS.
_base_ = "mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py"

custom_imports = dict(imports=["mmrel.components"])
runner_type = "Experiment"
model = dict(
    type="RelationDetector",
    base="FasterRCNN",
    roi_head=dict(type="RelationRoIHead", neck=dict(type="RelationNeck"), bbox_head=dict(reg_class_agnostic=True)),
    post_processor=dict(type="LearnedNMS", num_candidates=150, class_thr=0.05),
    train_cfg=dict(rcnn=dict(sampler=None, num_hard=512)),
)
