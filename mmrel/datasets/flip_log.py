"""Says what a training data set mirrors, from the transforms that it really runs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from mmcv.transforms import RandomFlip
from mmdet.datasets.transforms import Albu, CachedMixUp, MixUp

from mmrel.datasets.flips import flip_chances
from mmrel.datasets.mirroring import axes_of
from mmrel.datasets.scene_dataset import SceneDataset
from mmrel.datasets.transforms import walk


def describe_flips(dataset: Any) -> str:
    """One line for the log."""
    layers = list(_with_wrapped(dataset))
    steps = list(walk([getattr(layer, "pipeline", []) for layer in layers]))
    scenes = next((layer for layer in layers if isinstance(layer, SceneDataset)), None)

    sentences = []
    for step in steps:
        if isinstance(step, RandomFlip):
            for direction, chance in flip_chances(step).items():
                if chance > 0:
                    effect = _effect(direction, scenes)
                    sentences.append(f"{direction.capitalize()} flips mirror {chance:.0%} of the images, and {effect}.")
        elif isinstance(step, MixUp | CachedMixUp) and step.flip_ratio < 1:
            sentences.append("MixUp mirrors some of the images that it adds, and keeps every label.")
        elif isinstance(step, Albu):
            sentences.append("Any flip inside Albu keeps every label.")
    description = " ".join(sentences) or "No training image is mirrored."
    return f"{description} See `flip_prob` and `mirrored` in docs/data.md."


def _with_wrapped(dataset: Any) -> Iterator[Any]:
    """The data set, and those inside it if it is a wrapper such as `RepeatDataset` or `ConcatDataset`."""
    yield dataset
    inner = [dataset.dataset] if hasattr(dataset, "dataset") else getattr(dataset, "datasets", [])
    for part in inner:
        yield from _with_wrapped(part)


def _effect(direction: str, scenes: SceneDataset | None) -> str:
    swaps = []
    if scenes is not None:
        for axis in axes_of(direction):
            mirror = scenes.mirrors[axis]
            swaps += _swaps(scenes.metainfo["classes"], mirror.classes)
            swaps += _swaps(scenes.metainfo["predicates"], mirror.predicates)
    return f"swap {', '.join(swaps)}. Other labels stay" if swaps else "keep every label"


def _swaps(names: Sequence[str], partners: np.ndarray) -> list[str]:
    pairs = {tuple(sorted(pair)) for pair in enumerate(partners.tolist())}
    return [f"{names[one]!r} with {names[other]!r}" for one, other in sorted(pairs) if one != other]
