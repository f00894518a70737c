_base_ = "./faster-rcnn_r50-dcn_nms_16e_coco.py"
model = dict(test_cfg=dict(rcnn=dict(nms=_base_.paper.soft_nms)))
