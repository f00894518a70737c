"""RoIAlign as one sparse product.

Each output bin is a weighted sum of a few pixels, and the weights factor into rows and columns. With channels last
that sum is `F.embedding_bag`, which is vectorised and threaded; torchvision's CPU kernel is neither.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torchvision
from torch import Tensor
from torch.nn import functional as F

from mmrel.ops.exporting import exporting

_SMALL_JOB = 500_000  # Values read. Below this, laying the product out costs more than torchvision's kernel.


class _AxisWeights(NamedTuple):
    """What the bins of R boxes read along one axis of the map.

    Attributes:
        pixels: [R, bins, T], the T consecutive pixels that a bin may read.
        weights: [R, bins, T].
        spans: [R], how many of the T the box's bins need.
    """

    pixels: Tensor
    weights: Tensor
    spans: Tensor


def _axis_weights(starts: Tensor, ends: Tensor, length: int, num_bins: int, sampling_ratio: int) -> _AxisWeights:
    """For boxes from `starts` [R] to `ends` [R], on a map of `length` pixels. A bin has up to S samples."""
    starts = starts[:, None, None]
    bin_sizes = (ends[:, None, None] - starts) / num_bins  # [R, 1, 1]
    one_per_pixel = bin_sizes.ceil().clamp(min=0)
    num_samples = torch.full_like(bin_sizes, sampling_ratio) if sampling_ratio > 0 else one_per_pixel
    divisors = num_samples.clamp(min=1)

    # Where the samples lie, and what each counts for in its bin's mean.
    sample_index = torch.arange(max(int(num_samples.max()), 1))  # [S]
    bin_starts = starts + torch.arange(num_bins)[:, None] * bin_sizes  # [R, bins, 1]
    positions = bin_starts + (sample_index + 0.5) * bin_sizes / divisors  # [R, bins, S]
    exists = sample_index < num_samples
    on_map = (positions >= -1) & (positions <= length)
    shares = (exists & on_map) / divisors
    positions = torch.where(exists, positions, positions[..., :1]).clamp(min=0, max=length - 1)

    # A sample is interpolated between the pixel before it and the next.
    before = positions.long()
    fractions = positions - before
    first_pixels = before.amin(dim=-1, keepdim=True)  # [R, bins, 1]
    slots = before - first_pixels
    spans = slots.amax(dim=(1, 2)) + 2
    weights = positions.new_zeros(len(positions), num_bins, int(spans.max()))
    weights.scatter_add_(2, slots, shares * (1 - fractions))
    weights.scatter_add_(2, slots + 1, shares * fractions)
    pixels = (first_pixels + torch.arange(weights.shape[2])).clamp(max=length - 1)
    return _AxisWeights(pixels=pixels, weights=weights, spans=spans)


class _SparseProduct(torch.autograd.Function):
    """`_sum_rows` with a backward pass that is one too. torch's own for `F.embedding_bag` is several times slower."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, pixels: Tensor, weights: Tensor, pixels_per_bin: Tensor) -> Tensor:
        ctx.save_for_backward(pixels, weights, pixels_per_bin)
        ctx.num_pixels = len(table)
        return _sum_rows(table, pixels, weights, pixels_per_bin)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        """The transposed product: each pixel sums over the bins that read it."""
        pixels, weights, pixels_per_bin = ctx.saved_tensors
        by_pixel = pixels.argsort(stable=True)
        bins = torch.repeat_interleave(pixels_per_bin).index_select(0, by_pixel)
        bins_per_pixel = pixels.bincount(minlength=ctx.num_pixels).int()
        grad_table = _sum_rows(grad.contiguous(), bins, weights.index_select(0, by_pixel), bins_per_pixel)
        return grad_table, None, None, None


def _sum_rows(table: Tensor, rows: Tensor, weights: Tensor, counts: Tensor) -> Tensor:
    """[len(counts), C]: weighted sums of rows of `table`. Sum i takes the next `counts[i]` of `rows` and `weights`."""
    starts = counts.cumsum(dim=0, dtype=counts.dtype) - counts
    return F.embedding_bag(rows, table.detach(), offsets=starts, mode="sum", per_sample_weights=weights)


