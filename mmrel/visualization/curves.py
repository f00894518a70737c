"""A run's losses and validation scores, as one picture."""

from pathlib import Path

from matplotlib.figure import Figure

from mmrel.files import replacing
from mmrel.tables import heading

_SCORES = ("coco/bbox_mAP", "coco/bbox_mAP_50", "F1")


def write_curves(logs: dict[str, list[dict]], path: Path) -> None:
    """A panel for each stage, from the rows of its log, in which a validation follows the step that it scores."""
    figure = Figure(figsize=(5.2 * len(logs), 3.6), layout="constrained")
    for axes, (stage, rows) in zip(figure.subplots(1, len(logs), squeeze=False)[0], logs.items()):
        losses: dict[int, float] = {}
        scores: dict[str, dict[int, float]] = {}
        step = 0
        for row in rows:
            if "loss" in row:
                step = row["iter"]
                losses[step] = row["loss"]  # A resumed run repeats some steps.
            for key in filter(row.__contains__, _SCORES):
                scores.setdefault(key, {})[step] = 100 * row[key]
        axes.plot(list(losses), list(losses.values()), ".-", color="0.4")
        axes.set(
            title=stage.replace("_", " "),
            xlabel="step",
            ylabel="training loss",
            ylim=(0, 1.1 * max(losses.values(), default=1)),
        )
        if scores:
            right = axes.twinx()
            for key, values in scores.items():
                right.plot(list(values), list(values.values()), "o-", label=heading(key))
            right.set(ylabel="on validation, %", ylim=(0, 100))
            right.legend(loc="lower left")
    with replacing(path) as partial:
        figure.savefig(partial, format="png", dpi=110)
