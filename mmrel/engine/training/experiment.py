"""Trains a config's stages in turn."""

from __future__ import annotations

import shutil
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path

from mmengine.config import Config
from mmengine.dist import barrier, is_main_process
from mmengine.evaluator import Evaluator
from mmengine.logging import print_log
from mmengine.registry import RUNNERS

from mmrel.compat.runner import join_processes
from mmrel.engine.checkpoints.files import open_checkpoint
from mmrel.engine.checkpoints.trained_model import TrainedModel
from mmrel.engine.configs import dotted, with_options
from mmrel.engine.runner import QuietRunner, device_of
from mmrel.engine.testing.scoring import build_test_runner, run_test
from mmrel.engine.training.data_checks import check_data
from mmrel.engine.training.given_candidates import stand_in_detector
from mmrel.engine.training.head_comparison import train_and_compare_heads
from mmrel.engine.training.mmdet_tools import options_against_stages, with_mmdet_flags
from mmrel.engine.training.one_stage import train_stage
from mmrel.engine.training.records import Record
from mmrel.engine.training.resuming import is_built_on, plan_stage, stage_of_checkpoint
from mmrel.engine.training.stages import stage_config, stages_of
from mmrel.engine.training.work_folder import CACHE, FINAL, WorkFolder, discard_stage, remove_partial_checkpoints
from mmrel.errors import MMRelError


