"""Lets reading and writing go on in threads of their own, while the model runs in the caller's.

Each thread is one item away from the model, so memory stays flat and results keep their order.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def read_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """`items`, none of which is None. The next is being made while the caller has this one."""
    with ThreadPoolExecutor(1, "mmrel-reader") as reader:
        upcoming = reader.submit(next, items, None)
        while (item := upcoming.result()) is not None:
            upcoming = reader.submit(next, items, None)
            yield item


def write_behind(
    items: Iterable[Item], write: Callable[[Item], None], can_wait: Callable[[Item], bool]
) -> Generator[Item]:
    """Each of `items` once it is written. One that `can_wait` is written while the next is being made."""
    with ThreadPoolExecutor(1, "mmrel-writer") as writer:
        writing = None
        for item in items:
            if writing:
                yield writing.result()
            writing = writer.submit(_written, item, write)
            if not can_wait(item):
                yield writing.result()
                writing = None
        if writing:
            yield writing.result()


def _written(item: Item, write: Callable[[Item], None]) -> Item:
    write(item)
    return item
