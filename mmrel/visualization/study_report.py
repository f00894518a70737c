"""A study's table and plot."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from mmrel.files import replacing
from mmrel.tables import escaped, heading, markdown_table
from mmrel.visualization.fonts import fit_fonts

# Each column's key, and how its mean over the runs is scaled and shown.
_COSTS = {
    "Parameters, M": ("parameters", 1e-6, 2),
    "Training, min": ("train_seconds", 1 / 60, 1),
    "ms an image": ("test_seconds", 1e3, 0),
}

Results = dict[str, list[dict]]
"""For each row, its runs' figures."""


def write_report(table: Path, title: str, results: Results, metrics: Sequence[str]) -> None:
    """Write `table`, and beside it a .png and a .json with every run's figures."""
    rows = [["", "Runs", *map(heading, metrics), *_COSTS]]
    for name, runs in results.items():
        costs = [_mean(_values(runs, key, scale), digits) for key, scale, digits in _COSTS.values()]
        rows.append([name, str(len(runs)), *(_spread(_values(runs, metric)) for metric in metrics), *costs])
    with replacing(table) as partial:
        note = "Percent, as mean ± standard deviation over the runs."
        partial.write_text(f"# {escaped(title)}\n\n{markdown_table(rows)}\n{note}\n", encoding="utf-8")
    with replacing(table.with_suffix(".json")) as partial:
        partial.write_text(json.dumps(results, indent=1) + "\n")
    with replacing(table.with_suffix(".png")) as partial:
        _plot(title, results, metrics).savefig(partial, format="png", dpi=130)


def _values(runs: list[dict], key: str, scale: float = 100) -> list[float]:
    return [scale * run[key] for run in runs if key in run]


def _mean(values: list[float], digits: int) -> str:
    return f"{statistics.mean(values):.{digits}f}" if values else ""


def _spread(values: list[float]) -> str:
    return _mean(values, 1) + (f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else "")


def _plot(title: str, results: Results, metrics: Sequence[str]) -> Figure:
    figure = Figure(figsize=(2 + 3 * len(metrics), 1.4 + 0.4 * len(results)), layout="constrained")
    figure.suptitle(f"{title}: each run, and the mean", parse_math=False)
    for axes, metric in zip(figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0], metrics):
        for place, runs in enumerate(results.values()):
            if values := _values(runs, metric):
                axes.plot(values, [place] * len(values), "o", color="C0", alpha=0.5)
                axes.plot(statistics.mean(values), place, "|", color="black", markersize=16, markeredgewidth=2)
        axes.set_yticks(range(len(results)), list(results), parse_math=False)
        axes.set_ylim(len(results) - 0.5, -0.5)
        axes.set_xlabel(heading(metric), parse_math=False)
        axes.grid(axis="x", alpha=0.3)
    fit_fonts(figure)
    return figure
