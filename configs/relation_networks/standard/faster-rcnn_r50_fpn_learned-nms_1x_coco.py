_base_ = ["mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py", "../../_base_/plug_in.py", "../../_base_/paper_parts.py"]
model = dict(type="RelationDetector", base="FasterRCNN", post_processor=_base_.paper.learned_nms_fpn)
stages = _base_.paper.frozen_stages
