"""`mmrel ablate`."""

from collections.abc import Sequence
from pathlib import Path

from mmengine.dist import is_main_process

from mmrel.compat.runner import join_processes
from mmrel.engine.locking import locked
from mmrel.engine.studies.rows import score_rows
from mmrel.engine.studies.runs import Runs
from mmrel.engine.studies.study import load_study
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
    device: str | None = None,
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
        device: such as "cpu" or "cuda:1". By default a GPU if there is one.
        options: dotted config keys for every row.
    """
    plan = load_study(study).narrowed(rows, seeds, metrics)
    work_dir = Path(work_dir or "work_dirs/ablations")
    runs = Runs(work_dir / "runs", data, plan.name, device)
    split = split or runs.data.first_of("val", "test")
    if not split:
        raise MMRelError(f"{runs.data.root}: has no val or test split to score on. Add one, or pass --split train.")
    runs.data.split(split)  # A wrong name should fail before the training.

    training_options: dict = (options or {}) | ({"model.amp": True} if amp else {})
    test_options = {
        "data": str(runs.data.root),
        "test_dataloader.dataset.split": split,
        "test_evaluator.classwise": True,
        "test_evaluator.task": task,
        "device": device,
    }
    test_options = {key: value for key, value in test_options.items() if value}
    title = f"{plan.name} on {runs.data.root.name} ({split})" + (f", from {Path(base).stem}" if base else "")
    table = work_dir / f"{plan.name}.md"

    join_processes(training_options.get("launcher", "none"), {})
    refusal = f"{work_dir}: the study {plan.name} is running in it already. Wait for that, or pass another --work-dir."
    with locked(runs.folder / ".locks" / plan.name, refusal):
        results = score_rows(plan, runs, training_options, test_options, base, detector)
        if is_main_process():
            runs.forget_detector_outputs()
            write_report(table, title, results, plan.metrics)
    return table
