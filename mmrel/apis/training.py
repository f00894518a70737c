"""`mmrel train` and `mmrel test`."""

from collections.abc import Sequence
from pathlib import Path

from mmrel.engine import Experiment
from mmrel.engine.configs import load_config
from mmrel.engine.testing.scoring import score_checkpoint


def _settings(named: dict, options: dict | None) -> dict:
    """The arguments that were given, as config keys."""
    given = {key: str(value) if isinstance(value, Path) else value for key, value in named.items() if value}
    return given | (options or {})


def _files(paths: Sequence[str | Path] | str | Path) -> list[str]:
    return [str(path) for path in ([paths] if isinstance(paths, str | Path) else paths)]


def train(
    config: str | Path,
    data: str | Path | None = None,
    work_dir: str | Path | None = None,
    *,
    detector: str | Path | None = None,
    detector_config: str | Path | None = None,
    candidates: Sequence[str | Path] | str | Path = (),
    load_from: str | Path | None = None,
    stage: str | None = None,
    resume: bool = False,
    amp: bool = False,
    options: dict | None = None,
) -> Path:
    """Train a config's stages, or only `stage`, and return the path of final.pth.

    Args:
        config: a file, or the name of a packaged config.
        detector: a checkpoint, or a name from mmdet's zoo, to keep frozen in place of training a detector.
        candidates: COCO results files of boxes before NMS, in place of a detector.
        load_from: a checkpoint to fine-tune. Its classes and predicates are carried over by name.
        options: dotted config keys and their values.
    """
    cfg = load_config(config)
    cfg.setdefault("work_dir", f"work_dirs/{Path(config).stem}")
    named = dict(data=data, work_dir=work_dir, detector=detector, detector_config=detector_config, stage=stage)
    others = {"candidates": _files(candidates), "load_from": load_from, "resume": resume, "model.amp": amp}
    return Experiment(cfg, _settings(named | others, options)).train()


def test(
    checkpoint: str | Path,
    data: str | Path | None = None,
    *,
    config: str | Path | None = None,
    candidates: Sequence[str | Path] | str | Path = (),
    split: str | None = None,
    task: str | None = None,
    k: int | None = None,
    amp: bool = False,
    options: dict | None = None,
) -> dict:
    """Score a checkpoint, by default on the test split (else val) of the data it was trained on.

    Args:
        config: one to use in place of the stored config.
        candidates: for learned NMS that was trained on such files.
        task, k: see docs/metrics.md.
    """
    named = {
        "data": data,
        "candidates": _files(candidates),
        "test_dataloader.dataset.split": split,
        "test_evaluator.task": task,
        "test_evaluator.k": k,
        "model.amp": amp,
    }
    return score_checkpoint(checkpoint, load_config(config) if config else None, _settings(named, options))


test.__test__ = False  # type: ignore[attr-defined]  # Or pytest collects it wherever it is imported.
