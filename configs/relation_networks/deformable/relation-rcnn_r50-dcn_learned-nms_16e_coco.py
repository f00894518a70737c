_base_ = "./faster-rcnn_r50-dcn_nms_16e_coco.py"
model = dict(roi_head=dict(neck=_base_.paper.neck), post_processor=_base_.paper.learned_nms)
