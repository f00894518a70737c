"""Writes H.264 in an mp4 file, which browsers and phones play."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.frame import PictureType
from av.video.reformatter import ColorRange, Colorspace

_TICKS = 90_000  # In a second. The usual frame rates divide it.
_KEY_FRAME_SECONDS = 2  # A player can jump only to a key frame, and a killed run loses what came after the last.
# The file is a chain of fragments while it grows, so that it plays at any time. Closing it adds the usual index.
_CONTAINER = dict(movflags="hybrid_fragmented+frag_keyframe", flush_packets="1")
_ENCODER = dict(preset="veryfast", tune="zerolatency", crf="23", colorspace="bt709")


class VideoWriter:
    """Each frame is shown at its own time, and at the size of the first, rounded up to even sides for the codec."""

    def __init__(self, path: Path) -> None:
        self._container = av.open(str(path.absolute()), "w", format="mp4", container_options=_CONTAINER)
        self._stream = self._container.add_stream("libx264", options=_ENCODER)
        self._stream.codec_context.pix_fmt = "yuv420p"
        self._stream.time_base = self._stream.codec_context.time_base = Fraction(1, _TICKS)
        self._last_tick = -1
        self._next_key_frame = 0.0

    def write(self, rgb: np.ndarray, seconds: float, duration: float) -> None:
        """`rgb` [H, W, 3] is shown from `seconds` until the next frame, or for `duration` if it is the last."""
        codec = self._stream.codec_context
        if self._last_tick < 0:
            codec.height, codec.width = (side + side % 2 for side in rgb.shape[:2])
        frame = av.VideoFrame.from_ndarray(rgb, "rgb24").reformat(
            codec.width,
            codec.height,
            codec.pix_fmt,
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
        )
        frame.pts = self._last_tick = max(round(seconds * _TICKS), self._last_tick + 1)
        frame.time_base = Fraction(1, _TICKS)
        if seconds >= self._next_key_frame:
            frame.pict_type = PictureType.I
            self._next_key_frame = seconds + _KEY_FRAME_SECONDS
        for packet in self._stream.encode(frame):  # With zero latency, these are this frame's own.
            packet.duration = max(round(duration * _TICKS), 1)
            self._container.mux(packet)

    def close(self) -> None:
        self._container.close()
