"""Keeps a frozen detector's outputs on disk, so that it sees each training image once."""

import hashlib
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from torch import Tensor

from mmrel.files import replacing


def fingerprint(text: str, tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for tensor in tensors:
        digest.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().numpy().tobytes())
    return digest.hexdigest()


class OutputCache:
    """Entries are named by a hash of all they depend on, the augmented pixels included, so none is ever stale.

    Args:
        detector: the `fingerprint` of the detector's config and weights.
        max_bytes: once the folder holds this much, or half of the disk's free space, further outputs are not kept.
    """

    def __init__(self, folder: Path, detector: str, max_bytes: float) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.detector = detector
        held = sum(entry.stat().st_size for entry in folder.glob("*.pt"))
        self.room = min(max_bytes - held, shutil.disk_usage(folder).free / 2)

    def get(self, what: str, inputs: list[Tensor], compute: Callable[[], dict]) -> dict:
        """`compute()`, a nest of tensors that depends on the detector, `what` and `inputs` alone."""
        path = self.folder / f"{fingerprint(self.detector + what, inputs)}.pt"
        if path.is_file():
            return torch.load(str(path), map_location=inputs[0].device, weights_only=True, mmap=True)
        outputs = compute()
        if self.room > 0:
            with replacing(path) as partial:
                torch.save(outputs, partial)
                self.room -= partial.stat().st_size
        return outputs
