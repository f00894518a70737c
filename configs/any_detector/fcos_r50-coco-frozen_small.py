# For few everyday photos, as relation-rcnn_r50-coco-frozen_small.
_base_ = "./fcos_r18-frozen_small.py"

weights = dict(type="Pretrained", checkpoint="hf://facebook/detr-resnet-50", prefix="backbone.")
model = dict(backbone=dict(depth=50, init_cfg=weights), neck=dict(in_channels=[512, 1024, 2048]))
