# The paper's network, narrower, and started so that it learns within a few thousand steps.
learned_nms = dict(
    type="LearnedNMS",
    key_channels=128,
    num_heads=8,
    geometry=dict(type="SinusoidalGeometry", local=True),
    normalise=True,
    initial_bias=0.0,
    num_candidates=300,
    candidate_thr=0.01,
)
learned_nms_stage = dict(train_cfg=dict(max_epochs=8), optim_wrapper=dict(optimizer=dict(lr=2e-3)))
