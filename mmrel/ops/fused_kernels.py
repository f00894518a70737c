"""Triton kernels for relation attention. The geometry is computed tile by tile, and no N × M tensor is stored.

A program works on HEADS heads at once, which share the sines and cosines of a BLOCK × BLOCK tile of pairs.
Queries, keys and values are [B, rows, H, width] and dense. Boxes are [B, rows, 4] as centre x, centre y, w, h.
"""

# mypy: disable-error-code="no-untyped-def"
# Triton reads annotations as the kernel's signature, so only its own `constexpr` may stand there.

import triton
import triton.language as tl

from mmrel.ops import box_pairs

BLOCK = tl.constexpr(16)
HEADS = tl.constexpr(4)
MIN_OFFSET = tl.constexpr(box_pairs.MIN_OFFSET)
MIN_WEIGHT = tl.constexpr(box_pairs.MIN_WEIGHT)
MASKED = tl.constexpr(-1e30)  # Finite, so that a tile of masked keys makes no NaN.


@triton.jit
def _places(heads, rows, num_rows, num_heads, width, WIDTH: tl.constexpr):
    """Offsets [HEADS, BLOCK, WIDTH] into this program's set, and which of them exist."""
    h, r, c = heads[:, None, None], rows[None, :, None], tl.arange(0, WIDTH)[None, None, :]
    offsets = ((tl.program_id(0).to(tl.int64) * num_rows + r) * num_heads + h) * width + c
    return offsets, (h < num_heads) & (r < num_rows) & (c < width)


@triton.jit
def _load(tensor, heads, rows, num_rows, num_heads, width, WIDTH: tl.constexpr):
    offsets, exists = _places(heads, rows, num_rows, num_heads, width, WIDTH)
    return tl.load(tensor + offsets, exists, other=0.0)


@triton.jit
def _box_column(boxes, rows, num_rows, column):
    return tl.load(boxes + (tl.program_id(0).to(tl.int64) * num_rows + rows) * 4 + column, rows < num_rows, other=1.0)


