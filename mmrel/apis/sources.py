"""What `mmrel predict` takes as INPUT: images, folders, videos and cameras, and from Python images in memory."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mmrel.errors import MMRelError
from mmrel.formats.arrays import InMemory, bgr_of
from mmrel.formats.images import IMAGE_SUFFIXES, read_pages
from mmrel.visualization.result_folder import files_without_results

if TYPE_CHECKING:
    from mmrel.formats.videos import Frame

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv")

Input = str | os.PathLike | int | InMemory
Inputs = Input | Iterable[Input]
Place = Path | int | InMemory


class Picture(NamedTuple):
    """An image, a page of one, or a frame.

    Attributes:
        name: its source's, with "#2" and so on for further pages.
        bgr: [H, W, 3].
        page: from 1.
        frame, seconds, duration: where it is in a video, from 0, and for how long it is expected to be the latest.
    """

    name: str
    bgr: np.ndarray
    page: int = 1
    frame: int | None = None
    seconds: float | None = None
    duration: float | None = None


@dataclass(eq=False)
class Source:
    """
    Attributes:
        name: the path below the folder that holds all inputs, so that no two share one. Else "camera0" or "image0".
        place: a file, a camera's number or an image.
    """

    name: str
    place: Place = field(repr=False)

    def __str__(self) -> str:
        return str(self.place) if isinstance(self.place, Path) else self.name

    @property
    def is_camera(self) -> bool:
        return isinstance(self.place, int)

    @property
    def moves(self) -> bool:
        is_video = isinstance(self.place, Path) and self.place.suffix.lower() in VIDEO_SUFFIXES
        return is_video or self.is_camera

    def pictures(self, every: int = 1) -> Iterator[Picture]:
        """All pages of an image, or each `every`th frame."""
        if isinstance(self.place, InMemory):
            yield Picture(self.name, bgr_of(self.place, self.name))
        elif isinstance(self.place, Path) and not self.moves:
            for page, bgr in enumerate(read_pages(self.place), 1):
                yield Picture(self.name if page == 1 else f"{self.name}#{page}", bgr, page)
        else:
            for bgr, number, seconds, duration in _frames(self.place, every):
                yield Picture(self.name, bgr, frame=number, seconds=seconds, duration=duration)


def _frames(place: Path | int, every: int) -> Iterator["Frame"]:
    """The readers are imported late, since their libraries would slow the start for photos."""
    if isinstance(place, int):
        from mmrel.formats.cameras import read_camera

        return read_camera(place, every)
    from mmrel.formats.videos import read_video

    return read_video(place, every)


def find_sources(inputs: Inputs, replaced: Sequence[Path] = ()) -> Iterable[Source]:
    """In the order given, but with cameras last. A generator of images in memory is read only as far as needed.

    Args:
        replaced: files and folders that results will replace, and that can therefore be no input.
    """
    is_batch = isinstance(inputs, np.ndarray) and inputs.ndim == 4
    is_single = isinstance(inputs, Input) or not isinstance(inputs, Iterable)
    if is_single and not is_batch:
        return _listed_sources([inputs], replaced)
    if isinstance(inputs, Iterator):
        first = list(itertools.islice(inputs, 1))
        inputs = itertools.chain(first, inputs)
        if first and isinstance(first[0], InMemory):
            return _streamed_sources(inputs)
    return _listed_sources(list(inputs), replaced)  # type: ignore[arg-type]


def _streamed_sources(images: Iterable[object]) -> Iterator[Source]:
    for number, image in enumerate(images):
        if not isinstance(image, InMemory):
            raise MMRelError(f"Input {number} is no image, like those before it. To mix kinds of input, pass a list.")
        yield Source(f"image{number}", image)


def _listed_sources(inputs: list, replaced: Sequence[Path]) -> list[Source]:
    places = [place for one in inputs for place in _places_of(one, replaced)]
    paths = [place for place in places if isinstance(place, Path)]
    existing = [path for path in paths if path.exists()]
    if not places:
        named = " ".join(map(str, inputs)) or "The input"
        raise MMRelError(f"{named}: holds no images or videos ({', '.join(IMAGE_SUFFIXES)}, .mp4), or only results.")
    if len(paths) == len(places) and not existing:
        raise MMRelError(f"{paths[0]}: no such image, video or folder.")

    root = os.path.commonpath([path.parent for path in existing] or [Path("/")])
    sources: dict[Path | str, Source] = {}  # A file or camera that is given twice counts once.
    image_numbers = itertools.count()
    for place in sorted(places, key=lambda place: isinstance(place, int)):  # A camera never ends.
        if isinstance(place, Path):
            sources[place] = Source(Path(os.path.relpath(place, root)).as_posix(), place)
        else:
            name = f"camera{place}" if isinstance(place, int) else f"image{next(image_numbers)}"
            sources[name] = Source(name, place)
    return list(sources.values())


def _places_of(given: object, replaced: Sequence[Path]) -> Sequence[Place]:
    """A number is a camera, unless a file or folder has that name."""
    if isinstance(given, int | InMemory):
        return [given]
    if not isinstance(given, str | os.PathLike):
        raise MMRelError(
            f"A {type(given).__name__} is no input. Pass a path, a camera's number, a PIL image or an RGB numpy array."
        )
    if str(given).isdecimal() and not Path(given).exists():
        return [int(str(given))]
    path = Path(os.path.abspath(given))
    if is_among(path, replaced):
        raise MMRelError(f"{path}: is where results would be written. Choose another --out.")
    if not path.is_dir():
        return [path]
    return [file for file in files_without_results(path) if file.suffix.lower() in IMAGE_SUFFIXES + VIDEO_SUFFIXES]


def is_among(path: Path, places: Sequence[Path]) -> bool:
    """Whether `path` is one of `places` or lies in one, by whatever link or spelling."""
    resolved = path.resolve()
    ancestors = [one for one in (resolved, *resolved.parents) if one.exists()]
    return any(place.exists() and any(map(place.samefile, ancestors)) for place in places)
