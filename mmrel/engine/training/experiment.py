"""Trains a config's stages in turn."""

from __future__ import annotations

import copy
import re
import shutil
from pathlib import Path

from mmdet.registry import RUNNERS
from mmengine.config import Config
from mmengine.dist import barrier, get_world_size, is_main_process
from mmengine.logging import print_log

from mmrel.compat.runner import join_processes
from mmrel.datasets.scene_dataset import NO_DATA
from mmrel.engine.checkpoints.files import TrainedModel, load_weights, open_checkpoint
from mmrel.engine.checkpoints.literals import dump_literals
from mmrel.engine.testing.scoring import score_checkpoint
from mmrel.engine.training.given_candidates import check_candidates, stand_in_detector
from mmrel.engine.training.hooks import FiniteLossHook, LastMetricsHook, TripletCountHook
from mmrel.engine.training.results import save_results, save_with_verdict
from mmrel.engine.training.runner import StageRunner
from mmrel.engine.training.stages import RELATION_STAGES, stage_config, stages_of, untrained_parts
from mmrel.errors import MMRelError
from mmrel.files import replacing
from mmrel.formats.folder import open_folder
from mmrel.models.candidates.given import GivenCandidates
from mmrel.models.detectors.output_cache import OutputCache, fingerprint

_RESULTS = ("config.py", "metrics.json", "comparison.md", "comparison.json", "final.pth")
CACHE = ".mmrel_cache"  # It is deleted after training, so its name must be no user's.
_RUN_KEYS = (
    "work_dir",
    "resume",
    "resume_from",
    "load_from",
    "launcher",
    "detector",
    "detector_config",
    "stage",
    "cache_dir",
)


def _latest_checkpoint(folder: Path) -> Path | None:
    """Not by mmengine's `last_checkpoint`, which a crash can leave empty, and which breaks when the folder moves."""
    found = [(re.fullmatch(r"(epoch|iter)_(\d+)", path.stem), path) for path in folder.glob("*.pth")]
    return max(((int(name[2]), path) for name, path in found if name), default=(0, None))[1]