def _align_on_cpu(feats: Tensor, rois: Tensor, scale: float, size: int, sampling_ratio: int) -> tuple[Tensor, Tensor]:
    """Bins [R, size, size, C] in an order of its own, and that order."""
    _, channels, height, width = feats.shape
    table = feats.permute(0, 2, 3, 1).reshape(-1, channels)  # [B × H × W, C]
    x1, y1, x2, y2 = (rois[:, 1:] * scale - 0.5).unbind(1)
    down = _axis_weights(y1, y2, length=height, num_bins=size, sampling_ratio=sampling_ratio)
    across = _axis_weights(x1, x2, length=width, num_bins=size, sampling_ratio=sampling_ratio)
    images = rois[:, :1, None].long()
    row_starts = ((images * height + down.pixels) * width).int()  # Where each row of pixels starts in the table.
    columns = across.pixels.int()

    # Boxes whose bins span equally many pixels are laid out together, so that no bin is padded to the largest.
    radix = columns.shape[2] + 1
    sorted_codes, order = (down.spans * radix + across.spans).sort()  # One number for both spans.
    codes, group_sizes = sorted_codes.unique_consecutive(return_counts=True)
    pixels = []
    weights = []
    for code, group in zip(codes.tolist(), order.split(group_sizes.tolist())):
        num_rows, num_columns = divmod(code, radix)
        # Together they broadcast to [boxes, size, size, num_rows, num_columns].
        in_rows = (group, slice(None), None, slice(num_rows), None)
        in_columns = (group, None, slice(None), None, slice(num_columns))
        pixels.append((row_starts[in_rows] + columns[in_columns]).flatten())
        weights.append((down.weights[in_rows] * across.weights[in_columns]).flatten())

    pixels_per_bin = (down.spans * across.spans)[order].int().repeat_interleave(size * size)
    bins = _SparseProduct.apply(table, torch.cat(pixels), torch.cat(weights).to(table.dtype), pixels_per_bin)
    return bins.view(len(rois), size, size, channels), order


def _suits_sparse_product(feats: Tensor, num_rois: int, size: int, sampling_ratio: int) -> bool:
    if feats.device.type != "cpu" or num_rois == 0:
        return False
    if sampling_ratio <= 0 or feats.requires_grad:
        return True
    values_read = feats.numel() + num_rois * feats.shape[1] * (size * sampling_ratio) ** 2
    return values_read >= _SMALL_JOB


def _align_with_torchvision(feats: Tensor, rois: Tensor, scale: float, size: int, sampling_ratio: int) -> Tensor:
    return torchvision.ops.roi_align(
        feats, rois, output_size=size, spatial_scale=scale, sampling_ratio=sampling_ratio, aligned=True
    )


def _align_in_graph(
    maps: Sequence[Tensor], rois: Tensor, levels: Tensor, strides: Sequence[float], size: int, sampling_ratio: int
) -> Tensor:
    if len(maps) == 1:
        return _align_with_torchvision(maps[0], rois, 1 / strides[0], size, sampling_ratio)
    rows = [(levels == level).nonzero()[:, 0] for level in range(len(maps))]
    pooled = [
        _align_with_torchvision(feats, rois[own], 1 / stride, size, sampling_ratio)
        for feats, own, stride in zip(maps, rows, strides)
    ]
    return torch.cat(pooled)[torch.cat(rows).argsort()]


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
    if exporting():
        return _align_in_graph(maps, rois, levels, strides, size, sampling_ratio)
    precision = torch.promote_types(maps[0].dtype, torch.float32)
    rois = rois.detach().to(precision)
    output = maps[0].new_empty(len(rois), maps[0].shape[1], size, size)
    with torch.autocast(rois.device.type, enabled=False):
        for level, (feats, stride) in enumerate(zip(maps, strides)):
            rows = (levels == level).nonzero()[:, 0]
            if _suits_sparse_product(feats, len(rows), size, sampling_ratio):
                bins, order = _align_on_cpu(feats, rois[rows], 1 / stride, size, sampling_ratio)
                output[rows[order]] = bins.permute(0, 3, 1, 2)
            else:  # Also with no boxes: the level stays in the graph, as distributed training needs.
                pooled = _align_with_torchvision(feats.to(precision), rois[rows], 1 / stride, size, sampling_ratio)
                output[rows] = pooled.to(output.dtype)
    return output


def pyramid_levels(boxes: Tensor, num_levels: int, finest_scale: float = 56) -> Tensor:
    """FPN's rule: boxes [R, 4] under twice `finest_scale` go to level 0, and one level up for each doubling."""
    areas = (boxes[:, 2:] - boxes[:, :2]).clamp(min=0).prod(dim=1)
    doublings = (areas.sqrt() / finest_scale + 1e-6).log2()
    return doublings.floor().clamp(0, num_levels - 1).long()
