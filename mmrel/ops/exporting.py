"""An exported graph sees one image of any number of boxes, so it can have no tiles, chunks or size-dependent paths."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_EXPORTING = ContextVar("exporting", default=False)


def exporting() -> bool:
    return _EXPORTING.get()


@contextmanager
def for_export() -> Iterator[None]:
    token = _EXPORTING.set(True)
    try:
        yield
    finally:
        _EXPORTING.reset(token)
