"""The transforms that mirror an image, and their chances of doing so."""

from typing import Any

from mmcv.transforms import RandomFlip as AnyRandomFlip
from mmdet.datasets.transforms import RandomFlip
from mmdet.registry import TRANSFORMS

from mmrel.compat.config_tree import nested_dicts
from mmrel.datasets.mirroring import axes_of


@TRANSFORMS.register_module()
class RecipeRandomFlip(RandomFlip):
    """A `RandomFlip` that a published recipe asked for, and not the user. `set_flips` keeps it to the papers' data."""


@TRANSFORMS.register_module()
class RelabellingRandomFlip(RandomFlip):
    """A `RandomFlip` that also gives each box the class that it has in the mirror, by `SceneDataset`'s `mirrors`.

    Classes change here and not when the sample is packed, because `Mosaic` joins images that were flipped apart.
    """

    def transform(self, results: dict) -> dict:
        results = super().transform(results)
        if results["flip"]:
            key = "box_classes" if "box_classes" in results else "gt_bboxes_labels"  # `LoadRelations` moves them.
            for axis in axes_of(results["flip_direction"]):
                results[key] = results["mirrors"][axis].classes[results[key]]
        return results


def relabel_in_flips(config: Any) -> None:
    """Makes each `RandomFlip` in a config a `RelabellingRandomFlip`."""
    for step in nested_dicts(config):
        if is_flip(step):
            step["type"] = "RelabellingRandomFlip"


def is_flip(step: dict) -> bool:
    """Whether this part of a config is one of the flips."""
    return step_name(step) in ("RandomFlip", "RecipeRandomFlip", "RelabellingRandomFlip")


def step_name(step: dict) -> str:
    """Its `type` without a scope such as "mmdet.". Configs that are written as imports hold the class itself."""
    kind = step.get("type", "")
    return kind.__name__ if isinstance(kind, type) else str(kind).rpartition(".")[2]


def flip_chances(flip: AnyRandomFlip) -> dict[str, float]:
    """By direction. A single `prob` is shared among the directions."""
    directions = [flip.direction] if isinstance(flip.direction, str) else flip.direction
    if isinstance(flip.prob, list):
        return dict(zip(directions, flip.prob))
    return dict.fromkeys(directions, flip.prob / len(directions))
