"""Image files as they are shown: upright, in 8-bit colour, and on white where they are transparent."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from mmrel.errors import MMRelError
from mmrel.limits import MAX_PIXELS

_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "AVIF")  # Pillow hands some others to outside programs.
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".avif", ".heic")
_T = Image.Transpose
_UPRIGHT = dict(
    enumerate(
        (
            _T.FLIP_LEFT_RIGHT,
            _T.ROTATE_180,
            _T.FLIP_TOP_BOTTOM,
            _T.TRANSPOSE,
            _T.ROTATE_270,
            _T.TRANSVERSE,
            _T.ROTATE_90,
        ),
        start=2,
    )
)


class Header(NamedTuple):
    """Width and height as shown, and EXIF's orientation, from 1 to 8."""

    size: tuple[int, int]
    orientation: int


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Image.Image, int]]:
    own_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            # Pillow turns a TIFF itself. PNG's own getexif would decode the whole file.
            stated = 1 if image.format == "TIFF" else Image.Image.getexif(image).get(ExifTags.Base.Orientation)
            yield image, stated if stated in _UPRIGHT else 1
    except Image.DecompressionBombError as error:
        raise MMRelError(f"{path}: has over {MAX_PIXELS:,} pixels. Scale it down, or tile it.") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        cause = (
            getattr(error, "strerror", None) or f"it is damaged, or not {', '.join(_FORMATS[:-1])} or {_FORMATS[-1]}"
        )
        raise MMRelError(f"{path}: cannot be read as an image: {cause}.") from error
    finally:
        Image.MAX_IMAGE_PIXELS = own_limit


def read_header(path: Path) -> Header:
    with _opened(path) as (image, orientation):
        return Header((image.height, image.width) if orientation > 4 else image.size, orientation)


def read_rgb(path: Path, at_least: int | None = None) -> Image.Image:
    """With `at_least`, a JPEG may come smaller and sooner, but with no side below that many pixels."""
    with _opened(path) as (image, orientation):
        if at_least:
            image.draft("RGB", (at_least, at_least))
        if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these at 255.
            values = np.asarray(image)
            full = 65535 if image.mode.startswith("I;16") else max(float(values.max()), 1)
            image = Image.fromarray((values.clip(0) * np.float32(255 / full)).round().astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("RGB")
        return image.transpose(_UPRIGHT[orientation]) if orientation > 1 else image


def read_image(path: Path) -> np.ndarray:
    """[H, W, 3] as BGR, which mmdet's pipelines take."""
    image = read_rgb(path)
    return np.frombuffer(bytearray(image.tobytes("raw", "BGR")), np.uint8).reshape(image.height, image.width, 3)


def upright_boxes(boxes: np.ndarray, header: Header) -> np.ndarray:
    """Boxes [N, 4] on the pixels as they are stored, moved to the image as it is shown."""
    corners = boxes.reshape(-1, 2, 2)[..., :: -1 if header.orientation > 4 else 1]
    mirrored = [header.orientation in (2, 3, 6, 7), header.orientation in (3, 4, 7, 8)]
    return np.where(mirrored, header.size - corners[:, ::-1], corners).reshape(-1, 4)
