"""Fits a checkpoint's weights to a model, and refuses those that do not fit."""

from collections.abc import Sequence

from torch import nn

from mmrel.errors import MMRelError
from mmrel.models.necks import AdditiveNeck, DenseRelationNeck

_NECK_PREFIXES = ("roi_head.neck.", "neck.")


def adapt_weights(model: nn.Module, weights: dict, prefix: str) -> None:
    """Lets a detector's checkpoint load into the same detector with a new neck, and predict as it did.

    Changes the names in `weights`, and the necks of `model` that `weights` lacks.
    """
    neck = getattr(model, "neck", None)
    if isinstance(neck, nn.Sequential) and any(isinstance(part, DenseRelationNeck) for part in neck):
        _make_first_of_list(weights, f"{prefix}neck.")
    has_detector = any(name.startswith(f"{prefix}backbone.") for name in weights)
    if has_detector:
        for absent in _absent_necks(model, weights, prefix).values():
            absent.add_nothing()


def check_weights(model: nn.Module, weights: dict, prefix: str, parts: Sequence[str]) -> None:
    """Only whole necks may be missing. A weight of a neck, or of one of the `parts`, must have a place."""
    may_be_missing = tuple(f"{name}." for name in _absent_necks(model, weights, prefix))
    for name, own in model.named_parameters():
        found = weights.get(prefix + name)
        if found is None:
            if not name.startswith(may_be_missing):
                raise _misfit(f"{name} is missing")
        elif found.shape != own.shape:
            raise _misfit(f"{name} is {list(found.shape)} and not {list(own.shape)}")

    must_be_used = tuple(prefix + start for start in (*_NECK_PREFIXES, *(f"{part}." for part in parts)))
    own_names = {prefix + name for name in model.state_dict()}
    for name in weights:
        if name.startswith(must_be_used) and name not in own_names:
            raise _misfit(f"the model has no place for its {name}")


def _misfit(cause: str) -> MMRelError:
    return MMRelError(
        f"The checkpoint does not fit the config: {cause}. Use the config.py that was written beside it, or to "
        "fine-tune, `mmrel train --load-from`."
    )


def _absent_necks(model: nn.Module, weights: dict, prefix: str) -> dict[str, AdditiveNeck]:
    necks = {name: module for name, module in model.named_modules() if isinstance(module, AdditiveNeck)}
    return {
        name: neck for name, neck in necks.items() if not any(key.startswith(f"{prefix}{name}.") for key in weights)
    }


def _make_first_of_list(weights: dict, old: str) -> None:
    """A neck that has become the first of a list keeps its trained weights."""
    if any(name.startswith(f"{old}0.") for name in weights):
        return
    for name in list(weights):
        rest = name.removeprefix(old)
        if name.startswith(old) and not rest[0].isdigit():
            weights[f"{old}0.{rest}"] = weights.pop(name)
