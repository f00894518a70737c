"""`mmrel ablate`."""

from collections.abc import Sequence
from pathlib import Path

from mmengine.dist import is_main_process

from mmrel.engine.configs import load_config
from mmrel.engine.judging.comparison import compare_suppression
from mmrel.engine.studies.runs import Runs, file_state
from mmrel.engine.studies.study import Study, load_study
from mmrel.engine.testing.scoring import loaded_runner
from mmrel.errors import MMRelError
from mmrel.visualization.study_report import write_report


def ablate(
    study: str | Path,
    data: str | Path,
    work_dir: str | Path | None = None,
    *,
    seeds: Sequence[int] | None = None,
    rows: Sequence[str] | None = None,
    metrics: Sequence[str] | None = None,
    base: str | Path | None = None,
    detector: str | Path | None = None,
    split: str | None = None,
    task: str | None = None,
    amp: bool = False,
    options: dict | None = None,
) -> Path:
    """Train and score what is still missing of a study, and return the path of its table.

    Args:
        study: a file, or the name of a packaged study.
        seeds, rows, metrics: in place of the study's own.
        base: a config that the rows inherit from in place of their own `_base_`.
        detector: a checkpoint to freeze under every row, in place of training the study's.
        task: for relation models; see docs/metrics.md.
        options: dotted config keys for every row.
    """
    plan, work_dir = load_study(study), Path(work_dir or "work_dirs/ablations")
    _narrow(plan, seeds, rows, metrics)
    runs, shared = Runs(work_dir / "runs", data), (options or {}) | ({"model.amp": True} if amp else {})
    if not (split := split or runs.data.first_of("val", "test")):
        raise MMRelError(f"{runs.data.root}: has no val or test split to score on. Add one, or pass --split train.")
    runs.data.split(split)
    configs = {name: (row.config.stem, load_config(row.config, base)) for name, row in plan.rows.items() if row.config}
    sweep = {name: row.nms for name, row in plan.rows.items() if row.nms}
    if not detector and plan.detector:
        detector = runs.trained(plan.detector.stem, load_config(plan.detector), shared, seed=0)
    if sweep and not detector:
        raise MMRelError(f"{plan.name}: its NMS rows need a detector. Name one in the study, or pass --detector.")

    testing = {key: value for key, value in (plan.options | shared).items() if key.startswith(_FOR_TESTING)}
    testing |= {"data": str(runs.data.root), "test_dataloader.dataset.split": split, "test_evaluator.classwise": True}
    testing |= {"test_evaluator.task": task} if task else {}
    results: dict[str, list[dict]] = {name: [] for name in plan.rows}
    if sweep and detector:
        swept = runs.remembered((file_state(detector), sweep, testing), lambda: _swept(detector, sweep, testing))
        results |= {name: [swept[name]] for name in sweep}
    for seed in plan.seeds:  # Seed by seed, so that an interrupted study already has something of every row.
        for name, (stem, cfg) in configs.items():
            settings = plan.options | plan.rows[name].options | shared
            settings = {key: value for key, value in settings.items() if not key.startswith("test_")}
            settings |= {"detector": str(detector)} if detector else {}
            results[name].append(runs.scored(runs.trained(stem, cfg, settings, seed), testing) | dict(seed=seed))
            if unknown := [metric for metric in plan.metrics if metric not in results[name][-1]]:
                raise MMRelError(f"There is no metric {unknown[0]!r}, only {', '.join(results[name][-1])}.")
    title = f"{plan.name} on {runs.data.root.name} ({split})" + (f", from {Path(base).stem}" if base else "")
    if is_main_process():
        runs.forget_detector_outputs()
        write_report(work_dir / f"{plan.name}.md", title, results, plan.metrics)
    return work_dir / f"{plan.name}.md"


_FOR_TESTING = ("model.amp", "test_", "launcher", "log_level")


def _narrow(
    plan: Study, seeds: Sequence[int] | None, rows: Sequence[str] | None, metrics: Sequence[str] | None
) -> None:
    if unknown := [name for name in rows or () if name not in plan.rows]:
        raise MMRelError(f"{plan.name} has no row {unknown[0]!r}, only {', '.join(map(repr, plan.rows))}.")
    plan.rows = {name: plan.rows[name] for name in rows or plan.rows}
    plan.seeds, plan.metrics = list(dict.fromkeys(seeds or plan.seeds)), list(metrics or plan.metrics)


def _swept(detector: str | Path, sweep: dict[str, dict], options: dict) -> dict:
    with loaded_runner(detector, options=options) as (runner, _):
        outcomes = compare_suppression(runner.detector, runner.test_dataloader.dataset, sweep)
    return {name: outcomes[name].metrics for name in sweep}
