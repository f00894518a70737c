"""A few steps of each small config, unshrunk and from its pretrained backbone."""

import json

import numpy as np
import pytest
import torch

from mmrel.apis import train
from mmrel.engine.training.hooks import FiniteLossHook


@pytest.mark.parametrize(
    "config, data, stages",
    [("faster-rcnn_r18_small", "bccd", 1), ("relation-rcnn_r18_small", "bccd", 2), ("drnet_r18_small", "hdbpmn", 3)],
)
def test_the_loss_falls_in_every_stage(real_data, tmp_path, monkeypatch, config, data, stages):
    monkeypatch.setattr(
        FiniteLossHook, "before_train_iter", lambda *_, **__: torch.manual_seed(1)
    )  # One task, repeated.
    options = {
        "train_dataloader.dataset.indices": 1,
        "val_dataloader.dataset.indices": 2,
        "train_cfg.max_epochs": 6,
        "train_cfg.val_interval": 6,
        "param_scheduler": [],
        "optim_wrapper.optimizer.lr": 1e-3,
        "zooms": [(1, 1)],
        "flip_prob": 0,
        "default_hooks.checkpoint.interval": -1,
        "log_processor.window_size": 1,
    }
    train(config, real_data / data, tmp_path, options=options)
    logs = list(tmp_path.rglob("scalars.json"))
    assert len(logs) == stages
    for log in logs:
        # A detector's total may rise at first: better proposals give its box loss more to count.
        losses = [
            row.get("loss_rpn_cls", row["loss"])
            for row in map(json.loads, log.read_text().splitlines())
            if "loss" in row
        ]
        assert np.median(np.diff(losses)) < -1e-4 * losses[0], log  # It jumps when a box begins to count as found.
    assert "coco/bbox_mAP" in json.loads((tmp_path / "metrics.json").read_text())
