# The first stage of drnet_r18_small.
_base_ = "./faster-rcnn_r18_small.py"

image_scale = (640, 640)  # What joins two objects is often thin.
stages = dict(detector=dict(train_cfg=dict(max_epochs=8)))