@triton.jit
def _embedding(query_boxes, key_boxes, frequencies, i, j, n, m, PART: tl.constexpr):
    """One of the embedding's four blocks, [16, BLOCK × BLOCK]: 8 sines, then 8 cosines."""
    ours, theirs = _box_column(query_boxes, i, n, PART)[:, None], _box_column(key_boxes, j, m, PART)[None, :]
    if PART < 2:
        ratio = tl.maximum(tl.abs(ours - theirs) / _box_column(query_boxes, i, n, PART + 2)[:, None], MIN_OFFSET)
    else:
        ratio = ours / theirs
    wave = tl.arange(0, 16)[:, None]
    angles = tl.load(frequencies + wave % 8) * tl.reshape(tl.log(ratio), (1, BLOCK * BLOCK))
    return tl.sin(angles + (wave // 8).to(tl.float32) * 1.5707963267948966)


@triton.jit
def _logits(q, k, query_boxes, key_boxes, key_mask, frequencies, weight, bias, heads, i, j, n, m, num_heads, scale):
    """ln G + q·k / √D for a tile, and G before its clamp. Both [HEADS, BLOCK, BLOCK]."""
    real = heads[:, None] < num_heads
    g = tl.zeros((HEADS, BLOCK * BLOCK), tl.float32) + tl.load(bias + heads[:, None], real, other=0.0)
    for part in tl.static_range(4):
        w = tl.load(weight + heads[:, None] * 64 + part * 16 + tl.arange(0, 16)[None, :], real, other=0.0)
        g += tl.dot(w, _embedding(query_boxes, key_boxes, frequencies, i, j, n, m, part), input_precision="ieee")
    g = tl.reshape(g, (HEADS, BLOCK, BLOCK))
    logits = tl.dot(q, tl.trans(k, 0, 2, 1), input_precision="ieee") * scale + tl.log(tl.maximum(g, MIN_WEIGHT))
    is_key = tl.load(key_mask + tl.program_id(0).to(tl.int64) * m + j, j < m, other=0) != 0
    return tl.where(is_key[None, None, :], logits, MASKED), g


@triton.jit(do_not_specialize=["n", "m"])
def forward_kernel(
    query, key, value, query_boxes, key_boxes, key_mask, frequencies, weight, bias, output, log_sums,
    n, m, num_heads, depth, width, scale, DEPTH: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """A program takes a block of queries through all keys, with a running softmax."""
    i, heads = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK), tl.program_id(2) * HEADS + tl.arange(0, HEADS)
    q = _load(query, heads, i, n, num_heads, depth, DEPTH)
    peak = tl.full((HEADS, BLOCK, 1), MASKED, tl.float32)
    total = tl.zeros((HEADS, BLOCK, 1), tl.float32)
    mixed = tl.zeros((HEADS, BLOCK, WIDTH), tl.float32)
    for start in range(0, m, BLOCK):
        j = start + tl.arange(0, BLOCK)
        k, v = _load(key, heads, j, m, num_heads, depth, DEPTH), _load(value, heads, j, m, num_heads, width, WIDTH)
        logits, _ = _logits(
            q, k, query_boxes, key_boxes, key_mask, frequencies, weight, bias, heads, i, j, n, m, num_heads, scale
        )
        new_peak = tl.maximum(peak, tl.max(logits, 2, keep_dims=True))
        p, decay = tl.where(logits > MASKED, tl.exp(logits - new_peak), 0.0), tl.exp(peak - new_peak)
        total = total * decay + tl.sum(p, 2, keep_dims=True)
        mixed = mixed * decay + tl.dot(p.to(v.dtype), v, input_precision="ieee")
        peak = new_peak
    total = tl.maximum(total, 1.0)  # With any key it is at least 1. With none, the output is 0.
    offsets, exists = _places(heads, i, n, num_heads, width, WIDTH)
    tl.store(output + offsets, mixed / total, exists)
    row_offsets, row_exists = _places(heads, i, n, num_heads, 1, 1)
    tl.store(log_sums + row_offsets, peak + tl.log(total), row_exists)


@triton.jit(do_not_specialize=["n", "m"])
def backward_kernel(
    query, key, value, query_boxes, key_boxes, key_mask, frequencies, weight, bias, grad, log_sums, means,
    grad_query, grad_key, grad_value, grad_weight, grad_bias,
    n, m, num_heads, depth, width, scale, DEPTH: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """A program takes a block of keys through all queries. `means` is each query's grad · output."""
    j, heads = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK), tl.program_id(2) * HEADS + tl.arange(0, HEADS)
    k, v = _load(key, heads, j, m, num_heads, depth, DEPTH), _load(value, heads, j, m, num_heads, width, WIDTH)
    dk, dv = tl.zeros((HEADS, BLOCK, DEPTH), tl.float32), tl.zeros((HEADS, BLOCK, WIDTH), tl.float32)
    dw, db = tl.zeros((HEADS, 4, 16), tl.float32), tl.zeros((HEADS,), tl.float32)
    parts = tl.arange(0, 4)[None, :, None]
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        q, do = _load(query, heads, i, n, num_heads, depth, DEPTH), _load(grad, heads, i, n, num_heads, width, WIDTH)
        logits, g = _logits(
            q, k, query_boxes, key_boxes, key_mask, frequencies, weight, bias, heads, i, j, n, m, num_heads, scale
        )
        counts = (logits > MASKED) & (i < n)[None, :, None]
        p = tl.where(counts, tl.exp(logits - _load(log_sums, heads, i, n, num_heads, 1, 1)), 0.0)
        dp = tl.dot(do, tl.trans(v, 0, 2, 1), input_precision="ieee")
        ds = p * (dp - _load(means, heads, i, n, num_heads, 1, 1))
        dv += tl.dot(tl.trans(p, 0, 2, 1).to(do.dtype), do, input_precision="ieee")
        dk += tl.dot(tl.trans(ds, 0, 2, 1).to(q.dtype), q, input_precision="ieee")
        rows, rows_exist = _places(heads, i, n, num_heads, depth, DEPTH)
        tl.atomic_add(grad_query + rows, tl.dot(ds.to(k.dtype), k, input_precision="ieee") * scale, rows_exist)

        dg = tl.reshape(tl.where(g > MIN_WEIGHT, ds / tl.maximum(g, MIN_WEIGHT), 0.0), (HEADS, BLOCK * BLOCK))
        db += tl.sum(dg, 1)
        for part in tl.static_range(4):
            waves = _embedding(query_boxes, key_boxes, frequencies, i, j, n, m, part)
            dw += tl.where(parts == part, tl.sum(dg[:, None, :] * waves[None, :, :], 2)[:, None, :], 0.0)
    key_offsets, key_exists = _places(heads, j, m, num_heads, depth, DEPTH)
    tl.store(grad_key + key_offsets, dk * scale, key_exists)
    value_offsets, value_exists = _places(heads, j, m, num_heads, width, WIDTH)
    tl.store(grad_value + value_offsets, dv, value_exists)
    real = heads < num_heads
    tl.atomic_add(
        grad_weight + heads[:, None] * 64 + tl.arange(0, 64)[None, :], tl.reshape(dw, (HEADS, 64)), real[:, None]
    )
    tl.atomic_add(grad_bias + heads, db, real)
