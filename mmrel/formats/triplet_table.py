"""Triplets as csv."""

import csv
from pathlib import Path

from mmrel.files import replacing
from mmrel.formats.annotations import Annotations

_CORNERS = [f"{end}_{corner}" for end in ("subject", "object") for corner in ("x1", "y1", "x2", "y2")]


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula, also after a semicolon where that is its separator."""
    for start in "=+-@":
        cell = cell.replace(f";{start}", f";'{start}")
    return f"'{cell}" if cell.lstrip().startswith(tuple("=+-@＝＋－＠")) or cell.startswith(tuple("\t\r\n")) else cell


def write_triplets(annotations: Annotations, path: Path) -> None:
    """The ids are those of the native file. The byte-order mark tells Excel that the text is UTF-8."""
    with replacing(path) as partial, partial.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        table, first = csv.writer(file), 1
        table.writerow(["image", "subject", "predicate", "object", "score", "subject_id", "object_id", *_CORNERS])
        for scene in annotations.scenes:
            triplets = scene.triplet_names(annotations.classes, annotations.predicates)
            for names, (s, _, o), score in zip(triplets, scene.relations.tolist(), scene.relation_scores.tolist()):
                corners = scene.boxes[[s, o]].round(1).flatten().tolist()
                table.writerow([*map(_as_text, (scene.name, *names)), round(score, 4), first + s, first + o, *corners])
            first += len(scene.boxes)
