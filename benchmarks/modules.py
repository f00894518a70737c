"""Relation modules, learned NMS and RoIAlign on their own."""

from collections.abc import Iterator

import torch
import torchvision
from torch import Tensor

from benchmarks import published
from benchmarks.measuring import Row, Work, compare, peak_memory, random_boxes
from mmrel.models import LearnedNMS, RelationAttention
from mmrel.ops.box_pairs import BoxPairs
from mmrel.ops.roi_align import pyramid_levels, roi_align
from mmrel.structures import Detections
from tests.helpers import sample_of

RIVALS = {"published": published.relation, "stored bias": published.relation_with_stored_bias}


def two_modules(way: str, count: int, backward: bool = False, device: str = "cpu") -> Work:
    """`way` is one of `RIVALS`, or mmrel's "float32", "amp" or "fused"."""
    torch.manual_seed(0)
    geometry = dict(type="SinusoidalGeometry", fused=way == "fused")
    modules = torch.nn.ModuleList(RelationAttention(1024, 16, geometry=geometry) for _ in range(2)).to(device)
    start, boxes = (
        torch.randn(1, count, 1024, device=device, requires_grad=True),
        random_boxes(count, device=device)[None],
    )

    def work() -> Tensor:
        with torch.set_grad_enabled(backward), torch.autocast(device, torch.bfloat16, enabled=way == "amp"):
            feats, shared = start, published.embedding(boxes) if way in RIVALS else BoxPairs(boxes, boxes)
            for module in modules:
                related = RIVALS[way](module, feats, shared) if way in RIVALS else module.attend(feats, feats, shared)
                feats = (feats + related).relu()
        if backward:
            torch.autograd.grad(feats.sum(), [start, *modules.parameters()])
        return feats

    return work


def relation_modules() -> Iterator[Row]:
    for count, targets in ((300, ("2.5×", "5×", "2.5×")), (1000, ("5×", "8×", "4×"))):
        name, baseline, ours = (
            f"Two relation modules, N = {count}",
            *(two_modules(w, count) for w in ("published", "float32")),
        )
        torch.testing.assert_close(ours(), baseline(), rtol=0, atol=2e-3)
        yield from compare(
            baseline, {name: (ours, targets[0]), f"{name}, `--amp`": (two_modules("amp", count), targets[1])}
        )
        training = {f"{name}, forward and backward": (two_modules("float32", count, True), targets[2])}
        yield from compare(two_modules("published", count, True), training)


def memory() -> Iterator[Row]:
    theirs, ours = (peak_memory(two_modules, way, 1000, True)[0] for way in ("published", "float32"))
    work = "Peak memory, N = 1000, forward and backward"
    yield Row(work, f"{theirs:,.0f} MB", f"{ours:,.0f} MB", f"{theirs / ours:.1f}× less", "4× less")
    for count, target in ((5_000, "linear in N"), (10_000, "under 1.5 GB")):
        added, whole = peak_memory(two_modules, "float32", count)
        yield Row(f"Peak memory, N = {count:,}", "not run", f"{added:,.0f} MB", f"{whole / 1e3:.2f} GB in all", target)


def learned_nms() -> Iterator[Row]:
    yield from _learned_nms("The paper's learned NMS, 80 × 100 of 300 regions", 1, ("8×", "4×"))
    yield from _learned_nms("The paper's learned NMS, 80 × 100, a box for each class", 80, ("", ""))


def _learned_nms(name: str, boxes_per_region: int, targets: tuple[str, str]) -> Iterator[Row]:
    module, feats = (
        LearnedNMS(rescorer=dict(type="RankRescorer", class_thr=0), candidate_thr=0, score_thr=0),
        torch.randn(300, 1024, requires_grad=True),
    )
    boxes, probs = random_boxes(300 * boxes_per_region).view(300, -1, 4), torch.randn(300, 81).softmax(1)
    samples = [sample_of(boxes[:8, 0], torch.arange(8))]

    def candidates() -> Detections:
        return Detections.from_regions(boxes, probs, torch.zeros(300, dtype=torch.long), feats, 0)

    @torch.no_grad()
    def theirs() -> Tensor:
        return published.duplicate_removal(module.rescorer, feats, boxes, probs).mean(2).flatten().topk(100).values

    @torch.no_grad()
    def ours() -> Tensor:
        return module.predict(candidates()).scores

    def their_step() -> None:  # Without the targets, which flatters the baseline.
        (1 - published.duplicate_removal(module.rescorer, feats, boxes, probs)).log().sum().backward()

    def our_step() -> None:
        module.loss(candidates(), samples)["loss_nms"].backward()

    torch.testing.assert_close(ours(), theirs(), rtol=1e-4, atol=0)
    yield from compare(theirs, {name: (ours, targets[0])})
    yield from compare(their_step, {f"{name}, training": (our_step, targets[1])})


def roi_pooling() -> Iterator[Row]:
    strides, boxes = (4, 8, 16, 32), random_boxes(1000)
    maps = [torch.randn(1, 256, 608 // stride, 800 // stride, requires_grad=True) for stride in strides]
    rois, levels, grad = torch.nn.functional.pad(boxes, (1, 0)), pyramid_levels(boxes, 4), torch.randn(1000, 256, 7, 7)

    def theirs() -> tuple[Tensor, ...]:
        pooled = torch.zeros_like(grad)
        for level, (feats, stride) in enumerate(zip(maps, strides)):
            pooled[levels == level] = torchvision.ops.roi_align(feats, rois[levels == level], 7, 1 / stride, 0, True)
        return pooled, *torch.autograd.grad(pooled, maps, grad)

    def ours() -> tuple[Tensor, ...]:
        pooled = roi_align(maps, rois, levels, strides, 7)
        return pooled, *torch.autograd.grad(pooled, maps, grad)

    torch.testing.assert_close(ours(), theirs(), rtol=1e-3, atol=1e-3)
    yield from compare(theirs, {"RoIAlign, 1,000 boxes on an FPN, forward and backward": (ours, "5×")})


def gpu() -> Iterator[Row]:
    for count, backward in ((300, False), (1000, False), (300, True), (1000, True)):
        name = f"Two relation modules on {torch.cuda.get_device_name()}, N = {count}" + ", with backward" * backward
        targets = {"fused": "3×, and above stored bias", "stored bias": "", "float32": ""}
        ours = {f"{name}, {way}": (two_modules(way, count, backward, "cuda"), goal) for way, goal in targets.items()}
        yield from compare(two_modules("published", count, backward, "cuda"), ours)
