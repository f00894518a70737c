# DR-Net's filter and head as the paper has them, on the small detector. One CNN pass a pair wants a GPU.
_base_ = ["../small/drnet-detector_r18_small.py", "../_base_/drnet_parts.py"]

r18 = dict(type="ResNet", depth=18, init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet18.tv_in1k"))
model = dict(
    pair_filter=_base_.drnet.pair_filter,
    relation_head=dict(_base_.drnet.head, appearance=dict(type="UnionCrop", backbone=r18, backbone_channels=512)),
)
stages = dict(pair_filter=dict(train_cfg=dict(max_epochs=6)), relation_head=dict(train_cfg=dict(max_epochs=10)))
