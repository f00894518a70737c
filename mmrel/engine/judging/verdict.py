"""Ends the training of learned NMS: sets its scores' scale, and says which post-processing won."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mmrel.engine.judging.comparison import LEARNED, NMS_SWEEP, OWN, SOFT_NMS_SWEEP, Outcome, compare_suppression
from mmrel.evaluation.protocols import SCORE_THR
from mmrel.tables import BOX_METRICS, heading, markdown_table

_MAP, _AP50, _ = BOX_METRICS
_CLEARLY = 0.01  # A point. Seeds of one recipe differ by about half of that.
_LOWEST_THRESHOLD = 0.02  # Below this lie duplicates, and showing them finds objects only by luck.
_HIGHEST_THRESHOLD = 0.95  # Above this, scores are saturated and their order says little.
_MOST_LOWERED = 0.75  # Where few objects are left to find, a margin would only bring false boxes.


@dataclass
class Verdict:
    """`rows` has the metrics of the detector's own NMS, the best NMS, the best Soft-NMS and learned NMS."""

    rows: dict[str, dict[str, float]]
    num_images: int

    @property
    def best_rival(self) -> str:
        """By mAP. The detector's own NMS wins a tie."""
        others = [name for name in self.rows if name not in (OWN, LEARNED)]
        return max([OWN, *others], key=lambda name: self.rows[name].get(_MAP, 0))

    @property
    def winner(self) -> str:
        """Learned NMS needs the best mAP, and must not owe that to tighter boxes while it shows worse detections."""
        has_best_map = self._lead_over(self.best_rival, _MAP) > 0
        return LEARNED if has_best_map and not self._rival_with_better_detections() else self.best_rival

    def _lead_over(self, rival: str, metric: str) -> float:
        return self.rows[LEARNED].get(metric, 0) - self.rows[rival].get(metric, 0)

    def _rival_with_better_detections(self) -> str | None:
        """One that is clearly ahead of learned NMS in both AP50 and precision."""
        for rival in (self.best_rival, OWN):
            if self._lead_over(rival, _AP50) < -_CLEARLY and self._lead_over(rival, "precision") < -_CLEARLY:
                return rival
        return None

    def report(self, chosen: str) -> str:
        """As Markdown. `chosen` is the row that final.pth gets."""
        text = f"On {self.num_images} validation images. Precision and recall are at score {SCORE_THR} and IoU 0.5.\n\n"
        text += self._table() + "\n"
        if cap := self.rows[LEARNED].get("max_detections"):
            text += f"Some images have over 100 objects, so the metric counts {cap:,} detections and not 100.\n"
        text += self._reason() + "\n"
        if chosen != LEARNED:
            text += f"final.pth has {chosen}, and rejected.pth has learned NMS.\n"
        elif self.winner != LEARNED:
            text += "It is kept, as keep_if_worse asks.\n"
        return text

    def _table(self) -> str:
        columns = (*BOX_METRICS, "precision", "recall")
        table = [["", *map(heading, columns), "ms"]]
        for name, row in self.rows.items():
            percentages = [f"{100 * row.get(column, 0):.1f}" for column in columns]
            table.append([name, *percentages, f"{1000 * row['seconds']:.1f}"])
        return markdown_table(table)

    def _reason(self) -> str:
        gain = 100 * self._lead_over(self.best_rival, _MAP)
        if gain <= 0:
            return f"Learned NMS did NOT beat {self.best_rival}."
        if rival := self._rival_with_better_detections():
            return f"Learned NMS did NOT beat {rival}: it has the best mAP, but clearly lower AP50 and precision."
        return f"Learned NMS gains {gain:.2f} mAP over the best of the others, {self.best_rival}."


def judge(detector: Any, dataset: Any) -> Verdict:
    """Also sets the post-processor's `shift`. Each row but the detector's own has its shift, as `score_shift`.

    A shift of the scores' logits keeps their order, and so the mAP. It makes the usual threshold mean what it does
    after the detector's own NMS.
    """
    detector.post_processor.shift.zero_()
    outcomes = compare_suppression(detector, dataset, NMS_SWEEP | SOFT_NMS_SWEEP)
    own = outcomes[OWN]
    rows = {OWN: own.metrics}
    for sweep in (NMS_SWEEP, SOFT_NMS_SWEEP):
        best = max(sweep, key=lambda name: outcomes[name].metrics.get(_MAP, 0))
        rows[best] = _shifted_row(outcomes[best], _threshold_that_shows_no_more(outcomes[best], own))
    rows[LEARNED] = _shifted_row(outcomes[LEARNED], _threshold_that_finds_as_many(outcomes[LEARNED], own))
    detector.post_processor.shift.fill_(rows[LEARNED]["score_shift"])
    return Verdict(rows, len(dataset))


def _shifted_row(outcome: Outcome, threshold: float) -> dict[str, float]:
    """The metrics after the shift that moves `threshold` to the usual one."""
    shift = _logit(SCORE_THR) - _logit(threshold)
    return outcome.metrics | outcome.at_threshold(threshold) | dict(score_shift=shift)


def _logit(probability: float) -> float:
    return math.log(probability / (1 - probability))


def _threshold_that_shows_no_more(rival: Outcome, own: Outcome) -> float:
    """The lowest one, from the usual up, at which `rival` shows no more boxes than NMS does at the usual.

    Soft-NMS and a loose NMS gain their mAP by keeping duplicates, which would otherwise fill the pictures.
    """
    num_shown = int((own.scores >= SCORE_THR).sum())
    surplus = np.sort(rival.scores)[::-1][num_shown:]
    if not len(surplus):
        return SCORE_THR
    return float(np.clip(1.001 * float(surplus[0]), SCORE_THR, _HIGHEST_THRESHOLD))  # Just above, for rounding.


def _threshold_that_finds_as_many(learned: Outcome, own: Outcome) -> float:
    """The highest one, up to the usual, at which learned NMS shows as many true objects as NMS does at the usual.

    It aims one standard error higher, or it would fall short on every second set of new images.
    """
    wanted = own.found[own.scores >= SCORE_THR].sum()
    true_scores = np.sort(learned.scores[learned.found])[::-1]
    if not wanted or not len(true_scores):
        return SCORE_THR

    def threshold_for(count: int) -> float:
        return 0.999 * true_scores[min(count, len(true_scores)) - 1]  # Just below, for rounding.

    standard_error = math.ceil(math.sqrt(wanted * (1 - wanted / own.num_objects)))
    threshold = max(threshold_for(wanted + standard_error), _MOST_LOWERED * threshold_for(wanted))
    return float(np.clip(threshold, _LOWEST_THRESHOLD, SCORE_THR))
