# Relation Networks' recipe for COCO, in mmdet's terms.
_base_ = [
    "mmdet::_base_/datasets/coco_detection.py",
    "mmdet::_base_/default_runtime.py",
    "./plug_in.py",
    "./paper_parts.py",
]

_base_.train_dataloader.dataset.pipeline[3].type = "RecipeRandomFlip"
train_dataloader = dict(batch_size=4)
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=16)
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="SGD", lr=0.002, momentum=0.9, weight_decay=1.25e-4))
param_scheduler = [dict(type="ConstantLR", factor=0.1, begin=32 / 3, end=17, convert_to_iter_based=True)]
auto_scale_lr = dict(enable=True, base_batch_size=4)
