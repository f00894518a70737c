# Learned NMS as a stage on a frozen detector: 1,000 steps, whatever the size of the data.
learned_nms_stage = dict(
    train_dataloader=dict(batch_size=4, sampler=dict(type="FixedEpochSampler", length=400)),
    auto_scale_lr=dict(base_batch_size=4),
    train_cfg=dict(max_epochs=10),
    optim_wrapper=dict(
        # Whatever the detector was trained with.
        optimizer=dict(_delete_=True, type="AdamW", lr=7e-3, weight_decay=0.05, fused=True),
        clip_grad=dict(max_norm=1),
    ),
    param_scheduler=[
        dict(type="LinearLR", start_factor=0.03, by_epoch=False, end=30),
        dict(type="CosineAnnealingLR", by_epoch=False),
    ],
    # A detector is nearly perfect on its training images. Stretched, they bring out the errors it makes on new ones.
    zooms=[(1.0, 1.0), (0.86, 0.77), (1.16, 1.27)],
)
