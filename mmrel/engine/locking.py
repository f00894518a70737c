"""Keeps two commands out of one folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from mmengine.dist import broadcast_object_list, is_main_process

from mmrel.errors import MMRelError


@contextmanager
def locked(path: Path, refusal: str | None = None) -> Iterator[None]:
    """Holds the operating system's lock on the file `path`. It ends with the process, so a kill leaves none behind.

    Of several processes the first holds it for all.

    Args:
        refusal: the error's message if another command holds the lock. Without one, this waits for it.
    """
    lock = FileLock(path)
    is_free = [True]
    if is_main_process():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=refusal is None)
        except Timeout:
            is_free = [False]
    try:
        broadcast_object_list(is_free)
        if not is_free[0]:
            raise MMRelError(refusal)
        yield
    finally:
        lock.release()
