"""What the rest of the image says about a pair."""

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
        self.place, self.ends = nn.Linear(4, channels), nn.Linear(channels, 2 * channels)
        self.attention = nn.ModuleList(
            RelationAttention(channels, num_heads, geometry="OverlapGeometry", offsets=True) for _ in range(depth)
        )

    def share(self, pairs: Pairs) -> Tensor:
        """[M, 2, channels], each object as a subject and as an object."""
        found = pairs.detections
        x = found.probs[found.regions] @ self.classes
        x = x + self.place(found.boxes / pairs.image_sizes[found.images].repeat(1, 2) * 2 - 1)
        batch_size = len(pairs.image_sizes)
        x, boxes, present = (found.padded(values, batch_size) for values in (x, found.boxes, found.labels >= 0))
        geometry = BoxPairs(boxes, boxes, present)
        for module in self.attention:
            normalised = F.layer_norm(x, x.shape[2:])
            x = x + module.attend(normalised, normalised, geometry)  # type: ignore[operator]
        return self.ends(F.layer_norm(x[found.images, found.slots(batch_size)], x.shape[2:])).unflatten(1, (2, -1))

    def forward(self, pairs: Pairs, shared: Tensor) -> Tensor:
        subjects, objects = shared[pairs.subjects, 0], shared[pairs.objects, 1]
        return torch.cat([subjects, objects, subjects * objects], dim=1)


class Rivals(nn.Module):
    """Tells each pair about the strongest pairs that share an end with it, since one link explains others away."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.send, self.ends = nn.Linear(channels, channels), nn.Linear(2 * channels, 2 * channels)
        self.receive = nn.Linear(channels, channels)

    def forward(self, pairs: Pairs, x: Tensor) -> Tensor:
        sent = self.send(x).relu()
        nothing = sent.new_zeros(pairs.detections.boxes.shape[0], sent.shape[1])
        ends = (rows[:, None].expand_as(sent) for rows in (pairs.subjects, pairs.objects))
        strongest = torch.cat([nothing.scatter_reduce(0, rows, sent, "amax") for rows in ends], dim=1)
        as_subject, as_object = self.ends(strongest).chunk(2, dim=1)
        return x + (self.receive(x) + as_subject[pairs.subjects] + as_object[pairs.objects]).relu()
