"""What `mmrel predict` takes as INPUT: images, folders, videos and cameras."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from mmrel.errors import MMRelError
from mmrel.formats.images import IMAGE_SUFFIXES, read_image

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv")
_USUAL_FPS = 25.0  # Where a camera or a file does not say.

Input = str | Path | int


@dataclass
class Source:
    """`name` is the path below the folder that holds all inputs, so that no two share one."""

    name: str
    place: Path | int
    fps: float | None = None

    @property
    def moves(self) -> bool:
        return isinstance(self.place, int) or self.place.suffix.lower() in VIDEO_SUFFIXES

    def frames(self) -> Iterator[np.ndarray]:
        """As BGR. An image is one frame. For the others it sets `fps`."""
        if isinstance(self.place, Path) and not self.moves:
            yield read_image(self.place)
            return
        capture = cv2.VideoCapture(self.place if isinstance(self.place, int) else str(self.place))  # type: ignore[arg-type]
        try:
            self.fps = fps if 0 < (fps := capture.get(cv2.CAP_PROP_FPS)) < 1000 else _USUAL_FPS
            found, frame = capture.read()
            if not found:
                is_camera = isinstance(self.place, int)
                cause = "no such camera answers" if is_camera else "cannot be read as a video"
                raise MMRelError(f"{self.name if is_camera else self.place}: {cause}.")
            while found:
                yield frame
                found, frame = capture.read()
        finally:
            capture.release()


def find_sources(inputs: Sequence[Input] | Input, skip: Sequence[Path] = ()) -> list[Source]:
    """A number is a camera, unless a file or folder has that name.

    Args:
        skip: folders that results are written to.
    """
    inputs = [inputs] if isinstance(inputs, str | Path | int) else list(inputs)
    cameras = [one for one in inputs if isinstance(one, int) or (str(one).isdecimal() and not Path(one).exists())]
    paths, skip = [], [Path(os.path.abspath(folder)) for folder in skip]
    for given in (Path(os.path.abspath(str(one))) for one in inputs if one not in cameras):
        if any(map(given.is_relative_to, skip)):
            raise MMRelError(f"{given}: is where results would be written. Choose another --out.")
        inside = (p for p in sorted(given.rglob("[!.]*")) if p.suffix.lower() in IMAGE_SUFFIXES + VIDEO_SUFFIXES)
        paths += (
            [p for p in inside if p.is_file() and not any(map(p.is_relative_to, skip))] if given.is_dir() else [given]
        )
    if not cameras and not any(path.exists() for path in paths):
        if paths:
            raise MMRelError(f"{paths[0]}: no such image, video or folder.")
        raise MMRelError(
            f"{' '.join(map(str, inputs))}: holds no images or videos ({', '.join(IMAGE_SUFFIXES)}, .mp4)."
        )
    root = os.path.commonpath([path.parent for path in paths if path.exists()] or [Path("/")])
    sources = [Source(Path(os.path.relpath(path, root)).as_posix(), path) for path in dict.fromkeys(paths)]
    return sources + [Source(f"camera{number}", number) for number in dict.fromkeys(map(int, map(str, cameras)))]
