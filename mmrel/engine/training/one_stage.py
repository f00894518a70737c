"""Trains one stage, from its resolved config to its results."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.dist import barrier, get_world_size, is_main_process

from mmrel.datasets.flip_log import describe_flips
from mmrel.engine.checkpoints.building import load_weights
from mmrel.engine.checkpoints.trained_model import TrainedModel, without_parts
from mmrel.engine.configs import replaced
from mmrel.engine.training.given_candidates import check_candidates
from mmrel.engine.training.hooks import FiniteLossHook, LastMetricsHook, RecordHook, TripletCountHook
from mmrel.engine.training.records import Record
from mmrel.engine.training.results import StageResults
from mmrel.engine.training.runner import StageRunner
from mmrel.engine.training.stages import config_to_store, untrained_parts
from mmrel.engine.training.threshold import ThresholdHook, chooses_threshold
from mmrel.engine.training.work_folder import CACHE

_HEAD_NECK, _BOX_HEAD = "roi_head.neck", "roi_head.bbox_head"


def train_stage(
    cfg: Config, folder: Path, frozen: TrainedModel | None, record: Record, checkpoint: str | None, notes: Sequence[str]
) -> None:
    """
    Args:
        frozen: the model that the stage builds on.
        checkpoint: the one to go on from, if any.
        notes: for the log.
    """
    stage = cfg.model.trains
    results = StageResults(folder, config_to_store(cfg), record)
    warnings = check_candidates(cfg) if cfg.get("candidates") else []
    start = dict(resume=True, load_from=checkpoint) if checkpoint else dict(resume=False)
    runner = StageRunner.from_cfg(replaced(cfg, model=running_model(cfg), work_dir=str(folder), **start))

    for warning in warnings:
        runner.logger.warning(warning)
    runner.logger.info(f"Training the {stage.replace('_', ' ')} in {folder}, with seed {runner.seed}.")
    for note in [*notes, describe_flips(runner.train_dataloader.dataset)]:
        runner.logger.info(note)
    if frozen is not None:
        _load_frozen(runner.detector, frozen, cfg)
        frozen.check_classes(runner.train_dataloader.dataset)
    last_metrics = LastMetricsHook()
    runner.register_hook(last_metrics)
    runner.register_hook(FiniteLossHook())
    runner.register_hook(RecordHook(record))
    if stage == "relation_head":
        runner.register_hook(TripletCountHook())
    threshold = ThresholdHook(cfg) if chooses_threshold(cfg) else None
    if threshold:
        runner.register_hook(threshold)
    runner.train()

    if stage == "post_processor":
        if is_main_process():
            results.save_winner(runner.detector, runner.val_dataloader.dataset, warnings)
    else:
        went_back = cfg.get("keep_best") and runner.go_back_to_best()
        if cfg.get("val_cfg") is not None and (went_back or last_metrics.values is None):  # None: resumed at its end.
            runner.val_loop.run()
        if threshold:
            results.cfg.model.relation_head.triplet_thr = threshold.value
        if is_main_process():
            results.save(runner.weights_to_keep(), runner.train_dataloader.dataset.metainfo, last_metrics.values or {})
    barrier()


def _load_frozen(model: Any, frozen: TrainedModel, cfg: Config) -> None:
    """All but what the stage starts anew. On a trained RoI head, a new neck then adds nothing."""
    stage = cfg.model.trains
    if stage != "roi_head":
        load_weights(model, frozen.weights, frozen.source, fresh=untrained_parts(stage))
    elif not cfg.get("fresh_head"):
        load_weights(model, frozen.weights, frozen.source, fresh=(_HEAD_NECK, *untrained_parts(stage)))
    else:
        model.roi_head.init_weights()
        weights = without_parts(frozen.weights, _HEAD_NECK, _BOX_HEAD)
        weights |= {
            name: value for name, value in model.state_dict().items() if name.startswith((_HEAD_NECK, _BOX_HEAD))
        }
        load_weights(model, weights, frozen.source, fresh=untrained_parts(stage))


def running_model(cfg: Config) -> dict:
    """The model's config with the keys that serve this run alone."""
    model = dict(cfg.model, all_triplets=True)
    cache_dir = str(Path(cfg.get("cache_dir") or cfg.work_dir) / CACHE)
    cache_bytes = cfg.get("cache_gb", 8) * 1e9 / get_world_size()
    if model["trains"] != "detector" and model["base"] not in ("GivenBoxes", "GivenCandidates"):
        model["frozen_pass"] = dict(zooms=cfg.get("zooms"), cache_dir=cache_dir, cache_bytes=cache_bytes)
    if model["base"] == "ViTRCNN":
        model["token_cache"] = dict(folder=cache_dir, max_bytes=cache_bytes)
    return model
