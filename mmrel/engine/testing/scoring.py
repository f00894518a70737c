"""Scores a checkpoint on a data set."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mmdet.evaluation import DumpDetResults
from mmengine.config import Config

from mmrel.engine.checkpoints.attaching import behind_detector
from mmrel.engine.checkpoints.building import load_weights
from mmrel.engine.checkpoints.files import open_checkpoint
from mmrel.engine.checkpoints.trained_model import TrainedModel
from mmrel.engine.configs import (
    NO_VALIDATION,
    dotted,
    innermost_dataset,
    load_config,
    replaced,
    with_data,
    with_image_scale,
    with_options,
    with_pipelines,
    with_task,
)
from mmrel.engine.runner import QuietRunner
from mmrel.engine.testing.relabelling import RelabellingEvaluator, in_data_names
from mmrel.engine.testing.reporting import ReportHook
from mmrel.engine.testing.show_dir import claim_show_dir
from mmrel.errors import MMRelError
from mmrel.evaluation.metric import SceneMetric
from mmrel.evaluation.protocols import find_task
from mmrel.formats.folder import open_folder
from mmrel.models.sources import GivenCandidates
from mmrel.tables import without_times

_NO_TRAINING = NO_VALIDATION | dict(
    train_dataloader=None,
    train_cfg=None,
    optim_wrapper=None,
    param_scheduler=None,
    custom_hooks=None,
    load_from=None,
    resume=False,
)
_BOXES_BATCH_SIZE = 8  # Without pixels, an image costs less than the calls for it.


def score_checkpoint(checkpoint: str | Path, base: Config | None = None, options: dict | None = None) -> dict:
    """The metrics on the test split, beside the rules they were taken by."""
    with loaded_runner(checkpoint, base, options) as runner:
        return run_test(runner)


@contextmanager
def loaded_runner(
    checkpoint: str | Path, base: Config | None = None, options: dict | None = None
) -> Iterator[QuietRunner]:
    """`build_test_runner`, with a temporary folder for the logs unless a `work_dir` is named."""
    with tempfile.TemporaryDirectory() as scratch:
        work_dir = (base or {}).get("work_dir") or scratch
        yield build_test_runner(checkpoint, base, dict(work_dir=work_dir) | (options or {}))


def run_test(runner: QuietRunner) -> dict:
    """The metrics, after the split and the rules that they were taken by."""
    try:
        metrics = without_times(runner.test())
    finally:
        for hook in runner.hooks:
            if isinstance(hook, ReportHook):  # It holds the lock of its folder.
                hook.close()
    rules = dict(split=innermost_dataset(runner.cfg.test_dataloader).get("split"))
    metric = runner.cfg.test_evaluator
    if runner.cfg.model.get("relation_head") and "task" in metric:
        rules |= dict(protocol=find_task(metric.task).protocol, task=metric.task, k=metric.get("k"))
    return rules | metrics


def build_test_runner(checkpoint: str | Path, base: Config | None = None, options: dict | None = None) -> QuietRunner:
    """A runner that is ready to test the checkpoint.

    Args:
        base: a config to use in place of the stored one.
        options: dotted keys that overrule either.
    """
    options = options or {}
    trained = _model_to_test(checkpoint, base, options)
    cfg = _test_config(trained, base, options)
    runner = QuietRunner.from_cfg(cfg)
    load_weights(runner.detector, trained.weights, trained.source)
    if _has_borrowed_detector(trained) and cfg.get("data"):
        scored = _scored_classes(trained, cfg.data)
        labels = [scored.index(name) for name in in_data_names(trained.classes, open_folder(cfg.data).classes)]
        runner.test_loop.evaluator = RelabellingEvaluator(runner.test_evaluator, labels)
    else:
        trained.check_classes(runner.test_dataloader.dataset)

    claim_show_dir(runner)
    if cfg.get("dump_results"):
        runner.test_evaluator.metrics.append(DumpDetResults(out_file_path=cfg.dump_results))
    if cfg.get("report_dir"):
        metric = runner.test_evaluator.metrics[0]
        if not isinstance(metric, SceneMetric):
            raise MMRelError("A report needs the data as a folder. Pass --data DIR.")
        runner.register_hook(ReportHook(cfg.report_dir, metric))
    return runner


def _model_to_test(checkpoint: str | Path, base: Config | None, options: dict) -> TrainedModel:
    """A model on boxes alone goes behind a detector if one is named, or if its task gives it no boxes."""
    own = base or Config()
    describes_model = "backbone" in own.get("model", {}) and not own.get("detector")
    trained = open_checkpoint(checkpoint, base if describes_model else None)
    if trained.model.base != "GivenBoxes" and not options.get("detector"):  # The config's was that of its training.
        return trained
    asked = with_options(own, options)
    task = dotted(asked.to_dict()).get("test_evaluator.task")
    if asked.get("detector") and task and "labels" in find_task(task).given:
        raise MMRelError(f"The task {task} gives the boxes and their classes, so --detector has nothing to do.")
    if asked.get("detector") or (task and not find_task(task).given):
        return behind_detector(trained, asked.get("detector"), asked.get("detector_config"))
    return trained


def _has_borrowed_detector(trained: TrainedModel) -> bool:
    return bool(trained.model.get("class_map"))


def _scored_classes(trained: TrainedModel, data: str) -> list[str]:
    """A borrowed detector is scored on the data's classes, and misses the objects of those that it does not know."""
    if not _has_borrowed_detector(trained):
        return trained.classes
    data_classes = open_folder(data).classes
    return list(dict.fromkeys([*data_classes, *in_data_names(trained.classes, data_classes)]))


def _test_config(trained: TrainedModel, base: Config | None, options: dict) -> Config:
    """The checkpoint's model and pipeline, with all else from `base` or mmrel's defaults, never from the file."""
    cfg = base or _default_config(trained)
    cfg = replaced(cfg, model=trained.model | dict(trains="detector", all_triplets=True), image_scale=None)
    cfg = with_pipelines(cfg, test=trained.pipeline)
    cfg = with_options(cfg, options)
    cfg = replaced(cfg, **_NO_TRAINING)
    cfg = with_image_scale(cfg)
    _check_test_settings(cfg, trained.source)
    if cfg.get("data") or innermost_dataset(cfg.test_dataloader).type == "SceneDataset":
        data = cfg.get("data") or trained.data
        if not data:
            raise MMRelError(f"{trained.source}: does not say which data it was trained on. Pass --data DIR.")
        cfg = with_data(replaced(cfg, data=data), _scored_classes(trained, data), trained.predicates)
    return with_task(cfg, "test")


def _default_config(trained: TrainedModel) -> Config:
    cfg = load_config("_base_/runtime.py")
    if trained.model.base == "GivenBoxes":
        return with_options(cfg, {"test_dataloader.batch_size": _BOXES_BATCH_SIZE})
    return cfg


def _check_test_settings(cfg: Config, source: str) -> None:
    takes_candidates = cfg.model.base == "GivenCandidates"
    if takes_candidates and not cfg.get("candidates"):
        raise MMRelError(GivenCandidates.no_images)
    if cfg.get("candidates") and not takes_candidates:
        raise MMRelError(f"{source}: has a detector, so it takes no --candidates.")
    if "task" in cfg.test_evaluator and not cfg.model.get("relation_head"):
        raise MMRelError(f"{source}: predicts no relations, so it has no such task. Leave --task out.")
