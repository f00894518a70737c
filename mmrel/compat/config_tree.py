"""mmengine's configs are trees of dicts and lists, which it has no way to search."""

from collections.abc import Iterator
from typing import Any


def nested_dicts(value: Any, skip: str = "") -> Iterator[dict]:
    """Every dict in `value`, except those under the key `skip`."""
    if isinstance(value, dict):
        yield value
        value = [item for key, item in value.items() if key != skip]
    if isinstance(value, list | tuple):
        for item in value:
            yield from nested_dicts(item, skip)
