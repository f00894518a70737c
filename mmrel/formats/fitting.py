"""Checks annotations against their image files, and puts boxes on the image as it is shown."""

from collections.abc import Iterable
from dataclasses import replace

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.images import Header, read_header, upright_boxes
from mmrel.formats.reading import blame

_SLACK = 1.05  # Boxes stick out of their image by this much without meaning anything.

Habit = tuple[bool | None, bool | None]
NO_HABIT: Habit = None, None


def _signs(scene: Scene, header: Header) -> Habit:
    """Whether the boxes' reach, and the stated size, say that a tool ignored the EXIF rotation. None if they cannot."""
    shown, stored, stated = header.size, header.size[::-1], (scene.width, scene.height)
    if header.orientation < 5 or shown == stored:
        return None, None
    if stated == shown:
        return False, False
    reach = scene.boxes[:, 2:].max(0, initial=0) / _SLACK
    fits_shown, fits_stored = (bool((reach <= size).all()) for size in (shown, stored))
    return None if fits_shown == fits_stored else fits_stored, stated == stored or None


def _agreed(signs: Iterable[bool | None]) -> bool | None:
    given = set(signs) - {None}
    return given.pop() if len(given) == 1 else None


def habit_of(images: Iterable[tuple[Scene, Header]]) -> Habit:
    """The signs that a file's images agree on. They decide for those that give none, such as upside-down ones."""
    signs = [_signs(scene, header) for scene, header in images]
    return _agreed(sign[0] for sign in signs), _agreed(sign[1] for sign in signs)


def fitted_to_image(scene: Scene, header: Header, habit: Habit, exact_size: bool = True) -> tuple[Scene, bool]:
    """The scene at the size that its image is shown in, and whether its boxes had to be turned.

    Args:
        exact_size: raise `ValueError` if the stated size is not the image's.
    """
    (width, height), stated = header.size, (scene.width, scene.height)
    possible = [header.size, header.size[::-1]] if header.orientation > 4 else [header.size]
    if exact_size and min(stated) > 0 and stated not in possible:
        raise ValueError(f"its size is given as {stated[0]} × {stated[1]}, but the file has {width} × {height}")
    scene, (by_reach, by_size) = replace(scene, width=width, height=height), _signs(scene, header)
    signs = (sign for sign in (by_reach, habit[0], by_size, habit[1]) if sign is not None)
    if header.orientation == 1 or not next(signs, False):
        return scene, False
    return replace(scene, boxes=upright_boxes(scene.boxes, header), masks=None), True


def fitted(annotations: Annotations, exact_sizes: bool) -> Annotations:
    """Every scene fitted to its image, where that is on disk. Those that contradict it go, and are in `errors`."""
    source, errors, headers = annotations.source, list(annotations.errors), {}
    for row, scene in enumerate(annotations.scenes):
        try:
            headers[row] = read_header(scene.path) if scene.path and scene.path.is_file() else None
        except MMRelError as error:
            errors.append(f"{source}: image {row + 1}, {error}")
    habit = habit_of((annotations.scenes[row], header) for row, header in headers.items() if header)

    scenes, turned, missing = [], [], []
    for row, header in headers.items():
        scene = annotations.scenes[row]
        try:
            if header:
                scene, moved = fitted_to_image(scene, header, habit, exact_sizes)
                turned += [scene.name] * moved
            elif min(scene.width, scene.height) <= 0:
                raise ValueError("it has no size, and its file is missing")
            else:
                missing.append(scene.name)
            scenes.append(scene)
        except ValueError as error:
            errors.append(blame(source, f"image {row + 1}, {scene.name},", error))
    found = {"images were labelled without their EXIF rotation, so their boxes were turned": turned}
    found["image files are missing"] = missing
    problems = [f"{source}: {len(names)} {what} (first: {names[0]})" for what, names in found.items() if names]
    return replace(annotations, scenes=scenes, problems=annotations.problems + problems, errors=errors)
