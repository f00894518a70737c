"""Recognises results that have no ledger: those of mmrel 0.1, and copies made without hidden files."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

_PAGE_MARK = b'<meta name="generator" content="mmrel">'
_TEST_MARK = re.compile(rb'"metrics":\s*\{')  # Inside a name, the quotes would be escaped.
_EXPLANATION_MARK = b'{"detections": [{"box": '
_FRAME_MARK = re.compile(rb'\{"file_name": .*"frame": 0, "seconds": ')


def unlisted_results(out: Path, command: str) -> list[str]:
    """The files that `command` can be shown to have written, as paths below `out`."""
    paths = _explanation(out) if command == "explain" else _report(out, command)
    return [path.relative_to(out).as_posix() for path in paths if path.is_file()]


def picture_name(name: str, suffix: str, taken: set[str]) -> str:
    """`name`, with `suffix` added until it is not in `taken`, which it then joins. Some file systems ignore case."""
    name = name if name.lower().endswith(suffix) else name + suffix
    while name.casefold() in taken:
        name += suffix
    taken.add(name.casefold())
    return name


def _start_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(4096)
    except OSError:
        return b""


def _explanation(out: Path) -> list[Path]:
    if not _start_of(out / "explanation.json").startswith(_EXPLANATION_MARK):
        return []
    return [out / "explanation.json", out / "detections.png", out / "suppression.png", *out.glob("attention-*.png")]


def _report(out: Path, command: str) -> Iterator[Path]:
    page = out / "index.html"
    if _PAGE_MARK not in _start_of(page):
        return
    author = "test" if _TEST_MARK.search(page.read_bytes()) else "predict"
    if command != author:
        return
    yield page
    yield from (path for path in out.glob("previews/*.jpg") if path.stem.isdecimal())
    if command == "predict":
        yield from _predictions(out)
        yield from _videos(out)


def _predictions(out: Path) -> list[Path]:
    """The pictures are those that predictions.json names. Any others cannot be told from the user's own."""
    try:
        names = [str(image["file_name"]) for image in json.loads((out / "predictions.json").read_bytes())["images"]]
    except (OSError, ValueError, LookupError, TypeError):
        return []
    taken: set[str] = set()
    pictures = [out / f"pictures/{picture_name(name, '.jpg', taken)}" for name in names]
    return [out / "predictions.json", out / "triplets.csv", *pictures]


def _videos(out: Path) -> Iterator[Path]:
    for lines in (out / "videos").rglob("*.jsonl"):
        if _FRAME_MARK.match(_start_of(lines)):
            yield lines
            yield from (video for video in lines.parent.glob("*.[mM][pP]4") if video.stem == lines.stem)
