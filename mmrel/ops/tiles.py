"""Cuts all pairs of queries and keys into pieces of a size that suits the device."""

import math
from collections.abc import Iterator

import torch

from mmrel.ops.box_pairs import BoxPairs

_CPU_TILE = 1 << 16  # In pairs: a tile's buffers stay in the processor's cache.
_GPU_TILE = 1 << 22  # Enough work to hide the kernel launches.
_MIN_ROWS = 32


def _rows_per_tile(num_keys: int, device: torch.device) -> int:
    pairs_per_tile = _CPU_TILE if device.type == "cpu" else _GPU_TILE
    return max(pairs_per_tile // num_keys, _MIN_ROWS)


def sets_per_tile(num_queries: int, num_keys: int, device: torch.device) -> int:
    """How many whole sets of this size fit in a tile; at least one."""
    return max(_rows_per_tile(num_keys, device) // num_queries, 1)


def tiles(pairs: BoxPairs) -> Iterator[tuple[slice, slice]]:
    """Slices of the sets, and of their queries, that cover all pairs. A tile has all keys of its sets."""
    num_sets, num_queries = pairs.queries.shape[:2]
    num_keys = pairs.keys.shape[1]
    device = pairs.keys.device

    set_step = sets_per_tile(num_queries, num_keys, device)
    tiles_per_set = math.ceil(num_queries / _rows_per_tile(num_keys, device))
    row_step = math.ceil(num_queries / tiles_per_set)  # Evenly, so that the last tile is no sliver.
    for first_set in range(0, num_sets, set_step):
        for first_row in range(0, num_queries, row_step):
            yield slice(first_set, first_set + set_step), slice(first_row, first_row + row_step)
