"""Triton kernels for relation attention. The geometry is computed tile by tile, and no N × M tensor is stored.

A program works on HEADS heads at once, which share the sines and cosines of a BLOCK × BLOCK tile of pairs.
Queries, keys and values are [B, rows, H, channels] and dense. Boxes are [B, rows, 4] as centre x, centre y, w, h.
A set has `n` queries and `m` keys, and `i` and `j` are a block of each. Queries and keys have `depth` channels and
values `width`; DEPTH and WIDTH are those, padded to a size that `tl.dot` takes.
"""

# mypy: disable-error-code="no-untyped-def"
# Triton reads annotations as the kernel's signature, so only its own `constexpr` may stand there.

import math

import triton
import triton.language as tl
from packaging.version import Version

from mmrel.ops import box_pairs, geometric_weights

BLOCK = tl.constexpr(16)
HEADS = tl.constexpr(4)
NUM_WAVES = tl.constexpr(box_pairs.NUM_WAVES)
CHANNELS = tl.constexpr(geometric_weights.EMBEDDING_CHANNELS)
PARTS = tl.constexpr(4)  # Of the embedding: the offsets in x and y, and the ratios of the widths and of the heights.
PART_CHANNELS = tl.constexpr(2 * box_pairs.NUM_WAVES)
MIN_OFFSET = tl.constexpr(box_pairs.MIN_OFFSET)
MIN_WEIGHT = tl.constexpr(geometric_weights.MIN_WEIGHT)
MASKED = tl.constexpr(-1e30)  # Finite, so that a tile of masked keys makes no NaN.
QUARTER_TURN = tl.constexpr(math.pi / 2)
# Triton 3.2, which torch 2.6 brings, cannot compile a batch of products in true float32. Three in TF32 come close.
NEEDS_TF32 = Version(triton.__version__) < Version("3.3")
FLOAT32_PRODUCTS = tl.constexpr("tf32x3" if NEEDS_TF32 else "ieee")


@triton.jit
def _set_index():
    return tl.program_id(0).to(tl.int64)


@triton.jit
def _offsets(heads, rows, num_rows, num_heads, width, WIDTH: tl.constexpr):
    """Offsets [HEADS, BLOCK, WIDTH] into this program's set, and which of them exist."""
    head = heads[:, None, None]
    row = rows[None, :, None]
    channel = tl.arange(0, WIDTH)[None, None, :]
    offsets = ((_set_index() * num_rows + row) * num_heads + head) * width + channel
    exists = (head < num_heads) & (row < num_rows) & (channel < width)
    return offsets, exists


@triton.jit
def _load(tensor, heads, rows, num_rows, num_heads, width, WIDTH: tl.constexpr):
    """[HEADS, BLOCK, WIDTH], with zeros for what does not exist."""
    offsets, exists = _offsets(heads, rows, num_rows, num_heads, width, WIDTH)
    return tl.load(tensor + offsets, mask=exists, other=0.0)


@triton.jit
def _store(tensor, block, heads, rows, num_rows, num_heads, width, WIDTH: tl.constexpr):
    offsets, exists = _offsets(heads, rows, num_rows, num_heads, width, WIDTH)
    tl.store(tensor + offsets, block, mask=exists)


@triton.jit
def _box_column(boxes, rows, num_rows, column):
    """[BLOCK]: one of the boxes' four numbers."""
    offsets = (_set_index() * num_rows + rows) * 4 + column
    return tl.load(boxes + offsets, mask=rows < num_rows, other=1.0)


@triton.jit
def _product(left, right):
    """The matrix product for each head."""
    return tl.dot(left, right, input_precision=FLOAT32_PRODUCTS)


@triton.jit
def _transposed(block):
    return tl.trans(block, 0, 2, 1)


