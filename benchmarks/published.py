"""The baselines: Relation Networks in the published order of operations, in plain torch.

They read the weights of mmrel's modules, so both sides compute the same function.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from mmrel.models import RelationAttention
from mmrel.models.post_processors import RankRescorer


def embedding(boxes: Tensor) -> Tensor:
    """E [..., N, N, 64] of boxes [..., N, 4]."""
    centres, sizes = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2] + 1
    offsets = ((centres[..., :, None, :] - centres[..., None, :, :]).abs() / sizes[..., :, None, :]).clamp(min=1e-3)
    ratios = sizes[..., :, None, :] / sizes[..., None, :, :]
    waves = 100 / 1000 ** (torch.arange(8, dtype=boxes.dtype, device=boxes.device) / 8)
    angles = torch.cat([offsets, ratios], dim=-1).log()[..., None] * waves
    return torch.cat([angles.sin(), angles.cos()], dim=-1).flatten(-2)


def relation(module: RelationAttention, feats: Tensor, pair_embedding: Tensor) -> Tensor:
    """R(f) for feats [B, N, C]: each head mixes the full features, and a grouped layer projects them afterwards."""
    batch, count, channels = feats.shape
    heads = module.num_heads
    query, key = (
        F.linear(feats, layer.weight, layer.bias).view(batch, count, heads, -1).transpose(1, 2)
        for layer in (module.query, module.key)
    )
    geometric = F.linear(pair_embedding, module.geometry.weight, module.geometry.bias).clamp(min=1e-6)
    attention = (geometric.log().permute(0, 3, 1, 2) + query @ key.mT / query.shape[-1] ** 0.5).softmax(-1)
    mixed = (attention.reshape(batch, heads * count, count) @ feats).view(batch, heads, count, channels)
    projected = torch.einsum("bhnc,hvc->bnhv", mixed, module.value.weight.view(heads, -1, channels))
    return projected.flatten(2) + module.value.bias


def relation_with_stored_bias(module: RelationAttention, feats: Tensor, pair_embedding: Tensor) -> Tensor:
    """The strongest plain rival on a GPU: values projected first, and torch's fused attention given ln G."""
    query, key, value = (
        F.linear(feats, layer.weight, layer.bias).unflatten(2, (module.num_heads, -1)).transpose(1, 2)
        for layer in (module.query, module.key, module.value)
    )
    bias = F.linear(pair_embedding, module.geometry.weight, module.geometry.bias).clamp(min=1e-6).log()
    return (
        F.scaled_dot_product_attention(query, key, value, bias.permute(0, 3, 1, 2).contiguous())
        .transpose(1, 2)
        .flatten(2)
    )


def duplicate_removal(module: RankRescorer, feats: Tensor, boxes: Tensor, probs: Tensor) -> Tensor:
    """s0·s1 [C, K, T] from feats [N, D], boxes [N, 1 or C, 4] and probs [N, C + 1]."""
    scores, regions = probs[:, :-1].T.topk(module.num_candidates, dim=1)
    embedded = F.linear(feats, module.appearance.weight, module.appearance.bias)[regions]
    embedded = embedded + F.linear(module.rank_waves, module.rank.weight, module.rank.bias)
    chosen = boxes.expand(-1, len(regions), -1)[regions, torch.arange(len(regions))[:, None]]
    related = (embedded + relation(module.relation, embedded, embedding(chosen))).relu()
    return scores[..., None] * module.classifier(related).sigmoid()
