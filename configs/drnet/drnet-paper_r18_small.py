# DR-Net's filter and head as the paper has them, on the small detector. One CNN pass a pair wants a GPU.
_base_ = "../small/drnet_r18_small.py"

model = dict(
    pair_filter=dict(spatial=dict(type="DualMasks"), channels=256, train_pairs=64, chunk_size=256),
    relation_head=dict(
        appearance=dict(
            type="UnionCrop",
            backbone=dict(
                type="ResNet", depth=18, init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet18.tv_in1k")
            ),
            backbone_channels=512,
        ),
        spatial=dict(channels=(96, 128, 64)),
        layout=None,
        activation="softmax",
        unary="appearance",
        train_pairs=16,
        chunk_size=32,
    ),
)
stages = dict(relation_head=dict(optim_wrapper=dict(optimizer=dict(lr=1e-4))))
