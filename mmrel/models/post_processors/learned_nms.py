"""The duplicate removal network of Hu et al. 2018."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from mmrel.models.layers import Linear, RelationAttention
from mmrel.models.layers.linear import init_as_published
from mmrel.models.post_processors.class_lists import ClassLists, class_lists
from mmrel.ops.box_pairs import BoxPairs
from mmrel.ops.duplicate_targets import best_candidate_targets
from mmrel.ops.ranking import best_within
from mmrel.structures import Detections

_RANK_CHANNELS = 1024
_EPSILON = 1e-8
_POSITIVE_WEIGHT = 4.0
_IGNORED_COVER = 0.5  # A candidate with more of its area in an ignored region counts as part of it.


def rank_embedding(count: int) -> Tensor:
    """[count, 1024]: 512 sines, then 512 cosines, of each rank."""
    waves = _RANK_CHANNELS // 2
    angles = torch.arange(count).double()[:, None] / 1000 ** (torch.arange(waves).double() / waves)
    return torch.cat([angles.sin(), angles.cos()], dim=1)


@MODELS.register_module()
class LearnedNMS(nn.Module):
    """Rescores the candidates of each class by how likely each is its object's best box.

    Args:
        in_channels: of the candidates' features. The detector sets it.
        channels, key_channels, num_heads, geometry: of the relation module.
        normalise: scale each feature to length 1. Raw features, as the paper has them, drown the rank on small data.
        num_candidates: K, how many of each class are looked at.
        thresholds: the IoUs at which a box counts as found, one output each.
        initial_bias: −3 keeps the loss from disturbing a detector that is trained with it; 0 suits a frozen one.
        candidate_thr: candidates that score no more are never looked at.
        class_thr: at test time, a class whose best candidate scores less is skipped.
        score_thr, max_per_img: what is returned.
    """

    def __init__(
        self,
        in_channels: int = 1024,
        channels: int = 128,
        key_channels: int = 1024,
        num_heads: int = 16,
        geometry: str | dict | None = "SinusoidalGeometry",
        normalise: bool = False,
        num_candidates: int = 100,
        thresholds: Sequence[float] = (0.5, 0.6, 0.7, 0.8, 0.9),
        initial_bias: float = -3.0,
        candidate_thr: float = 0.0,
        class_thr: float = 0.01,
        score_thr: float = 1e-3,
        max_per_img: int = 100,
    ) -> None:
        super().__init__()
        self.normalise, self.num_candidates, self.thresholds = normalise, num_candidates, tuple(thresholds)
        self.candidate_thr, self.class_thr = candidate_thr, class_thr
        self.score_thr, self.max_per_img = score_thr, max_per_img
        self.appearance = Linear(in_channels, channels)
        self.rank = Linear(_RANK_CHANNELS, channels)
        self.relation = RelationAttention(channels, num_heads, key_channels, geometry)
        self.classifier = nn.Linear(channels, len(thresholds))
        init_as_published(self.appearance, self.rank, self.classifier)
        nn.init.constant_(self.classifier.bias, initial_bias)
        self.rank_waves: Tensor
        self.register_buffer("rank_waves", rank_embedding(num_candidates).float(), persistent=False)

    def forward(self, candidates: Detections, lists: ClassLists) -> Tensor:
        """The logits of s1, [L, K, T]."""
        length = lists.rows.shape[1]
        appearance = self.appearance(F.normalize(candidates.feats) if self.normalise else candidates.feats)
        rank = self.rank(self.rank_waves[:length])
        logits = [self.classifier(appearance[:0, None]).expand(0, length, -1)]  # Keeps an empty result in the graph.
        for rows, valid in lists.by_length():
            feats = F.embedding(candidates.regions[rows], appearance) + rank[: rows.shape[1]]
            feats = feats + self.relation.attend(feats, feats, _box_pairs(candidates, rows, valid))
            logits.append(F.pad(self.classifier(feats.relu()), (0, 0, 0, length - rows.shape[1])))
        return torch.cat(logits)

    def loss(self, candidates: Detections, samples: SampleList) -> dict[str, Tensor]:
        """Binary cross-entropy on s0·s1: summed over classes, divided by K × T, and averaged over images."""
        lists = class_lists(candidates, self.num_candidates, self.candidate_thr)
        final = candidates.scores[lists.rows, None] * self(candidates, lists).sigmoid()
        positive, counted = self.targets(candidates, lists, samples)
        losses = torch.where(positive, -_POSITIVE_WEIGHT * (final + _EPSILON).log(), -(1 - final + _EPSILON).log())
        total = (losses * counted[..., None]).sum()
        return dict(loss_nms=total / (self.num_candidates * len(self.thresholds) * len(samples)))

    @torch.no_grad()
    def targets(self, candidates: Detections, lists: ClassLists, samples: SampleList) -> tuple[Tensor, Tensor]:
        """Which outputs are positive [L, K, T], and which candidates give a loss at all [L, K]."""

        def per_list(values: list[Tensor]) -> Tensor:  # Padding is boxes without area, which overlap nothing.
            return pad_sequence(values, batch_first=True)[lists.images]

        boxes = candidates.boxes[lists.rows]
        same_class = per_list([sample.gt_instances.labels for sample in samples]) == lists.labels[:, None]
        overlaps = bbox_overlaps(boxes, per_list([sample.gt_instances.bboxes for sample in samples]))
        overlaps = overlaps * same_class[:, None] * lists.valid[..., None]
        regions = [s.ignored_instances.bboxes if "ignored_instances" in s else boxes.new_zeros(0, 4) for s in samples]
        ignored = (bbox_overlaps(boxes, per_list(regions), mode="iof") > _IGNORED_COVER).any(2)
        on_an_object = (overlaps > min(self.thresholds)).any(2)
        positive = best_candidate_targets(overlaps, boxes.new_tensor(self.thresholds))
        return positive, lists.valid & (on_an_object | ~ignored)

    def predict(self, candidates: Detections) -> Detections:
        """Each image's best detections by s0 · mean(s1), best first."""
        lists = class_lists(candidates, self.num_candidates, self.candidate_thr, self.class_thr)
        scores = candidates.scores[lists.rows] * self(candidates, lists).sigmoid().mean(2)
        keep = lists.valid & (scores >= self.score_thr)
        kept = replace(candidates[lists.rows[keep]], scores=scores[keep])
        return kept[best_within(kept.images, kept.scores, self.max_per_img)]


def _box_pairs(candidates: Detections, rows: Tensor, valid: Tensor | None) -> BoxPairs:
    """A class-agnostic head gives a region one box for all classes, and the lists then share their geometry."""
    boxes = candidates.boxes[rows]
    regions, ids = candidates.regions[rows].unique(return_inverse=True)
    shared = torch.equal(boxes.new_zeros(len(regions), 4).index_put_((ids,), boxes)[ids], boxes)
    return BoxPairs(boxes, boxes, valid, (ids, ids) if shared else None)
