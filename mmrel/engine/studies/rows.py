"""Trains and scores the rows of a study."""

from pathlib import Path

from mmrel.engine.configs import load_config, with_options
from mmrel.engine.judging.comparison import compare_suppression
from mmrel.engine.studies.runs import Runs, file_state
from mmrel.engine.studies.study import Study
from mmrel.engine.testing.scoring import loaded_runner
from mmrel.engine.training.stages import stages_of
from mmrel.errors import MMRelError

_ALSO_FOR_TESTING = ("model.amp", "test_", "launcher", "log_level")


def score_rows(
    study: Study,
    runs: Runs,
    training_options: dict,
    test_options: dict,
    base: str | Path | None = None,
    detector: str | Path | None = None,
) -> dict[str, list[dict]]:
    """Each row's metrics, one dict a seed.

    Args:
        training_options: the user's dotted keys, for every row and for the study's detector.
        base: a config that the rows inherit from in place of their own `_base_`.
        detector: a checkpoint to freeze under every row, in place of training the study's.
    """
    paths = {name: row.config for name, row in study.rows.items() if row.config}
    configs = {name: load_config(path, base) for name, path in paths.items()}  # A wrong one should fail at once.
    sweep = {name: row.nms for name, row in study.rows.items() if row.nms}
    shared = study.options | training_options
    test_options = {key: value for key, value in shared.items() if key.startswith(_ALSO_FOR_TESTING)} | test_options
    builds_on_detector = bool(sweep) or any(
        stages_of(with_options(cfg, shared)) != ["detector"] for cfg in configs.values()
    )
    if not detector and study.detector and builds_on_detector:  # With a `base`, rows may train end to end.
        detector = runs.trained(study.detector.stem, load_config(study.detector), training_options, seed=0)

    results: dict[str, list[dict]] = {name: [] for name in study.rows}
    if sweep:
        if not detector:
            raise MMRelError(f"{study.name}: its NMS rows need a detector. Name one in the study, or pass --detector.")
        key = (file_state(detector), sweep, test_options)
        swept = runs.remembered(key, lambda: _score_sweep(detector, sweep, test_options))
        results |= {name: [swept[name]] for name in sweep}
    for seed in study.seeds:  # Seed by seed, so that an interrupted study already has something of every row.
        for name, cfg in configs.items():
            options = study.options | study.rows[name].options | training_options
            options = {key: value for key, value in options.items() if not key.startswith("test_")}
            if detector:
                options["detector"] = str(detector)
            final = runs.trained(paths[name].stem, cfg, options, seed)
            metrics = runs.scored(final, test_options, head_alone=stages_of(cfg) == ["roi_head"])
            if unknown := [metric for metric in study.metrics if metric not in metrics]:
                raise MMRelError(f"There is no metric {unknown[0]!r}, only {', '.join(metrics)}.")
            results[name].append(metrics | dict(seed=seed))
    return results


def _score_sweep(detector: str | Path, sweep: dict[str, dict], options: dict) -> dict:
    with loaded_runner(detector, options=options) as runner:
        outcomes = compare_suppression(runner.detector, runner.test_dataloader.dataset, sweep)
    return {name: outcomes[name].metrics for name in sweep}
