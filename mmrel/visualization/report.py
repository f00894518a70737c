"""index.html: a page for looking through results and correcting them, which needs no server."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from mmrel.errors import MMRelError
from mmrel.evaluation.protocols import SCORE_THR, Task
from mmrel.evaluation.triplets import match, ranked
from mmrel.files import replacing
from mmrel.formats.annotations import Scene

PREVIEWS = "previews"
_PAGE = Path(__file__).with_name("page")
_MARK = '<meta name="generator" content="mmrel">'
_PREVIEW_SIDE = 1400
_LEAST_SCORE = 0.05  # After a test. Most of a model's thousand triplets an image lie far below.


def claim_folder(out: Path, names: Sequence[str] = ()) -> None:
    """Earlier results may be replaced, but no one else's files. From here on the folder has a report."""
    page = out / "index.html"
    if page.is_file():
        with page.open("rb") as file:
            if _MARK.encode() in file.read(500):
                return
    if foreign := [name for name in (page.name, PREVIEWS, *names) if (out / name).exists()]:
        raise MMRelError(f"{out / foreign[0]}: is not from mmrel, and could be overwritten. Choose another --out.")
    write_report(out, [], [], [])


def write_preview(out: Path, number: int, rgb: np.ndarray) -> None:
    """A copy that every browser can show, without the photo's metadata."""
    image = Image.fromarray(rgb)
    image.thumbnail((_PREVIEW_SIDE, _PREVIEW_SIDE), Image.Resampling.BILINEAR)
    (out / PREVIEWS).mkdir(parents=True, exist_ok=True)
    image.save(out / PREVIEWS / f"{number}.jpg", quality=85)


def report_entry(scene: Scene) -> dict:
    """A box is x1, y1, x2, y2, label and score. A triplet is subject, predicate, object and score."""
    boxes, triplets = scene.rounded_rows()
    return dict(name=scene.name, size=[int(scene.width), int(scene.height)]) | dict(
        boxes=[[*box, label, score] for box, label, score in boxes], triplets=[[*row, score] for row, score in triplets]
    )


def judged_entry(truth: Scene, predicted: Scene, task: Task, k: int | None) -> dict:
    """Each triplet gains whether it is a hit. `truth` has the annotations, with the score that found each, or −1."""
    predicted = ranked(predicted, k).confident(_LEAST_SCORE, SCORE_THR)
    outcome = match(truth, predicted, replace(task, protocol="vrd"), None, 0)  # One to one, as for precision.
    entry = report_entry(replace(predicted, name=truth.name, width=truth.width, height=truth.height))
    for row, right in zip(entry["triplets"], outcome.right.tolist()):
        row.append(int(right))
    found_with = np.append(predicted.relation_scores, -1)[outcome.ranks.clip(max=len(predicted.relations))]
    return entry | dict(truth=report_entry(replace(truth, relation_scores=found_with)))


def _in_script(value: object) -> str:
    """JSON that cannot end the element it stands in."""
    return json.dumps(value, separators=(",", ":")).replace("<", r"\u003c")


def write_report(
    out: Path, entries: Iterable[dict], classes: Sequence[str], predicates: Sequence[str], metrics: dict | None = None
) -> None:
    """With `metrics`, the page shows a test, and cannot be edited."""
    page = (_PAGE / "index.html").read_text(encoding="utf-8")
    for name in ("style.css", "state.js", "drawing.js", "page.js"):
        page = page.replace(f"/* {name} */", (_PAGE / name).read_text(encoding="utf-8"))
    before, after = page.split("/* data */")
    with replacing(out / "index.html") as partial, partial.open("w", encoding="utf-8") as file:
        file.write(before + '{"images":[')
        digest = hashlib.sha256(_in_script([classes, predicates]).encode())  # Unsaved edits belong to these results.
        for number, entry in enumerate(entries):
            file.write(text := "," * bool(number) + _in_script(entry))
            digest.update(text.encode())
        rest = dict(classes=classes, predicates=predicates, metrics=metrics, threshold=SCORE_THR, id=digest.hexdigest())
        file.write(f"],{_in_script(rest)[1:]}{after}")
