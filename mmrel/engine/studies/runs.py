"""Training runs that are found again by what they depend on, so that studies resume and share them."""

import hashlib
import json
import shutil
import statistics
from collections.abc import Callable
from pathlib import Path

from mmengine.config import Config
from mmengine.dist import barrier, is_main_process

from mmrel.engine.testing.scoring import loaded_runner
from mmrel.engine.training.experiment import CACHE, Experiment
from mmrel.files import replacing
from mmrel.formats.coco import coco_document
from mmrel.formats.folder import open_folder


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:10]


def file_state(path: str | Path) -> tuple:
    """Changes when the file does. A name from the model zoo stands for itself."""
    file = Path(path)
    return (file.resolve(), file.stat().st_size, file.stat().st_mtime_ns) if file.is_file() else (path,)


class Runs:
    """Each run lies in `folder`/NAME-HASH/seedN. The hash covers the resolved config and the annotations."""

    def __init__(self, folder: Path, data: str | Path) -> None:
        self.folder, self.data = folder, open_folder(data)
        self.annotations = [digest(coco_document(self.data.split(split), False)) for split in self.data.splits]

    def place(self, name: str, cfg: Config, options: dict, seed: int) -> Path:
        resolved = Experiment(cfg, options | dict(work_dir=""))
        sources = [file_state(source) for key in ("detector", "load_from") if (source := resolved.cfg.get(key))]
        in_stages = {key: value for key, value in options.items() if not key.startswith("model.")}
        key = digest(
            resolved.cfg.to_dict() | dict(detector=None), in_stages | dict(detector=None), sources, self.annotations
        )
        return next(self.folder.glob(f"*-{key}"), self.folder / f"{name}-{key}") / f"seed{seed}"

    def trained(self, name: str, cfg: Config, options: dict, seed: int) -> Path:
        """The run's final.pth, after whatever training it still lacks."""
        place = self.place(name, cfg, options, seed)
        if not (place / "final.pth").is_file():
            own = {"work_dir": str(place), "data": str(self.data.root), "resume": True, "randomness.seed": seed}
            own["cache_dir"] = str(self.folder)
            Experiment(cfg, options | own).train()
            for path in (*place.rglob("epoch_*.pth"), *place.rglob("iter_*.pth")) if is_main_process() else ():
                path.unlink()
        return place / "final.pth"

    def forget_detector_outputs(self) -> None:
        """The runs share them."""
        shutil.rmtree(self.folder / CACHE, ignore_errors=True)

    def remembered(self, key: tuple, compute: Callable[[], dict]) -> dict:
        path = self.folder / "scores" / f"{digest(key, self.annotations)}.json"
        if path.is_file():
            return json.loads(path.read_text())
        values = compute()
        if is_main_process():
            with replacing(path) as partial:
                partial.write_text(json.dumps(values))
        barrier()
        return values

    def scored(self, final: Path, options: dict) -> dict:
        """The metrics, and the run's `parameters`, `train_seconds` and `test_seconds` an image."""

        def compute() -> dict:
            with loaded_runner(final, options=options) as (runner, _):
                metrics = runner.test()
                parameters = sum(weight.numel() for weight in runner.detector.parameters())
                pace = float(statistics.median(runner.message_hub.get_scalar("test/time").data[0]))
            return metrics | dict(
                parameters=parameters, train_seconds=_training_seconds(final.parent), test_seconds=pace
            )

        return self.remembered((file_state(final), options), compute)


def _training_seconds(folder: Path) -> float:
    """Each stage's steps at its median pace, which an interruption does not distort."""
    stages: dict[Path, list[dict]] = {}
    for log in folder.rglob("vis_data/scalars.json"):
        lines = log.read_text().split("\n")[:-1]  # An interruption may have cut the last one short.
        stages.setdefault(log.parents[2], []).extend(row for row in map(json.loads, lines) if "loss" in row)
    return sum(
        statistics.median(row["time"] for row in rows) * max(row["iter"] for row in rows)
        for rows in stages.values()
        if rows
    )
