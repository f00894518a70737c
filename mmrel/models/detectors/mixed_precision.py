"""Runs an mmdet detector in 16 bits, and leaves its boxes alone.

Under plain autocast mmdet makes anchors and RoIs in the type of the maps, which rounds boxes to several pixels. The
stand-ins here sit at the places where layers end and boxes begin.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from mmdet.models import BaseRoIExtractor, BBoxHead, SingleStageDetector, TwoStageDetector
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from torch import Tensor, nn

from mmrel.models.precision import autocast, low_precision, widened, without_autocast
from mmrel.models.roi_heads import FastRoIExtractor
from mmrel.models.substitution import StandIn, substituted

# mmdet writes these once for all dense heads, as `forward` and then `loss_by_feat` or `predict_by_feat`.
_DENSE_HEAD_CALLS = ("loss", "predict", "loss_and_predict")


@contextmanager
def in_mixed_precision(detector: Any) -> Iterator[Any]:
    """The detector to call inside the block.

    Of a DETR, or a detector with heads of unknown make, only the backbone computes in 16 bits. A detector may name
    other such parts in `parts_in_16_bits`.
    """
    device = detector.data_preprocessor.device
    if low_precision(device.type) is None:
        yield detector
    elif _has_usual_heads(detector):
        with substituted(detector, _box_guards(detector)) as twin, autocast(device, enabled=True):
            yield twin
    else:
        names = getattr(detector, "parts_in_16_bits", ["backbone"])
        with substituted(detector, {name: _In16Bits(detector.get_submodule(name)) for name in names}) as twin:
            yield twin


def _has_usual_heads(detector: nn.Module) -> bool:
    if not isinstance(detector, SingleStageDetector | TwoStageDetector):
        return False
    dense_heads = [head for head in detector.children() if isinstance(head, BaseDenseHead)]
    return all(
        getattr(type(head), call) is getattr(BaseDenseHead, call) for head in dense_heads for call in _DENSE_HEAD_CALLS
    )


def _box_guards(detector: nn.Module) -> dict[str, nn.Module]:
    guards: dict[str, nn.Module] = {}
    for name, head in detector.named_children():
        if isinstance(head, BaseDenseHead):
            guards[name] = _DenseHeadDecodingInFloat32(head)
    roi_head = getattr(detector, "roi_head", None)
    for name, part in roi_head.named_modules(prefix="roi_head") if roi_head is not None else ():
        if isinstance(part, BaseRoIExtractor) and not isinstance(part, FastRoIExtractor):
            guards[name] = _InFloat32(part)
        elif isinstance(part, BBoxHead):  # Its output layers cost next to nothing, and 16-bit logits tie many scores.
            layers = [layer for layer in ("fc_cls", "fc_reg") if hasattr(part, layer)]
            guards |= {f"{name}.{layer}": _InFloat32(part.get_submodule(layer)) for layer in layers}
    return guards


class _In16Bits(StandIn):
    """Computes in 16 bits, and returns float32."""

    def forward(self, x: Tensor, *others: Any, **named: Any) -> Any:
        with autocast(x.device, enabled=True):
            return widened(self.inner(x, *others, **named))


class _InFloat32(StandIn):
    """For a layer on a tensor, or a RoI extractor on maps and boxes."""

    def forward(self, *inputs: Any, **named: Any) -> Tensor:
        with without_autocast(inputs[-1].device):
            return self.inner(*widened(inputs), **named)


class _DenseHeadDecodingInFloat32(StandIn):
    """Its layers compute in 16 bits. Its anchors, boxes and losses do not."""

    loss, predict, loss_and_predict = (getattr(BaseDenseHead, call) for call in _DENSE_HEAD_CALLS)

    def forward(self, maps: Sequence[Tensor]) -> Any:
        return widened(self.inner(maps))

    def loss_by_feat(self, *outputs: Any, **named: Any) -> Any:
        with without_autocast(next(self.parameters()).device):
            return self.inner.loss_by_feat(*outputs, **named)

    def predict_by_feat(self, *outputs: Any, **named: Any) -> Any:
        with without_autocast(next(self.parameters()).device):
            return self.inner.predict_by_feat(*outputs, **named)
