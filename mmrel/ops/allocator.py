"""Keeps the C library from handing large buffers back to the system between uses."""

from functools import cache

import torch

_BLOCK_BYTES = 31 << 20  # Just under the 32 MB up to which glibc adapts.


@cache
def keep_freed_memory() -> None:
    """Allocate and free one large block, once in a process. Its pages are never touched, so it costs no memory.

    glibc hands freed memory back to the system past twice the largest block that it has seen freed. Until it has seen
    a large one, a loop's buffers are faulted in anew on every turn, which takes as long as the arithmetic on them.
    Other C libraries are not affected.
    """
    torch.empty(_BLOCK_BYTES, dtype=torch.uint8, device="cpu")
