"""Times a recipe's detector on this machine, for a few seconds."""

import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, repeat
from typing import Any

import numpy as np
import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.model import revert_sync_batchnorm
from mmengine.optim import build_optim_wrapper
from mmengine.registry import init_default_scope
from mmengine.runner import Runner

from mmrel.compat.old_torch import unfuse_if_needed
from mmrel.engine.configs import replaced, with_options
from mmrel.engine.runner import device_of
from mmrel.engine.training.one_stage import running_model
from mmrel.engine.training.stages import stage_config
from mmrel.models import LearnedNMS
from mmrel.structures import Detections

_TIMED_BATCHES = 3
_NUM_CANDIDATES = 400
_OVERHEAD = 1.25  # A run also averages weights, reads kept tokens from disk and writes checkpoints.
_STAGES = 2  # The detector's and learned NMS's each load the images anew.


@dataclass
class Pace:
    """Seconds an image.

    Attributes:
        first_sight: what an image costs only once, since the result is kept.
        training, predicting: what it costs the detector each time.
        learning_nms: what it costs learned NMS each time, with the detector's outputs kept.
    """

    first_sight: float
    training: float
    predicting: float
    learning_nms: float


def measure_pace(run: Config) -> Pace:
    """On the data's own images, with untrained weights, which cost what trained ones do."""
    cfg = stage_config(run, "detector", None, {})
    loader_cfg = with_options(cfg, {"train_dataloader.num_workers": 0, "train_dataloader.persistent_workers": False})
    init_default_scope("mmdet")
    loader = Runner.build_dataloader(loader_cfg.train_dataloader, seed=0)
    device = device_of(cfg)
    with tempfile.TemporaryDirectory() as scratch:
        model = revert_sync_batchnorm(MODELS.build(running_model(replaced(cfg, cache_dir=scratch)))).to(device)
        one_rate = dict(cfg.optim_wrapper, paramwise_cfg=None)  # Or mmengine would log every weight.
        optimiser = build_optim_wrapper(model, unfuse_if_needed(one_rate))
        batches = chain.from_iterable(repeat(loader))  # An epoch of a few images may have too few.
        _time_a_batch(model, optimiser, batches, device)  # The first also sets the kernels up.
        rows = [_time_a_batch(model, optimiser, batches, device) for _ in range(_TIMED_BATCHES)]
    first_loading, first_step, step, predicting, learning_nms = (
        np.median(rows, axis=0) / cfg.train_dataloader.batch_size
    )
    loading = min(_seconds(lambda: loader.dataset[0], device) for _ in range(2))  # The data set may keep it.
    if cfg.train_dataloader.num_workers:
        first_loading = loading = 0
    first_sight = max(first_step - step, 0) + _STAGES * max(first_loading - loading, 0)
    times = first_sight, step + loading, predicting + loading, learning_nms + loading
    return Pace(*(_OVERHEAD * float(seconds) for seconds in times))


def _time_a_batch(model: Any, optimiser: Any, batches: Iterator[dict], device: torch.device) -> list[float]:
    """Loading it, a step on it, the same step again, predicting it, and a step of learned NMS."""
    start = time.perf_counter()
    batch = next(batches)
    times = [time.perf_counter() - start]
    times += [_seconds(partial(model.train().train_step, batch, optimiser), device) for _ in range(2)]
    with torch.no_grad():
        times.append(_seconds(partial(model.eval().test_step, batch), device))
    samples = model.data_preprocessor(batch)["data_samples"]
    learned = LearnedNMS(model.source.feat_channels, model.source.num_classes).to(device)
    candidates = Detections.batch([_random_candidates(learned, device) for _ in samples])
    times.append(_seconds(lambda: model.parse_losses(learned.loss(candidates, samples))[0].backward(), device))
    return times


def _random_candidates(learned: LearnedNMS, device: torch.device) -> Detections:
    """As many as it looks at in one image. An untrained detector may offer none."""
    corners = 300 * torch.rand(_NUM_CANDIDATES, 2, device=device)
    boxes = torch.cat([corners, corners + 60], dim=1)
    scores = torch.rand(_NUM_CANDIDATES, device=device)
    labels = torch.zeros(_NUM_CANDIDATES, dtype=torch.long, device=device)
    feats = torch.randn(_NUM_CANDIDATES, learned.rescorer.in_channels, device=device)
    return Detections.from_labels(boxes, scores, labels, torch.zeros_like(labels), feats, learned.rescorer.num_classes)


def _seconds(work: Callable[[], object], device: torch.device) -> float:
    start = time.perf_counter()
    work()
    torch.zeros(1, device=device).item()  # Waits for a GPU.
    return time.perf_counter() - start
