"""Trains a RoI head with its neck and without, and hands over what scores best."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from mmengine.config import Config
from mmengine.dist import barrier, is_main_process

from mmrel.compat.checkpoint_io import load_file
from mmrel.engine.checkpoints.building import load_weights
from mmrel.engine.checkpoints.trained_model import TrainedModel, without_parts
from mmrel.engine.configs import innermost_dataset, replaced, with_options
from mmrel.engine.runner import QuietRunner
from mmrel.engine.training.one_stage import running_model
from mmrel.engine.training.records import Record
from mmrel.engine.training.results import StageResults
from mmrel.engine.training.stages import config_to_store
from mmrel.engine.training.work_folder import FINAL, HEAD_FOLDERS
from mmrel.errors import MMRelError
from mmrel.models.detectors import PARTS
from mmrel.tables import BOX_METRICS, heading, markdown_table, without_times

_OWN, _PLAIN, _NECK = "the detector's own head", "the plain head", "the head with the neck"
_MAP = BOX_METRICS[0]


class _Head(NamedTuple):
    cfg: Config
    weights: dict
    metrics: dict[str, float]


def train_and_compare_heads(
    cfg: Config, folder: Path, frozen: TrainedModel, train: Callable[[Config, Path], None]
) -> None:
    """The two trainings differ in nothing but the neck. The detector's own head competes too, and wins a tie.

    Args:
        train: brings a config's training in a folder to its end.
    """
    if not cfg.model.roi_head.get("neck"):
        raise MMRelError("There is no model.roi_head.neck to compare. For the head alone, set compare_heads=False.")
    configs = {_PLAIN: with_options(cfg, {"model.roi_head.neck": None}), _NECK: cfg}
    trained = {}
    for (name, own_cfg), subfolder in zip(configs.items(), HEAD_FOLDERS):
        train(own_cfg, folder / subfolder)
        weights = load_file(str(folder / subfolder / FINAL))["state_dict"]
        trained[name] = _Head(own_cfg, weights, json.loads((folder / subfolder / "metrics.json").read_text()))
    heads = {_OWN: _own_head(cfg, folder, frozen)} | trained

    if is_main_process():
        winner = max(heads, key=lambda name: heads[name].metrics.get(_MAP, 0))
        results = StageResults(folder, config_to_store(heads[winner].cfg), Record.of(cfg, frozen.weights))
        results.write("comparison.md", _report(heads, winner, frozen))
        results.write("comparison.json", json.dumps({name: heads[name].metrics for name in heads}, indent=2) + "\n")
        results.save(heads[winner].weights, dict(classes=frozen.classes, predicates=[]), heads[winner].metrics)
    barrier()


def _own_head(cfg: Config, folder: Path, frozen: TrainedModel) -> _Head:
    """The detector as it came, scored as the others were."""
    own_settings = {key: frozen.model[key] for key in ("roi_head", "train_cfg", "test_cfg") if key in frozen.model}
    cfg = replaced(cfg, model=dict(cfg.model) | own_settings)
    runner = QuietRunner.from_cfg(
        replaced(cfg, model=running_model(cfg), work_dir=str(folder), load_from=None, resume=False)
    )
    weights = without_parts(frozen.weights, *PARTS)
    load_weights(runner.detector, weights, frozen.source)
    return _Head(cfg, weights, without_times(runner.val()))


def _report(heads: dict[str, _Head], winner: str, frozen: TrainedModel) -> str:
    table = [["", *map(heading, BOX_METRICS)]]
    for name, head in heads.items():
        table.append([name, *(f"{100 * head.metrics.get(metric, 0):.1f}" for metric in BOX_METRICS)])
    is_held_out = innermost_dataset(heads[_NECK].cfg.val_dataloader).get("held_out")
    images = "every fifth training image, which was held out" if is_held_out else "the validation images"
    gain = 100 * (heads[_NECK].metrics.get(_MAP, 0) - heads[_PLAIN].metrics.get(_MAP, 0))
    lines = [
        f"On {images}, without learned NMS.\n",
        markdown_table(table),
        f"The neck changes mAP by {gain:+.2f} against the plain head, which had the same training.",
        f"final.pth has {winner}.",
    ]
    if any(frozen.model.get(part) for part in PARTS):
        lines.append("Learned NMS and DR-Net read a head's features, so train them again with it as --detector.")
    return "\n".join(lines) + "\n"
