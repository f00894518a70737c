"""DR-Net's core: mean-field inference over subject, predicate and object, unrolled."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


class InferenceUnits(nn.Module):
    """Each unit computes, from the previous unit's q and fixed unary terms u,

        q_s = σ(u_s + W_sr q_r + W_so q_o)
        q_r = σ(u_r + W_rs q_s + W_ro q_o)
        q_o = σ(u_o + W_or q_r + W_os q_s)

    with W_rs = W_srᵀ, W_os = W_soᵀ and W_or = W_roᵀ. They start at zero, where the units change nothing.

    Args:
        num_labels: the length of q_s and q_o.
        shared: whether all units use one set of weights.
    """

    def __init__(self, num_labels: int, num_predicates: int, num_units: int, shared: bool) -> None:
        super().__init__()
        self.num_units, sets = num_units, min(num_units, 1) if shared else num_units
        self.w_sr = nn.Parameter(torch.zeros(sets, num_labels, num_predicates))
        self.w_so = nn.Parameter(torch.zeros(sets, num_labels, num_labels))
        self.w_ro = nn.Parameter(torch.zeros(sets, num_predicates, num_labels))

    def forward(
        self, unary: tuple[Tensor, Tensor, Tensor], q_s: Tensor, q_o: Tensor, activate: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The last unit's logits of subject, predicate and object.

        Args:
            unary: u_s [P, L], u_r [P, R] and u_o [P, L].
            q_s, q_o: [P, L], where the ends start. The predicate starts at σ(u_r).
            activate: the predicate's σ. The ends' is the softmax.
        """
        s, r, o = u_s, u_r, u_o = unary
        for unit in range(self.num_units):
            w_sr, w_so, w_ro = (weights[unit % len(weights)] for weights in (self.w_sr, self.w_so, self.w_ro))
            q_r = activate(r)
            if unit:
                q_s, q_o = s.softmax(1), o.softmax(1)
            s = u_s + q_r @ w_sr.T + q_o @ w_so.T
            r = u_r + q_s @ w_sr + q_o @ w_ro.T
            o = u_o + q_r @ w_ro + q_s @ w_so
        return s, r, o
