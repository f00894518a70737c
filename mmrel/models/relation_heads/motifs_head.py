"""Neural Motifs (Zellers et al. 2018)."""

from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from mmrel.errors import MMRelError
from mmrel.models.relation_heads.two_contexts import Objects, TwoContextHead
from mmrel.ops.exporting import exporting
from mmrel.ops.ranking import rank_within
from mmrel.structures import Pairs


@MODELS.register_module()
class MotifsHead(TwoContextHead):
    """Reads an image's boxes from left to right with LSTMs:

        C = biLSTM([f_i; W_1 l_i])                 the object context
        h_i = LSTM([c_i; o_(i−1)]), o_i = W_o h_i  the classes, one after another
        D = biLSTM([c_i; W_2 o_i])                 the edge context
        W_r (W_h d_i ∘ W_t d_j ∘ f_ij)             the predicate

    Args:
        object_layers, edge_layers: of the two bidirectional LSTMs.
        dropout: of their outputs.
        shared: `TwoContextHead`'s arguments.
    """

    def __init__(self, object_layers: int = 1, edge_layers: int = 1, dropout: float = 0.2, **shared: Any) -> None:
        super().__init__(**shared)
        with_class = self.channels + self.embedding_channels
        self.object_context = _BidirectionalLSTM(self.box_channels, self.channels, object_layers, dropout)
        self.edge_context = _BidirectionalLSTM(with_class, self.channels, edge_layers, dropout)
        self.w_h = nn.Linear(self.channels, self.union_channels)
        self.w_t = nn.Linear(self.channels, self.union_channels)
        self.w_r = nn.Linear(self.union_channels, self.num_predicates + 1)
        if self.feat_channels:
            self.decoder = nn.LSTMCell(with_class, self.channels)
            self.w_o = nn.Linear(self.channels, self.num_classes + 1)

    def encode(self, pairs: Pairs, boxes: Tensor, known_labels: Tensor | None) -> Objects:
        if exporting():
            raise MMRelError("MotifsHead reads one box after another, which ONNX export cannot trace.")
        found = pairs.detections
        batch_size = len(pairs.image_sizes)
        order, _ = rank_within(found.images, -(found.boxes[:, 0] + found.boxes[:, 2]))
        # Sorting keeps each image's rows together, so the images and slots of `found` serve the sorted rows too.
        places = found.images, found.slots(batch_size)[order.argsort()]
        lengths = found.counts(batch_size)

        context = self.object_context(found.padded(boxes[order], batch_size), lengths)  # [B, N, channels]
        labels = None if known_labels is None else found.padded(known_labels[order], batch_size)  # [B, N]
        class_logits = None
        if labels is None or (self.training and self.feat_channels):
            class_logits, labels = self._decode(context, labels)
        edge_context = self.edge_context(torch.cat([context, self.settled_classes[labels]], dim=2), lengths)
        return Objects(None if class_logits is None else class_logits[places], labels[places], edge_context[places])

    def predicate_logits(self, subjects: Tensor, objects: Tensor, union: Tensor) -> Tensor:
        return self.w_r(self.w_h(subjects) * self.w_t(objects) * union)

    def _decode(self, context: Tensor, true_labels: Tensor | None) -> tuple[Tensor, Tensor]:
        """Class logits [B, N, C + 1] and labels [B, N]. Each step is told the true label before it, or else its own."""
        batch_size, length, _ = context.shape
        logits = context.new_zeros(batch_size, length, self.num_classes + 1)
        labels = torch.zeros_like(logits[..., 0], dtype=torch.long)
        previous = context.new_zeros(batch_size, self.embedding_channels)
        state = None
        for step in range(length):
            state = self.decoder(torch.cat([context[:, step], previous], dim=1), state)
            logits[:, step] = self.w_o(state[0])
            label = logits[:, step, :-1].argmax(1) if true_labels is None else true_labels[:, step]
            labels[:, step] = label
            previous = self.settled_classes[label]
        return logits, labels


class _BidirectionalLSTM(nn.Module):
    def __init__(self, in_channels: int, channels: int, num_layers: int, dropout: float) -> None:
        super().__init__()
        self.lstm = nn.LSTM(in_channels, channels, num_layers, batch_first=True, bidirectional=True)
        self.project = nn.Sequential(nn.Dropout(dropout), nn.Linear(2 * channels, channels))

    def forward(self, sequences: Tensor, lengths: list[int]) -> Tensor:
        """[B, N, channels] from [B, N, in_channels], of which each image has its first `lengths`."""
        # torch refuses an empty sequence, so an image without boxes gets one step of padding.
        padded = F.pad(sequences, (0, 0, 0, 1))
        steps = torch.tensor(lengths).clamp(min=1)
        packed = pack_padded_sequence(padded, steps, batch_first=True, enforce_sorted=False)
        outputs, _ = pad_packed_sequence(self.lstm(packed)[0], batch_first=True)
        return self.project(outputs[:, : sequences.shape[1]])
