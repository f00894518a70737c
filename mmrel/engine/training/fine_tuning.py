"""Starts a model from a checkpoint whose classes and predicates may be others."""

from collections import defaultdict
from collections.abc import Mapping

import torch
from mmdet.registry import MODELS
from mmengine.config import Config, ConfigDict
from mmengine.runner import CheckpointLoader
from torch import Tensor, nn

from mmrel.compat.checkpoint_io import load_file
from mmrel.engine.checkpoints.building import load_subset
from mmrel.engine.checkpoints.files import checkpoint_path, is_zoo_name, open_checkpoint, stored_config
from mmrel.engine.checkpoints.hub import is_hub_detector
from mmrel.engine.checkpoints.label_names import label_names
from mmrel.engine.checkpoints.vocabulary import match_names, renamed
from mmrel.engine.configs import with_label_counts
from mmrel.errors import MMRelError
from mmrel.formats.folder import open_folder
from mmrel.models.detectors import PARTS

_NEW = -1  # In place of an index into the checkpoint, for what it does not have.
_NAMES_SHOWN = 5
_YOLO_EXTRAS = 5  # Its box and objectness come before the classes. Elsewhere the background comes after them.


def start_from(source: str, model: nn.Module, cfg: Config, vocabulary: dict) -> list[str]:
    """Load what `source` has of the part that `model` trains. Labels are carried over by name, and new ones stay fresh.

    Args:
        cfg: the stage's. Its `name_map` gives the checkpoint's name for labels that the data calls otherwise.

    Returns:
        What the user should be told.
    """
    stored, old_names = _read(source)
    fresh = model.state_dict()
    stage = cfg.model.get("trains", "detector")
    weights = _weights_of_stage(stored, stage, fresh)
    if not weights and stage != "detector":
        return [f"{source} has no {stage}, so that starts fresh."]

    new_names = {kind: list(vocabulary.get(kind) or ()) for kind in old_names}
    name_map = cfg.get("name_map") or {}
    _check_name_map(name_map, _names_in_data(cfg) or new_names, old_names, source)
    new_names = {kind: renamed(names, name_map) for kind, names in new_names.items()}
    weights, notes = _relabelled(weights, fresh, cfg.model, old_names, new_names)

    missing, unused = load_subset(model, weights, stored, source)
    if stage != "detector":
        missing = [name for name in missing if _part(name) == stage]
    nothing_fits = len(unused) == len(weights)
    if nothing_fits or any(_part(name) == "backbone" for name in missing):
        raise MMRelError(f"{source}: does not fit the config: it lacks {missing[0]}.")
    if missing:
        notes.append(f"{len(missing)} weights start fresh, such as {missing[0]}.")
    if unused:
        notes.append(f"{len(unused)} weights are not used, such as {unused[0]}.")
    return [f"{source}: {note}" for note in notes]


def _read(source: str) -> tuple[dict[str, Tensor], dict[str, list[str]]]:
    """The weights, and the names of the `classes` and `predicates` that their rows stand for."""
    source = checkpoint_path(source)
    if is_hub_detector(source) or is_zoo_name(source):
        trained = open_checkpoint(source)
        return trained.weights, dict(classes=_by_network_label(trained.classes, trained.model), predicates=[])
    checkpoint = CheckpointLoader.load_checkpoint(source, "cpu") if "://" in source else load_file(source)
    meta = checkpoint.get("meta", {})
    cfg = stored_config(meta)
    classes, predicates = label_names(meta, cfg)
    names = dict(classes=_by_network_label(classes, cfg.get("model", {})), predicates=predicates)
    return checkpoint.get("state_dict", checkpoint), names


def _names_in_data(cfg: Config) -> dict[str, list[str]]:
    """Also those that this stage does not use. Empty where the config keeps a data set of its own."""
    if not cfg.get("data"):
        return {}
    folder = open_folder(cfg.data)
    return dict(classes=folder.classes, predicates=folder.predicates)


def _check_name_map(name_map: object, data_names: dict, old_names: dict, source: str) -> None:
    """A misspelt name would leave its label fresh, and nothing would show it."""
    if not (isinstance(name_map, Mapping) and all(isinstance(name, str) for name in name_map.values())):
        raise MMRelError(f"name_map is {name_map!r}. Give the checkpoint's name for each of the data's, as a dict.")
    for name, old_name in name_map.items():
        kinds = [kind for kind, names in data_names.items() if renamed(names, {name: ""}) != list(names)]
        if not kinds:
            raise MMRelError(f"name_map: the data has no class or predicate {name!r}. The keys are the data's names.")
        known = [known_name for kind in kinds for known_name in old_names[kind]]
        if match_names([old_name], known) == [len(known)]:
            raise MMRelError(f"name_map: {old_name!r} is not among the {' or '.join(kinds)} of {source}.")


