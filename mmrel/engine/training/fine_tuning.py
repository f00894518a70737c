"""Starts a model from a checkpoint whose classes and predicates may be others."""

import copy

import torch
from mmdet.registry import MODELS
from mmengine.config import ConfigDict
from mmengine.runner import CheckpointLoader
from torch import Tensor, nn

from mmrel.compat.checkpoint_io import load_file
from mmrel.engine.checkpoints.files import load_some, located, stored_classes
from mmrel.engine.checkpoints.vocabulary import match_names
from mmrel.engine.configs import set_label_counts
from mmrel.errors import MMRelError
from mmrel.models.detectors import STAGES

_YOLO_EXTRAS = 5  # Its box and objectness come before the classes. Elsewhere the background comes after them.


def start_from(source: str, model: nn.Module, model_cfg: ConfigDict, vocabulary: dict) -> list[str]:
    """Load what `source` has of the part that `model` trains. Labels are carried over by name, and new ones stay fresh.

    Returns:
        What the user should be told.
    """
    checkpoint = CheckpointLoader.load_checkpoint(source, "cpu") if "://" in source else load_file(located(source))
    stage = model_cfg.get("trains", "detector")
    stored, fresh = checkpoint.get("state_dict", checkpoint), model.state_dict()
    parts = {name: name.split(".")[0] for name in stored}
    if stage == "detector":
        wanted = [name for name, part in parts.items() if part not in STAGES or name in fresh]
    elif not (wanted := [name for name, part in parts.items() if part == stage]):
        return [f"{source} has no {stage}, so that starts fresh."]
    weights = {name: stored[name] for name in wanted}

    notes, meta = [], checkpoint.get("meta", {}).get("dataset_meta", {})
    known = dict(classes=stored_classes(checkpoint), predicates=list(meta.get("predicates") or ()))
    names = {kind: list(vocabulary.get(kind) or ()) for kind in known}
    places: dict[str, dict[int, Tensor]] = {}
    for kind in (kind for kind in names if known[kind] and names[kind] and known[kind] != names[kind]):
        rows = torch.tensor(match_names(names[kind], known[kind]))
        rows, new = rows.where(rows < len(known[kind]), -1), int((rows == len(known[kind])).sum())
        notes.append(f"{source}: carried over {len(rows) - new} {kind} by name; {new} start fresh.")
        larger = _shapes(model_cfg, names | {kind: [*names[kind], ""]})
        for key in weights.keys() & fresh.keys():
            for axis, (size, grown) in enumerate(zip(fresh[key].shape, larger[key])):
                if grown > size:
                    places.setdefault(key, {})[axis] = _old_places(key, size, grown - size, rows, len(known[kind]))
    for key, axes in places.items():
        weights[key] = _carried(weights[key], fresh[key].cpu(), axes)
    missing, unexpected = load_some(model, weights, stored, source)
    missing = [name for name in missing if stage in ("detector", name.split(".")[0])]
    if len(unexpected) == len(weights) or any(name.startswith("backbone.") for name in missing):
        raise MMRelError(f"{source}: does not fit the config: it lacks {missing[0]}.")
    lists = {"start fresh": missing, "are not used": unexpected}
    return notes + [f"{source}: {len(keys)} weights {fate}, such as {keys[0]}." for fate, keys in lists.items() if keys]


def _shapes(model_cfg: ConfigDict, names: dict) -> dict[str, torch.Size]:
    """No config says which axes stand for labels, but they are those that grow with one more label."""
    set_label_counts(cfg := copy.deepcopy(model_cfg), names["classes"], names["predicates"])
    with torch.random.fork_rng([]):
        return {key: value.shape for key, value in MODELS.build(cfg).state_dict().items()}


def _old_places(key: str, size: int, per_label: int, labels: Tensor, num_old: int) -> Tensor:
    """[size]: where each row of an axis was in the checkpoint, or −1. `labels` says the same of each label."""
    copies = torch.arange(per_label)
    if "fc_reg" in key:  # Class by class. Dense heads go anchor by anchor.
        return torch.where(labels[:, None] < 0, -1, labels[:, None] * per_label + copies).flatten()
    extras = torch.arange(size // per_label - len(labels))
    if len(extras) == _YOLO_EXTRAS:
        one = torch.cat([extras, torch.where(labels < 0, -1, labels + len(extras))])
    else:
        one = torch.cat([labels, extras + num_old])
    return torch.where(one < 0, -1, one + copies[:, None] * (num_old + len(extras))).flatten()


def _carried(old: Tensor, fresh: Tensor, axes: dict[int, Tensor]) -> Tensor:
    """`old` unchanged if it does not fit in some other way, which loading then reports."""
    moved, found = old, torch.ones((), dtype=torch.bool)
    for axis, places in axes.items():
        if axis >= old.dim() or places.max() >= old.shape[axis]:
            return old
        moved = moved.index_select(axis, places.clamp(min=0))
        found = found & (places >= 0).view(-1, *[1] * (old.dim() - axis - 1))
    return torch.where(found, moved, fresh) if moved.shape == fresh.shape else old
