"""What the rest of the image says about a pair."""

from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mmrel.models.layers import RelationAttention
from mmrel.models.relation_heads.cue import Cue
from mmrel.ops.box_pairs import BoxPairs
from mmrel.structures import Pairs


@MODELS.register_module()
class ObjectContext(Cue):
    """Each end's class and box, after relation attention over the image's objects, and the product of the two ends.

    Args:
        num_classes: the head sets it.
        depth: the number of relation modules.
    """

    def __init__(self, num_classes: int, channels: int = 64, depth: int = 1, num_heads: int = 4) -> None:
        super().__init__()
        self.out_channels = 3 * channels
        self.classes = nn.Parameter(0.5 * torch.randn(num_classes + 1, channels))
        self.place = nn.Linear(4, channels)
        self.ends = nn.Linear(channels, 2 * channels)
        self.attention = nn.ModuleList(
            RelationAttention(channels, num_heads, geometry="OverlapGeometry", offsets=True) for _ in range(depth)
        )

    def share(self, pairs: Pairs) -> Tensor:
        """[M, 2, channels], each object as a subject and as an object."""
        found = pairs.detections
        objects = found.probs[found.regions] @ self.classes + self.place(pairs.places)  # [M, channels]

        batch_size = len(pairs.image_sizes)
        x = found.padded(objects, batch_size)  # [B, N, channels]
        boxes = found.padded(found.boxes, batch_size)
        is_object = found.padded(torch.ones_like(found.labels, dtype=torch.bool), batch_size)
        geometry = BoxPairs(boxes, boxes, is_object)
        module: Any
        for module in self.attention:
            normalised = F.layer_norm(x, x.shape[2:])
            x = x + module.attend(normalised, normalised, geometry)

        objects = x[found.images, found.slots(batch_size)]  # [M, channels]
        return self.ends(F.layer_norm(objects, objects.shape[1:])).unflatten(1, (2, -1))

    def forward(self, pairs: Pairs, shared: Tensor) -> Tensor:
        subjects, objects = shared[pairs.subjects, 0], shared[pairs.objects, 1]
        return torch.cat([subjects, objects, subjects * objects], dim=1)


class Rivals(nn.Module):
    """Tells each pair about the strongest pairs that share an end with it, since one link explains others away."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.send = nn.Linear(channels, channels)
        self.ends = nn.Linear(2 * channels, 2 * channels)
        self.receive = nn.Linear(channels, channels)

    def forward(self, pairs: Pairs, x: Tensor) -> Tensor:
        """`x` [P, D] must be that of all the batch's pairs: a maximum over a sample of them is another number."""
        messages = self.send(x).relu()
        nothing = messages.new_zeros(pairs.detections.boxes.shape[0], messages.shape[1])  # [M, D]
        outgoing = nothing.scatter_reduce(0, pairs.subjects[:, None].expand_as(messages), messages, "amax")
        incoming = nothing.scatter_reduce(0, pairs.objects[:, None].expand_as(messages), messages, "amax")
        as_subject, as_object = self.ends(torch.cat([outgoing, incoming], dim=1)).chunk(2, dim=1)
        return x + (self.receive(x) + as_subject[pairs.subjects] + as_object[pairs.objects]).relu()
