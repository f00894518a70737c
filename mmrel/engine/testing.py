"""Scores a checkpoint on a data set."""

import copy
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmdet.evaluation import DumpDetResults
from mmengine.config import Config

from mmrel.engine.checkpoints import TrainedModel, load_weights, open_checkpoint
from mmrel.engine.configs import innermost_dataset, load_config, set_data, set_image_scale, set_label_counts
from mmrel.engine.runner import StageRunner
from mmrel.errors import MMRelError
from mmrel.evaluation.protocols import find_task
from mmrel.models.candidates.given import NO_IMAGES


def inference_config(trained: TrainedModel, base: Config | None = None) -> Config:
    """The checkpoint's model and pipeline, with all else from `base` or mmrel's defaults, never from the file."""
    cfg = copy.deepcopy(base) if base else load_config("_base_/runtime.py")
    for phase in ("train", "val"):
        cfg.merge_from_dict({f"{phase}_dataloader": None, f"{phase}_cfg": None})
    cfg.merge_from_dict(dict(val_evaluator=None, optim_wrapper=None, param_scheduler=None, custom_hooks=None))
    cfg.load_from, cfg.resume, cfg.model = None, False, copy.deepcopy(trained.model)
    cfg.model.trains = "detector"
    innermost_dataset(cfg.test_dataloader).pipeline = copy.deepcopy(trained.pipeline)
    set_label_counts(cfg.model, trained.classes, trained.predicates)
    return cfg


@contextmanager
def loaded_runner(
    checkpoint: str | Path, base: Config | None = None, options: dict | None = None
) -> Iterator[tuple[StageRunner, dict]]:
    """A runner that is ready to test the checkpoint, and the rules that it will score by.

    Args:
        base: a config to use in place of the stored one.
        options: dotted keys that overrule either.
    """
    describes_model = base is not None and "backbone" in base.get("model", {}) and not base.get("detector")
    trained = open_checkpoint(checkpoint, base if describes_model else None)
    cfg = inference_config(trained, base)
    cfg.merge_from_dict(options or {})
    if describes_model or "image_scale" in (options or {}):
        set_image_scale(cfg)
    if (cfg.model.get("base") == "GivenCandidates") != bool(cfg.get("candidates")):
        raise MMRelError(
            f"{checkpoint}: has a detector, so it takes no --candidates." if cfg.get("candidates") else NO_IMAGES
        )
    if cfg.get("data") or innermost_dataset(cfg.test_dataloader).type == "SceneDataset":
        cfg.data = cfg.get("data") or trained.data
        if not cfg.data:
            raise MMRelError(f"{checkpoint}: does not say which data it was trained on. Pass --data DIR.")
        set_data(cfg, trained.classes, trained.predicates)
    rules = _set_task(cfg, str(checkpoint))

    with tempfile.TemporaryDirectory() as scratch:
        cfg.work_dir = cfg.get("work_dir") or scratch
        runner = StageRunner.from_cfg(cfg)
        load_weights(runner.detector, trained)
        if cfg.get("dump_results"):
            runner.test_evaluator.metrics.append(DumpDetResults(out_file_path=cfg.dump_results))
        yield runner, dict(split=innermost_dataset(cfg.test_dataloader).get("split")) | rules


def score_checkpoint(checkpoint: str | Path, base: Config | None = None, options: dict | None = None) -> dict:
    """The metrics on the test split, beside the rules they were taken by."""
    with loaded_runner(checkpoint, base, options) as (runner, rules):
        metrics = runner.test()
    return rules | {key: value for key, value in metrics.items() if not key.endswith("time")}


def _set_task(cfg: Config, checkpoint: str) -> dict:
    """Tell the data set and the head what the metric's task implies."""
    metric = cfg.test_evaluator if isinstance(cfg.test_evaluator, dict) else {}
    name, k = metric.get("task", "sgdet"), metric.get("k")
    task = find_task(name)
    if not cfg.model.get("relation_head"):
        if "task" in metric:
            raise MMRelError(f"{checkpoint}: predicts no relations, so it has no task {name}. Leave --task out.")
        return {}
    innermost_dataset(cfg.test_dataloader).given = task.given
    if k is not None:  # Before the head cuts its list to the best of the image.
        cfg.model.relation_head.max_per_pair = k
    return dict(protocol=task.protocol, task=name, k=k)
