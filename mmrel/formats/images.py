"""Image files as they are shown: upright, in 8-bit colour, and on white where they are transparent."""

import itertools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile
from pillow_heif import register_heif_opener

from mmrel.errors import MMRelError
from mmrel.formats.truncation import may_be_cut_short
from mmrel.limits import MAX_PIXELS

register_heif_opener()

IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".avif", ".heic", ".heif", ".hif",
)  # fmt: skip
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "AVIF", "HEIF")  # Pillow hands others to outside programs.
_READABLE_IN_PART = ("JPEG", "MPO", "PNG", "BMP", "TIFF", "GIF")
_DECODER_ERRORS = (OSError, ValueError, TypeError, SyntaxError, EOFError, RuntimeError)
_THUMBNAIL_OR_MASK = 0b101  # Bits of TIFF's NewSubfileType.
_OLD_THUMBNAIL = 2  # A value of TIFF's older SubfileType.
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Header(NamedTuple):
    """What an image file says of one of its pages.

    Attributes:
        size: width and height, as shown.
        orientation: EXIF's, from 1 to 8.
        pages: how many `read_pages` gives.
        is_cut_short: the file ends before its pixels do.
    """

    size: tuple[int, int]
    orientation: int
    pages: int = 1
    is_cut_short: bool = False


def read_header(path: Path, page: int = 1) -> Header:
    """Decodes no pixels, unless the file seems to be cut short. If nothing of it can be shown then, it is refused."""
    with _opened(path) as (image, pages):
        _go_to(image, pages[page - 1])
        orientation = _orientation(image)
        size = (image.height, image.width) if _turn_to_make(image) > 4 else image.size
        is_cut_short = may_be_cut_short(image) and not _decodes(image)
    if is_cut_short:
        _read_in_part(path)
    return Header(size, orientation, len(pages), is_cut_short)


def read_rgb(path: Path, at_least: int | None = None) -> Image.Image:
    """The first page. Of a damaged file it gives what a viewer shows, with a warning.

    With `at_least`, a JPEG may come smaller and sooner, but with no side below that many pixels.
    """
    with _opened(path) as (image, _):
        if at_least:
            image.draft("RGB", (at_least, at_least))
        turn = _turn_to_make(image)  # Before decoding, as `read_header` sees it.
        if _decodes(image):
            return _shown(image, turn)
    part = _read_in_part(path)
    warnings.warn(f"{path}: is damaged or cut short, and is read as far as it goes.", stacklevel=1)
    return part


def read_image(path: Path) -> np.ndarray:
    """`read_rgb` as BGR [H, W, 3], which mmdet's pipelines take."""
    return _bgr(read_rgb(path))


def read_pages(path: Path) -> Iterator[np.ndarray]:
    """Each page of a TIFF, or frame of an animation, as BGR [H, W, 3]. A photo has one. A damaged page is refused."""
    with _opened(path) as (image, pages):
        for frame in pages:
            _go_to(image, frame)
            yield bgr_as_shown(image)


def bgr_as_shown(image: Image.Image) -> np.ndarray:
    """Any of Pillow's images as `read_image` would give its file."""
    return _bgr(_shown(image, _turn_to_make(image)))


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Image.Image, list[int]]]:
    """The file at its first page, and the numbers that its pages have among Pillow's frames."""
    own_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
    try:
        with Image.open(path, formats=_FORMATS) as image:
            pages = _pages(image)
            _go_to(image, pages[0])
            yield image, pages
    except Image.DecompressionBombError as error:
        raise MMRelError(f"{path}: has over {MAX_PIXELS:,} pixels. Scale it down, or tile it.") from error
    except _DECODER_ERRORS as error:
        damaged = f"it is damaged, or not {', '.join(_FORMATS[:-1])} or {_FORMATS[-1]}"
        cause = getattr(error, "strerror", None) or damaged
        raise MMRelError(f"{path}: cannot be read as an image: {cause}.") from error
    finally:
        Image.MAX_IMAGE_PIXELS = own_limit


def _pages(image: Any) -> list[int]:
    if image.format in ("JPEG", "MPO"):  # A phone's further frames are previews, depth maps and gain maps.
        return [0]
    if image.format == "TIFF":
        return list(_tiff_pages(image)) or [0]
    first = image.tell()  # HEIF's main image need not be its first.
    return [first, *(frame for frame in range(getattr(image, "n_frames", 1)) if frame != first)]


def _tiff_pages(image: Any) -> Iterator[int]:
    """A page that cannot be opened counts as the last, and fails only when it is read."""
    for frame in itertools.count():
        try:
            image.seek(frame)
        except EOFError:
            return
        except _DECODER_ERRORS:  # Pillow has read the tags by now. It cannot open a mask.
            if _is_page(image.tag_v2):
                yield frame
                return
        if _is_page(image.tag_v2):
            yield frame


def _is_page(tags: dict) -> bool:
    is_thumbnail_or_mask = tags.get(ExifTags.Base.NewSubfileType, 0) & _THUMBNAIL_OR_MASK
    return not is_thumbnail_or_mask and tags.get(ExifTags.Base.SubfileType) != _OLD_THUMBNAIL


def _go_to(image: Image.Image, frame: int) -> None:
    image.seek(frame)
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError


def _orientation(image: Image.Image) -> int:
    stated = Image.Image.getexif(image).get(ExifTags.Base.Orientation)  # PNG's own would decode the whole file.
    return stated if stated in _UPRIGHT else 1


def _turn_to_make(image: Image.Image) -> int:
    """The orientation, except that Pillow turns a TIFF itself."""
    return 1 if image.format == "TIFF" else _orientation(image)


def _decodes(image: Image.Image) -> bool:
    try:
        image.load()
    except _DECODER_ERRORS:
        if image.format not in _READABLE_IN_PART:
            raise
        return False
    return True


def _read_in_part(path: Path) -> Image.Image:
    own_setting, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, True
    try:
        with _opened(path) as (image, _):
            return _shown(image, _turn_to_make(image))
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = own_setting


def _shown(image: Image.Image, turn: int) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these at 255.
        values = np.asarray(image)
        full = 65535 if image.mode.startswith("I;16") else max(float(values.max()), 1)
        image = Image.fromarray((values.clip(0) * np.float32(255 / full)).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    return image.transpose(_UPRIGHT[turn]) if turn > 1 else image


def _bgr(image: Image.Image) -> np.ndarray:
    return np.frombuffer(bytearray(image.tobytes("raw", "BGR")), np.uint8).reshape(image.height, image.width, 3)


def upright_boxes(boxes: np.ndarray, header: Header) -> np.ndarray:
    """Boxes [N, 4] on the pixels as they are stored, moved to the image as it is shown."""
    corners = boxes.reshape(-1, 2, 2)[..., :: -1 if header.orientation > 4 else 1]
    mirrored = [header.orientation in (2, 3, 6, 7), header.orientation in (3, 4, 7, 8)]
    return np.where(mirrored, header.size - corners[:, ::-1], corners).reshape(-1, 4)
