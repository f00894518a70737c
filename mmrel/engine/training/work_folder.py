"""Where a run keeps its files."""

import re
import shutil
from contextlib import AbstractContextManager
from pathlib import Path

from mmrel.engine.locking import locked
from mmrel.errors import MMRelError
from mmrel.files import replacing

CACHE = ".mmrel_cache"  # It is deleted after training, so its name must be no user's.
FINAL = "final.pth"
REJECTED = "rejected.pth"
HEAD_FOLDERS = ("plain", "neck")  # Inside the folder of a stage that compares RoI heads.
_RESULTS = ("config.py", "metrics.json", "comparison.md", "comparison.json", FINAL)  # FINAL marks the end, so is last.


def step_checkpoints(folder: Path) -> list[Path]:
    """mmengine's checkpoints of epochs or steps, oldest first.

    Not by its `last_checkpoint`, which a crash can leave empty, and which breaks when the folder moves.
    """
    found = [path for path in folder.glob("*.pth") if re.fullmatch(r"(epoch|iter)_\d+", path.stem)]
    return sorted(found, key=lambda path: int(path.stem.partition("_")[2]))


def has_checkpoint(folder: Path) -> bool:
    return any((place / FINAL).is_file() or step_checkpoints(place) for place in _with_head_folders(folder))


def _with_head_folders(folder: Path) -> list[Path]:
    return [folder, *(folder / name for name in HEAD_FOLDERS)]


def remove_partial_checkpoints(folder: Path) -> None:
    """What a kill during a write has left."""
    for path in folder.glob(".*.pth.*.partial"):
        path.unlink()


def discard_stage(folder: Path) -> None:
    """Removes its checkpoints and results. Its logs stay."""
    for path in [*step_checkpoints(folder), *folder.glob("best_*.pth"), folder / REJECTED]:
        path.unlink(missing_ok=True)
    for name in _RESULTS:
        (folder / name).unlink(missing_ok=True)


class WorkFolder:
    """One stage trains in `root` itself, and several in a subfolder each."""

    def __init__(self, root: Path, stages: list[str]) -> None:
        self.root = root
        self.stages = stages

    def of(self, stage: str) -> Path:
        return self.root / stage if len(self.stages) > 1 else self.root

    def locked(self) -> AbstractContextManager:
        refusal = f"{self.root}: another training is running in it. Wait for that, or pass another --work-dir."
        return locked(self.root / ".mmrel_locks" / "training", refusal)

    def refuse_overwriting(self, todo: list[str], resume: bool) -> None:
        """Unless the stages `todo` go on with the run that is there."""
        folders = [place for stage in todo for place in _with_head_folders(self.of(stage))]
        if todo[-1] == self.stages[-1]:
            folders.append(self.root)
        used = [folder / name for folder in folders for name in _RESULTS if (folder / name).exists()]
        used += [path for folder in folders for path in step_checkpoints(folder)]
        if not used:
            return
        if not resume:
            raise MMRelError(
                f"{used[0].parent}: already holds a run, or at least a {used[0].name}. "
                "Pass --resume to go on with it, or another --work-dir."
            )
        first_and_before = self.stages[: self.stages.index(todo[0]) + 1]
        if not any(has_checkpoint(self.of(stage)) for stage in first_and_before):
            raise MMRelError(
                f"{used[0].parent}: holds a {used[0].name}, but {self.of(todo[0])} has no checkpoint to go on from. "
                "Give the config and the --detector that the run had, or another --work-dir."
            )

    def publish(self) -> None:
        """Copies the last stage's results to the top."""
        last = self.of(self.stages[-1])
        for name in _RESULTS:
            if last != self.root and (last / name).is_file():
                with replacing(self.root / name, durable=True) as partial:
                    shutil.copyfile(last / name, partial)
