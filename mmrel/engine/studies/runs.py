"""Training runs that are found again by what they depend on, so that studies resume and share them."""

import json
import math
import shutil
import statistics
from collections.abc import Callable
from pathlib import Path

from mmengine.config import Config
from mmengine.dist import barrier, is_main_process

from mmrel.engine.configs import with_options
from mmrel.engine.digests import annotations_digest, digest
from mmrel.engine.locking import locked
from mmrel.engine.runner import QuietRunner
from mmrel.engine.testing.scoring import loaded_runner
from mmrel.engine.training.experiment import Experiment
from mmrel.engine.training.logs import logged_rows
from mmrel.engine.training.work_folder import CACHE, FINAL, step_checkpoints
from mmrel.files import replacing
from mmrel.formats.folder import open_folder


def file_state(path: str | Path) -> tuple:
    """Changes when the file does. A name from the model zoo stands for itself."""
    file = Path(path)
    return (file.resolve(), file.stat().st_size, file.stat().st_mtime_ns) if file.is_file() else (path,)


class Runs:
    """Each run lies in `folder`/NAME-HASH/seedN. The hash covers the resolved config and the annotations.

    Args:
        study: the name of the one that asks. Other studies may use the folder at the same time.
        device: where missing runs are trained.
    """

    def __init__(self, folder: Path, data: str | Path, study: str, device: str | None = None) -> None:
        self.folder = folder
        self.data = open_folder(data)
        self.device = device
        self.cache_dir = folder / f".mmrel_cache_{study}"
        self.annotations = [annotations_digest(self.data.split(split)) for split in self.data.splits]

    def trained(self, name: str, cfg: Config, options: dict, seed: int) -> Path:
        """The run's final.pth, after whatever training it still lacks. If another study is training it, this waits."""
        key = self._key(cfg, options)
        with locked(self.folder / ".locks" / f"{key}-seed{seed}"):
            place = next(self.folder.glob(f"*-{key}"), self.folder / f"{name}-{key}") / f"seed{seed}"
            if not (place / FINAL).is_file():
                self._train(cfg, options | {"randomness.seed": seed}, place)
        return place / FINAL

    def _key(self, cfg: Config, options: dict) -> str:
        """A checkpoint counts by its state, and not by how its path is spelled."""
        resolved = with_options(cfg, options | dict(work_dir="")).to_dict()
        checkpoints = [file_state(resolved[key]) for key in ("detector", "load_from") if resolved.get(key)]
        # These also overrule the stages' own settings, which `resolved` does not show.
        overruling = {key: value for key, value in options.items() if not key.startswith("model.")}
        no_path = dict(detector=None)
        return digest(resolved | no_path, overruling | no_path, checkpoints, self.annotations)

    def _train(self, cfg: Config, options: dict, place: Path) -> None:
        run = dict(work_dir=str(place), data=str(self.data.root), cache_dir=str(self.cache_dir), resume=True)
        if self.device:
            run["device"] = self.device
        Experiment(cfg, options | run).train()
        if is_main_process():
            for folder in [place, *place.iterdir()]:
                for path in step_checkpoints(folder):
                    path.unlink()

    def forget_detector_outputs(self) -> None:
        """The study's runs share them."""
        shutil.rmtree(self.cache_dir, ignore_errors=True)

    def remembered(self, key: tuple, compute: Callable[[], dict]) -> dict:
        """`compute()`, or what it gave for the same `key` and data before."""
        path = self.folder / "scores" / f"{digest(key, self.annotations)}.json"
        with locked(self.folder / ".locks" / path.stem):
            if path.is_file():
                return json.loads(path.read_text())
            values = compute()
            if is_main_process():
                with replacing(path) as partial:
                    partial.write_text(json.dumps(values))
            barrier()
        return values

    def scored(self, final: Path, options: dict, head_alone: bool) -> dict:
        """The metrics, and the run's `parameters`, `train_seconds` and `test_seconds` an image.

        Args:
            head_alone: only the RoI head was trained. It then reads the kept maps, and the time is its own.
        """
        frozen_pass = dict(cache_dir=str(self.cache_dir / CACHE), cache_bytes=math.inf)
        on_kept_maps = {"model.trains": "roi_head", "model.frozen_pass": frozen_pass} if head_alone else {}
        return self.remembered((file_state(final), options), lambda: _score(final, options | on_kept_maps))


def _score(final: Path, options: dict) -> dict:
    with loaded_runner(final, options=options) as runner:
        files_before = _kept_files(runner)
        metrics = runner.test()
        if _kept_files(runner) != files_before:  # That pass's times include the frozen trunk.
            runner.test()
        step_times = runner.message_hub.get_scalar("test/time").data[0][-len(runner.test_dataloader) :]
        return metrics | dict(
            parameters=sum(weight.numel() for weight in runner.detector.parameters()),
            train_seconds=_training_seconds(final.parent),
            test_seconds=float(statistics.median(step_times)),
        )


def _kept_files(runner: QuietRunner) -> int:
    folder = runner.detector.frozen_pass.cache_dir
    return len(list(Path(folder).glob("*.pt"))) if folder else 0


def _training_seconds(folder: Path) -> float:
    """Each stage's steps at its median pace, which an interruption does not distort."""
    total = 0.0
    for stage_folder in (folder, *filter(Path.is_dir, folder.iterdir())):
        steps = [row for row in logged_rows(stage_folder) if "loss" in row]
        if steps:
            total += statistics.median(row["time"] for row in steps) * max(row["iter"] for row in steps)
    return total
