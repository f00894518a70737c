"""Speeds up a ResNet without changing its weights' names or, beyond rounding, its output."""

from functools import partial

import torch
from mmdet.models import ResNet
from torch import Tensor, nn


def _conv_then_norm(conv: nn.Conv2d, norm: nn.BatchNorm2d, x: Tensor) -> Tensor:
    """With fixed statistics a batch norm is an affine map, which costs nothing once it is in the weights.

    Layers that are learning stay apart: the gradient through the folded weights costs more than folding saves.
    """
    learning = torch.is_grad_enabled() and conv.weight.requires_grad
    if learning or norm.training or norm.running_var is None or norm.running_mean is None:
        return nn.BatchNorm2d.forward(norm, nn.Conv2d.forward(conv, x))
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return conv._conv_forward(x, conv.weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale)


def _unchanged(x: Tensor) -> Tensor:
    return x


def _channels_last(module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0].contiguous(memory_format=torch.channels_last)


def speed_up(backbone: nn.Module) -> None:
    """Fold batch norms into their convolutions, and keep channels last. Other backbones are left as they are."""
    if type(backbone) is not ResNet or backbone.dcn or backbone.plugins:
        return
    for block in backbone.modules():
        children = dict(block.named_children())
        names = [("conv1", "bn1"), ("conv2", "bn2"), ("conv3", "bn3"), ("0", "1")]  # The last is a shortcut's.
        for conv, norm in ((children.get(first), children.get(second)) for first, second in names):
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d and conv.bias is None:
                conv.forward = partial(_conv_then_norm, conv, norm)  # type: ignore[method-assign, assignment]
                norm.forward = _unchanged  # type: ignore[method-assign, assignment]
    backbone.to(memory_format=torch.channels_last)
    backbone.register_forward_pre_hook(_channels_last)
