"""Reads what mmengine's runner has logged."""

import json
from pathlib import Path


def logged_rows(folder: Path) -> list[dict]:
    """The figures of every step and validation that the stage in `folder` has logged, over all its starts."""
    rows: list[dict] = []
    for log in sorted(folder.glob("*/vis_data/scalars.json")):  # Each start has a folder, named by its time.
        lines = log.read_text().split("\n")[:-1]  # An interruption may have cut the last one short.
        rows += map(json.loads, lines)
    return rows
