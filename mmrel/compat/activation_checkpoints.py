"""Makes mmdet's `with_cp=True` work in several processes."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch.utils.checkpoint


@contextmanager
def non_reentrant_checkpoints() -> Iterator[None]:
    """Inside, `torch.utils.checkpoint.checkpoint` defaults to `use_reentrant=False`.

    mmdet leaves the choice to torch, whose default hides a block's weights from the graph until the backward pass.
    `DistributedDataParallel` with `find_unused_parameters`, which the stages need, then counts them twice and stops.
    """
    original = torch.utils.checkpoint.checkpoint
    torch.utils.checkpoint.checkpoint = partial(original, use_reentrant=False)
    try:
        yield
    finally:
        torch.utils.checkpoint.checkpoint = original
