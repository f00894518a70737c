"""torch calls that its tracing exporter lacks or gets wrong, written with others that it translates well.

Under tracing a size is a tensor without dimensions, and any axis that counts boxes may turn out to be empty.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

_TRANSLATIONS: dict[Any, Callable] = {}


class Translations(TorchFunctionMode):
    """Within this context, the calls below take the place of torch's. Each gets torch's own as `original`."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: dict | None = None) -> Any:
        if function in _TRANSLATIONS:
            function = partial(_TRANSLATIONS[function], function)
        return function(*args, **kwargs or {})


def _translates(*functions: Any) -> Callable:
    def register(translation: Callable) -> Callable:
        _TRANSLATIONS.update(dict.fromkeys(functions, translation))
        return translation

    return register


# Sizes that would become constants


def _holds_tensors(data: Any) -> bool:
    return isinstance(data, list | tuple) and any(isinstance(one, Tensor) or _holds_tensors(one) for one in data)


def _stacked(data: Any, dtype: torch.dtype) -> Tensor:
    if isinstance(data, list | tuple):
        return torch.stack([_stacked(one, dtype) for one in data])
    return data.to(dtype) if isinstance(data, Tensor) else torch.tensor(data, dtype=dtype)


@_translates(torch.tensor)
def _tensor(original: Callable, data: Any, **options: Any) -> Tensor:
    return _stacked(data, options.get("dtype", torch.int64)) if _holds_tensors(data) else original(data, **options)


@_translates(Tensor.new_tensor)
def _new_tensor(original: Callable, like: Tensor, data: Any, **options: Any) -> Tensor:
    return _tensor(torch.tensor, data, **dict(dtype=like.dtype) | options)


@_translates(torch.squeeze)
def _squeeze(original: Callable, x: Tensor, *dims: Any) -> Tensor:
    """Without `dims`, the exporter takes the example's sizes for fixed. mmdet's RPN means the last axis."""
    return original(x, *dims) if dims else x[..., 0]


@_translates(Tensor.split)
def _split(original: Callable, x: Tensor, sizes: Any, dim: int = 0) -> Sequence[Tensor]:
    """A batch of one image is split into one part, whose size mmdet states as a number."""
    is_whole = isinstance(sizes, Sequence) and len(sizes) == 1
    return (x,) if is_whole else original(x, sizes, dim)


@_translates(torch._C._nn.pad_sequence)
def _pad_sequence(original: Callable, sequences: Sequence[Tensor], batch_first: bool, *padding: Any) -> Tensor:
    (only,) = sequences
    return only.unsqueeze(0 if batch_first else 1)


# Shapes that are stated in full, since nothing can be inferred from an empty tensor


@_translates(Tensor.flatten, torch.flatten)
def _flatten(original: Callable, x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    start, end = start_dim % x.dim(), end_dim % x.dim() + 1
    return x.reshape(*x.shape[:start], math.prod(x.shape[start:end]), *x.shape[end:])


@_translates(Tensor.unflatten)
def _unflatten(original: Callable, x: Tensor, dim: int, sizes: Sequence) -> Tensor:
    dim %= x.dim()
    is_open = [isinstance(size, int) and size == -1 for size in sizes]
    stated = math.prod(size for size, open_size in zip(sizes, is_open) if not open_size)
    sizes = [x.shape[dim] // stated if open_size else size for size, open_size in zip(sizes, is_open)]
    return x.reshape(*x.shape[:dim], *sizes, *x.shape[dim + 1 :])


@_translates(F.group_norm)
def _group_norm(original: Callable, x: Tensor, num_groups: int, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    groups = x.reshape(x.shape[0], num_groups, math.prod(x.shape[1:]) // num_groups)
    centred = groups - groups.mean(dim=2, keepdim=True)
    scaled = centred * ((centred * centred).mean(dim=2, keepdim=True) + eps).rsqrt()
    each_channel = (-1, *[1] * (x.dim() - 2))
    return scaled.reshape(x.shape) * weight.view(each_channel) + bias.view(each_channel)


# Calls that the exporter lacks


@_translates(Tensor.mT.__get__)  # type: ignore[attr-defined]
def _transposed(original: Callable, x: Tensor) -> Tensor:
    return x.transpose(-2, -1)


@_translates(Tensor.sort)
def _sort(original: Callable, x: Tensor, dim: int = -1, descending: bool = False, stable: bool = True) -> Any:
    """ONNX's TopK keeps the order of ties."""
    return torch.return_types.sort(x.topk(x.shape[dim], dim, largest=descending))


@_translates(Tensor.argsort)
def _argsort(original: Callable, x: Tensor, **options: Any) -> Tensor:
    return _sort(original, x, **options).indices


@_translates(torch.threshold_)
def _threshold(original: Callable, x: Tensor, threshold: float, value: float) -> Tensor:
    return x.masked_fill_(x <= threshold, value)


@_translates(F.layer_norm)
def _layer_norm(original: Callable, x: Tensor, shape: Sequence, *args: Any, **kwargs: Any) -> Tensor:
    return original(x, [int(size) for size in shape], *args, **kwargs)


class _ScatterMax(torch.autograd.Function):
    """The exporter's own translation makes a graph that onnxruntime refuses."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
        return x.scatter_reduce(dim, index, source, "amax")

    @staticmethod
    def symbolic(graph: Any, x: Any, dim: int, index: Any, source: Any) -> Any:
        return graph.op("ScatterElements", x, index, source, axis_i=dim, reduction_s="max").setType(x.type())


@_translates(Tensor.scatter_reduce)
def _scatter_reduce(original: Callable, x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str) -> Tensor:
    return _ScatterMax.apply(x, dim, index, source) if reduce == "amax" else original(x, dim, index, source, reduce)


class _SmoothResize(torch.autograd.Function):
    """Bilinear with antialiasing, of [B, C, H, W] to `shape` [4]."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, shape: Tensor) -> Tensor:
        return F.interpolate(x, shape[2:].tolist(), mode="bilinear", antialias=True)

    @staticmethod
    def symbolic(graph: Any, x: Any, shape: Any) -> Any:
        unused = graph.op("prim::Constant")
        unused.setType(torch._C.OptionalType.ofTensor())
        resized = graph.op("Resize", x, unused, unused, shape, mode_s="linear", antialias_i=1, exclude_outside_i=1)
        return resized.setType(x.type().with_sizes([*x.type().varyingSizes()[:2], None, None]))


@_translates(F.interpolate)
def _interpolate(original: Callable, x: Tensor, size: Any = None, **options: Any) -> Tensor:
    if options.get("antialias") and options.get("mode") == "bilinear":
        return _SmoothResize.apply(x, _stacked([*x.shape[:2], *size], torch.int64))
    if options.get("mode") == "bicubic" and size is not None:
        # onnxruntime's is slow. So it resizes only identity matrices, which makes them the weights of each axis.
        down, across = (
            original(torch.eye(old)[None, None], (new, old), **options)[0, 0] for old, new in zip(x.shape[2:], size)
        )
        return down @ (x @ across.T)
    return original(x, size, **options)
