"""Triplets as csv."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from mmrel.files import replacing
from mmrel.formats.annotations import Annotations
from mmrel.formats.timeline import Timeline

_CORNERS = [f"{end}_{corner}" for end in ("subject", "object") for corner in ("x1", "y1", "x2", "y2")]
_TIMES = ["start_seconds", "end_seconds"]
_COLUMNS = ["image", "subject", "predicate", "object", "score", "subject_id", "object_id", *_CORNERS, *_TIMES]


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula, also after a semicolon where that is its separator."""
    for start in "=+-@":
        cell = cell.replace(f";{start}", f";'{start}")
    return f"'{cell}" if cell.lstrip().startswith(tuple("=+-@＝＋－＠")) or cell.startswith(tuple("\t\r\n")) else cell


def write_triplets(annotations: Annotations, path: Path, timelines: Iterable[Timeline] = ()) -> None:
    """A row for each triplet of the images, and for each interval of the videos.

    The byte-order mark tells Excel that the text is UTF-8.
    """
    with replacing(path) as partial, partial.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        table = csv.writer(file)
        table.writerow(_COLUMNS)
        table.writerows(_image_rows(annotations))
        for timeline in timelines:
            table.writerows(_video_rows(timeline, annotations.classes, annotations.predicates))


def _image_rows(annotations: Annotations) -> Iterator[list]:
    """The ids are those of the native file."""
    first = 1
    for scene in annotations.scenes:
        triplets = scene.triplet_names(annotations.classes, annotations.predicates)
        for names, (s, _, o), score in zip(triplets, scene.relations.tolist(), scene.relation_scores.tolist()):
            corners = scene.boxes[[s, o]].round(1).flatten().tolist()
            yield [*map(_as_text, (scene.name, *names)), round(score, 4), first + s, first + o, *corners, "", ""]
        first += len(scene.boxes)


def _video_rows(timeline: Timeline, classes: Sequence[str], predicates: Sequence[str]) -> Iterator[list]:
    """The ids are the tracks'."""
    for interval in timeline.intervals:
        subject, target = interval.subject, interval.object
        names = timeline.name, classes[subject.label], predicates[interval.predicate], classes[target.label]
        corners = [round(value, 1) for value in (*subject.corners, *target.corners)]
        times = round(interval.start, 3), round(interval.end, 3)
        yield [*map(_as_text, names), round(interval.score, 4), subject.track_id, target.track_id, *corners, *times]
