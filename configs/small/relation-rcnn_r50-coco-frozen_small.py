# For few everyday photos: the frozen backbone is DETR's ResNet-50, which was trained on COCO's train2017.
_base_ = "./relation-rcnn_r18-frozen_small.py"

weights = dict(type="Pretrained", checkpoint="hf://facebook/detr-resnet-50", prefix="backbone.")
model = dict(backbone=dict(depth=50, init_cfg=weights), neck=dict(in_channels=[512, 1024, 2048]))
optim_wrapper = dict(optimizer=dict(lr=1e-3))
