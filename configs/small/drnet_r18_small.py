# DR-Net's three stages in turn, or the last two on --detector.
_base_ = "./faster-rcnn_r18_small.py"

image_scale = (640, 640)  # What joins two objects is often thin.
flip_prob = 0.0  # Which way a relation usually runs is worth more than the mirrored examples.
model = dict(
    pair_filter=dict(type="PairFilter"),
    relation_head=dict(
        type="DRNetHead",
        num_predicates=70,  # As with num_classes, the data set overrules it.
        appearance=dict(type="UnionPool"),
        spatial=dict(type="DualMasks", channels=(8, 16, 32)),
        layout=dict(type="BoxLayout"),
    ),
)
stages = dict(
    detector=dict(train_cfg=dict(max_epochs=8)),
    pair_filter=dict(train_cfg=dict(max_epochs=6), optim_wrapper=dict(optimizer=dict(lr=3e-3))),
    relation_head=dict(train_cfg=dict(max_epochs=10), optim_wrapper=dict(optimizer=dict(lr=1e-3))),
)
