# What every mmrel config needs. `data` fills in the data sets; see docs/configs.md.
custom_imports = dict(imports=["mmrel.components"])
default_scope = "mmdet"
runner_type = "Experiment"
data = None

test_dataloader = dict(
    batch_size=1,
    num_workers=0,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="SceneDataset",
        test_mode=True,
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="Resize", scale=(384, 384), keep_ratio=True),
            dict(type="PackDetInputs", meta_keys=("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")),
        ],
    ),
)
test_evaluator = dict(type="SceneMetric")
test_cfg = dict(type="TestLoop")

default_hooks = dict(
    logger=dict(type="LoggerHook", interval=50, log_metric_by_epoch=True),
    # mmengine deletes old checkpoints before it writes the new one, so keeping two leaves one after a crash.
    checkpoint=dict(type="CheckpointHook", interval=1, max_keep_ckpts=2),
    visualization=dict(type="DetVisualizationHook"),
)
env_cfg = dict(mp_cfg=dict(mp_start_method="fork", opencv_num_threads=0), dist_cfg=dict(backend="nccl"))
visualizer = dict(type="SceneGraphVisualizer", name="visualizer", vis_backends=[dict(type="LocalVisBackend")])
log_processor = dict(type="LogProcessor", window_size=50, by_epoch=True)
log_level = "INFO"
randomness = dict(seed=0)
