# For a few hundred images on a CPU. The learning rate follows `max_epochs`. `flip_prob` adds flips.
_base_ = "./runtime.py"

train_dataloader = dict(
    batch_size=2,
    num_workers=0,  # On a CPU, workers would only take cores from the model. Raise it on a GPU.
    sampler=dict(type="DefaultSampler", shuffle=True),
    batch_sampler=dict(type="AspectRatioBatchSampler"),
    dataset=dict(
        type="SceneDataset",
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LoadAnnotations", with_bbox=True),
            dict(type="Resize", scale=(384, 384), keep_ratio=True),
            dict(type="PackDetInputs"),
        ],
    ),
)
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=16, val_interval=16)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=3e-4, weight_decay=0.05, fused=True),
    clip_grad=dict(max_norm=10),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.02, by_epoch=False, end=100),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.02, by_epoch=False),
]
auto_scale_lr = dict(enable=False, base_batch_size=2)

val_dataloader = {{_base_.test_dataloader}}
val_evaluator = dict(type="SceneMetric")
val_cfg = dict(type="ValLoop")
