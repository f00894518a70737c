"""The folder that `--out` names. It shows one run of a command, and may hold the user's own files besides.

A run writes into a hidden draft, which replaces the earlier results when the run ends. A ledger has a digest of each
file that a command left, so a file that the user added or changed is never removed or overwritten.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from mmrel.errors import MMRelError
from mmrel.files import replacing
from mmrel.visualization.unlisted_results import unlisted_results

_STATE = ".mmrel-results"
_DRAWN = "drawn.json"  # In `_STATE`: the pictures of `--show-dir`.
_GROWING = "growing"  # In a ledger, in place of the digest of a file that is still being written.


class _Layout(NamedTuple):
    """
    Attributes:
        patterns: the files whose names are fixed. Those that hold boxes come before the images that they belong to.
        folders: the subfolders that the command fills.
    """

    patterns: tuple[str, ...]
    folders: tuple[str, ...] = ()


_LAYOUTS = {
    "predict": _Layout(
        ("index.html", "predictions.json", "triplets.csv", "previews/[0-9]*.jpg"), ("previews", "pictures", "videos")
    ),
    "test": _Layout(("index.html", "previews/[0-9]*.jpg"), ("previews",)),
    "explain": _Layout(("explanation.json", "detections.png", "suppression.png", "attention-*.png")),
}


class ResultFolder:
    """Entering claims the folder for one run. Leaving discards what was not published.

        with ResultFolder(out, "test") as folder:
            write_report(folder.draft, ...)
            folder.publish()

    Args:
        command: "predict", "test" or "explain".

    Attributes:
        draft: where the run writes, laid out as `out` will be. Other processes of the run use it without entering.
        folders: the subfolders of `out` that the command fills.
    """

    def __init__(self, out: str | Path, command: str) -> None:
        self.out, self.command = Path(out), command
        self.draft = self.out / _STATE / "draft"
        self._layout = _LAYOUTS[command]
        self.folders = [self.out / name for name in self._layout.folders]
        self._ledger = self.out / _STATE / f"{command}.json"
        self._digests: dict[str, str] = {}
        self._shows_earlier_run = True

    def __enter__(self) -> "ResultFolder":
        self._ledger.parent.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(self.out / _STATE / "lock")  # The system frees it when its process dies.
        try:
            self._lock.acquire(timeout=0)
        except Timeout as error:
            raise MMRelError(
                f"{self.out}: another run is writing here. Wait for it, or choose another --out."
            ) from error
        try:
            self._claim()
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.draft, ignore_errors=True)
        self._lock.release()

    def exists(self) -> bool:
        """Whether the command has left results in the folder."""
        return self._ledger.is_file() or bool(unlisted_results(self.out, self.command))

    def places(self) -> list[Path]:
        """`folders`, and the files that have one of the command's fixed names."""
        return self.folders + self._fixed_files(self.out)

    def is_free(self, name: str) -> bool:
        """Whether a result may take this path below `out`: nothing is there, or a result as the command left it."""
        path = self.out / name
        if not os.path.lexists(path):
            return True
        listed = self._digests.get(name)
        return listed is not None and path.is_file() and (listed == _GROWING or listed == _digest(path))

    def growing_file(self, name: str) -> Path:
        """A path in `out` itself, for a result that others read while it grows. The earlier results go at once."""
        self._refuse_taken([name])
        self._remove_earlier_run()
        self._write_ledger(self._digests | {name: _GROWING})
        (self.out / name).parent.mkdir(parents=True, exist_ok=True)
        return self.out / name

    def publish(self) -> None:
        """Replace the earlier results with the draft.

        Boxes go first and come last, so wherever this is killed, no page or table describes another run's images.
        """
        names = self._names_in(self.draft)
        self._refuse_taken(names)
        drafted = {name: _digest(self.draft / name) for name in names}
        self._remove_earlier_run()
        grown = {name: _digest(self.out / name) for name in self._digests if (self.out / name).is_file()}
        self._write_ledger(grown | drafted)
        for name in reversed(names):
            (self.out / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self.draft / name, self.out / name)

    def _claim(self) -> None:
        self._digests = self._read_ledger()
        self._refuse_taken(path.relative_to(self.out).as_posix() for path in self._fixed_files(self.out))
        if not self.exists():
            self._refuse_taken(self._layout.folders)
        shutil.rmtree(self.draft, ignore_errors=True)  # A killed run's.
        self.draft.mkdir()

    def _refuse_taken(self, names: Iterable[str]) -> None:
        for name in names:
            if self.is_free(name):
                continue
            owners = [command for command in _LAYOUTS if name in ResultFolder(self.out, command)._read_ledger()]
            if self.command in owners:
                cause = "was changed after mmrel wrote it"
            elif owners:
                cause = f"is a result of `mmrel {owners[0]}`"
            else:
                cause = "is not from mmrel"
            raise MMRelError(f"{self.out / name}: {cause}, and could be overwritten. Move it, or choose another --out.")

    def _remove_earlier_run(self) -> None:
        if not self._shows_earlier_run:
            return
        self._write_ledger(self._digests)  # Unlisted results are known by their page, which goes first.
        for name in filter(self.is_free, self._names_in(self.out)):
            (self.out / name).unlink()
            with suppress(OSError):  # Up to the first folder that is not empty.
                for folder in Path(name).parents[:-1]:
                    (self.out / folder).rmdir()
        self._write_ledger({})
        self._shows_earlier_run = False

    def _fixed_files(self, root: Path) -> list[Path]:
        return [path for pattern in self._layout.patterns for path in root.glob(pattern)]

    def _names_in(self, root: Path) -> list[str]:
        """The files that lie where results do, with those that hold boxes first."""
        in_folders = [path for folder in self._layout.folders for path in (root / folder).rglob("*")]
        paths = dict.fromkeys(self._fixed_files(root) + in_folders)
        return [path.relative_to(root).as_posix() for path in paths if path.is_file()]

    def _read_ledger(self) -> dict[str, str]:
        """Each file's digest, by its path below `out`."""
        if not self._ledger.is_file():
            return {name: _digest(self.out / name) for name in unlisted_results(self.out, self.command)}
        try:
            return dict(json.loads(self._ledger.read_bytes()))
        except (ValueError, TypeError) as error:
            raise MMRelError(f"{self._ledger}: is damaged. Delete it, or choose another --out.") from error

    def _write_ledger(self, digests: dict[str, str]) -> None:
        with replacing(self._ledger, durable=True) as partial:
            partial.write_text(json.dumps(digests, indent=0))
        self._digests = digests


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def list_drawn_pictures(folder: Path, names: Iterable[str]) -> None:
    """Marks the files `names` in `folder` as results, where something other than a `ResultFolder` writes them."""
    listed = sorted({*_drawn_pictures(folder), *names})
    with replacing(folder / _STATE / _DRAWN) as partial:
        partial.write_text(json.dumps(listed, indent=0))


def _drawn_pictures(folder: Path) -> list[str]:
    listing = folder / _STATE / _DRAWN
    try:
        return [str(name) for name in json.loads(listing.read_bytes())] if listing.is_file() else []
    except (ValueError, TypeError) as error:
        raise MMRelError(f"{listing}: is damaged. Delete it.") from error


def files_without_results(root: Path) -> list[Path]:
    """The files in `root` and below, sorted, without hidden ones and without the results of any command."""
    return sorted(_walk(root))


def _walk(root: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(root):
        results = {Path(parent, name) for name in (_STATE, *_drawn_pictures(Path(parent)))}
        for command in _LAYOUTS:
            if (folder := ResultFolder(parent, command)).exists():
                results.update(folder.places())
        folders[:] = [name for name in folders if Path(parent, name) not in results]
        paths = (Path(parent, name) for name in files if not name.startswith("."))
        yield from (path for path in paths if path not in results and path.is_file())
