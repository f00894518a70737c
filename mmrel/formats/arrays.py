"""Images that are in memory: Pillow's, and numpy arrays in RGB order."""

import numpy as np
from PIL import Image

from mmrel.errors import MMRelError
from mmrel.formats.images import bgr_as_shown
from mmrel.limits import MAX_PIXELS

InMemory = np.ndarray | Image.Image

_ROUNDING = 0.5 / 255  # How far arithmetic may have carried a float past 0 or 1.


def bgr_of(image: InMemory, name: str) -> np.ndarray:
    """[H, W, 3], as the same image would be read from a file. Errors call it `name`."""
    if isinstance(image, np.ndarray):
        _check_shape(image.shape, name)
        pixels = _eight_bit(image, name)
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    else:
        _check_shape((image.height, image.width), name)
    try:
        return bgr_as_shown(image)
    except (OSError, ValueError) as error:  # Pillow reads a file only when its pixels are needed.
        raise MMRelError(f"{name}: cannot be read as an image: {error}.") from error


def _check_shape(shape: tuple[int, ...], name: str) -> None:
    is_grey = len(shape) == 2
    has_channels_last = len(shape) == 3 and shape[2] in (1, 3, 4)
    if not (is_grey or has_channels_last) or 0 in shape:
        raise MMRelError(
            f"{name}: has the shape {list(shape)}, and an image has [H, W], [H, W, 3] as RGB or [H, W, 4] as RGBA. "
            "For [3, H, W], pass array.transpose(1, 2, 0)."
        )
    if shape[0] * shape[1] > MAX_PIXELS:
        raise MMRelError(f"{name}: has over {MAX_PIXELS:,} pixels. Scale it down, or tile it.")


def _eight_bit(values: np.ndarray, name: str) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind not in "biuf":
        raise MMRelError(f"{name}: holds {values.dtype}, and an image holds numbers.")
    low, high = float(values.min()), float(values.max())
    if values.dtype.type is np.uint16:
        white = 65535
    elif values.dtype.kind in "bf" and low >= -_ROUNDING and high <= 1 + _ROUNDING:
        white = 1
    elif low >= 0 and high <= 255 and (values == values.round()).all():
        white = 255
    else:
        raise MMRelError(
            f"{name}: has values from {low:g} to {high:g}, so it is not clear what white is. "
            "Pass floats from 0 to 1, or whole numbers from 0 to 255."
        )
    return (values * np.float32(255 / white)).round().clip(0, 255).astype(np.uint8)
