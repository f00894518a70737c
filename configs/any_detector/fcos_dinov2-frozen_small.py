# FCOS on a frozen DINOv2, whose patches are 14 pixels wide. It needs transformers, which the hf extra brings.
_base_ = "./fcos_r18-frozen_small.py"

image_scale = (448, 448)
model = dict(
    data_preprocessor=dict(pad_size_divisor=14),
    backbone=dict(_delete_=True, type="HuggingFaceBackbone", pretrained="hf://facebook/dinov2-small", frozen=True),
    neck=dict(_delete_=True, type="ChannelMapper", in_channels=[384], out_channels=128, kernel_size=1, num_outs=3),
    bbox_head=dict(strides=[14, 28, 56], regress_ranges=((-1, 84), (84, 168), (168, 1e8))),
)
