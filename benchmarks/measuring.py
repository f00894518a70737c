"""Times and sizes, taken so that a busy moment hits every contestant alike."""

import multiprocessing
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

ROUNDS = 7
CHECKOUT = Path(__file__).parent.parent
PHOTO = CHECKOUT / "examples" / "coffee.jpg"
Work = Callable[[], object]


@dataclass
class Row:
    work: str
    baseline: str
    ours: str
    result: str
    target: str


def interleaved(*works: Work, rounds: int = ROUNDS) -> list[float]:
    """Median seconds of each. They run in turn, after a round that is not counted."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(rounds + 1):
        for work, own in zip(works, times):
            start = time.perf_counter()
            work()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            own.append(time.perf_counter() - start)
    return [statistics.median(own[1:]) for own in times]


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.{0 if seconds >= 0.01 else 2}f} ms"


def compare(baseline: Work, ours: dict[str, tuple[Work, str]], rounds: int = ROUNDS) -> list[Row]:
    """A row for each of `ours`, which maps its description to the work and the target."""
    theirs, *times = interleaved(baseline, *(work for work, _ in ours.values()), rounds=rounds)
    return [
        Row(name, milliseconds(theirs), milliseconds(own), f"{theirs / own:.1f}×", target)
        for (name, (_, target)), own in zip(ours.items(), times)
    ]


def _megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def _memory_of(make: Callable[..., Work], *arguments: object) -> tuple[float, float]:
    work = make(*arguments)
    before = _megabytes("VmRSS")
    work()
    return _megabytes("VmHWM") - before, _megabytes("VmHWM")


def peak_memory(make: Callable[..., Work], *arguments: object) -> tuple[float, float]:
    """In MB, on Linux and in a new process: what running `make(*arguments)` adds at its peak, and the whole."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_memory_of, (make, *arguments))


def random_boxes(count: int, width: int = 800, height: int = 608, device: str = "cpu") -> torch.Tensor:
    """Sides spread evenly in the logarithm from 16 to 512 pixels, as proposals' roughly are."""
    image = torch.tensor([width, height])
    sizes = (16 * 32 ** torch.rand(count, 1) * 2 ** (torch.rand(count, 2) - 0.5)).minimum(image)
    starts = torch.rand(count, 2) * (image - sizes)
    return torch.cat([starts, starts + sizes], dim=1).to(device)