def _by_network_label(classes: list[str], model_cfg: Mapping) -> list[str]:
    """A detector from transformers may have rows for labels that are no class: COCO's ids run up to 90."""
    if not model_cfg.get("class_ids"):
        return classes
    by_label = dict(zip(model_cfg["class_ids"], classes))
    return [by_label.get(label, "") for label in range(model_cfg["settings"]["num_labels"])]


def _part(name: str) -> str:
    return name.partition(".")[0]


def _weights_of_stage(stored: dict[str, Tensor], stage: str, fresh: dict[str, Tensor]) -> dict[str, Tensor]:
    if stage == "detector":  # With any part that is trained jointly.
        return {name: value for name, value in stored.items() if _part(name) not in PARTS or name in fresh}
    return {name: value for name, value in stored.items() if _part(name) == stage}


def _relabelled(
    weights: dict[str, Tensor], fresh: dict[str, Tensor], model_cfg: ConfigDict, old_names: dict, new_names: dict
) -> tuple[dict[str, Tensor], list[str]]:
    """`weights` with the rows of each class and predicate where `new_names` has it, and notes on that."""
    notes = []
    old_rows: dict[str, dict[int, Tensor]] = defaultdict(dict)  # For each weight and axis.
    for kind, new in new_names.items():
        old = old_names[kind]
        if not old or not new or old == new:
            continue
        old_labels = torch.tensor(match_names(new, old))
        old_labels[old_labels == len(old)] = _NEW
        unmatched = [name for name, label in zip(new, old_labels) if label == _NEW]
        notes.append(f"carried over {len(new) - len(unmatched)} {kind} by name; {len(unmatched)} start fresh.")
        if unmatched:
            examples = ", ".join(map(repr, unmatched[:_NAMES_SHOWN]))
            notes.append(f"has no {examples}. If it has them by other names, say so in name_map.")
        # No config says which axes stand for labels, but they are those that grow with one more label.
        grown_shapes = _shapes(model_cfg, new_names | {kind: [*new, ""]})
        for name in weights.keys() & fresh.keys():
            for axis, (size, grown_size) in enumerate(zip(fresh[name].shape, grown_shapes[name])):
                if grown_size > size:
                    old_rows[name][axis] = _old_rows(name, size, grown_size - size, old_labels, len(old))
    carried = {name: _carry_rows(weights[name], fresh[name].cpu(), rows) for name, rows in old_rows.items()}
    return weights | carried, notes


def _shapes(model_cfg: ConfigDict, names: dict) -> dict[str, torch.Size]:
    with torch.random.fork_rng([]):
        model = MODELS.build(with_label_counts(model_cfg, names["classes"], names["predicates"]))
    return {name: value.shape for name, value in model.state_dict().items()}


def _old_rows(name: str, size: int, per_label: int, old_labels: Tensor, num_old: int) -> Tensor:
    """Where each row of one axis of the weight `name` was in the checkpoint.

    Args:
        size: the axis's length.
        per_label: how many of its rows each label has: 4 for a box, or one an anchor.
        old_labels: [L], each label's index among the checkpoint's `num_old`, or `_NEW`.

    Returns:
        [size], with `_NEW` for the rows of new labels.
    """
    is_new = old_labels == _NEW
    copies = torch.arange(per_label)
    if "fc_reg" in name:  # A RoI head's boxes go class by class.
        rows = old_labels[:, None] * per_label + copies  # [L, per_label]
        return rows.masked_fill(is_new[:, None], _NEW).flatten()
    # All else goes anchor by anchor, and each anchor's block has the labels and perhaps other outputs.
    extras = torch.arange(size // per_label - len(old_labels))
    if len(extras) == _YOLO_EXTRAS:
        block = torch.cat([extras, (old_labels + len(extras)).masked_fill(is_new, _NEW)])
    else:
        block = torch.cat([old_labels, extras + num_old])
    rows = block + copies[:, None] * (num_old + len(extras))  # [per_label, L + extras]
    return rows.masked_fill(block == _NEW, _NEW).flatten()


def _carry_rows(old: Tensor, fresh: Tensor, old_rows: dict[int, Tensor]) -> Tensor:
    """`fresh` with the rows that `old` has. Or `old` if it misfits in another way, which loading then reports."""
    moved = old
    is_carried = torch.ones((), dtype=torch.bool)
    for axis, rows in old_rows.items():
        if axis >= old.dim() or rows.max() >= old.shape[axis]:
            return old
        moved = moved.index_select(axis, rows.clamp(min=0))
        later_axes = [1] * (old.dim() - axis - 1)
        is_carried = is_carried & (rows != _NEW).view(-1, *later_axes)
    return torch.where(is_carried, moved, fresh) if moved.shape == fresh.shape else old
