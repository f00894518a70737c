"""Loaded into each training process with --import, to record where it ends up."""

from pathlib import Path

import torch
from mmdet.registry import HOOKS
from mmengine.hooks import Hook


@HOOKS.register_module()
class RankProbe(Hook):
    def before_train(self, runner):
        self.start = {name: p.detach().clone() for name, p in runner.detector.named_parameters() if p.requires_grad}
        self.boxes = 0

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        self.boxes += sum(len(sample.gt_instances) for sample in data_batch["data_samples"])

    def after_train(self, runner):
        end = {name: runner.detector.get_parameter(name).detach() for name in self.start}
        moved = any(not torch.equal(end[name], self.start[name]) for name in end)
        torch.save(dict(weights=end, moved=moved, boxes=self.boxes), Path(runner.work_dir, f"rank_{runner.rank}.pt"))
