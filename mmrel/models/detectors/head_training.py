"""A training step of a RoI head alone, on maps and proposals that never change."""

from collections.abc import Sequence
from typing import Any

from mmdet.structures import SampleList
from mmengine.structures import InstanceData
from torch import Tensor

from mmrel.models.roi_heads.jitter import jittered
from mmrel.models.substitution import substituted

_JITTER = 0.03  # Or the head would learn each kept proposal by heart.


def box_branch_loss(roi_head: Any, maps: Sequence[Tensor], proposals: list[InstanceData], samples: SampleList) -> dict:
    """A mask head stays as it is, and so do `class_means`, which read only frozen maps."""
    shaken = [InstanceData(bboxes=jittered(own.bboxes, _JITTER), scores=own.scores) for own in proposals]
    left_out = {name: None for name in ("mask_head", "class_means") if getattr(roi_head, name, None) is not None}
    with substituted(roi_head, left_out) as box_branch:
        return box_branch.loss(maps, shaken, samples)
