# Pair filter and DR-Net on annotated boxes and their images. It needs no detector, and then follows any.
_base_ = "../_base_/small_schedule.py"

model = dict(
    base="GivenBoxes",
    simulated_detector=dict(),
    pairing=dict(score_thr=0.3),  # The boxes that `mmrel predict` shows.
    pair_filter=dict(type="PairFilter", score_thr=0.0005, max_pairs=1024),
    relation_head=dict(
        type="DRNetHead",
        pixels=dict(type="PixelCue"),
        box_classifier=dict(type="BoxClassifier"),
        layout=dict(type="BoxLayout", out_channels=96),
        context=dict(type="ObjectContext", channels=32),
        channels=(128, 96),
        dropout=0.1,
        count_rounds=2,
        relabel=True,
        end_power=0.5,
        unknown_share=0.02,
        train_pairs=1024,
        chunk_size=4096,
    ),
)
choose_threshold = True

# These settings are the stages' own, so that `mmrel train --data` can put the stages behind its detector's.
schedule = dict(
    # An epoch is 400 images, however many there are. One image holds enough pairs for a step.
    train_dataloader=dict(batch_size=1, batch_sampler=None, sampler=dict(type="FixedEpochSampler", length=400)),
    auto_scale_lr=dict(base_batch_size=1),
    optim_wrapper=dict(
        optimizer=dict(_delete_=True, type="MuonAdamW", lr=3e-3, matrix_rate=1, betas=(0.9, 0.99), weight_decay=0.05),
        clip_grad=dict(max_norm=1),
    ),
    param_scheduler=[
        dict(type="LinearLR", start_factor=0.02, by_epoch=False, end=50),
        dict(type="PolyLR", power=0.8, by_epoch=False),
    ],
)
stages = dict(
    pair_filter=dict(schedule, train_cfg=dict(max_epochs=2)),
    relation_head=dict(schedule, train_cfg=dict(max_epochs=6)),
)
