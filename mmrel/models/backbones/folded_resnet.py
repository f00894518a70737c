"""mmdet's ResNet, faster wherever its batch norms are fixed."""

from typing import Any

import torch
from mmdet.models import ResNet
from mmdet.models.backbones.resnet import BasicBlock, Bottleneck
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F


def conv_then_norm(conv: nn.Module, norm: nn.Module, x: Tensor) -> Tensor:
    """`norm(conv(x))`. With fixed statistics a batch norm is an affine map, which costs nothing inside the weights.

    The two are looked at on each call, so they may have been converted to SyncBN, or fused, since they were built.
    """
    if not (type(conv) is nn.Conv2d and conv.bias is None and isinstance(norm, nn.modules.batchnorm._BatchNorm)):
        return norm(conv(x))
    # The gradient through folded weights costs more than folding saves.
    is_learning = torch.is_grad_enabled() and conv.weight.requires_grad
    if is_learning or norm.training or not norm.affine or norm.running_var is None or norm.running_mean is None:
        return norm(conv(x))
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()  # [C]
    weight = conv.weight * scale[:, None, None, None]
    bias = norm.bias - norm.running_mean * scale
    return F.conv2d(x, weight, bias, conv.stride, conv.padding, conv.dilation, conv.groups)


def _shortcut(downsample: nn.Sequential | None, x: Tensor) -> Tensor:
    if downsample is None:
        return x
    *pooling, conv, norm = downsample
    for layer in pooling:
        x = layer(x)
    return conv_then_norm(conv, norm, x)


class FoldedBasicBlock(BasicBlock):
    def forward(self, x: Tensor) -> Tensor:
        if self.with_cp and x.requires_grad:
            return super().forward(x)
        out = conv_then_norm(self.conv1, self.norm1, x).relu_()
        out = conv_then_norm(self.conv2, self.norm2, out)
        out += _shortcut(self.downsample, x)
        return out.relu_()


class FoldedBottleneck(Bottleneck):
    def forward(self, x: Tensor) -> Tensor:
        if self.with_plugins or (self.with_cp and x.requires_grad):
            return super().forward(x)
        out = conv_then_norm(self.conv1, self.norm1, x).relu_()
        out = conv_then_norm(self.conv2, self.norm2, out).relu_()
        out = conv_then_norm(self.conv3, self.norm3, out)
        out += _shortcut(self.downsample, x)
        return out.relu_()


@MODELS.register_module()
class FoldedResNet(ResNet):
    """Has `ResNet`'s arguments and weights, and beyond rounding its output."""

    def make_res_layer(self, block: type, **layer: Any) -> nn.Module:
        folded_block = FoldedBasicBlock if block is BasicBlock else FoldedBottleneck
        return super().make_res_layer(block=folded_block, **layer)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        if self.deep_stem:
            return super().forward(x)
        x = conv_then_norm(self.conv1, self.norm1, x).relu_()
        x = self.maxpool(x)
        maps = []
        for stage, name in enumerate(self.res_layers):
            x = self.get_submodule(name)(x)
            if stage in self.out_indices:
                maps.append(x)
        return tuple(maps)
