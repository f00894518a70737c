"""The runner that trains one stage."""

import warnings
from pathlib import Path

import torch
from mmengine.dist import barrier, master_only
from mmengine.runner import CheckpointLoader, EpochBasedTrainLoop

from mmrel.engine.checkpoints.building import load_weights
from mmrel.engine.runner import QuietRunner
from mmrel.engine.training.fine_tuning import start_from
from mmrel.errors import MMRelError
from mmrel.files import replacing


class StageRunner(QuietRunner):
    """Writes checkpoints whole, loads them strictly, and can resume into a longer schedule."""

    _has_loaded: bool

    @master_only
    def save_checkpoint(self, out_dir: str, filename: str, *args: object, **kwargs: object) -> None:
        """A checkpoint that has its name is whole."""
        if "://" in out_dir:
            return super().save_checkpoint(out_dir, filename, *args, **kwargs)
        with replacing(Path(out_dir, filename), durable=True) as partial:
            super().save_checkpoint(str(partial.parent), partial.name, *args, **kwargs)

    def weights_to_keep(self) -> dict[str, torch.Tensor]:
        """As a checkpoint would hold them: `EMAHook` swaps its averages in."""
        checkpoint = dict(state_dict=self.detector.state_dict(), meta={})
        self.call_hook("before_save_checkpoint", checkpoint=checkpoint)
        return checkpoint["state_dict"]

    def go_back_to_best(self) -> bool:
        """Loads the weights that scored best in validation, unless those are the last. Returns whether it did."""
        best = self.message_hub.get_info("best_ckpt")
        if best is None or Path(best).stem.endswith((f"epoch_{self.epoch}", f"iter_{self.iter}")):
            return False
        barrier()  # Until the first process has written it.
        load_weights(self.detector, CheckpointLoader.load_checkpoint(best, "cpu")["state_dict"], best)
        self._announce_new_weights()
        self.logger.info(f"Going back to the best weights, those of {Path(best).name}.")
        return True

    def load_or_resume(self) -> None:
        """Without `resume`, `load_from` is a model to fine-tune."""
        if self._resume or self._has_loaded or not self._load_from:
            return super().load_or_resume()
        for note in start_from(self._load_from, self.detector, self.cfg, self.train_dataloader.dataset.metainfo):
            self.logger.info(note)
        self._announce_new_weights()
        self._has_loaded = True

    def _announce_new_weights(self) -> None:
        """`EMAHook` then starts its average from them."""
        self.call_hook("after_load_checkpoint", checkpoint=dict(state_dict=self.detector.state_dict(), meta={}))

    def load_checkpoint(self, filename: str, map_location: object = "cpu") -> dict:
        """Called by mmengine's `resume`, which restores the optimiser and the schedulers from what this returns."""
        checkpoint = CheckpointLoader.load_checkpoint(filename, "cpu")  # mmengine's choice ignores `device`.
        self._check_resumable(checkpoint.get("meta", {}), filename)
        checkpoint["meta"].pop("config", None)  # `resume` would run it as Python.
        run_info = checkpoint["message_hub"]["runtime_info"]
        for key, path in run_info.items():
            if key.startswith("best_ckpt"):  # The hook deletes the file that it names, and the folder may have moved.
                run_info[key] = str(Path(self.work_dir, Path(path).name).with_suffix(".pth"))
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        load_weights(self.detector, checkpoint["state_dict"], filename)
        if run_info.get("max_iters") != self.max_iters:
            return self._on_new_schedule(checkpoint)
        return checkpoint

    def _check_resumable(self, meta: dict, filename: str) -> None:
        """mmengine would only warn of other labels."""
        if not {"epoch", "iter"} <= meta.keys():
            raise MMRelError(f"{filename}: is not from the middle of a run. To train on from it, use --load-from.")
        stored, current = meta.get("dataset_meta", {}), self.train_dataloader.dataset.metainfo
        for kind in ("classes", "predicates"):
            if list(stored.get(kind) or ()) != list(current.get(kind) or ()):
                raise MMRelError(f"{filename}: the data now has other {kind}, or another order. Use --load-from.")

    def _on_new_schedule(self, checkpoint: dict) -> dict:
        """`checkpoint` with the learning rate that it would have if the run had been this long from the start.

        The stored schedulers end where the run was to end: past that, a cosine stays at zero.
        """
        epoch, step = checkpoint["meta"]["epoch"], checkpoint["meta"]["iter"]
        if isinstance(self.train_loop, EpochBasedTrainLoop):
            step = epoch * len(self.train_dataloader)  # With more processes, an epoch has fewer steps.
        self._advance_schedulers(step)
        result = {key: value for key, value in checkpoint.items() if key != "param_schedulers"}
        result["meta"] = checkpoint["meta"] | dict(iter=step)
        if "optimizer" in checkpoint:
            scheduled = self.optim_wrapper.state_dict()
            rates = {key: scheduled[key] for key in ("param_groups", "base_param_settings") if key in scheduled}
            result["optimizer"] = checkpoint["optimizer"] | rates
        return result

    def _advance_schedulers(self, num_steps: int) -> None:
        """One step at a time, since each of mmengine's schedulers changes the rate that the others left."""
        schedulers = self.param_schedulers or []
        by_step = [scheduler for scheduler in schedulers if not scheduler.by_epoch]
        by_epoch = [scheduler for scheduler in schedulers if scheduler.by_epoch]
        has_epochs = isinstance(self.train_loop, EpochBasedTrainLoop)
        epoch_length = len(self.train_dataloader)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"Detected call of `scheduler.step\(\)` before")
            for step in range(1, num_steps + 1):
                ends_epoch = has_epochs and step % epoch_length == 0
                for scheduler in by_step + by_epoch if ends_epoch else by_step:
                    scheduler.step()
