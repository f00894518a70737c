"""The Transformer head of Tang's Scene-Graph-Benchmark (2020)."""

from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmrel.models.relation_heads.two_contexts import Objects, TwoContextHead
from mmrel.structures import Pairs


@MODELS.register_module()
class TransformerHead(TwoContextHead):
    """Neural Motifs with self-attention in place of its LSTMs, so the order of the boxes does not matter.

    The predicate is read from the two ends, once alone and once multiplied by the union's feature.

    Args:
        object_layers, edge_layers, num_heads, dropout: of the two encoders.
        shared: `TwoContextHead`'s arguments.
    """

    def __init__(
        self, object_layers: int = 4, edge_layers: int = 2, num_heads: int = 8, dropout: float = 0.1, **shared: Any
    ) -> None:
        super().__init__(**shared)
        edge_inputs = self.feat_channels + self.channels + self.embedding_channels
        self.object_context = _Encoder(self.box_channels, self.channels, object_layers, num_heads, dropout)
        self.edge_context = _Encoder(edge_inputs, self.channels, edge_layers, num_heads, dropout)
        self.classifier = nn.Linear(self.channels, self.num_classes + 1) if self.feat_channels else None
        self.as_subject = nn.Linear(self.channels, self.channels)
        self.as_object = nn.Linear(self.channels, self.channels)
        self.gate = nn.Linear(2 * self.channels, self.union_channels)
        self.from_ends = nn.Linear(2 * self.channels, self.num_predicates + 1)
        self.from_union = nn.Linear(self.union_channels, self.num_predicates + 1)

    def encode(self, pairs: Pairs, boxes: Tensor, known_labels: Tensor | None) -> Objects:
        found = pairs.detections
        context = self.object_context(pairs, boxes)  # [M, channels]
        class_logits: Any = None if self.classifier is None else self.classifier(context)
        labels = class_logits[:, :-1].argmax(1) if known_labels is None else known_labels
        edge_inputs = torch.cat([found.feats[found.regions], context, self.settled_classes[labels]], dim=1)
        return Objects(class_logits, labels, self.edge_context(pairs, edge_inputs))

    def predicate_logits(self, subjects: Tensor, objects: Tensor, union: Tensor) -> Tensor:
        ends = torch.cat([self.as_subject(subjects), self.as_object(objects)], dim=1)
        return self.from_ends(ends) + self.from_union(self.gate(ends) * union)


class _Encoder(nn.Module):
    def __init__(self, in_channels: int, channels: int, num_layers: int, num_heads: int, dropout: float) -> None:
        super().__init__()
        self.project = nn.Linear(in_channels, channels)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(channels, num_heads, 4 * channels, dropout, batch_first=True)
            for _ in range(num_layers)
        )

    def forward(self, pairs: Pairs, boxes: Tensor) -> Tensor:
        """[M, channels] from [M, in_channels]. A box attends to those of its own image."""
        found = pairs.detections
        batch_size = len(pairs.image_sizes)
        x = found.padded(self.project(boxes), batch_size)  # [B, N, channels]
        if not len(found):  # torch's attention takes no empty sequence.
            return x[0]
        is_padding = ~found.padded(torch.ones_like(found.labels, dtype=torch.bool), batch_size)
        is_padding[:, 0] = False  # An image without boxes needs something to attend to, or its gradient is NaN.
        for layer in self.layers:
            x = layer(x, src_key_padding_mask=is_padding)
        return x[found.images, found.slots(batch_size)]