@RUNNERS.register_module()
class Experiment:
    """What mmrel's configs name as `runner_type`, so that mmdet's own tools can train and test them too.

    Besides mmengine's keys it reads those in docs/configs.md.
    One stage trains in the work folder itself, and several in a subfolder each.

    Args:
        options: dotted keys that overrule the config in every stage.
    """

    def __init__(self, cfg: Config, options: dict | None = None) -> None:
        self.cfg, self.options = copy.deepcopy(cfg), options or {}
        self.cfg.merge_from_dict(self.options)
        if isinstance(self.cfg.get("candidates"), str):
            self.cfg.candidates = [self.cfg.candidates]
        self.work_dir = Path(self.cfg.work_dir)
        self.stages = stages_of(self.cfg)

    @classmethod
    def from_cfg(cls, cfg: Config) -> Experiment:
        return cls(cfg if isinstance(cfg, Config) else Config(dict(cfg)))

    def test(self) -> dict:
        return score_checkpoint(self.cfg.load_from, self.cfg)

    def train(self) -> Path:
        """Returns the path of the last stage's final.pth."""
        join_processes(self.cfg.get("launcher", "none"), self.cfg.get("env_cfg", {}).get("dist_cfg", {}))
        todo = self._stages_to_run()
        self._check_data(todo)
        earlier = self._starting_point(todo[0])
        self._refuse_overwriting(todo)
        barrier()
        for stage in todo:
            final = self._folder(stage) / "final.pth"
            if not final.is_file():
                self._train_stage(stage, earlier)
            if stage != todo[-1]:
                earlier = open_checkpoint(final)
        if is_main_process():
            shutil.rmtree(self.work_dir / CACHE, ignore_errors=True)
            if todo[-1] == self.stages[-1] and final.parent != self.work_dir:
                for name in (name for name in _RESULTS if final.with_name(name).is_file()):
                    with replacing(self.work_dir / name, durable=True) as partial:
                        shutil.copyfile(final.with_name(name), partial)
        barrier()
        return self.work_dir / "final.pth" if todo[-1] == self.stages[-1] else final

    def _folder(self, stage: str) -> Path:
        return self.work_dir / stage if len(self.stages) > 1 else self.work_dir

    def _stages_to_run(self) -> list[str]:
        stage = self.cfg.get("stage")
        if stage and stage not in self.stages:
            raise MMRelError(f"This config has no stage {stage!r}, only {', '.join(self.stages)}.")
        todo = [s for s in ([stage] if stage else self.stages) if s != "detector" or not self.cfg.get("detector")]
        if not todo:
            raise MMRelError(
                "--detector is for stages that learn on a frozen detector, and this trains the detector itself. "
                "To fine-tune, use --load-from CHECKPOINT."
            )
        return todo

    def _check_data(self, todo: list[str]) -> None:
        if self.cfg.get("candidates") and (todo != ["post_processor"] or self.cfg.get("detector")):
            raise MMRelError("--candidates stands in for --detector, and only `mmrel train learned-nms` takes it.")
        if not self.cfg.get("data"):
            if self.cfg.train_dataloader.dataset.get("type") == "SceneDataset":
                raise MMRelError(NO_DATA)
            return
        folder = open_folder(self.cfg.data)
        for name in folder.splits:  # A wrong row should stop the run now, and not at its validation.
            folder.split(name)
        split = self.cfg.train_dataloader.dataset.get("split") or folder.train_split
        scenes = folder.split(split).scenes
        if not any(len(scene.boxes) for scene in scenes):
            raise MMRelError(f"{folder.root}: the {split} split has no boxes to learn from.")
        if set(todo) & set(RELATION_STAGES) and not any(len(scene.relations) for scene in scenes):
            raise MMRelError(
                f"{folder.root}: the {split} split has no relations, which DR-Net learns from. Add `rel_categories` "
                "and `rel_annotations` to a COCO file, or train relation-rcnn_r18_small for boxes alone."
            )

    def _starting_point(self, stage: str) -> TrainedModel | None:
        if stage == "detector":
            return None
        if self.cfg.get("candidates"):
            return stand_in_detector(self.cfg)
        before = self.stages[: self.stages.index(stage)]
        source = self.cfg.get("detector")
        if before and (self._folder(before[-1]) / "final.pth").is_file() and (before[-1] != "detector" or not source):
            earlier = open_checkpoint(self._folder(before[-1]) / "final.pth")
        elif source:
            earlier = open_checkpoint(source, self.cfg.get("detector_config"))
        elif self.cfg.model.get("base") == "GivenBoxes":
            earlier = stand_in_detector(self.cfg)
        else:
            raise MMRelError(f"The {stage} learns on a frozen model. Pass --detector CHECKPOINT.")
        if lacking := [part for part in before if part in RELATION_STAGES and not earlier.model.get(part)]:
            raise MMRelError(f"{earlier.source}: has no {lacking[0]} yet. Train that stage first.")
        return earlier

    def _refuse_overwriting(self, todo: list[str]) -> None:
        folders = [self._folder(stage) for stage in todo] + [self.work_dir] * (todo[-1] == self.stages[-1])
        used = [path for folder in folders for name in _RESULTS if (path := folder / name).exists()]
        used += filter(None, map(_latest_checkpoint, folders))
        if used and not self.cfg.get("resume"):
            raise MMRelError(
                f"{used[0].parent}: already holds a run, or at least a {used[0].name}. "
                "Pass --resume to go on with it, or another --work-dir."
            )

    def _train_stage(self, stage: str, earlier: TrainedModel | None) -> None:
        cfg, folder = stage_config(self.cfg, stage, earlier, self.options), self._folder(stage)
        stored = Config({key: value for key, value in cfg.to_dict().items() if key not in _RUN_KEYS})
        stored.model.pop("amp", None)
        dump_literals(stored.to_dict())  # What cannot be stored should fail now, and not after the training.
        cfg.work_dir = str(folder)
        latest = _latest_checkpoint(folder)
        cfg.resume, cfg.load_from = (True, str(latest)) if latest else (False, cfg.get("load_from"))
        for leftover in folder.glob(".*.pth.*.partial") if is_main_process() else ():
            leftover.unlink()
        if self.cfg.get("resume_from") and stage == self._stages_to_run()[0]:
            cfg.resume, cfg.load_from = True, self.cfg.resume_from

        notes = check_candidates(cfg) if cfg.get("candidates") else []
        runner = StageRunner.from_cfg(cfg)
        for note in notes:
            runner.logger.warning(note)
        runner.logger.info(f"Training the {stage.replace('_', ' ')} in {folder}, with seed {runner.seed}.")
        if cfg.get("data") and stage == self._stages_to_run()[0]:
            data = open_folder(cfg.data)
            for problem in (problem for split in data.splits for problem in data.split(split).problems):
                print_log(problem, "current")
        if earlier is not None:
            self._freeze(runner, earlier, stage)
        last_metrics = LastMetricsHook()
        runner.register_hook(last_metrics)
        runner.register_hook(FiniteLossHook())
        if stage == "relation_head":
            runner.register_hook(TripletCountHook())
        runner.train()
        if stage == "post_processor":
            if is_main_process():
                save_with_verdict(runner, stored, folder, notes)
        else:
            if cfg.get("val_cfg") is not None and last_metrics.values is None:  # Resumed after the last epoch.
                runner.val_loop.run()
            if is_main_process():
                save_results(runner, runner.weights_to_keep(), stored, last_metrics.values or {}, folder)
        barrier()

    def _freeze(self, runner: StageRunner, earlier: TrainedModel, stage: str) -> None:
        detector = runner.detector
        load_weights(detector, earlier.weights, earlier.source, fresh=untrained_parts(stage))
        earlier.check_classes(runner.train_dataloader.dataset)
        if isinstance(detector, GivenCandidates):
            return
        detector.frozen.zooms = runner.cfg.get("zooms") or detector.frozen.zooms  # type: ignore[union-attr]
        unused = (*untrained_parts(stage), *RELATION_STAGES)  # None of their weights changes the detections.
        settings = {k: v for k, v in runner.cfg.model.to_dict().items() if k not in (*RELATION_STAGES, "trains")}
        weights = [value for name, value in detector.state_dict().items() if not name.startswith(unused)]
        folder = Path(self.cfg.get("cache_dir") or self.work_dir) / CACHE
        max_bytes = runner.cfg.get("cache_gb", 8) * 1e9 / get_world_size()
        detector.frozen.cache = OutputCache(folder, fingerprint(repr(settings), weights), max_bytes)  # type: ignore[union-attr]
