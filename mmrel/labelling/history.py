"""Earlier versions: of whole files, as copies, and of single images, as a line of JSON each."""

import shutil
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from mmrel.files import replacing
from mmrel.labelling.labels import Labels

_SECONDS_BETWEEN_COPIES = 3600
_SECONDS_BETWEEN_VERSIONS = 60


class Version(BaseModel):
    """`time` is when these labels were replaced, in seconds since 1970."""

    time: float
    labels: Labels
    clashed: bool = False


class History:
    """It only ever adds to `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._copied_at: dict[Path, float] = {}
        self._kept_at: dict[str, float] = {}

    def keep_file(self, path: Path, split: str) -> None:
        """Before this run first changes the file, and every hour from then on."""
        now = time.time()
        if not path.exists() or now - self._copied_at.get(path, 0) < _SECONDS_BETWEEN_COPIES:
            return
        name = f"{split} {time.strftime('%Y-%m-%d %H.%M.%S')}"
        copy = self.folder / name / path.name
        if not copy.exists():
            with replacing(copy, durable=True) as partial:
                shutil.copyfile(path, partial)
        self._copied_at[path] = now

    def keep_replaced(self, key: str, old: Labels, new: Labels) -> None:
        """Before every deletion or renaming, and once a minute while labels are only added or moved."""
        loses_a_label = bool(_names_in(old) - _names_in(new))
        if loses_a_label or time.time() - self._kept_at.get(key, 0) >= _SECONDS_BETWEEN_VERSIONS:
            self.keep(key, old)

    def keep(self, key: str, labels: Labels, clashed: bool = False) -> None:
        version = Version(time=time.time(), labels=labels, clashed=clashed)
        log = self._log(key)
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("ab") as file:
            file.write(b"\n" + version.model_dump_json().encode())  # The break comes first, to end a torn line.
        self._kept_at[key] = version.time

    def versions(self, key: str) -> list[Version]:
        """Newest first."""
        log = self._log(key)
        versions = []
        for line in log.read_bytes().splitlines() if log.exists() else ():
            with suppress(ValidationError):  # Torn by a full disk. The save that it belonged to failed too.
                versions.append(Version.model_validate_json(line))
        return versions[::-1]

    def _log(self, key: str) -> Path:
        return self.folder / "images" / f"{key}.jsonl"


def _names_in(labels: Labels) -> Counter[tuple[str, ...]]:
    names: Counter[tuple[str, ...]] = Counter((box.name,) for box in labels.boxes)
    names.update((one.subject.name, one.predicate, one.object.name) for one in labels.statements())
    return names
