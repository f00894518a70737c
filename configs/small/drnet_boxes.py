# Pair filter and DR-Net on boxes and classes alone. It needs no images.
_base_ = "../_base_/small_schedule.py"

model = dict(
    base="GivenBoxes",
    pair_filter=dict(type="PairFilter"),
    relation_head=dict(
        type="DRNetHead",
        layout=dict(type="BoxLayout", out_channels=128),
        context=dict(type="ObjectContext", channels=128, depth=2),
        channels=(256, 256),
        dropout=0.3,
        unknown_share=0.05,
        train_pairs=32,
        chunk_size=4096,
    ),
)
choose_threshold = True
train_dataloader = dict(
    batch_size=16, batch_sampler=None, sampler=dict(type="FixedEpochSampler", length=1600, or_all=True, at_least=160)
)
auto_scale_lr = dict(base_batch_size=16)
val_dataloader = test_dataloader = dict(batch_size=8)  # Without pixels, an image costs less than the calls for it.
stages = dict(
    pair_filter=dict(train_cfg=dict(max_epochs=2), optim_wrapper=dict(optimizer=dict(lr=5e-3))),
    relation_head=dict(train_cfg=dict(max_epochs=12), optim_wrapper=dict(optimizer=dict(lr=3e-3))),
)
