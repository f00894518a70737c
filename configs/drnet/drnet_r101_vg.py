# Visual Genome has over ten times VRD's images, so it gets fewer passes.
_base_ = "./drnet_r101_vrd.py"
train_cfg = dict(max_epochs=6)
param_scheduler = [_base_.param_scheduler[0], dict(type="MultiStepLR", milestones=[4, 5])]
test_evaluator = dict(task="sgdet")
