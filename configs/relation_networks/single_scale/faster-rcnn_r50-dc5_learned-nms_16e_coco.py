_base_ = "./faster-rcnn_r50-dc5_nms_16e_coco.py"
model = dict(post_processor=_base_.paper.learned_nms)
stages = _base_.paper.frozen_stages
