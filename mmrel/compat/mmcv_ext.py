"""Stands in for `mmcv._ext`, mmcv's compiled ops, where they are not installed.

The signatures are those that mmcv's Python wrappers call. Results go into the buffers that the wrappers allocate.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
import torchvision
from torch import Tensor

from mmrel.errors import MMRelError
from mmrel.ops.soft_nms import soft_nms

_tv = torch.ops.torchvision
_SOFT_NMS_METHODS = ("naive", "linear", "gaussian")
_AVERAGE_POOLING = 1


def _unavailable(op: str) -> NoReturn:
    raise MMRelError(
        f"This model needs mmcv's compiled op `{op}`, which mmrel does not supply. Install full mmcv: "
        "`pip uninstall mmcv-lite && pip install mmcv==2.1.0 --no-build-isolation` (needs a C++ compiler)."
    )


def __getattr__(name: str) -> Callable[..., NoReturn]:
    """mmcv checks on import that every op exists, so a missing one fails only when it is called."""
    if name.startswith("__"):
        raise AttributeError(name)
    return lambda *args, **kwargs: _unavailable(name)


def _widened(boxes: Tensor, offset: int) -> Tensor:
    return torch.cat([boxes[:, :2], boxes[:, 2:] + offset], dim=1) if offset else boxes


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    return torchvision.ops.nms(_widened(boxes, offset), scores, iou_threshold)


def softnms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    kept, decayed = soft_nms(
        _widened(boxes, offset), scores, _SOFT_NMS_METHODS[method], iou_threshold, sigma, min_score
    )
    dets[: len(kept)] = torch.cat([boxes[kept], decayed[:, None]], dim=1)
    return kept


def roi_align_forward(feats: Tensor, rois: Tensor, output: Tensor, *argmax: Tensor, **options: Any) -> None:
    if options["pool_mode"] != _AVERAGE_POOLING:
        _unavailable("roi_align(pool_mode='max')")
    scale, ratio, aligned = options["spatial_scale"], options["sampling_ratio"], options["aligned"]
    output.copy_(_tv.roi_align(feats, rois, scale, *output.shape[2:], ratio, aligned))


def roi_align_backward(
    grad: Tensor, rois: Tensor, argmax_y: Tensor, argmax_x: Tensor, grad_feats: Tensor, **options: Any
) -> None:
    scale, ratio, aligned = options["spatial_scale"], options["sampling_ratio"], options["aligned"]
    grad_feats.copy_(_tv._roi_align_backward(grad, rois, scale, *grad.shape[2:], *grad_feats.shape, ratio, aligned))


def roi_pool_forward(feats: Tensor, rois: Tensor, output: Tensor, argmax: Tensor, **options: Any) -> None:
    pooled, where = _tv.roi_pool(feats, rois, options["spatial_scale"], *output.shape[2:])
    output.copy_(pooled)
    argmax.copy_(where)


def roi_pool_backward(grad: Tensor, rois: Tensor, argmax: Tensor, grad_feats: Tensor, **options: Any) -> None:
    scale = options["spatial_scale"]
    grad_feats.copy_(_tv._roi_pool_backward(grad, rois, argmax, scale, *grad.shape[2:], *grad_feats.shape))


def _focal_loss(logits: Tensor, labels: Tensor, class_weights: Tensor, gamma: float, alpha: float) -> Tensor:
    if class_weights.numel():
        _unavailable("sigmoid_focal_loss(weight=...)")
    targets = labels[:, None] == torch.arange(logits.shape[1], device=logits.device)
    return torchvision.ops.sigmoid_focal_loss(logits, targets.to(logits.dtype), alpha, gamma)


def sigmoid_focal_loss_forward(
    logits: Tensor, labels: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    output.copy_(_focal_loss(logits, labels, weight, gamma, alpha))


def sigmoid_focal_loss_backward(
    logits: Tensor, labels: Tensor, weight: Tensor, grad_logits: Tensor, gamma: float, alpha: float
) -> None:
    grad_logits.copy_(torch.func.grad(lambda x: _focal_loss(x, labels, weight, gamma, alpha).sum())(logits))


def _deformable_attention(value: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch

    return multi_scale_deformable_attn_pytorch(value, shapes, locations, weights)


def ms_deform_attn_forward(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor, im2col_step: int
) -> Tensor:
    return _deformable_attention(value, shapes, locations, weights)


def ms_deform_attn_backward(
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    grad: Tensor,
    *buffers: Tensor,
    im2col_step: int,
) -> None:
    _, grads = torch.autograd.functional.vjp(
        lambda v, at, w: _deformable_attention(v, shapes, at, w), (value, locations, weights), grad
    )
    for buffer, result in zip(buffers, grads):
        buffer.copy_(result)


def _deform_conv(feats: Tensor, offset: Tensor, weight: Tensor, options: dict[str, int]) -> Tensor:
    stride, padding, dilation = ((options[f"{name}H"], options[f"{name}W"]) for name in ("d", "pad", "dilation"))
    return torchvision.ops.deform_conv2d(feats, offset, weight, None, stride, padding, dilation)


def deform_conv_forward(
    feats: Tensor, weight: Tensor, offset: Tensor, output: Tensor, *scratch: Tensor, **options: int
) -> None:
    output.copy_(_deform_conv(feats, offset, weight, options))


def deform_conv_backward_input(
    feats: Tensor,
    offset: Tensor,
    grad: Tensor,
    grad_feats: Tensor,
    grad_offset: Tensor,
    weight: Tensor,
    scratch: Tensor,
    **options: int,
) -> None:
    _, grads = torch.autograd.functional.vjp(lambda x, o: _deform_conv(x, o, weight, options), (feats, offset), grad)
    grad_feats.copy_(grads[0])
    grad_offset.copy_(grads[1])


def deform_conv_backward_parameters(
    feats: Tensor, offset: Tensor, grad: Tensor, grad_weight: Tensor, *scratch: Tensor, **options: int
) -> None:
    # The convolution is linear in its weight, so any value gives the same gradient.
    _, result = torch.autograd.functional.vjp(lambda w: _deform_conv(feats, offset, w, options), grad_weight, grad)
    grad_weight.add_(result, alpha=options["scale"])
