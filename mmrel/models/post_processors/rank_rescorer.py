"""The duplicate removal network of Hu et al. 2018."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from torch import Tensor, nn
from torch.nn import functional as F

from mmrel.errors import MMRelError
from mmrel.models.layers import Linear, RelationAttention, UnaryGeometry
from mmrel.models.layers.linear import init_as_published
from mmrel.models.post_processors.class_lists import ClassLists, class_lists, full_class_lists
from mmrel.models.post_processors.rescorer import Rescorer, Suppressions
from mmrel.models.post_processors.targets import list_targets
from mmrel.ops.attention import PairWeights, look_up
from mmrel.ops.box_pairs import BoxPairs, sines_and_cosines, wavelengths
from mmrel.ops.exporting import exporting
from mmrel.ops.tiles import sets_per_tile
from mmrel.structures import Detections

_RANK_CHANNELS = 1024
_EPSILON = 1e-8
_POSITIVE_WEIGHT = 4.0
_MAX_TABLE = 1 << 19  # In pairs of regions.
_MIN_REUSE = 3  # How often the lists must read a table's pairs, on average, for looking them up to pay.


def rank_embedding(ranks: Tensor) -> Tensor:
    """[..., 1024]: 512 sines, then 512 cosines."""
    return sines_and_cosines(ranks[..., None] / wavelengths(_RANK_CHANNELS // 2, like=ranks))


class _Term(NamedTuple):
    """One summand of the candidates' inputs: a table [R, C], and each candidate's row in it, [L, K]."""

    table: Tensor
    rows: Tensor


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

    takes_16_bits = True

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
        self.embeds = rank
        self.num_candidates = num_candidates
        self.class_thr = class_thr
        self.appearance = Linear(self.in_channels, channels) if self.in_channels else None
        self.rank = Linear(_RANK_CHANNELS, channels) if rank else None
        self.relation = RelationAttention(channels, num_heads, key_channels=key_channels, geometry=geometry)
        self.classifier = nn.Linear(channels, len(self.thresholds))
        for layer in (self.appearance, self.rank, self.classifier):
            if layer is not None:
                init_as_published(layer)
        nn.init.constant_(self.classifier.bias, initial_bias)

        ranks = torch.arange(num_candidates, dtype=torch.float64, device="cpu")  # Not every device has float64.
        rank_waves = rank_embedding(ranks).float().to(self.classifier.weight.device)
        self.rank_waves: Tensor
        self.register_buffer("rank_waves", rank_waves, persistent=False)

    def shortlist(self, candidates: Detections, max_per_img: int) -> Tensor:
        lists = self._lists(candidates, min_best_score=0.0 if self.training else self.class_thr)
        return lists.rows[lists.valid].sort().values

    def _lists(self, candidates: Detections, min_best_score: float) -> ClassLists:
        if exporting():
            return full_class_lists(candidates, self.num_candidates, min_best_score, self.num_classes)
        return class_lists(candidates, self.num_candidates, min_best_score)

    def forward(self, candidates: Detections, lists: ClassLists) -> Tensor:
        """The logits of s1, [L, K, T]. They are never in 16 bits, also under autocast.

        A candidate's input is a sum of rows from small tables, one for its region and one for its rank. So the linear
        layers run on the tables, and not on the many candidates that share their rows.
        """
        terms = self._input_terms(candidates, lists)
        num_own_terms = len(terms)
        if isinstance(self.relation.geometry, UnaryGeometry):  # It enters the attention, but not the residual.
            box_table = self.relation.geometry(self._blank_table(), candidates.boxes)
            terms.append(_Term(table=box_table, rows=lists.rows))
        table, term_rows = _joined(terms)

        # Every sum has the same number of terms, so each term brings that share of the bias.
        query_table, key_table, value_table = (
            F.linear(table, layer.weight, layer.bias / len(terms))
            for layer in (self.relation.query, self.relation.key, self.relation.value)
        )
        weigh = self._shared_geometry(candidates, lists)
        list_length = term_rows.shape[1]
        no_lists = self._classify(table[:0, None]).expand(0, list_length, -1)  # Keeps an empty result in the graph.
        logits = [no_lists]
        for window, pairs in self._runs(candidates, lists):
            rows = term_rows[window]
            related = self.relation.mix(
                query=_sum_rows(query_table, rows),
                key=_sum_rows(key_table, rows),
                value=_sum_rows(value_table, rows),
                pairs=pairs,
                weigh=weigh,
            )
            inputs = _sum_rows(table, rows[..., :num_own_terms])
            run_logits = self._classify((inputs + related).relu())
            logits.append(F.pad(run_logits, (0, 0, 0, list_length - run_logits.shape[1])))
        return torch.cat(logits)

    def _classify(self, feats: Tensor) -> Tensor:
        """The last layer costs next to nothing, and 16-bit logits would tie many scores."""
        with torch.autocast(feats.device.type, enabled=False):
            return self.classifier(feats.to(self.classifier.weight.dtype))

    def _blank_table(self) -> Tensor:
        """One row of zeros."""
        return self.classifier.weight.new_zeros(1, self.classifier.in_features)

    def _input_terms(self, candidates: Detections, lists: ClassLists) -> list[_Term]:
        """At least one."""
        terms = []
        if self.appearance is not None:
            terms.append(_Term(table=self.appearance(candidates.feats), rows=candidates.regions[lists.rows]))
        if self.rank is not None and self.embeds == "rank":
            ranks = torch.arange(lists.rows.shape[1], device=lists.rows.device)
            terms.append(_Term(table=self.rank(self.rank_waves), rows=ranks.expand_as(lists.rows)))
        elif self.rank is not None:
            percentages = 100 * candidates.scores.detach()
            terms.append(_Term(table=self.rank(rank_embedding(percentages)), rows=lists.rows))
        return terms or [_Term(table=self._blank_table(), rows=torch.zeros_like(lists.rows))]

    def _shared_geometry(self, candidates: Detections, lists: ClassLists) -> PairWeights | None:
        """A class-agnostic head gives a region one box for all classes, and the lists then share their geometry.

        Returns:
            Pair weights that are looked up by region, or None if each list has to compute its own.
        """
        if exporting():
            return None
        num_regions = len(candidates.feats)
        pairs_in_lists = int(lists.valid.sum(dim=1).square().sum())
        table_pays = 0 < num_regions**2 <= min(pairs_in_lists // _MIN_REUSE, _MAX_TABLE)
        if not table_pays:
            return None
        region_boxes = candidates.boxes.new_zeros(num_regions, 4).index_put_((candidates.regions,), candidates.boxes)
        one_box_per_region = torch.equal(region_boxes[candidates.regions], candidates.boxes)
        weigh = self.relation.pair_weights()
        if weigh is None or not one_box_per_region:
            return None
        table = weigh(BoxPairs(queries=region_boxes[None], keys=region_boxes[None]))[0]  # [H, regions, regions]
        return PairWeights(look_up, (table,))

    def _runs(self, candidates: Detections, lists: ClassLists) -> Iterator[tuple[tuple[slice, slice], BoxPairs]]:
        """Lists that are related in one call: their window into [L, K], and their boxes."""

        def lists_per_tile(length: int) -> int:
            return sets_per_tile(num_queries=length, num_keys=length, device=lists.rows.device)

        for run in lists.by_length(lists_per_tile):
            rows = lists.rows[run.window]
            boxes = candidates.boxes[rows]
            regions = candidates.regions[rows]
            key_mask = lists.valid[run.window] if run.has_padding else None
            yield run.window, BoxPairs(queries=boxes, keys=boxes, key_mask=key_mask, ids=(regions, regions))

    def loss(self, candidates: Detections, samples: SampleList) -> dict[str, Tensor]:
        """Binary cross-entropy on s0·s1: summed over classes, divided by K × T, and averaged over images."""
        lists = class_lists(candidates, self.num_candidates)
        final_scores = candidates.scores[lists.rows, None] * self(candidates, lists).sigmoid()  # [L, K, T]
        targets = list_targets(candidates, lists, samples, self.thresholds)
        if_positive = -_POSITIVE_WEIGHT * (final_scores + _EPSILON).log()
        if_negative = -(1 - final_scores + _EPSILON).log()
        losses = torch.where(targets.positive, if_positive, if_negative)
        total = (losses * targets.counted[..., None]).sum()
        return dict(loss_nms=total / (self.num_candidates * len(self.thresholds) * len(samples)))

    def rescore(self, candidates: Detections) -> Detections:
        lists = self._lists(candidates, min_best_score=0.0)
        chances = self(candidates, lists).sigmoid().mean(dim=2)  # [L, K]
        factors = torch.zeros_like(candidates.scores).index_put((lists.rows[lists.valid],), chances[lists.valid])
        return replace(candidates, scores=candidates.scores * factors)

    def suppressions(self, candidates: Detections) -> Suppressions:
        """The attention that each candidate pays to a better one, as the mean over the heads."""
        lists = class_lists(candidates, self.num_candidates)
        with self.relation.recording() as record:
            self(candidates, lists)

        # Each starts empty, since there may be no list at all.
        winners = [candidates.labels[:0]]
        losers = [candidates.labels[:0]]
        strengths = [candidates.scores[:0]]
        for (window, _), (_, weights) in zip(self._runs(candidates, lists), record):
            attention = weights.mean(dim=1) * lists.valid[window][..., None]  # [lists, K, K]
            to_better = attention.tril(diagonal=-1)
            list_indices, worse, better = to_better.nonzero(as_tuple=True)
            rows = lists.rows[window]
            winners.append(rows[list_indices, better])
            losers.append(rows[list_indices, worse])
            strengths.append(to_better[list_indices, worse, better])
        return Suppressions(winners=torch.cat(winners), losers=torch.cat(losers), strengths=torch.cat(strengths))


def _joined(terms: list[_Term]) -> tuple[Tensor, Tensor]:
    """The terms' tables as one, [R, C], and each candidate's rows in that, [L, K, terms]."""
    rows = []
    first_row = 0
    for term in terms:
        rows.append(term.rows + first_row)
        first_row = first_row + term.table.shape[0]
    return torch.cat([term.table for term in terms]), torch.stack(rows, dim=2)


def _sum_rows(table: Tensor, rows: Tensor) -> Tensor:
    """[L, K, C]: for each candidate, the sum of its `rows` [L, K, terms] of `table` [R, C]."""
    if exporting():
        return table[rows].sum(dim=2)
    sums = F.embedding_bag(rows.flatten(0, 1), table, mode="sum")
    return sums.unflatten(0, rows.shape[:2])