@RUNNERS.register_module()  # In mmengine's registry, where mmdet's tools/train.py looks. mmdet's own is its child.
class Experiment:
    """What mmrel's configs name as `runner_type`, so that mmdet's own tools can train and test them too.

    Besides mmengine's keys it reads those in docs/configs.md.

    Args:
        options: dotted keys that overrule the config in every stage.
    """

    def __init__(self, cfg: Config, options: dict | None = None) -> None:
        self.options = options or {}
        self.cfg = with_options(cfg, self.options)
        self.stages = stages_of(self.cfg)
        self.work_dir = Path(self.cfg.work_dir)
        self.folder = WorkFolder(self.work_dir, self.stages)

    @classmethod
    def from_cfg(cls, cfg: Config) -> Experiment:
        """How mmdet's tools build a runner."""
        cfg = cfg if isinstance(cfg, Config) else Config(dict(cfg))
        if "module" in cfg.model:
            raise MMRelError("mmrel's models have no test-time augmentation. Leave --tta out.")
        return cls(with_mmdet_flags(cfg), options_against_stages(cfg))

    @cached_property
    def _test_runner(self) -> QuietRunner:
        return build_test_runner(self.cfg.get("load_from") or self.cfg.resume_from, self.cfg)

    @property
    def test_evaluator(self) -> Evaluator:
        """mmdet's tools/test.py adds a metric to it for `--out`."""
        return self._test_runner.test_evaluator

    def test(self) -> dict:
        """Scores the checkpoint `load_from`."""
        return run_test(self._test_runner)

    def train(self) -> Path:
        """Returns the path of the last stage's final.pth."""
        device_of(self.cfg)  # A wrong one should leave no work folder behind.
        join_processes(self.cfg.get("launcher", "none"), self.cfg.get("env_cfg", {}).get("dist_cfg", {}))
        todo = self._stages_to_run()
        notes = check_data(self.cfg, todo)
        completes_run = todo[-1] == self.stages[-1]
        with self.folder.locked():
            self.folder.refuse_overwriting(todo, resume=bool(self.cfg.get("resume")))
            for stage in todo:
                self._run_stage(stage, is_first=stage == todo[0], notes=notes if stage == todo[0] else [])
            if is_main_process():
                shutil.rmtree(self.work_dir / CACHE, ignore_errors=True)
                if completes_run:
                    self.folder.publish()
                elif stale := self._first_stale_stage(self.stages):
                    print_log(f"The {stale} is now out of date. Pass --resume without --stage to redo it.", "current")
            barrier()
        return self.work_dir / FINAL if completes_run else self._final(todo[-1])

    def _final(self, stage: str) -> Path:
        return self.folder.of(stage) / FINAL

    def _stages_to_run(self) -> list[str]:
        only = self.cfg.get("stage")
        if not self.stages:
            raise MMRelError("The model has none of the parts that the config's `stages` name, so nothing can train.")
        if only and only not in self.stages:
            raise MMRelError(f"This config has no stage {only!r}, only {', '.join(self.stages)}.")
        todo = [only] if only else self.stages
        if self.cfg.get("detector"):
            todo = [stage for stage in todo if stage != "detector"]
        if not todo:
            raise MMRelError(
                "--detector is for stages that learn on a frozen detector, and this trains the detector itself. "
                "To fine-tune, use --load-from CHECKPOINT."
            )
        if checkpoint := self.cfg.get("resume_from"):
            first = stage_of_checkpoint(checkpoint)
            if first not in todo:
                raise MMRelError(f"{checkpoint}: is from the stage {first}, and this trains {', '.join(todo)}.")
            return todo[todo.index(first) :]
        return todo

    def _run_stage(self, stage: str, is_first: bool, notes: list[str]) -> None:
        resume_from = self.cfg.get("resume_from") if is_first else None
        previous = self._previous_result(stage)
        frozen = self._frozen_model(stage, previous, resume_from)
        if is_first and previous:
            self._refuse_stale_start(stage)
        cfg = stage_config(self.cfg, stage, frozen, self.options)
        train = partial(self._train_what_lacks, frozen=frozen, follows_a_stage=bool(previous), notes=notes)
        if frozen is None or not cfg.get("compare_heads"):
            train(cfg, self.folder.of(stage), resume_from=resume_from)
        elif resume_from:
            raise MMRelError("This config trains two heads, so pass --resume without a checkpoint.")
        else:
            train_and_compare_heads(cfg, self.folder.of(stage), frozen, train)

    def _train_what_lacks(
        self,
        cfg: Config,
        folder: Path,
        frozen: TrainedModel | None,
        follows_a_stage: bool,
        notes: list[str],
        resume_from: str | None = None,
    ) -> None:
        stage = cfg.model.trains
        record = Record.of(cfg, frozen.weights if frozen else {})
        option_keys = [key.removeprefix(f"stages.{stage}.") for key in dotted(self.options)]
        plan = plan_stage(folder, record, option_keys, follows_a_stage, resume_from)
        barrier()  # Every process has read the folder before the first one changes it.

        name = stage.replace("_", " ")
        if plan.is_finished:
            print_log(
                f"The {name} in {folder} is finished. A larger train_cfg.{record.length_key} trains on.", "current"
            )
            return
        if plan.is_stale:
            notes = [*notes, f"The stage before it has changed, so the {name} starts anew."]
        if is_main_process():
            remove_partial_checkpoints(folder)
            if plan.is_stale:
                discard_stage(folder)
        train_stage(cfg, folder, frozen, record, plan.checkpoint, notes)

    def _previous_result(self, stage: str) -> Path | None:
        """The final.pth of this run's stage before `stage`, unless `--detector` takes its place."""
        before = self.stages[: self.stages.index(stage)]
        if not before or (before[-1] == "detector" and self.cfg.get("detector")):
            return None
        return self._final(before[-1]) if self._final(before[-1]).is_file() else None

    def _frozen_model(self, stage: str, previous: Path | None, resume_from: str | None) -> TrainedModel | None:
        if stage == "detector":
            return None
        if previous:
            frozen = open_checkpoint(previous)
        elif self.cfg.get("detector"):
            frozen = open_checkpoint(self.cfg.detector, self.cfg.get("detector_config"))
        elif resume_from:  # It holds the frozen parts too.
            frozen = open_checkpoint(resume_from)
        elif self.cfg.get("candidates") or self.cfg.model.get("base") == "GivenBoxes":
            frozen = stand_in_detector(self.cfg)
        else:
            raise MMRelError(
                f"The {stage} learns on a frozen model. Pass --detector CHECKPOINT, "
                "or to mmdet's tools --cfg-options detector=CHECKPOINT."
            )
        if stage == "relation_head" and self.cfg.model.get("pair_filter") and not frozen.model.get("pair_filter"):
            raise MMRelError(
                "The frozen model has no pair_filter yet. Train that stage first, and pass its final.pth as --detector."
            )
        return frozen

    def _refuse_stale_start(self, stage: str) -> None:
        if stale := self._first_stale_stage(self.stages[: self.stages.index(stage)]):
            raise MMRelError(
                f"{self.folder.of(stale)}: the stage before it has trained on since. "
                "Pass --resume without --stage to redo what is out of date."
            )

    def _first_stale_stage(self, stages: list[str]) -> str | None:
        for earlier, later in pairwise(stages):
            both_finished = self._previous_result(later) and self._final(later).is_file()
            if both_finished and not is_built_on(self._final(later), later, self._final(earlier)):
                return later
        return None
