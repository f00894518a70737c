"""RoIAlign as one sparse product.

Each output bin is a weighted sum of a few pixels, and the weights factor into rows and columns. With channels last
that sum is `F.embedding_bag`, which is vectorised and threaded; torchvision's CPU kernel is neither.
"""

from collections.abc import Sequence

import torch
import torchvision
from torch import Tensor
from torch.nn import functional as F

from mmrel.ops.exporting import exporting

_SMALL_JOB = 500_000  # Values read. Below this, laying the product out costs more than torchvision's kernel.


def _axis_weights(start: Tensor, end: Tensor, length: Tensor, bins: int, ratio: int) -> tuple[Tensor, Tensor, Tensor]:
    """Along one axis, for R boxes on maps `length` long: the pixels [R, bins, T] that each bin reads, their
    weights, and how many of the T each box needs."""
    start, end, length = start[:, None, None], end[:, None, None], length[:, None, None]
    step = (end - start) / bins
    samples = torch.full_like(step, ratio) if ratio > 0 else step.ceil().clamp(min=0)
    index = torch.arange(max(int(samples.max()), 1))
    at = start + torch.arange(bins)[:, None] * step + (index + 0.5) * step / samples.clamp(min=1)
    used = index < samples
    share = (used & (at >= -1) & (at <= length)) / samples.clamp(min=1)
    at = torch.where(used, at, at[..., :1]).clamp(min=0).minimum(length - 1)
    low = at.long()
    first = low.amin(-1, keepdim=True)
    needed = (low - first).amax((1, 2)) + 2
    weights = at.new_zeros(len(at), bins, int(needed.max()))
    weights.scatter_add_(2, low - first, share * (1 - (at - low)))
    weights.scatter_add_(2, low - first + 1, share * (at - low))
    return (first + torch.arange(weights.shape[2])).minimum(length - 1), weights, needed


class _SparseProduct(torch.autograd.Function):
    """`F.embedding_bag` with a backward pass that is an embedding bag too; torch's own is several times slower."""

    @staticmethod
    def forward(ctx: torch.autograd.function.FunctionCtx, table: Tensor, *matrix: Tensor) -> Tensor:
        pixels, weights, counts = matrix
        ctx.save_for_backward(pixels, weights, counts)
        ctx.num_pixels = len(table)  # type: ignore[attr-defined]
        return _sum_rows(table, pixels, weights, counts)

    @staticmethod
    def backward(ctx: torch.autograd.function.FunctionCtx, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        pixels, weights, counts = ctx.saved_tensors  # type: ignore[attr-defined]
        order = pixels.argsort(stable=True)
        bins = torch.repeat_interleave(counts).index_select(0, order)
        readers = pixels.bincount(minlength=ctx.num_pixels).int()  # type: ignore[attr-defined]
        return _sum_rows(grad.contiguous(), bins, weights.index_select(0, order), readers), None, None, None


def _sum_rows(table: Tensor, rows: Tensor, weights: Tensor, counts: Tensor) -> Tensor:
    starts = counts.cumsum(0, dtype=counts.dtype) - counts
    return F.embedding_bag(rows, table.detach(), starts, mode="sum", per_sample_weights=weights)


def _align_on_cpu(feats: Tensor, rois: Tensor, scale: float, size: int, ratio: int) -> tuple[Tensor, Tensor]:
    """Bins [R, size, size, C] in an order of its own, and that order."""
    _, channels, height, width = feats.shape
    x1, y1, x2, y2 = (rois[:, 1:] * scale - 0.5).unbind(1)
    rows, row_weights, num_rows = _axis_weights(y1, y2, torch.full((len(rois),), height), size, ratio)
    cols, col_weights, num_cols = _axis_weights(x1, x2, torch.full((len(rois),), width), size, ratio)
    rows, cols = ((rois[:, :1, None].long() * height + rows) * width).int(), cols.int()

    # Boxes whose bins span equally many pixels are laid out together, so that no bin is padded to the largest.
    spans, order = (num_rows * cols.shape[2] + num_cols - 1).sort()
    kinds, sizes = spans.unique_consecutive(return_counts=True)
    pixels, weights = [], []
    for kind, group in zip(kinds.tolist(), order.split(sizes.tolist())):
        ty, tx = kind // cols.shape[2], kind % cols.shape[2] + 1
        pixels.append((rows[group, :, None, :ty, None] + cols[group, None, :, None, :tx]).flatten())
        weights.append((row_weights[group, :, None, :ty, None] * col_weights[group, None, :, None, :tx]).flatten())
    counts = (num_rows * num_cols)[order].int().repeat_interleave(size * size)
    table = feats.permute(0, 2, 3, 1).reshape(-1, channels)
    bins = _SparseProduct.apply(table, torch.cat(pixels), torch.cat(weights).to(table.dtype), counts)
    return bins.view(len(rois), size, size, channels), order


def roi_align(
    maps: Sequence[Tensor], rois: Tensor, levels: Tensor, strides: Sequence[float], size: int, sampling_ratio: int = 0
) -> Tensor:
    """torchvision's `roi_align(aligned=True)`, with each box read from its own level of a pyramid.

    Args:
        maps: L of [B, C, H, W].
        rois: [R, 5] as image index, x1, y1, x2, y2.
        levels: [R], indices into `maps`.
        strides: each map's, in image pixels.

    Returns:
        [R, C, size, size], in the maps' type. Where the samples lie is worked out in float32 or better.
    """
    if exporting() and len(maps) == 1:
        return torchvision.ops.roi_align(maps[0], rois, size, 1 / strides[0], sampling_ratio, aligned=True)
    precision = torch.promote_types(maps[0].dtype, torch.float32)
    rois = rois.detach().to(precision)
    output = maps[0].new_empty(len(rois), maps[0].shape[1], size, size)
    with torch.autocast(rois.device.type, enabled=False):
        for level, (feats, stride) in enumerate(zip(maps, strides)):
            here = (levels == level).nonzero()[:, 0]
            reads = feats.numel() + len(here) * feats.shape[1] * (size * sampling_ratio) ** 2
            small = sampling_ratio > 0 and reads < _SMALL_JOB and not feats.requires_grad
            if rois.device.type == "cpu" and len(here) and not small:
                bins, order = _align_on_cpu(feats, rois[here], 1 / stride, size, sampling_ratio)
                output[here[order]] = bins.permute(0, 3, 1, 2)
            else:  # Also with no boxes: the level stays in the graph, as distributed training needs.
                output[here] = torchvision.ops.roi_align(
                    feats.to(precision), rois[here], size, 1 / stride, sampling_ratio, aligned=True
                ).to(output.dtype)
    return output


def pyramid_levels(boxes: Tensor, num_levels: int, finest_scale: float = 56) -> Tensor:
    """FPN's rule: boxes [R, 4] under twice `finest_scale` go to level 0, and one level up for each doubling."""
    scales = (boxes[:, 2:] - boxes[:, :2]).clamp(min=0).prod(1).sqrt()
    return (scales / finest_scale + 1e-6).log2().floor().clamp(0, num_levels - 1).long()
