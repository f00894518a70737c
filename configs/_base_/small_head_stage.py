# A RoI head as a stage on a frozen backbone and RPN: 1,500 steps, whatever the size of the data.
head_stage = dict(
    train_dataloader=dict(batch_sampler=None, sampler=dict(type="FixedEpochSampler", length=500, at_least=500)),
    train_cfg=dict(max_epochs=6),
    optim_wrapper=dict(optimizer=dict(type="MuonAdamW", lr=5e-4)),
    param_scheduler=[
        dict(type="LinearLR", start_factor=0.02, by_epoch=False, end=50),
        dict(type="PolyLR", power=0.7, by_epoch=False),
    ],
)
relation_neck = dict(type="RelationNeck", num_heads=8, normalise=True)
