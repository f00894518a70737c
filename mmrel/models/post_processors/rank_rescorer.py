"""The duplicate removal network of Hu et al. 2018."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from torch import Tensor, nn
from torch.nn import functional as F

from mmrel.errors import MMRelError
from mmrel.models.layers import Linear, RelationAttention, UnaryGeometry
from mmrel.models.layers.linear import init_as_published
from mmrel.models.post_processors.class_lists import ClassLists, class_lists, full_class_lists
from mmrel.models.post_processors.rescorer import Rescorer
from mmrel.models.post_processors.targets import list_targets
from mmrel.ops.attention import PairWeights, look_up, sets_per_tile
from mmrel.ops.box_pairs import BoxPairs
from mmrel.ops.exporting import exporting
from mmrel.structures import Detections

_RANK_CHANNELS = 1024
_EPSILON = 1e-8
_POSITIVE_WEIGHT = 4.0
_MAX_TABLE = 1 << 19  # In pairs of regions.


def rank_embedding(ranks: Tensor) -> Tensor:
    """[..., 1024]: 512 sines, then 512 cosines."""
    waves = _RANK_CHANNELS // 2
    angles = ranks[..., None] / 1000 ** (torch.arange(waves, dtype=ranks.dtype, device=ranks.device) / waves)
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


@MODELS.register_module()
class RankRescorer(Rescorer):
    """Ranks the candidates of each class, relates them, and multiplies each score by the chance that it is the best.

    Args:
        channels, key_channels, num_heads, geometry: of the relation module.
        rank: what is embedded: the "rank", the "score" in percent, or None.
        num_candidates: K, how many of each class are looked at.
        initial_bias: −3 keeps the loss from disturbing a detector that is trained with it; 0 suits a frozen one.
        class_thr: at test time, a class whose best candidate scores less is skipped.
    """

    def __init__(
        self,
        channels: int = 128,
        key_channels: int = 1024,
        num_heads: int = 16,
        geometry: str | dict | None = "SinusoidalGeometry",
        rank: str | None = "rank",
        num_candidates: int = 100,
        initial_bias: float = -3.0,
        class_thr: float = 0.01,
        **base: Any,
    ) -> None:
        super().__init__(**base)
        if rank not in ("rank", "score", None):
            raise MMRelError(f'RankRescorer\'s rank is "rank", "score" or None, not {rank!r}.')
        self.embeds, self.num_candidates, self.class_thr = rank, num_candidates, class_thr
        self.appearance = Linear(self.in_channels, channels) if self.in_channels else None
        self.rank = Linear(_RANK_CHANNELS, channels) if rank else None
        self.relation = RelationAttention(channels, num_heads, key_channels, geometry)
        self.classifier = nn.Linear(channels, len(self.thresholds))
        init_as_published(*filter(None, (self.appearance, self.rank, self.classifier)))
        nn.init.constant_(self.classifier.bias, initial_bias)
        self.rank_waves: Tensor
        self.register_buffer("rank_waves", rank_embedding(torch.arange(num_candidates).double()).float(), False)

    def shortlist(self, candidates: Detections, max_per_img: int) -> Tensor:
        lists = class_lists(candidates, self.num_candidates, 0.0 if self.training else self.class_thr)
        return lists.rows[lists.valid].sort().values

    def forward(self, candidates: Detections, lists: ClassLists) -> Tensor:
        """The logits of s1, [L, K, T].

        A candidate's input is a sum of rows from small tables, one for its region and one for its rank. So the linear
        layers run on the tables, and not on the many candidates that share their rows.
        """
        table, places = self._terms(candidates, lists)
        own = places.shape[2] - isinstance(self.relation.geometry, UnaryGeometry)
        layers = self.relation.query, self.relation.key, self.relation.value
        # Every sum has the same number of terms, so each term brings that share of the bias.
        projected = [F.linear(table, layer.weight, layer.bias / places.shape[2]) for layer in layers]
        weigh = self._shared_geometry(candidates, lists)
        logits = [
            self.classifier(table[:0, None]).expand(0, places.shape[1], -1)
        ]  # Keeps an empty result in the graph.
        for where, pairs in self._groups(candidates, lists):
            query, key, value = (_summed(rows, places[where]) for rows in projected)
            related = self.relation.mix(query, key, value, pairs, weigh)
            output = self.classifier((_summed(table, places[where][..., :own]) + related).relu())
            logits.append(F.pad(output, (0, 0, 0, places.shape[1] - output.shape[1])))
        return torch.cat(logits)

    def _terms(self, candidates: Detections, lists: ClassLists) -> tuple[Tensor, Tensor]:
        """One table [R, C], and each candidate's rows in it, [L, K, terms]. Unary geometry's comes last."""
        terms, blank = [], self.classifier.weight.new_zeros(1, self.classifier.in_features)
        if self.appearance is not None:
            terms.append((self.appearance(candidates.feats), candidates.regions[lists.rows]))
        if self.rank is not None and self.embeds == "rank":
            ranks = torch.arange(lists.rows.shape[1], device=lists.rows.device).expand_as(lists.rows)
            terms.append((self.rank(self.rank_waves), ranks))
        elif self.rank is not None:
            terms.append((self.rank(rank_embedding(100 * candidates.scores.detach())), lists.rows))
        terms = terms or [(blank, torch.zeros_like(lists.rows))]
        if isinstance(self.relation.geometry, UnaryGeometry):
            terms.append((self.relation.geometry(blank, candidates.boxes), lists.rows))
        places = [rows + sum(table.shape[0] for table, _ in terms[:i]) for i, (_, rows) in enumerate(terms)]
        return torch.cat([table for table, _ in terms]), torch.stack(places, dim=2)

    def _shared_geometry(self, candidates: Detections, lists: ClassLists) -> PairWeights | None:
        """A class-agnostic head gives a region one box for all classes, and the lists then share their geometry."""
        if exporting():
            return None
        weigh, count = self.relation.geometry and self.relation.geometry.pair_weights(), len(candidates.feats)
        if weigh is None or not 0 < count**2 <= min(int(lists.valid.sum(1).square().sum()) // 3, _MAX_TABLE):
            return None
        boxes = candidates.boxes.new_zeros(count, 4).index_put_((candidates.regions,), candidates.boxes)
        if not torch.equal(boxes[candidates.regions], candidates.boxes):
            return None
        return PairWeights(look_up, (weigh(BoxPairs(boxes[None], boxes[None]))[0],))

    def _groups(self, candidates: Detections, lists: ClassLists) -> Iterator[tuple[tuple[slice, slice], BoxPairs]]:
        for where, padded in lists.by_length(lambda length: sets_per_tile(length, length, lists.rows.device)):
            boxes, regions = candidates.boxes[lists.rows[where]], candidates.regions[lists.rows[where]]
            yield where, BoxPairs(boxes, boxes, lists.valid[where] if padded else None, (regions, regions))

    def loss(self, candidates: Detections, samples: SampleList) -> dict[str, Tensor]:
        """Binary cross-entropy on s0·s1: summed over classes, divided by K × T, and averaged over images."""
        lists = class_lists(candidates, self.num_candidates)
        final = candidates.scores[lists.rows, None] * self(candidates, lists).sigmoid()
        positive, counted, *_ = list_targets(candidates, lists, samples, self.thresholds)
        losses = torch.where(positive, -_POSITIVE_WEIGHT * (final + _EPSILON).log(), -(1 - final + _EPSILON).log())
        total = (losses * counted[..., None]).sum()
        return dict(loss_nms=total / (self.num_candidates * len(self.thresholds) * len(samples)))

    def rescore(self, candidates: Detections) -> Detections:
        if exporting():
            lists = full_class_lists(candidates, self.num_candidates, self.class_thr, self.num_classes)
        else:
            lists = class_lists(candidates, self.num_candidates)
        factors = self(candidates, lists).sigmoid().mean(2)[lists.valid]
        factors = torch.zeros_like(candidates.scores).index_put((lists.rows[lists.valid],), factors)
        return replace(candidates, scores=candidates.scores * factors)

    def suppressions(self, candidates: Detections) -> tuple[Tensor, Tensor, Tensor]:
        """The attention that each candidate pays to a better one, as the mean over the heads."""
        lists, none = class_lists(candidates, self.num_candidates), candidates.labels[:0]
        with self.relation.recording() as record:
            self(candidates, lists)
        found = [(none, none, candidates.scores[:0])]
        for (where, _), (_, weights) in zip(self._groups(candidates, lists), record):
            weights = (weights.mean(1) * lists.valid[where][..., None]).tril(-1)
            sets, lower, higher = weights.nonzero(as_tuple=True)
            rows = lists.rows[where]
            found.append((rows[sets, higher], rows[sets, lower], weights[sets, lower, higher]))
        by, of, strengths = map(torch.cat, zip(*found))
        return by, of, strengths


def _summed(table: Tensor, places: Tensor) -> Tensor:
    if exporting():
        return table[places].sum(2)
    return F.embedding_bag(places.flatten(0, 1), table, mode="sum").unflatten(0, places.shape[:2])
