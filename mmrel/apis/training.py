"""`mmrel train` and `mmrel test`."""

from collections.abc import Sequence
from pathlib import Path

from mmrel.apis.recipe import train_by_recipe
from mmrel.engine import Experiment
from mmrel.engine.configs import as_list, load_config
from mmrel.engine.testing.scoring import score_checkpoint
from mmrel.errors import MMRelError


def _as_options(arguments: dict) -> dict:
    """Those that were given, with text for paths."""
    return {key: str(value) if isinstance(value, Path) else value for key, value in arguments.items() if value}


def train(
    config: str | Path | None = None,
    data: str | Path | None = None,
    work_dir: str | Path | None = None,
    *,
    detector: str | Path | None = None,
    detector_config: str | Path | None = None,
    candidates: Sequence[str | Path] | str | Path = (),
    load_from: str | Path | None = None,
    minutes: float | None = None,
    stage: str | None = None,
    resume: bool = False,
    device: str | None = None,
    amp: bool = False,
    options: dict | None = None,
) -> Path:
    """Train a config's stages, or only `stage`, and return the path of final.pth.

    Args:
        config: a file, or the name of a packaged config. Without one, the recipe follows the data and the device.
        minutes: how long such a recipe may take for boxes. By default 30.
        detector: a checkpoint, or a name from mmdet's zoo, to keep frozen in place of training a detector.
        candidates: COCO results files of boxes before NMS, in place of a detector.
        load_from: a checkpoint to fine-tune. Its classes and predicates are carried over by name.
        resume: go on with the run in `work_dir`, also if it has finished and now gets more epochs or steps.
        device: such as "cpu" or "cuda:1". By default a GPU if there is one.
        options: dotted config keys and their values.
    """
    arguments = {
        "data": data,
        "work_dir": work_dir,
        "detector": detector,
        "detector_config": detector_config,
        "candidates": [str(path) for path in as_list(candidates)],
        "load_from": load_from,
        "stage": stage,
        "resume": resume,
        "device": device,
        "model.amp": amp,
    }
    options = _as_options(arguments) | (options or {})
    if config is None:
        return train_by_recipe(options, minutes)
    if minutes is not None:
        raise MMRelError("--minutes is for the recipe that mmrel picks. A config has its own train_cfg.max_epochs.")
    cfg = load_config(config)
    cfg.setdefault("work_dir", f"work_dirs/{Path(config).stem}")
    return Experiment(cfg, options).train()


def test(
    checkpoint: str | Path,
    data: str | Path | None = None,
    *,
    config: str | Path | None = None,
    detector: str | Path | None = None,
    detector_config: str | Path | None = None,
    candidates: Sequence[str | Path] | str | Path = (),
    split: str | None = None,
    task: str | None = None,
    k: int | None = None,
    device: str | None = None,
    amp: bool = False,
    options: dict | None = None,
) -> dict:
    """Score a checkpoint, by default on the test split (else val) of the data it was trained on.

    Args:
        config: one to use in place of the stored config.
        detector: finds the boxes for a model that sees only boxes, which is otherwise scored on the annotated ones.
        candidates: for learned NMS that was trained on such files.
        task, k: see docs/metrics.md.
        device: such as "cpu" or "cuda:1". By default a GPU if there is one.
    """
    arguments = {
        "data": data,
        "detector": detector,
        "detector_config": detector_config,
        "candidates": [str(path) for path in as_list(candidates)],
        "test_dataloader.dataset.split": split,
        "test_evaluator.task": task,
        "test_evaluator.k": k,
        "device": device,
        "model.amp": amp,
    }
    base = load_config(config) if config else None
    return score_checkpoint(checkpoint, base, _as_options(arguments) | (options or {}))


test.__test__ = False  # type: ignore[attr-defined]  # Or pytest collects it wherever it is imported.
