# A detector's stage of 20 epochs, whose `length` in images `mmrel train` fits to the time that it has.
timed_stage = dict(
    train_dataloader=dict(batch_sampler=None, sampler=dict(type="FixedEpochSampler", length=400)),
    train_cfg=dict(max_epochs=20, val_begin=4, val_interval=4),
    param_scheduler=[
        dict(type="LinearLR", start_factor=0.02, by_epoch=False, end=50),
        dict(type="PolyLR", power=0.7, by_epoch=False),
    ],
    default_hooks=dict(checkpoint=dict(interval=2)),
    keep_best=True,
)
