"""Whether a video file holds all the bytes that its container announces.

A decoder stops at the cut as it does at the end, and the stated number of frames cannot tell the two apart: it is too
high in whole files with a variable frame rate, an edit list or a longer sound track. But every container is a chain of
chunks that state their lengths, and only in a cut file does one reach past the end.
"""

from collections.abc import Callable
from pathlib import Path

_HEADER_BYTES = 24  # The longest, which is ASF's.
_MP4_BOXES = (b"ftyp", b"moov", b"moof", b"mdat", b"free", b"skip", b"wide", b"uuid", b"sidx", b"mfra", b"meta")
_ASF_HEADER = bytes.fromhex("3026b2758e66cf11a6d900aa0062ce6c")
_ASF_DATA = bytes.fromhex("3626b2758e66cf11a6d900aa0062ce6c")
_EBML_HEADER, _SEGMENT, _CLUSTER = map(bytes.fromhex, ("1a45dfa3", "18538067", "1f43b675"))
_SHORT_MATROSKA_IDS = bytes.fromhex("a0 a3 a7 ab bf e7 ec")  # A cluster's children. All above them have 4 bytes.
_MPEG_START = b"\0\0\1"
_TRANSPORT_SYNC = b"G"
_UNKNOWN_RIFF_SIZE = 0xFFFFFFFF


def _mp4_box(header: bytes) -> int | None:
    """Also QuickTime's. Phones append data of their own, which is no box."""
    if header[4:8] not in _MP4_BOXES:
        return None
    size = int.from_bytes(header[:4], "big")
    return int.from_bytes(header[8:16], "big") if size == 1 else size


def _matroska_element(header: bytes) -> int | None:
    """Also WebM's. The id and the size each say by their leading zeros how many bytes they have."""
    id_bytes = 9 - header[0].bit_length()
    if id_bytes != 4 and header[0] not in _SHORT_MATROSKA_IDS:
        return None
    size_bytes = 9 - header[id_bytes].bit_length()
    all_ones = (1 << 7 * size_bytes) - 1
    size = int.from_bytes(header[id_bytes : id_bytes + size_bytes], "big") & all_ones
    is_open = size == all_ones and header.startswith((_SEGMENT, _CLUSTER))  # Recorded live: its children follow.
    return id_bytes + size_bytes + (0 if is_open else size)


def _riff_chunk(header: bytes) -> int | None:
    """AVI has one for each gigabyte."""
    size = int.from_bytes(header[4:8], "little")
    return 8 + size if header.startswith(b"RIFF") and size != _UNKNOWN_RIFF_SIZE else None


def _asf_object(header: bytes) -> int | None:
    """WMV's."""
    return int.from_bytes(header[16:24], "little") if header.startswith((_ASF_HEADER, _ASF_DATA)) else None


def _mpeg_packet(header: bytes) -> int | None:
    if not header.startswith(_MPEG_START) or header[3] < 0xBA:
        return None
    if header[3] > 0xBA:
        return 6 + int.from_bytes(header[4:6], "big")
    is_mpeg2 = header[4] >> 6 == 1  # This is a pack's header, whose length goes by the version.
    return 14 + (header[13] & 7) if is_mpeg2 else 12


def _transport_packet(header: bytes) -> int | None:
    """Television recordings are named .mpg too."""
    return 188 if header.startswith(_TRANSPORT_SYNC) else None


def _chunk_reader(start: bytes) -> Callable[[bytes], int | None]:
    """By the file's first bytes. It gives the distance from a chunk's header to the next, or None if unknown."""
    readers = {
        _EBML_HEADER: _matroska_element,
        b"RIFF": _riff_chunk,
        _ASF_HEADER: _asf_object,
        _MPEG_START + b"\xba": _mpeg_packet,
        _TRANSPORT_SYNC: _transport_packet,
    }
    return next((reader for magic, reader in readers.items() if start.startswith(magic)), _mp4_box)


def is_cut_short(path: Path) -> bool:
    """False too where the container does not say, as for a live recording that was cut between two chunks."""
    size, position = path.stat().st_size, 0
    with path.open("rb") as file:
        chunk_length = _chunk_reader(file.read(_HEADER_BYTES))
        while position < size:
            file.seek(position)
            length = chunk_length(file.read(_HEADER_BYTES).ljust(_HEADER_BYTES, b"\0"))
            if not length:
                return False
            position += length
    return position > size
