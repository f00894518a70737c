"""Where a model runs."""

import torch
from mmengine.device import get_device

from mmrel.errors import MMRelError


def choose_device(name: str | None, launcher: str = "none") -> torch.device:
    """The device `name`, or by default a GPU if there is one."""
    if name is None:
        return torch.device(get_device())
    try:
        torch.zeros(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise MMRelError(f"--device {name}: torch cannot use it here. Try cpu or cuda:0.") from error
    if launcher != "none" and name != get_device():
        raise MMRelError(
            f"--device {name}: under a launcher each process takes a device of its own. Choose them with "
            "CUDA_VISIBLE_DEVICES, or set that to nothing for the CPU."
        )
    return torch.device(name)
