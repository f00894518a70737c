"""Which candidate learned NMS should keep for each object."""

import torch
from torch import Tensor


def best_candidate_targets(overlaps: Tensor, thresholds: Tensor) -> Tensor:
    """A candidate belongs to the object it overlaps most, if above the threshold. Each object's first is positive.

    Args:
        overlaps: [B, K, G], IoU of K candidates, best score first, with G > 0 objects. 0 where they may not match.
        thresholds: [T].

    Returns:
        [B, K, T], boolean.
    """
    batch, count, objects = overlaps.shape
    best, owners = overlaps.max(2, keepdim=True)
    owners = owners.expand(-1, -1, len(thresholds))
    ranks = torch.arange(count, device=overlaps.device)[:, None]
    claims = torch.where(best > thresholds, ranks, count)
    first = claims.new_full((batch, objects, len(thresholds)), count).scatter_reduce_(1, owners, claims, "amin")
    return first.gather(1, owners) == ranks
