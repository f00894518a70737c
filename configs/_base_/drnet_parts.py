# The parts of DR-Net as published, for configs to pick from.
drnet = dict(
    pair_filter=dict(type="PairFilter", spatial=dict(type="DualMasks"), channels=256, train_pairs=64, chunk_size=256),
    head=dict(
        type="DRNetHead",
        num_predicates=70,
        spatial=dict(type="DualMasks"),
        units=dict(type="InferenceUnits"),
        activation="softmax",
        unary="appearance",
        train_pairs=16,
        chunk_size=32,
    ),
    vgg16=dict(
        type="UnionCrop",
        backbone=dict(type="VGG16Features", init_cfg=dict(type="Pretrained", checkpoint="torchvision://vgg16")),
        backbone_channels=4096,
    ),
    r101=dict(
        type="UnionCrop",
        backbone=dict(type="ResNet", depth=101, init_cfg=dict(type="Pretrained", checkpoint="torchvision://resnet101")),
        backbone_channels=2048,
    ),
    # The release goes from 320 features through 128 to the predicates, with dropout.
    release=dict(channels=(128,), dropout=0.5, units=dict(type="ReleaseUnits")),
)
