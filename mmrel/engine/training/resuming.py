"""Decides where a stage goes on from, and refuses to go on with other data or settings."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from mmengine.config import Config
from mmengine.runner import CheckpointLoader

from mmrel.compat.checkpoint_io import load_file
from mmrel.engine.checkpoints.files import stored_config
from mmrel.engine.training.records import META_KEY, Record, decisive_settings, frozen_digest, input_digests
from mmrel.engine.training.work_folder import FINAL, step_checkpoints
from mmrel.errors import MMRelError

_NAMED_CHANGES = 3
_WAY_OUT = "Resume it as it was, or start anew in another --work-dir, where --load-from can take over its weights."


@dataclass
class Plan:
    """
    Attributes:
        is_finished: there is nothing left to train.
        is_stale: what the folder holds was built on an earlier stage that has trained on since.
        checkpoint: the one to go on from, or None to start afresh.
    """

    is_finished: bool = False
    is_stale: bool = False
    checkpoint: str | None = None


@dataclass
class _Saved:
    """A checkpoint that has trained for `progress` epochs or steps."""

    path: str
    record: Record
    progress: int


def stage_of_checkpoint(path: str) -> str:
    meta = _load(path).get("meta", {})
    if META_KEY in meta:
        return Record.from_meta(meta).settings["model.trains"]
    return stored_config(meta).get("model", {}).get("trains", "detector")


def plan_stage(
    folder: Path, wanted: Record, option_keys: Collection[str], follows_a_stage: bool, resume_from: str | None = None
) -> Plan:
    """
    Args:
        wanted: the record of the stage as the user asks for it now.
        option_keys: the dotted keys that the user has set for it.
        follows_a_stage: its frozen model is an earlier stage of this run, and not a `--detector`.
        resume_from: a checkpoint that the user has named.
    """

    def read(path: str | Path) -> _Saved:
        return _read(str(path), wanted, option_keys)

    steps = step_checkpoints(folder)
    latest = read(steps[-1]) if steps else None
    final = read(folder / FINAL) if (folder / FINAL).is_file() else None
    in_folder = [saved for saved in (latest, final) if saved]
    if resume_from:
        named = read(resume_from)
        _refuse_changes(named, wanted)
        _refuse_shortening(named, wanted)

    if follows_a_stage and any(saved.record.frozen != wanted.frozen for saved in in_folder):
        return Plan(is_stale=True, checkpoint=resume_from)
    for saved in in_folder:
        _refuse_changes(saved, wanted)
    if resume_from:
        return Plan(checkpoint=resume_from)
    for saved in in_folder:
        _refuse_shortening(saved, wanted)
    if final and final.progress == wanted.length:
        return Plan(is_finished=True)
    if final and not latest:
        raise MMRelError(
            f"{folder}: has no epoch_N.pth or iter_N.pth any more, so it cannot train on. "
            f"Pass --load-from {final.path} and another --work-dir."
        )
    return Plan(checkpoint=latest.path if latest else None)


def is_built_on(later: Path, stage: str, earlier: Path) -> bool:
    """Whether the final.pth `later`, of `stage`, was trained on the weights that the final.pth `earlier` has now."""
    return _frozen_of(load_file(str(later)), stage) == frozen_digest(load_file(str(earlier))["state_dict"], stage)


def _load(path: str) -> dict:
    """By the loader that mmengine resumes with, which also takes URLs."""
    return CheckpointLoader.load_checkpoint(path, "cpu", logger="silent")


def _frozen_of(checkpoint: dict, stage: str) -> str:
    if META_KEY in checkpoint.get("meta", {}):
        return Record.from_meta(checkpoint["meta"]).frozen
    return frozen_digest(checkpoint.get("state_dict", {}), stage)


def _read(path: str, wanted: Record, option_keys: Collection[str]) -> _Saved:
    checkpoint = _load(path)
    meta = checkpoint.get("meta", {})
    record = Record.from_meta(meta) if META_KEY in meta else _inferred_record(checkpoint, wanted, option_keys)
    counter = "epoch" if record.length_key == "max_epochs" else "iter"
    return _Saved(path, record, progress=meta.get(counter, record.length))  # A final.pth has no counter.


def _inferred_record(checkpoint: dict, wanted: Record, option_keys: Collection[str]) -> Record:
    """For a checkpoint of mmdet or of mmrel 0.1, which keep only a config. What that does not tell is as `wanted`.

    Packaged configs differ between versions, so of the settings only those count that the user sets.
    """
    record = replace(wanted, frozen=_frozen_of(checkpoint, wanted.settings["model.trains"]))
    cfg = Config(stored_config(checkpoint.get("meta", {})))
    if not cfg.get("train_cfg"):
        return record

    def is_option(key: str) -> bool:
        return any(f"{key}.".startswith(f"{option}.") for option in option_keys)

    settings = {key: value for key, value in wanted.settings.items() if not is_option(key)}
    settings |= {key: value for key, value in decisive_settings(cfg).items() if is_option(key)}
    inputs = dict(wanted.inputs)
    if cfg.get("data"):
        with suppress(MMRelError):  # Its data has moved.
            inputs |= {name: value for name, value in input_digests(cfg).items() if name.endswith("data")}
    return replace(record, settings=settings, inputs=inputs, length=cfg.train_cfg.get(wanted.length_key, wanted.length))


def _refuse_changes(saved: _Saved, wanted: Record) -> None:
    changes = _changes(saved.record, wanted)
    if not changes:
        return
    named = "; ".join(changes[:_NAMED_CHANGES])
    others = f"; and {len(changes) - _NAMED_CHANGES} more" if len(changes) > _NAMED_CHANGES else ""
    raise MMRelError(f"{saved.path}: cannot be resumed, since {named}{others}. {_WAY_OUT}")


def _changes(before: Record, now: Record) -> list[str]:
    """In words, causes first: other data also changes the settings that follow from it."""
    changes = [f"{name} has changed" for name, value in now.inputs.items() if before.inputs.get(name) != value]
    if before.frozen != now.frozen:
        changes.append("the frozen model (--detector) has changed")
    if changes:
        return changes
    if before.length_key != now.length_key:
        changes.append(f"it was planned by train_cfg.{before.length_key}")
    for key in now.settings | before.settings:
        old, new = before.settings.get(key), now.settings.get(key)
        goes_with_length = key.startswith("param_scheduler") and before.length != now.length
        if old != new and not goes_with_length:
            changes.append(f"{key} was {_shown(old)} and is now {_shown(new)}")
    return changes


def _shown(value: object) -> str:
    return "not set" if value is None else repr(value)


def _refuse_shortening(saved: _Saved, wanted: Record) -> None:
    if saved.progress > wanted.length:
        unit = "epochs" if wanted.length_key == "max_epochs" else "steps"
        raise MMRelError(
            f"{saved.path}: has trained for {saved.progress} {unit}, and train_cfg.{wanted.length_key} is now "
            f"{wanted.length}. Set it to at least {saved.progress}, or start anew in another --work-dir."
        )
