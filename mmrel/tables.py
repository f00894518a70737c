"""Tables that read well both in a terminal and as Markdown."""

import re
from collections.abc import Sequence

_HEADINGS = {"coco/bbox_mAP": "mAP", "coco/bbox_mAP_50": "AP50", "coco/bbox_mAP_75": "AP75"}
BOX_METRICS = tuple(_HEADINGS)


def heading(metric: str) -> str:
    return _HEADINGS.get(metric, metric)


def escaped(text: str) -> str:
    return re.sub(r"([\\|<\[`*])", r"\\\1", " ".join(text.split()))


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the heading. The first column is aligned left, the others right."""
    cells = [[escaped(cell) for cell in row] for row in rows]
    first, *others = (max(3, *map(len, column)) for column in zip(*cells))
    lines = [[row[0].ljust(first), *map(str.rjust, row[1:], others)] for row in cells]
    lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in others)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def without_times(metrics: dict) -> dict:
    """mmengine puts the time of a step among the metrics."""
    return {key: value for key, value in metrics.items() if not key.endswith("time")}
