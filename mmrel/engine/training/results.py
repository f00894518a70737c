"""What a finished stage leaves in its folder."""

import copy
import json
from pathlib import Path

from mmengine.config import Config

from mmrel.engine.checkpoints.files import save_final, save_model
from mmrel.engine.judging.comparison import LEARNED, OWN
from mmrel.engine.judging.verdict import judge
from mmrel.engine.training.runner import StageRunner
from mmrel.files import replacing


def _write(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def save_results(runner: StageRunner, weights: dict, cfg: Config, metrics: dict, folder: Path) -> None:
    _write(folder / "metrics.json", json.dumps(metrics, indent=2) + "\n")
    save_final(weights, cfg, runner.train_dataloader.dataset.metainfo, folder)


def save_with_verdict(runner: StageRunner, cfg: Config, folder: Path, notes: list[str]) -> None:
    """Learned NMS goes into final.pth only if it beats the detector's own NMS on the validation images."""
    dataset = runner.val_dataloader.dataset
    runner.logger.info(f"Comparing learned NMS with NMS and Soft-NMS on {len(dataset)} images.")
    if getattr(dataset, "held_out", None):
        notes = [*notes, "There was no validation split, so every fifth training image was held out."]
    verdict = judge(runner.detector, dataset)
    kept, weights = verdict.gain > 0 or cfg.get("keep_if_worse", False), runner.detector.state_dict()
    _write(folder / "comparison.md", verdict.report(kept) + "".join(f"{note}\n" for note in notes))
    _write(folder / "comparison.json", json.dumps(verdict.rows, indent=2) + "\n")
    if not kept:
        save_model(weights, cfg, dataset.metainfo, folder / "rejected.pth")
        cfg = copy.deepcopy(cfg)
        cfg.model.update(post_processor=None, trains="detector")
        cfg.learned_nms_rejected = True
        for name in [name for name in weights if name.startswith("post_processor.")]:
            del weights[name]
    metrics = {key: value for key, value in verdict.rows[LEARNED if kept else OWN].items() if key.startswith("coco/")}
    save_results(runner, weights, cfg, metrics, folder)
