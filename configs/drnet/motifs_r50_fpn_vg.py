# Neural Motifs on VG150: mmrel train motifs_r50_fpn_vg --data VG150
_base_ = "./drnet-detector_r50_fpn.py"

model = dict(
    pairing=dict(max_boxes=64),
    relation_head=dict(
        type="MotifsHead",
        num_predicates=50,  # As with num_classes, the data set overrules it.
        appearance=dict(type="UnionPool"),
        spatial=dict(type="DualMasks", channels=(16, 32, 64), frame="union"),
        relabel=True,
        train_pairs=128,
    ),
)
stages = dict(
    relation_head=dict(
        train_cfg=dict(max_epochs=6),
        optim_wrapper=dict(optimizer=dict(_delete_=True, type="AdamW", lr=1e-4), clip_grad=dict(max_norm=5)),
        param_scheduler=[_base_.param_scheduler[0], dict(type="MultiStepLR", milestones=[4, 5])],
        auto_scale_lr=dict(enable=False, base_batch_size=2),
    )
)
test_evaluator = dict(_delete_=True, type="SceneMetric", task="sgdet")
