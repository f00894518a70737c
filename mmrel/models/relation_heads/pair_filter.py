"""DR-Net's second stage."""

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mmrel.models.precision import widened
from mmrel.models.relation_heads.targets import PairTargets, sample_pairs, weighted_mean
from mmrel.ops.ranking import best_within
from mmrel.structures import Pairs


@MODELS.register_module()
class PairFilter(nn.Module):
    """Rejects ordered pairs that are unlikely to be related, from their layout and classes alone.

    Args:
        num_classes: the detector sets it.
        spatial: `BoxLayout` by default; the paper has `DualMasks`.
        channels: of the two hidden layers.
        score_thr: pairs less likely than this are rejected.
        max_pairs: at most so many of an image are kept, which bounds the relation head's work.
        train_pairs: see `sample_pairs`.
        chunk_size: pairs scored at once.
    """

    def __init__(
        self,
        num_classes: int,
        spatial: dict | None = None,
        channels: int = 128,
        score_thr: float = 0.002,
        max_pairs: int = 256,
        train_pairs: int = 1024,
        chunk_size: int = 4096,
    ) -> None:
        super().__init__()
        self.score_thr = score_thr
        self.max_pairs = max_pairs
        self.train_pairs = train_pairs
        self.chunk_size = chunk_size
        self.spatial = MODELS.build(spatial or dict(type="BoxLayout"))
        # One layer on spatial ⊕ subject ⊕ object, in three parts, so that the classes cost once a box and not a pair.
        self.from_spatial = nn.Linear(self.spatial.out_channels, channels)
        self.from_subject = nn.Linear(num_classes + 1, channels, bias=False)
        self.from_object = nn.Linear(num_classes + 1, channels, bias=False)
        self.classifier = nn.Sequential(
            nn.ReLU(inplace=True), nn.Linear(channels, channels), nn.ReLU(inplace=True), nn.Linear(channels, 2)
        )

    def forward(self, pairs: Pairs) -> Tensor:
        """Logits [P, 2] of unrelated and related."""
        found = pairs.detections
        # The label and its score, not the region's distribution: one region may have been kept under two labels.
        one_hot = found.labels[:, None] == torch.arange(found.num_classes, device=found.labels.device)
        classes = torch.cat([one_hot * found.scores[:, None], 1 - found.scores[:, None]], dim=1)  # [M, C + 1]
        as_subject = self.from_subject(classes)  # [M, channels]
        as_object = self.from_object(classes)

        shared = self.spatial.share(pairs)
        logits = []
        for chunk in pairs.chunks(self.chunk_size):
            layout = self.from_spatial(self.spatial(chunk, shared))
            logits.append(self.classifier(layout + as_subject[chunk.subjects] + as_object[chunk.objects]))
        return widened(torch.cat(logits))

    def loss(self, pairs: Pairs, targets: PairTargets) -> dict[str, Tensor]:
        pairs, targets = sample_pairs(pairs, targets, self.train_pairs)
        losses = F.cross_entropy(self(pairs), targets.positive.long(), reduction="none")
        return dict(loss_pair=weighted_mean(losses, targets.weights))

    @torch.no_grad()
    def predict(self, pairs: Pairs) -> Tensor:
        """The indices of the pairs to keep."""
        scores = self(pairs).softmax(1)[:, 1]
        best = best_within(pairs.images, scores, self.max_pairs)
        return best[scores[best] >= self.score_thr]
