"""The runner of one stage."""

import itertools
import logging
from pathlib import Path

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import is_main_process, master_only
from mmengine.logging import MMLogger
from mmengine.model import is_model_wrapper
from mmengine.runner import CheckpointLoader
from torch import nn

from mmrel.compat.runner import PortableRunner
from mmrel.engine.checkpoints.files import load_weights
from mmrel.engine.checkpoints.literals import dump_literals
from mmrel.engine.training.fine_tuning import start_from
from mmrel.errors import MMRelError
from mmrel.files import replacing
from mmrel.models.detectors.precision import low_precision

# mmengine warns of its own use of its own deprecated classes, and repeats the run's name.
_NOISE = (
    '"FileClient" will be',
    '"HardDiskBackend" is',
    "Exp name:",
    "Loads checkpoint by",
    "paramwise_options",
    "The prefix is not set",
)
_RUNNER_NUMBERS = itertools.count(1)


class StageRunner(PortableRunner):
    """mmengine's runner, less the hundreds of lines that it prints before the first step."""

    _has_loaded: bool

    @classmethod
    def from_cfg(cls, cfg: Config) -> "StageRunner":
        dtype = low_precision(get_device()) if cfg.model.get("amp") else torch.float32
        if dtype == torch.float16 and cfg.get("optim_wrapper"):  # Unlike bfloat16, it needs loss scaling.
            cfg.optim_wrapper.update(type="AmpOptimWrapper", loss_scale="dynamic")
        # mmengine keeps loggers and visualisers by name, and would hand this runner those of an earlier one.
        cfg.experiment_name = f"{cfg.get('experiment_name') or cfg.model.trains}_{next(_RUNNER_NUMBERS)}"
        if cfg.get("visualizer"):
            cfg.visualizer.name = cfg.experiment_name
        runner = super().from_cfg(cfg)
        for handler in runner.logger.handlers:
            handler.setLevel(runner.wanted_level if is_main_process() else logging.ERROR)
        if dtype is None:
            runner.logger.info("This processor has no bfloat16, so --amp computes in float32.")
        return runner

    def build_logger(self, log_level: int | str = "INFO", log_file: str | None = None, **kwargs: object) -> MMLogger:
        self.wanted_level = log_level
        logger = super().build_logger("WARNING", log_file, **kwargs)
        logger.addFilter(lambda record: not str(record.msg).startswith(_NOISE))
        return logger

    def _log_env(self, env_cfg: dict) -> None:
        """Nothing: the config and the seed are in the work folder."""

    @master_only
    def dump_config(self) -> None:
        cfg = self.cfg.to_dict() | dict(randomness=self._randomness_cfg | dict(seed=self.seed))
        Path(self.log_dir, "config.py").write_text(dump_literals(cfg), encoding="utf-8")

    @master_only
    def save_checkpoint(self, out_dir: str, filename: str, *args: object, **kwargs: object) -> None:
        """A checkpoint that has its name is whole."""
        if "://" in out_dir:
            return super().save_checkpoint(out_dir, filename, *args, **kwargs)
        with replacing(Path(out_dir, filename), durable=True) as partial:
            super().save_checkpoint(str(partial.parent), partial.name, *args, **kwargs)

    def load_checkpoint(self, filename: str, map_location: object = "cpu") -> dict:
        """For resuming, where mmengine would only warn of other labels or weights."""
        checkpoint = CheckpointLoader.load_checkpoint(filename, map_location)
        meta, names = checkpoint.get("meta", {}), self.train_dataloader.dataset.metainfo
        if not {"epoch", "iter"} <= meta.keys():
            raise MMRelError(f"{filename}: is not from the middle of a run. To train on from it, use --load-from.")
        meta.pop("config", None)  # `resume` would run it as Python.
        for kind in ("classes", "predicates"):
            if list(meta.get("dataset_meta", {}).get(kind) or ()) != list(names.get(kind) or ()):
                raise MMRelError(f"{filename}: the data now has other {kind}, or another order. Use --load-from.")
        notes = checkpoint["message_hub"]["runtime_info"]
        for key in [key for key in notes if key.startswith("best_ckpt")]:  # The hook deletes the file that it names.
            notes[key] = str(Path(self.work_dir, Path(notes[key]).name).with_suffix(".pth"))
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        load_weights(self.detector, checkpoint["state_dict"], filename)
        return checkpoint

    def load_or_resume(self) -> None:
        if self._resume or self._has_loaded or not self._load_from:
            return super().load_or_resume()
        for note in start_from(self._load_from, self.detector, self.cfg.model, self.train_dataloader.dataset.metainfo):
            self.logger.info(note)
        self.call_hook("after_load_checkpoint", checkpoint=dict(state_dict=self.detector.state_dict(), meta={}))
        self._has_loaded = True

    @property
    def detector(self) -> nn.Module:
        return self.model.module if is_model_wrapper(self.model) else self.model

    def weights_to_keep(self) -> dict[str, torch.Tensor]:
        """As a checkpoint would hold them: `EMAHook` swaps its averages in."""
        checkpoint = dict(state_dict=self.detector.state_dict(), meta={})
        self.call_hook("before_save_checkpoint", checkpoint=checkpoint)
        return checkpoint["state_dict"]
