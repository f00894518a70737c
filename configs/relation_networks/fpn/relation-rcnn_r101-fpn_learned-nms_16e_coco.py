_base_ = "./relation-rcnn_r50-fpn_learned-nms_16e_coco.py"
model = dict(backbone=dict(depth=101, init_cfg=dict(checkpoint="open-mmlab://detectron2/resnet101_caffe")))
