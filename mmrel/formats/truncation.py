"""Tells from a few bytes whether an image file may have been cut short, as by a broken download."""

import os
import struct
from typing import IO, Any

from PIL.TiffImagePlugin import STRIPBYTECOUNTS, STRIPOFFSETS, TILEBYTECOUNTS, TILEOFFSETS

_END_OF_JPEG = b"\xff\xd9"
_ENDINGS = {"JPEG": _END_OF_JPEG, "MPO": _END_OF_JPEG, "PNG": b"IEND\xaeB`\x82", "GIF": b";"}


def may_be_cut_short(image: Any) -> bool:
    """For a file that Pillow has just opened. Only decoding can confirm it. A cut WebP file does not open at all."""
    with open(image.filename, "rb", buffering=0) as file:
        length = file.seek(0, os.SEEK_END)
        if ending := _ENDINGS.get(image.format):
            file.seek(-len(ending), os.SEEK_END)
            if file.read() == ending:
                return False
            # Phones append their own data to a JPEG. Pillow has stopped at the pixels, which never hold that mark.
            return ending != _END_OF_JPEG or ending not in image.fp.read()
        return _stated_length(image, file, length) > length


def _stated_length(image: Any, file: IO[bytes], length: int) -> int:
    if image.format == "BMP":
        file.seek(2)
        return int.from_bytes(file.read(4), "little")
    if image.format == "TIFF":
        starts = image.tag_v2.get(STRIPOFFSETS) or image.tag_v2.get(TILEOFFSETS, ())
        counts = image.tag_v2.get(STRIPBYTECOUNTS) or image.tag_v2.get(TILEBYTECOUNTS, ())
        return max((start + count for start, count in zip(starts, counts)), default=0)
    if image.format in ("HEIF", "AVIF"):
        return _end_of_last_box(file, length)
    return 0


def _end_of_last_box(file: IO[bytes], length: int) -> int:
    """These files are a row of boxes. Each starts with its size, where 1 means that a 64-bit size follows."""
    end = 0
    while end < length:
        file.seek(end)
        size, _, long_size = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\xff"))
        size = long_size if size == 1 else size
        if size == 0:  # It runs to the end of the file, wherever that is.
            return length + 1
        end += size
    return end
