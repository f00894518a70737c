"""What a detection attended to and what it suppressed, and the pictures of that. Boxes are in the image's pixels."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from mmrel.evaluation.protocols import SCORE_THR
from mmrel.visualization.fonts import fit_fonts
from mmrel.visualization.result_folder import ResultFolder

_CHOSEN = "#00e000"
_COLOURS = ("#e6194b", "#0057e7", "#ff9500", "#911eb4", "#00b5c8", "#7a4b00", "#f032e6")
_MAX_SIDE = 800  # Each panel holds a copy of the image.


@dataclass
class Found:
    box: list[float]
    label: str
    score: float


@dataclass
class Contribution:
    """A proposal with its likeliest class, or a cell of a map. A head's weights sum to 1 over all of them."""

    box: list[float]
    label: str
    weight: float


@dataclass
class Suppression:
    """`by` took the share `strength` of the score of `of`. For the paper's network, it is the attention's weight."""

    by: Found
    of: Found
    score_before: float
    strength: float


@dataclass
class Explanation:
    """
    Attributes:
        chosen: an index into `detections`.
        attention: for each module and head, what contributes most to the chosen detection.
        suppressions: all in the image, the weightiest first.
    """

    detections: list[Found]
    chosen: int
    attention: dict[str, dict[str, list[Contribution]]]
    suppressions: list[Suppression]


def write_explanation(rgb: np.ndarray, explanation: Explanation, out: Path) -> None:
    """Writes explanation.json, detections.png, attention-MODULE.png for each module, and suppression.png."""
    chosen = explanation.detections[explanation.chosen]
    title = f"Detection {explanation.chosen} in green: {chosen.label} {chosen.score:.2f}"
    figures = {"detections": _numbered(rgb, explanation, title)}
    for name, heads in explanation.attention.items():
        figures[f"attention-{name}"] = _attention(rgb, chosen, heads, f"{title}. What it attends to in {name}")
    if explanation.suppressions:
        figures["suppression"] = _suppression(rgb, explanation, title)
    with ResultFolder(out, "explain") as folder:
        for name, figure in figures.items():
            fit_fonts(figure)
            figure.savefig(folder.draft / f"{name}.png", dpi=100, bbox_inches="tight")  # A legend may outgrow its room.
        (folder.draft / "explanation.json").write_text(json.dumps(asdict(explanation)) + "\n")
        folder.publish()


def _panels(rgb: np.ndarray, count: int, columns: int, width: float, title: str) -> tuple[Figure, list[Axes]]:
    rows, (height, across), step = -(-count // columns), rgb.shape[:2], -(-max(rgb.shape) // _MAX_SIDE)
    tall = width * np.clip(height / across, 0.3, 1.5) + 1.1  # With room for a legend.
    figure = Figure(figsize=(columns * width, rows * tall + 0.4), layout="constrained")
    figure.suptitle(title, parse_math=False)
    panels = [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
    for axes in panels:
        axes.imshow(rgb[::step, ::step], extent=(0, across, height, 0))
        axes.set(xticks=[], yticks=[])
    return figure, panels


def _outline(axes: Axes, box: list[float], colour: str, width: float, **style: Any) -> None:
    size = box[2] - box[0], box[3] - box[1]
    axes.add_patch(Rectangle((box[0], box[1]), *size, fill=False, edgecolor=colour, linewidth=width, **style))


def _legend(axes: Axes, columns: int) -> None:
    if axes.get_legend_handles_labels()[0]:
        legend = axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=columns, frameon=False, fontsize=9)
        for text in legend.get_texts():
            text.set_parse_math(False)


def _numbered(rgb: np.ndarray, explanation: Explanation, title: str) -> Figure:
    figure, (axes,) = _panels(rgb, 1, 1, 9, title)
    for number, one in enumerate(explanation.detections):
        if one.score >= SCORE_THR or number == explanation.chosen:
            _outline(axes, one.box, colour := _CHOSEN if number == explanation.chosen else _COLOURS[1], 1.5)
            axes.text(one.box[0], one.box[1], str(number), color="white", va="top", bbox=dict(color=colour, pad=1))
    return figure


def _attention(rgb: np.ndarray, chosen: Found, heads: dict[str, list[Contribution]], title: str) -> Figure:
    figure, panels = _panels(rgb, len(heads), max(round(len(heads) ** 0.5), 2), 4.2, title)
    for axes, (head, contributions) in zip(panels, heads.items()):
        axes.set_title(head)
        _outline(axes, chosen.box, _CHOSEN, 4)
        for i, one in enumerate(contributions):
            width = 0.6 + 1.9 * one.weight / contributions[0].weight
            _outline(axes, one.box, _COLOURS[i % len(_COLOURS)], width, label=f"{one.weight:.2f} {one.label}")
        _legend(axes, 2)
    return figure


def _suppression(rgb: np.ndarray, explanation: Explanation, title: str) -> Figure:
    chosen, suppressions = explanation.detections[explanation.chosen], explanation.suppressions
    figure, (whole, close) = _panels(rgb, 2, 2, 7, title)
    whole.set_title("Each thin box was suppressed by the thick one of its colour")
    shown = [one for one in explanation.detections if one.score >= SCORE_THR]
    colours = {repr(one): _COLOURS[i % len(_COLOURS)] for i, one in enumerate(shown)}
    for kept in shown:
        _outline(whole, kept.box, colours[repr(kept)], 2.5)
    drawn = set()
    for one in suppressions:
        if repr(one.by) in colours and one.of.score < SCORE_THR and repr(one.of) not in drawn:
            drawn.add(repr(one.of))
            _outline(whole, one.of.box, colours[repr(one.by)], 0.5)

    close.set_title("Around the chosen detection")
    _outline(close, chosen.box, _CHOSEN, 4)
    involved = [one for one in suppressions if chosen in (one.by, one.of)]
    for one, colour in zip(involved, _COLOURS):
        if one.by == chosen:
            change = f"{one.of.label} {one.score_before:.2f} → {one.of.score:.2f}"
            _outline(close, one.of.box, colour, 1.5, label=f"suppresses {change} ({one.strength:.0%})")
        else:
            text = f"suppressed by {one.by.label} {one.by.score:.2f} ({one.strength:.0%})"
            _outline(close, one.by.box, colour, 1.5, linestyle="--", label=text)
    x1, y1, x2, y2 = chosen.box
    margin = max(x2 - x1, y2 - y1, 2) / 2
    close.set(
        xlim=(max(x1 - margin, 0), min(x2 + margin, rgb.shape[1])),
        ylim=(min(y2 + margin, len(rgb)), max(y1 - margin, 0)),
    )
    _legend(close, 2)
    return figure
