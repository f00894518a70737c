# DR-Net's three stages in turn, or the last two on --detector.
_base_ = "./drnet-detector_r18_small.py"

model = dict(
    pair_filter=dict(type="PairFilter", score_thr=0.008, max_pairs=384),
    relation_head=dict(
        type="DRNetHead",
        num_predicates=70,  # As with num_classes, the data set overrules it.
        appearance=dict(type="UnionPool"),
        spatial=dict(type="DualMasks", channels=(8, 16, 32), frame="union"),
        layout=dict(type="BoxLayout"),
        context=dict(type="ObjectContext"),
        rivals=True,
        train_pairs=384,  # Rivals need the cues of every pair that the filter keeps, so all are learned from.
        dropout=0.1,
    ),
)
choose_threshold = True
stages = dict(
    pair_filter=dict(train_cfg=dict(max_epochs=10), optim_wrapper=dict(optimizer=dict(lr=3e-3))),
    relation_head=dict(train_cfg=dict(max_epochs=26), optim_wrapper=dict(optimizer=dict(lr=1.5e-3))),
)
