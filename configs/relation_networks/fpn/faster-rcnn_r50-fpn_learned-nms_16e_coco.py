_base_ = "./faster-rcnn_r50-fpn_nms_16e_coco.py"
model = dict(post_processor=_base_.paper.learned_nms_fpn)
stages = _base_.paper.frozen_stages
