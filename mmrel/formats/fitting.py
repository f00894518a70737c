"""Checks annotations against their image files, and puts boxes on the image as it is shown."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.images import Header, read_header, upright_boxes
from mmrel.formats.reading import blame, read_text

EXIF_FILE = "exif.txt"
_EXIF_WORDS = {"applied": True, "ignored": False}
_SLACK = 1.05  # Boxes stick out of their image by this much without meaning anything.


class Signs(NamedTuple):
    """Whether the boxes' reach, and the stated size, say that a tool ignored the EXIF rotation. None if they cannot."""

    by_reach: bool | None = None
    by_size: bool | None = None


NO_SIGNS = Signs()


def with_declared_exif(annotations: Annotations, folder: Path) -> Annotations:
    """With `exif_applied` from the folder's exif.txt, unless the annotations' own file has said it."""
    file = folder / EXIF_FILE
    if annotations.exif_applied is not None or not file.is_file():
        return annotations
    word = read_text(file).strip().lower()
    if word not in _EXIF_WORDS:
        raise MMRelError(f"{file}: must hold one word, `applied` or `ignored`, for what the labelling tool did.")
    return replace(annotations, exif_applied=_EXIF_WORDS[word])


def _signs(scene: Scene, header: Header) -> Signs:
    shown, stored, stated = header.size, header.size[::-1], (scene.width, scene.height)
    if header.orientation < 5 or shown == stored:
        return NO_SIGNS
    if stated == shown:
        return Signs(by_reach=False, by_size=False)
    reach = scene.boxes[:, 2:].max(0, initial=0) / _SLACK
    fits_shown, fits_stored = (bool((reach <= size).all()) for size in (shown, stored))
    return Signs(by_reach=None if fits_shown == fits_stored else fits_stored, by_size=stated == stored or None)


def _agreed(signs: Iterable[bool | None]) -> bool | None:
    given = set(signs) - {None}
    return given.pop() if len(given) == 1 else None


def habit_of(images: Iterable[tuple[Scene, Header]], exif_applied: bool | None) -> Signs:
    """What decides for images that give no sign, such as upside-down ones: what is declared, else the others."""
    if exif_applied is not None:
        return Signs(by_reach=not exif_applied, by_size=not exif_applied)
    signs = [_signs(scene, header) for scene, header in images]
    return Signs(_agreed(sign.by_reach for sign in signs), _agreed(sign.by_size for sign in signs))


def exif_assumption(scene: Scene, header: Header, habit: Signs) -> str:
    """If the image gives no sign of its own, what is assumed and how to say otherwise. It follows "images"."""
    if header.orientation == 1 or not len(scene.boxes) or _signs(scene, header) != NO_SIGNS:
        return ""
    is_ignored = habit.by_reach if habit.by_reach is not None else habit.by_size
    assumed, other = ("as stored, without it", "applied") if is_ignored else ("upright, with it applied", "ignored")
    return (
        f"have an EXIF rotation, and nothing shows how they were labelled. It is assumed that they were seen "
        f"{assumed}. If not, write the word `{other}` into {EXIF_FILE} in the data's folder"
    )


def fitted_to_image(scene: Scene, header: Header, habit: Signs, exact_size: bool = True) -> Scene:
    """The scene at the size that its image is shown in.

    Args:
        exact_size: raise `ValueError` if the stated size is not the image's.
    """
    (width, height), stated = header.size, (scene.width, scene.height)
    possible = [header.size, header.size[::-1]] if header.orientation > 4 else [header.size]
    if exact_size and min(stated) > 0 and stated not in possible:
        raise ValueError(f"its size is given as {stated[0]} × {stated[1]}, but the file has {width} × {height}")
    own = _signs(scene, header)
    strongest_first = (own.by_reach, habit.by_reach, own.by_size, habit.by_size)
    is_ignored = next((sign for sign in strongest_first if sign is not None), False)
    scene = replace(scene, width=width, height=height)
    if header.orientation == 1 or not is_ignored:
        return scene
    return replace(scene, boxes=upright_boxes(scene.boxes, header), masks=None, turned=True)


def _in_pixels(scene: Scene, header: Header | None, exif_applied: bool | None) -> Scene:
    """From fractions of the image, as the labelling tool saw it."""
    if header is None:
        width, height = scene.width, scene.height
    elif exif_applied is False and header.orientation > 4:
        height, width = header.size
    else:
        width, height = header.size
    return replace(scene, width=width, height=height, boxes=scene.boxes * [width, height, width, height])


def fitted(annotations: Annotations, exact_sizes: bool) -> Annotations:
    """Every scene fitted to its image, where that is on disk. Those that contradict it go, and are in `errors`."""
    source, exif_applied, errors = annotations.source, annotations.exif_applied, list(annotations.errors)
    images: dict[int, tuple[Scene, Header | None]] = {}
    for row, scene in enumerate(annotations.scenes, 1):
        try:
            images[row] = scene, read_header(scene.path) if scene.path and scene.path.is_file() else None
        except MMRelError as error:
            errors.append(f"{source}: image {row}, {error}")
    has_signs = not annotations.in_fractions
    habit = habit_of(((scene, header) for scene, header in images.values() if header and has_signs), exif_applied)

    scenes, names_by_problem = [], defaultdict(list)
    for row, (written, header) in images.items():
        scene = _in_pixels(written, header, exif_applied) if annotations.in_fractions else written
        try:
            if header:
                scene = fitted_to_image(scene, header, habit, exact_sizes)
            elif min(scene.width, scene.height) <= 0:
                raise ValueError(f"it has no size, and its file {scene.path} is missing")
        except ValueError as error:
            errors.append(blame(source, f"image {row}, {scene.name},", error))
            continue
        scenes.append(scene)
        for problem in _problems(scene, header):
            names_by_problem[problem].append(scene.name)
        if header and exif_applied is None and (assumption := exif_assumption(written, header, habit)):
            names_by_problem[f"images {assumption}"].append(scene.name)

    problems = [f"{source}: {len(names)} {what} (first: {names[0]})" for what, names in names_by_problem.items()]
    all_are_upright = all(header for _, header in images.values())
    return replace(
        annotations,
        scenes=scenes,
        problems=annotations.problems + problems,
        errors=errors,
        in_fractions=False,
        exif_applied=True if all_are_upright else exif_applied,
    )


def _problems(scene: Scene, header: Header | None) -> list[str]:
    if header is None:
        return ["image files are missing"]
    found = {
        "images were labelled without their EXIF rotation, so their boxes were turned": scene.turned,
        "image files are cut short, and are read as far as they go": header.is_cut_short,
        "image files have several pages, and only the first is used": header.pages > 1,
    }
    return [problem for problem, is_found in found.items() if is_found]
