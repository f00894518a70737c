_base_ = "./faster-rcnn_r50-dc5_nms_16e_coco.py"
model = dict(roi_head=dict(neck=_base_.paper.neck), test_cfg=dict(rcnn=dict(nms=_base_.paper.soft_nms)))
