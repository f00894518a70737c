"""Parts that know what an mmdet detector would not tell them. See `substituted`."""

from collections.abc import Callable, Sequence

import torch
from mmdet.structures import SampleList
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmrel.models.necks import DenseRelationNeck, ImageExtents
from mmrel.models.precision import widened, without_autocast
from mmrel.models.substitution import StandIn
from mmrel.structures import Detections


def necks_told_extents(detector: nn.Module, inputs: Tensor, samples: SampleList) -> dict[str, nn.Module]:
    """For each dense relation neck of `detector`, by its name, a stand-in that tells it where the padding is."""
    neck = getattr(detector, "neck", None)
    parts = neck.named_modules(prefix="neck") if neck is not None else ()
    necks = {name: part for name, part in parts if isinstance(part, DenseRelationNeck)}
    if not necks:
        return {}
    own = torch.tensor([sample.img_shape[:2] for sample in samples], device=inputs.device)
    extents = ImageExtents(inputs.shape[2:], own)
    return {name: _NeckToldExtents(part, extents) for name, part in necks.items()}


class _NeckToldExtents(StandIn):
    def __init__(self, neck: DenseRelationNeck, extents: ImageExtents) -> None:
        super().__init__(neck)
        self.extents = extents

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return self.inner(maps, self.extents)


class RoIHeadTrainingNMS(StandIn):
    """A `RelationRoIHead` whose losses include `nms_loss(candidates, samples)`.

    Learned NMS stays outside of the head, so that its weights have one name however it was trained.
    """

    def __init__(self, roi_head: nn.Module, nms_loss: Callable[[Detections, SampleList], dict]) -> None:
        super().__init__(roi_head)
        self.nms_loss = nms_loss

    def loss(self, maps: Sequence[Tensor], proposals: list[InstanceData], samples: SampleList) -> dict:
        losses, candidates = self.inner.loss_and_candidates(maps, proposals, samples)
        candidates.feats = widened(candidates.feats)
        with without_autocast(candidates.boxes.device):  # Learned NMS has a precision of its own.
            return losses | self.nms_loss(candidates, samples)
