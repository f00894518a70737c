"""The frames of a video file, as a player shows them: upright, and each at its own time."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from mmrel.errors import MMRelError
from mmrel.formats.containers import is_cut_short

USUAL_FPS = 25.0  # Where a camera or a file does not say.
_BLANK_BYTES = 512
# Before version 19, which needs Python 3.11, PyAV refuses a title that is not UTF-8 unless it is told otherwise.
_ANY_TAGS: dict = dict(metadata_errors="replace") if int(av.__version__.split(".")[0]) < 19 else {}


class Frame(NamedTuple):
    """
    Attributes:
        bgr: [H, W, 3].
        number: from 0.
        seconds: since the first frame.
        duration: how soon the next frame is to be expected, or the end.
    """

    bgr: np.ndarray
    number: int
    seconds: float
    duration: float


def read_video(path: Path, every: int = 1) -> Iterator[Frame]:
    """Each `every`th frame that can be read. After the last, a file that is cut short or damaged raises `MMRelError`.

    All frames have the size of the first.
    """
    with _Decoder(path) as decoder:
        count, seconds, period = 0, 0.0, 1 / decoder.fps
        for frame in decoder.frames():
            if count == 0:
                first, matrix = frame, _display_matrix(frame)
            else:  # In an AVI or MPEG file, some frames have no time of their own.
                stated = decoder.time_of(frame) - decoder.time_of(first)
                seconds = stated if stated > seconds else seconds + period
            if count % every == 0:
                stored = frame.to_ndarray(width=first.width, height=first.height, format="bgr24")
                duration = min(every * period, max(decoder.length - seconds, period))
                yield Frame(_upright(stored, matrix), count, seconds, duration)
            count += 1

    if not count:
        raise MMRelError(f"{path}: cannot be read as a video.")
    if not path.is_file():  # A pipe cannot be read again.
        return
    is_unfinished = seconds + 2 * period < decoder.length and _ends_blank(path)
    if decoder.has_gap or is_unfinished or is_cut_short(path):
        raise MMRelError(
            f"{path}: is cut short or damaged, so only {count:,} frames were read, the last at {seconds:.1f} s. "
            "Copy or download it again."
        )


class _Decoder:
    """
    Attributes:
        fps: the stated rate, which a single frame need not keep.
        length: the stated seconds, or 0.
        has_gap: whether frames have been lost so far.
    """

    def __init__(self, path: Path) -> None:
        try:
            self._container = av.open(str(path.absolute()), **_ANY_TAGS)
        except av.FFmpegError as error:
            raise MMRelError(f"{path}: cannot be read as a video: {error.strerror}.") from error
        stream = self._container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
            self._container.close()
            raise MMRelError(f"{path}: cannot be read as a video: it has no pictures, or none in a known codec.")
        self._stream = stream
        self._stream.codec_context.thread_type = "AUTO"
        stated_fps = float(self._stream.guessed_rate or 0)
        self.fps = stated_fps if 0 < stated_fps < 1000 else USUAL_FPS
        self._tick = float(self._stream.time_base or 0)
        self.length = (self._stream.duration or 0) * self._tick or (self._container.duration or 0) / av.time_base
        self.has_gap = False

    def __enter__(self) -> "_Decoder":
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()

    def time_of(self, frame: av.VideoFrame) -> float:
        """In seconds, or 0 if it has none. AVI stores only the times of decoding, which come out in the right order."""
        ticks = frame.dts if self._container.format.name == "avi" else frame.pts
        return (ticks or 0) * self._tick

    def frames(self) -> Iterator[av.VideoFrame]:
        """It goes on past a damaged frame."""
        has_begun = self._stream.frames > 0  # A broadcast states no count, and its recording may start in mid-frame.
        for packet in self._packets():
            try:
                decoded = self._stream.decode(packet)
            except av.FFmpegError:
                self.has_gap = self.has_gap or has_begun
                continue
            has_begun = has_begun or bool(decoded)
            yield from decoded

    def _packets(self) -> Iterator[av.Packet | None]:
        try:
            yield from (packet for packet in self._container.demux(self._stream) if packet.size)
        except av.FFmpegError:
            self.has_gap = True
        yield None  # For the frames that the decoder still holds.


def _display_matrix(frame: av.VideoFrame) -> np.ndarray:
    """[2, 2], which takes a stored pixel's row vector (x, y) to the one that is shown. A phone turns a video by it."""
    stated = frame.side_data.get("DISPLAYMATRIX")
    if stated is None:
        return np.eye(2)
    return np.frombuffer(bytes(stated), np.int32).reshape(3, 3)[:2, :2].astype(float)


def _upright(stored: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        stored, matrix = stored.swapaxes(0, 1), matrix[::-1]
    step_across, step_down = (-1 if factor < 0 else 1 for factor in matrix.diagonal())
    return np.ascontiguousarray(stored[::step_down, ::step_across])


def _ends_blank(path: Path) -> bool:
    """A download that stopped early may have its full size, with zeros for the rest."""
    with path.open("rb") as file:
        file.seek(-min(_BLANK_BYTES, path.stat().st_size), os.SEEK_END)
        return not any(file.read())
