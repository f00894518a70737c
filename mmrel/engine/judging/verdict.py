"""Ends the training of learned NMS: sets its scores' scale, and says whether it beat the detector's own NMS."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mmrel.engine.judging.comparison import LEARNED, NMS_SWEEP, OWN, SOFT_NMS_SWEEP, Outcome, compare_suppression
from mmrel.evaluation.protocols import SCORE_THR
from mmrel.tables import BOX_METRICS, heading, markdown_table

_MAP = BOX_METRICS[0]
_LOWEST_THRESHOLD = 0.02  # Below this lie duplicates, and showing them finds objects only by luck.
_MOST_LOWERED = 0.75  # Where few objects are left to find, a margin would only bring false boxes.


@dataclass
class Verdict:
    """`rows` has the metrics of the detector's own NMS, the best NMS, the best Soft-NMS and learned NMS."""

    rows: dict[str, dict[str, float]]
    num_images: int

    @property
    def gain(self) -> float:
        return self.rows[LEARNED].get(_MAP, 0) - self.rows[OWN].get(_MAP, 0)

    def report(self, kept: bool) -> str:
        columns = (*BOX_METRICS, "precision", "recall")
        table = [["", *map(heading, columns), "ms"]]
        for name, row in self.rows.items():
            table.append([name, *(f"{100 * row.get(key, 0):.1f}" for key in columns), f"{1e3 * row['seconds']:.1f}"])
        text = f"On {self.num_images} validation images. Precision and recall are at score {SCORE_THR} and IoU 0.5.\n\n"
        text += markdown_table(table) + "\n"
        if cap := self.rows[LEARNED].get("max_detections"):
            text += f"Some images have over 100 objects, so the metric counts {cap:,} detections and not 100.\n"
        if self.gain > 0:
            text += f"Learned NMS gains {100 * self.gain:.2f} mAP over {OWN}.\n"
        else:
            fate = (
                "It is kept, as keep_if_worse asks." if kept else "final.pth is without it, and rejected.pth with it."
            )
            text += f"Learned NMS did NOT beat {OWN}. {fate}\n"
        if (best := max(self.rows, key=lambda name: self.rows[name].get(_MAP, 0))) not in (OWN, LEARNED):
            text += f"On these images {best} scores highest. In a config: nms={(NMS_SWEEP | SOFT_NMS_SWEEP)[best]}\n"
        return text


def judge(detector: Any, dataset: Any) -> Verdict:
    """Also sets the post-processor's `shift`."""
    detector.post_processor.shift.zero_()
    outcomes = compare_suppression(detector, dataset, NMS_SWEEP | SOFT_NMS_SWEEP)
    threshold = _threshold_that_finds_as_many(outcomes[LEARNED], outcomes[OWN])
    detector.post_processor.shift.fill_(math.log(SCORE_THR / (1 - SCORE_THR) * (1 - threshold) / threshold))
    outcomes[LEARNED].metrics |= outcomes[LEARNED].at_threshold(threshold)
    best = [max(sweep, key=lambda name: outcomes[name].metrics.get(_MAP, 0)) for sweep in (NMS_SWEEP, SOFT_NMS_SWEEP)]
    return Verdict({name: outcomes[name].metrics for name in (OWN, *best, LEARNED)}, len(dataset))


def _threshold_that_finds_as_many(learned: Outcome, own: Outcome) -> float:
    """The highest one, up to the usual, at which learned NMS shows as many true objects as NMS does at the usual.

    It aims one standard error higher, or it would fall short on every second set of new images.
    """
    wanted, scores = own.found[own.scores >= SCORE_THR].sum(), np.sort(learned.scores[learned.found])[::-1]
    if not wanted or not len(scores):
        return SCORE_THR
    error = math.ceil(math.sqrt(wanted * (1 - wanted / own.num_objects)))
    even, ahead = (0.999 * scores[min(count, len(scores)) - 1] for count in (wanted, wanted + error))
    return float(np.clip(max(ahead, _MOST_LOWERED * even), _LOWEST_THRESHOLD, SCORE_THR))
