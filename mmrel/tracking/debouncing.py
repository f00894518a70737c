"""Keeps a yes or no that flickers from frame to frame steady, with a bounded delay."""

from collections.abc import Collection, Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)

_ROUNDING = 1e-6


class Debouncer(Generic[Key]):
    """Each key has a level from 0 to 1, which rises while it is wanted and falls while it is not.

    A key comes on when its level reaches 1, and goes off at 0. Unlike a moving average of scores, this takes equally
    long for a weak change and a strong one.

    Args:
        rise, fall: within so many seconds a lasting change is followed, if frames are not further apart than that.

    Attributes:
        on: the keys that are on now.
        levels: those above 0.
    """

    def __init__(self, rise: float, fall: float) -> None:
        self.rise, self.fall = rise, fall
        self.on: set[Key] = set()
        self.levels: dict[Key, float] = {}

    def update(self, wanted: Collection[Key], elapsed: float) -> None:
        """`elapsed` is the time since the frame before, in seconds."""
        step_up = 1 / _frames_within(self.rise, elapsed)
        step_down = 1 / _frames_within(self.fall, elapsed)
        levels = {key: level - step_down for key, level in self.levels.items()}
        levels |= {key: min(self.levels.get(key, 0) + step_up, 1) for key in wanted}
        self.levels = {key: level for key, level in levels.items() if level > _ROUNDING}
        self.on = {key for key, level in self.levels.items() if key in self.on or level > 1 - _ROUNDING}


def _frames_within(seconds: float, elapsed: float) -> int:
    return max(int(seconds / elapsed + _ROUNDING), 1)
