"""What a finished stage leaves in its folder."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.logging import print_log

from mmrel.engine.checkpoints.files import save_model
from mmrel.engine.checkpoints.literals import dump_literals
from mmrel.engine.checkpoints.trained_model import without_parts
from mmrel.engine.configs import replaced
from mmrel.engine.judging.comparison import LEARNED
from mmrel.engine.judging.handover import model_with_rival
from mmrel.engine.judging.verdict import judge
from mmrel.engine.training.records import Record
from mmrel.engine.training.work_folder import FINAL, REJECTED
from mmrel.files import replacing


class StageResults:
    """Make it before the training: it refuses a config that cannot be stored."""

    def __init__(self, folder: Path, cfg: Config, record: Record) -> None:
        dump_literals(cfg.to_dict())
        self.folder = folder
        self.cfg = cfg
        self.record = record

    def save(self, weights: dict, vocabulary: Mapping, metrics: dict, cfg: Config | None = None) -> None:
        """final.pth comes last, since it marks a finished stage."""
        cfg = cfg or self.cfg
        self.write("metrics.json", json.dumps(metrics, indent=2) + "\n")
        self.write("config.py", dump_literals(cfg.to_dict()))
        save_model(weights, cfg, vocabulary, self.folder / FINAL, self.record.as_meta())

    def save_winner(self, detector: Any, dataset: Any, notes: Sequence[str]) -> None:
        """Compares learned NMS with its rivals on `dataset`, and gives final.pth the post-processing that wins."""
        print_log(f"Comparing learned NMS with NMS and Soft-NMS on {len(dataset)} images.", "current")
        verdict = judge(detector, dataset)
        chosen = LEARNED if self.cfg.get("keep_if_worse") else verdict.winner
        if getattr(dataset, "held_out", None):
            notes = [*notes, "There was no validation split, so every fifth training image was held out."]
        self.write("comparison.md", verdict.report(chosen) + "".join(f"{note}\n" for note in notes))
        self.write("comparison.json", json.dumps(verdict.rows, indent=2) + "\n")

        metrics = {key: value for key, value in verdict.rows[chosen].items() if key.startswith("coco/")}
        weights = detector.state_dict()
        if chosen == LEARNED:
            self.save(weights, dataset.metainfo, metrics)
            (self.folder / REJECTED).unlink(missing_ok=True)  # From before the run was resumed for longer.
            return
        save_model(weights, self.cfg, dataset.metainfo, self.folder / REJECTED)
        model = model_with_rival(self.cfg.model, chosen, verdict.rows[chosen].get("score_shift", 0.0), detector)
        cfg = replaced(self.cfg, model=model, learned_nms_rejected=True)
        self.save(without_parts(weights, "post_processor"), dataset.metainfo, metrics, cfg)

    def write(self, name: str, text: str) -> None:
        with replacing(self.folder / name) as partial:
            partial.write_text(text, encoding="utf-8")
