"""Muon (Jordan et al. 2024), which moves a layer equally far in all directions. Short schedules gain most from it.

torch's own takes no convolutions, and iterates in bfloat16, which many processors must emulate.
"""

import math
from typing import Any

import torch
from mmengine.registry import OPTIMIZERS
from torch import Tensor

_LEAST_SIDE = 16  # Thinner weights have too few directions to even out.
_ADAMW_RMS = 0.2  # Of a usual AdamW update, in units of its rate.
_RIDGE = 1e-3  # Of the mean eigenvalue. Weaker directions are only noise.
# With more rows, the whitening costs more than the layer. It is then renewed every few steps, from an average.
_CHEAP_ROWS, _RENEWAL_STEPS, _RENEWAL_SHARE = 128, 4, 0.3


@OPTIMIZERS.register_module()
class MuonAdamW(torch.optim.AdamW):
    """Muon for matrices and convolutions, and AdamW for the other weights.

    Args:
        matrix_rate: the rate of the former, as a multiple of `lr`.
        adamw: `AdamW`'s arguments. Its first beta and its weight decay serve both.
    """

    def __init__(self, params: Any, matrix_rate: float = 2.0, **adamw: Any) -> None:
        super().__init__(params, **adamw)
        self.matrix_rate = matrix_rate
        self._step_supports_amp_scaling = False  # A loss scaler must unscale the gradients, and skip infinite ones.

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        gradients = {}
        for group in self.param_groups:
            for weight in filter(_is_matrix_with_gradient, group["params"]):
                rate = self.matrix_rate * group["lr"]
                direction = _direction(weight.grad, self.state[weight], momentum=group["betas"][0])
                weight.mul_(1 - rate * group["weight_decay"]).sub_(direction, alpha=rate)
                gradients[weight], weight.grad = weight.grad, None  # So AdamW passes it over.
        result = super().step(closure)
        for weight, gradient in gradients.items():
            weight.grad = gradient
        return result


def _is_matrix_with_gradient(weight: Tensor) -> bool:
    return weight.grad is not None and weight.dim() > 1 and min(len(weight), weight[0].numel()) >= _LEAST_SIDE


def _direction(gradient: Tensor, state: dict, momentum: float) -> Tensor:
    """The Nesterov momentum M with its singular values made equal, as (M Mᵀ)^(-1/2) M. Updates `state`."""
    if not state:
        state.update(step=torch.zeros(()), momentum=torch.zeros_like(gradient))
    state["momentum"].lerp_(gradient, 1 - momentum)
    ahead = gradient.lerp(state["momentum"], momentum).flatten(1)  # [outputs, inputs]
    is_tall = ahead.shape[0] > ahead.shape[1]
    wide = ahead.T if is_tall else ahead  # [rows, columns], with rows ≤ columns

    if len(wide) <= _CHEAP_ROWS:
        whitening = _inverse_root(wide @ wide.T)
    else:
        if int(state["step"]) % _RENEWAL_STEPS == 0:
            gram = wide @ wide.T
            state["gram"] = state.get("gram", gram).lerp(gram, _RENEWAL_SHARE)
            state["whitening"] = _inverse_root(state["gram"])
        whitening = state["whitening"]
    state["step"] += 1

    even = whitening @ wide
    even *= _ADAMW_RMS * math.sqrt(even.numel()) / even.norm().clamp(min=1e-20)
    return (even.T if is_tall else even).reshape(gradient.shape)


def _inverse_root(gram: Tensor) -> Tensor:
    """Of a symmetric matrix, up to a factor. On the CPU, which is the fastest at this size and never lacks `eigh`."""
    scaled = (gram / gram.diagonal().mean()).nan_to_num(0, 0, 0).cpu()  # No gradient at all gives 0 / 0.
    ridged = scaled.double() + _RIDGE * torch.eye(len(gram))  # In float32, many dead units can make `eigh` give NaN.
    values, vectors = (part.to(gram.dtype) for part in torch.linalg.eigh(ridged))
    return ((vectors * values.rsqrt()) @ vectors.T).to(gram.device)
