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
    num_lists, num_candidates, num_objects = overlaps.shape
    best_overlaps, owners = overlaps.max(dim=2, keepdim=True)  # [B, K, 1]
    owners = owners.expand(-1, -1, len(thresholds))  # [B, K, T]

    # A candidate claims its object with its rank, and the lowest claim wins.
    ranks = torch.arange(num_candidates, device=overlaps.device)[:, None]  # [K, 1]
    no_claim = num_candidates
    claims = torch.where(best_overlaps > thresholds, ranks, no_claim)  # [B, K, T]
    winners = claims.new_full((num_lists, num_objects, len(thresholds)), no_claim)
    winners.scatter_reduce_(1, owners, claims, reduce="amin")
    return winners.gather(1, owners) == ranks