@triton.jit
def _embedding(query_boxes, key_boxes, frequencies, i, j, n, m, PART: tl.constexpr):
    """One of the embedding's four parts, [16, BLOCK × BLOCK]: 8 sines, then 8 cosines."""
    of_query = _box_column(query_boxes, i, n, PART)[:, None]
    of_key = _box_column(key_boxes, j, m, PART)[None, :]
    if PART < 2:
        query_size = _box_column(query_boxes, i, n, PART + 2)[:, None]
        ratio = tl.maximum(tl.abs(of_query - of_key) / query_size, MIN_OFFSET)
    else:
        ratio = of_query / of_key
    channel = tl.arange(0, PART_CHANNELS)[:, None]
    angles = tl.load(frequencies + channel % NUM_WAVES) * tl.reshape(tl.log(ratio), (1, BLOCK * BLOCK))
    is_cosine = (channel // NUM_WAVES).to(tl.float32)
    return tl.sin(angles + is_cosine * QUARTER_TURN)


@triton.jit
def _geometry(query_boxes, key_boxes, frequencies, weight, bias, heads, i, j, n, m, num_heads):
    """G before its clamp, [HEADS, BLOCK, BLOCK]."""
    head_exists = heads[:, None] < num_heads
    total = tl.zeros((HEADS, BLOCK * BLOCK), tl.float32) + tl.load(bias + heads[:, None], mask=head_exists, other=0.0)
    for part in tl.static_range(PARTS):
        channels = part * PART_CHANNELS + tl.arange(0, PART_CHANNELS)[None, :]
        part_weight = tl.load(weight + heads[:, None] * CHANNELS + channels, mask=head_exists, other=0.0)  # [HEADS, 16]
        waves = _embedding(query_boxes, key_boxes, frequencies, i, j, n, m, part)
        # part_weight @ waves. In Triton 3.2, `tl.dot` needs 16 rows.
        total += tl.sum(part_weight[:, :, None] * waves[None, :, :], axis=1)
    return tl.reshape(total, (HEADS, BLOCK, BLOCK))


@triton.jit
def _logits(queries, keys, geometry, key_mask, j, m, scale):
    """ln G + q·k / √D, [HEADS, BLOCK, BLOCK]."""
    logits = _product(queries, _transposed(keys)) * scale + tl.log(tl.maximum(geometry, MIN_WEIGHT))
    is_key = tl.load(key_mask + _set_index() * m + j, mask=j < m, other=0) != 0
    return tl.where(is_key[None, None, :], logits, MASKED)


@triton.jit(do_not_specialize=["n", "m"])
def forward_kernel(
    query, key, value, query_boxes, key_boxes, key_mask, frequencies, weight, bias, output, log_sums,
    n, m, num_heads, depth, width, scale, DEPTH: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """A program takes a block of queries through all keys, with a running softmax."""
    i = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    heads = tl.program_id(2) * HEADS + tl.arange(0, HEADS)
    queries = _load(query, heads, i, n, num_heads, depth, DEPTH)

    # Over the keys so far: the largest logit, and the sums of exp(logit − peak), alone and times the values.
    peak = tl.full((HEADS, BLOCK, 1), MASKED, tl.float32)
    total = tl.zeros((HEADS, BLOCK, 1), tl.float32)
    mixed = tl.zeros((HEADS, BLOCK, WIDTH), tl.float32)
    for start in range(0, m, BLOCK):
        j = start + tl.arange(0, BLOCK)
        keys = _load(key, heads, j, m, num_heads, depth, DEPTH)
        values = _load(value, heads, j, m, num_heads, width, WIDTH)
        geometry = _geometry(query_boxes, key_boxes, frequencies, weight, bias, heads, i, j, n, m, num_heads)
        logits = _logits(queries, keys, geometry, key_mask, j, m, scale)

        new_peak = tl.maximum(peak, tl.max(logits, axis=2, keep_dims=True))
        weights = tl.where(logits > MASKED, tl.exp(logits - new_peak), 0.0)
        rescale = tl.exp(peak - new_peak)
        total = total * rescale + tl.sum(weights, axis=2, keep_dims=True)
        mixed = mixed * rescale + _product(weights.to(values.dtype), values)
        peak = new_peak

    total = tl.maximum(total, 1.0)  # With any key it is at least 1. With none, the output is 0.
    _store(output, mixed / total, heads, i, n, num_heads, width, WIDTH)
    _store(log_sums, peak + tl.log(total), heads, i, n, num_heads, 1, 1)


@triton.jit(do_not_specialize=["n", "m"])
def backward_kernel(
    query, key, value, query_boxes, key_boxes, key_mask, frequencies, weight, bias, grad, log_sums, means,
    grad_query, grad_key, grad_value, grad_weight, grad_bias,
    n, m, num_heads, depth, width, scale, DEPTH: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """A program takes a block of keys through all queries. `means` is each query's grad · output.

    It alone has these keys and values, so it stores their gradients. The others' it adds to what other programs give.
    """
    j = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    heads = tl.program_id(2) * HEADS + tl.arange(0, HEADS)
    keys = _load(key, heads, j, m, num_heads, depth, DEPTH)
    values = _load(value, heads, j, m, num_heads, width, WIDTH)
    parts = tl.arange(0, PARTS)[None, :, None]

    # d_x is the gradient for x.
    d_keys = tl.zeros((HEADS, BLOCK, DEPTH), tl.float32)
    d_values = tl.zeros((HEADS, BLOCK, WIDTH), tl.float32)
    d_weight = tl.zeros((HEADS, PARTS, PART_CHANNELS), tl.float32)
    d_bias = tl.zeros((HEADS,), tl.float32)
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        queries = _load(query, heads, i, n, num_heads, depth, DEPTH)
        d_output = _load(grad, heads, i, n, num_heads, width, WIDTH)

        # The forward pass's attention, once more.
        geometry = _geometry(query_boxes, key_boxes, frequencies, weight, bias, heads, i, j, n, m, num_heads)
        logits = _logits(queries, keys, geometry, key_mask, j, m, scale)
        pair_exists = (logits > MASKED) & (i < n)[None, :, None]
        attention = tl.where(pair_exists, tl.exp(logits - _load(log_sums, heads, i, n, num_heads, 1, 1)), 0.0)

        # Back through the softmax and q·k.
        d_attention = _product(d_output, _transposed(values))
        d_logits = attention * (d_attention - _load(means, heads, i, n, num_heads, 1, 1))
        d_values += _product(_transposed(attention).to(d_output.dtype), d_output)
        d_keys += _product(_transposed(d_logits).to(queries.dtype), queries)
        d_queries = _product(d_logits.to(keys.dtype), keys) * scale
        query_offsets, query_exists = _offsets(heads, i, n, num_heads, depth, DEPTH)
        tl.atomic_add(grad_query + query_offsets, d_queries, mask=query_exists)

        # Back through ln G, its clamp and its linear layer.
        d_geometry = tl.where(geometry > MIN_WEIGHT, d_logits / tl.maximum(geometry, MIN_WEIGHT), 0.0)
        d_by_pair = tl.reshape(d_geometry, (HEADS, BLOCK * BLOCK))
        d_bias += tl.sum(d_by_pair, axis=1)
        for part in tl.static_range(PARTS):
            waves = _embedding(query_boxes, key_boxes, frequencies, i, j, n, m, part)
            d_part = tl.sum(d_by_pair[:, None, :] * waves[None, :, :], axis=2)  # [HEADS, 16]
            d_weight += tl.where(parts == part, d_part[:, None, :], 0.0)

    _store(grad_key, d_keys * scale, heads, j, m, num_heads, depth, DEPTH)
    _store(grad_value, d_values, heads, j, m, num_heads, width, WIDTH)
    head_exists = heads < num_heads
    weight_offsets = heads[:, None] * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    tl.atomic_add(grad_weight + weight_offsets, tl.reshape(d_weight, (HEADS, CHANNELS)), mask=head_exists[:, None])
    tl.atomic_add(grad_bias + heads, d_bias, mask=head_exists)
