"""Reads and saves labels, so that no tab, server or crash undoes the work of another."""

import threading
from collections import Counter
from pathlib import Path
from typing import Literal, NamedTuple

from filelock import FileLock, Timeout

from mmrel.errors import MMRelError
from mmrel.labelling.data_set import DataSet, Entry
from mmrel.labelling.history import History, Version
from mmrel.labelling.labels import Labels, Spelling
from mmrel.labelling.merging import merge
from mmrel.labelling.native_file import relative_path

HISTORY = ".label-history"
_LOCK_SECONDS = 30  # Another server may have to read a large file again before it writes.


class UnknownImage(MMRelError):
    pass


class Saved(NamedTuple):
    """
    Attributes:
        labels: what is on disk now.
        outcome: "merged" if that holds someone else's changes too. After a "clash" it holds only theirs, and the
            labels that were to be saved are in the history.
    """

    labels: Labels
    outcome: Literal["saved", "merged", "clash"]


class LabelStore:
    """Safe for threads. Each call sees the files as they are on disk, whoever wrote them last."""

    def __init__(self, root: str | Path) -> None:
        self.root = Path(root).expanduser().resolve()
        if not self.root.is_dir():
            raise MMRelError(f"{root}: is not a folder. Name the folder that holds the photos or the data set.")
        self._history = History(self.root / HISTORY)
        self._thread_lock = threading.RLock()
        self._loaded: DataSet | None = None
        if not self._data_set().entries:
            raise MMRelError(f"{root}: holds no images. Put the photos into it, or into folders within it.")

    def overview(self) -> dict:
        """Every image, with those that were added since the last call."""
        with self._thread_lock:
            data = self._data_set()
            data.add_new_photos()
            done = {split: file.done_images() for split, file in data.files.items()}
            images = [
                dict(key=key, name=entry.name, split=entry.split, done=entry.image_id in done.get(entry.split, ()))
                for key, entry in data.entries.items()
            ]
            return dict(folder=self.root.name, images=images)

    def entry(self, key: str) -> Entry:
        with self._thread_lock:
            return _entry(self._data_set(), key)

    def labels_of(self, key: str) -> Labels:
        with self._thread_lock:
            data = self._data_set()
            return data.labels_of(_entry(data, key))

    def file_of(self, key: str) -> dict:
        """Where the image is saved."""
        with self._thread_lock:
            data = self._data_set()
            file = data.file_for(_entry(data, key).split)
            return dict(name=relative_path(file.path, self.root), awaits_relations=file.awaits_relations)

    def vocabulary(self) -> dict[str, list[str]]:
        """`classes` and `predicates` over all splits, the most used first."""
        classes: Counter[str] = Counter()
        predicates: Counter[str] = Counter()
        with self._thread_lock:
            for file in self._data_set().files.values():
                classes.update(file.classes.offered())
                predicates.update(file.predicates.offered())
        return dict(classes=_most_used_first(classes), predicates=_most_used_first(predicates))

    def spellings(self) -> tuple[Spelling, Spelling]:
        """Of the classes and of the predicates."""
        vocabulary = self.vocabulary()
        return Spelling(vocabulary["classes"]), Spelling(vocabulary["predicates"])

    def versions(self, key: str) -> list[Version]:
        self.entry(key)  # The key becomes part of a path.
        return self._history.versions(key)

    def save(self, key: str, base: Labels, labels: Labels) -> Saved:
        """Make the changes that lead from `base`, which the page last got or saved, to `labels`."""
        with self._thread_lock:
            self._history.folder.mkdir(exist_ok=True)
            try:
                with FileLock(self._history.folder / "lock", timeout=_LOCK_SECONDS):  # Freed if its process dies.
                    return self._save(key, base, labels)
            except Timeout as error:
                raise MMRelError(f"{self.root}: another `mmrel label` is writing here, and does not finish.") from error

    def _save(self, key: str, base: Labels, labels: Labels) -> Saved:
        spellings = self.spellings()
        base, labels = base.respelled(*spellings), labels.respelled(*spellings)
        data = self._data_set()
        entry = _entry(data, key)
        on_disk = data.labels_of(entry)
        if on_disk.fingerprint() == labels.fingerprint():  # Such as a second try, after an answer that was lost.
            return Saved(labels, "saved")

        if on_disk.fingerprint() == base.fingerprint():
            saved = Saved(labels, "saved")
        elif merged := merge(base, labels, on_disk):
            saved = Saved(merged, "merged")
        else:
            self._history.keep(key, labels, clashed=True)
            return Saved(on_disk, "clash")

        self._history.keep_file(data.file_for(entry.split).path, entry.split)
        self._history.keep_replaced(key, on_disk, saved.labels)
        self._loaded = None  # Until it is known to equal the disk again.
        data.write(entry, saved.labels)
        self._loaded = data
        return saved

    def _data_set(self) -> DataSet:
        while self._loaded is None or self._loaded.is_stale():
            self._loaded = DataSet(self.root)
        return self._loaded


def _entry(data: DataSet, key: str) -> Entry:
    if key not in data.entries:
        raise UnknownImage("This image is no longer in the folder. Put it back, or reload the page.")
    return data.entries[key]


def _most_used_first(uses: Counter[str]) -> list[str]:
    return [name for name, _ in uses.most_common()]
