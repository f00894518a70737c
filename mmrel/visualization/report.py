"""index.html: a page for looking through results, which needs no server."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import numpy as np
from PIL import Image

from mmrel.evaluation.protocols import SCORE_THR, Task
from mmrel.evaluation.triplets import match, ranked
from mmrel.files import replacing
from mmrel.formats.annotations import Scene
from mmrel.formats.timeline import Timeline

PREVIEWS = "previews"
PAGE = Path(__file__).with_name("page")
_STYLES = ("shared.css", "viewer.css", "timeline.css")
_SCRIPTS = (
    "dom.js", "boxes.js", "viewport.js", "marks.js", "picture.js", "graph.js", "results.js", "timeline.js", "viewer.js",
)  # fmt: skip
_PREVIEW_SIDE = 1400
_LEAST_SCORE = 0.05  # After a test. Most of a model's thousand triplets an image lie far below.


def write_preview(out: Path, number: int, rgb: np.ndarray) -> None:
    """A copy that every browser can show, without the photo's metadata."""
    image = Image.fromarray(rgb)
    image.thumbnail((_PREVIEW_SIDE, _PREVIEW_SIDE), Image.Resampling.BILINEAR)
    (out / PREVIEWS).mkdir(parents=True, exist_ok=True)
    image.save(out / PREVIEWS / f"{number}.jpg", quality=85)


def report_entry(scene: Scene) -> dict:
    """A box is x1, y1, x2, y2, label and score. A triplet is subject, predicate, object and score."""
    boxes, triplets = scene.rounded_rows()
    return dict(
        name=scene.name,
        size=[int(scene.width), int(scene.height)],
        boxes=[[*box, label, score] for box, label, score in boxes],
        triplets=[[*row, score] for row, score in triplets],
    )


def video_entry(timeline: Timeline, path: str) -> dict:
    """As `report_entry`, with a box for each of the `tracks` and a triplet for each of the `intervals`.

    Args:
        path: of the annotated video, from the page.
    """
    intervals = timeline.intervals
    boxes = {box.track_id: box for one in intervals for box in (one.subject, one.object)}
    rows = {track_id: row for row, track_id in enumerate(boxes)}
    return dict(
        name=timeline.name,
        url=quote(os.fsencode(path)),
        seconds=timeline.end,
        tracks=list(boxes),
        boxes=[[*map(round, box.corners), box.label, 1] for box in boxes.values()],
        intervals=[[round(one.start, 3), round(one.end, 3)] for one in intervals],
        triplets=[
            [rows[one.subject.track_id], one.predicate, rows[one.object.track_id], round(one.score, 4)]
            for one in intervals
        ],
    )


def judged_entry(truth: Scene, predicted: Scene, task: Task, k: int | None, threshold: float = SCORE_THR) -> dict:
    """`report_entry` after a test, where each triplet gains whether it is a hit.

    `truth` has the annotations, with the score that found each, or −1. `given` says whether the model got their boxes.
    """
    predicted = ranked(predicted, k).confident(min(_LEAST_SCORE, threshold), min(SCORE_THR, threshold))
    outcome = match(truth, predicted, replace(task, protocol="vrd"), None, 0)  # One to one, as for precision.
    entry = report_entry(replace(predicted, name=truth.name, width=truth.width, height=truth.height))
    for row, is_hit in zip(entry["triplets"], outcome.right.tolist()):
        row.append(int(is_hit))

    scores_or_missed = np.append(predicted.relation_scores, -1)
    found_with = scores_or_missed[outcome.ranks.clip(max=len(predicted.relations))]
    return entry | dict(truth=report_entry(replace(truth, relation_scores=found_with)), given="boxes" in task.given)


def _in_script(value: object) -> str:
    """JSON that cannot end the element it stands in."""
    return json.dumps(value, separators=(",", ":")).replace("<", r"\u003c")


def _joined(names: Sequence[str]) -> str:
    return "\n".join((PAGE / name).read_text(encoding="utf-8") for name in names)


def write_report(
    out: Path,
    entries: Iterable[dict],
    classes: Sequence[str],
    predicates: Sequence[str],
    metrics: dict | None = None,
    threshold: float = SCORE_THR,
) -> None:
    """With `metrics`, the entries are those of `judged_entry`, and the page shows a test at `threshold`."""
    page = _joined(["index.html"])
    page = page.replace("/* styles */", _joined(_STYLES)).replace("/* scripts */", _joined(_SCRIPTS))
    before_data, after_data = page.split("/* data */")
    other_fields = dict(classes=classes, predicates=predicates, metrics=metrics, threshold=threshold)
    with replacing(out / "index.html") as partial, partial.open("w", encoding="utf-8") as file:
        file.write(before_data + _in_script(other_fields).removesuffix("}") + ',"images":[')
        for number, entry in enumerate(entries):  # One by one, in constant memory.
            file.write(("," if number else "") + _in_script(entry))
        file.write("]}" + after_data)
