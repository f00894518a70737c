_base_ = "./relation-rcnn_r50_fpn_soft-nms_1x_coco.py"
model = dict(post_processor=_base_.paper.learned_nms_fpn)
