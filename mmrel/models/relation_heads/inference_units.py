"""DR-Net's core, inference over subject, predicate and object, in the paper's forms and the release's."""

from collections.abc import Callable

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmrel.errors import MMRelError


@MODELS.register_module()
class InferenceUnits(nn.Module):
    """Mean-field inference, unrolled. Each unit computes, from the previous unit's q and fixed unary terms u,

        q_s = σ(u_s + W_sr q_r + W_so q_o)
        q_r = σ(u_r + W_rs q_s + W_ro q_o)
        q_o = σ(u_o + W_or q_r + W_os q_s)

    with W_rs = W_srᵀ, W_os = W_soᵀ and W_or = W_roᵀ. They start at zero, where the units change nothing.

    Args:
        num_labels: the length of q_s and q_o.
        shared: whether all units use one set of weights.
    """

    def __init__(self, num_labels: int, num_predicates: int, num_units: int = 3, shared: bool = True) -> None:
        super().__init__()
        self.num_units = num_units
        sets = min(num_units, 1) if shared else num_units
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


@MODELS.register_module()
class ExactCRF(InferenceUnits):
    """The paper's control: the exact marginals of the CRF whose mean field `InferenceUnits` unroll."""

    def __init__(self, num_labels: int, num_predicates: int) -> None:
        super().__init__(num_labels, num_predicates, num_units=1)

    def forward(self, unary: tuple[Tensor, Tensor, Tensor], *unused: object) -> tuple[Tensor, Tensor, Tensor]:
        u_s, u_r, u_o = unary
        s, r, o = (u.softmax(1)[..., None] for u in unary)  # [P, L, 1], [P, R, 1] and [P, L, 1]
        sr, so, ro = ((w[0] - w.detach().max()).exp() for w in (self.w_sr, self.w_so, self.w_ro))
        # The factors that remain once one end is summed out, each [P, L, R].
        of_s_and_r = (so @ (o * ro.T)) * sr
        of_o_and_r = (so.T @ (s * sr)) * ro.T
        return u_s + _log(of_s_and_r @ r), u_r + _log(of_s_and_r.mT @ s), u_o + _log(of_o_and_r @ r)


def _log(sums: Tensor) -> Tensor:
    """[P, K], from sums [P, K, 1] that may have underflowed."""
    return sums[..., 0].clamp(min=1e-30).log()


@MODELS.register_module()
class ReleaseUnits(nn.Module):
    """The authors' released form: q ← act(A s + B o + R q), with one-hot ends that stay fixed.

    Args:
        act: "relu", "softmax" or None. The last unit has none.
        shared: whether all units use one set of weights.
    """

    def __init__(
        self, num_labels: int, num_predicates: int, num_units: int = 8, shared: bool = True, act: str | None = "relu"
    ) -> None:
        super().__init__()
        acts = {"relu": nn.ReLU(), "softmax": nn.Softmax(1), None: nn.Identity()}
        if act not in acts:
            raise MMRelError(f"ReleaseUnits: act is 'relu', 'softmax' or None, not {act!r}.")
        self.num_units = num_units
        self.act = acts[act]
        sets = 1 if shared else num_units
        self.a = nn.Parameter(0.01 * torch.randn(sets, num_labels, num_predicates))
        self.b = nn.Parameter(0.01 * torch.randn(sets, num_labels, num_predicates))
        # From a random R, eight units would pass nothing of the pair's features on, and no gradient back.
        self.r = nn.Parameter(torch.eye(num_predicates).repeat(sets, 1, 1) * (4 if act == "softmax" else 1))

    def forward(self, u_r: Tensor, subjects: Tensor, objects: Tensor) -> Tensor:
        """The predicate's logits [P, R], for the ends' labels [P]."""
        for unit in range(self.num_units):
            a, b, r = (weights[unit % len(weights)] for weights in (self.a, self.b, self.r))
            u_r = a[subjects] + b[objects] + self.act(u_r) @ r
        return u_r
