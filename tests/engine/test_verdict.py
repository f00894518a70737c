import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmrel.engine.judging.comparison import LEARNED, OWN, Outcome
from mmrel.engine.judging.verdict import Verdict, _threshold_that_finds_as_many, _threshold_that_shows_no_more


def all_true(scores, num_objects=100):
    return Outcome({}, np.asarray(scores), np.ones(len(scores), dtype=bool), num_objects)


@given(seed=st.integers(0, 999), shown=st.integers(1, 100))
def test_the_threshold_shows_at_least_as_many_objects_as_nms(seed, shown):
    learned = all_true(np.random.default_rng(seed).uniform(0.03, 0.6, 100))
    threshold = _threshold_that_finds_as_many(learned, all_true([0.9] * shown))
    assert threshold <= 0.3 and (learned.scores >= threshold).sum() >= shown


def test_it_aims_a_standard_error_higher_unless_that_is_far():
    own, scores = all_true([0.9] * 50), np.linspace(0.29, 0.1, 100)
    assert (scores >= _threshold_that_finds_as_many(all_true(scores), own)).sum() == 55
    assert _threshold_that_finds_as_many(all_true([0.2] * 50 + [0.03] * 50), own) == pytest.approx(0.15, abs=1e-3)


@given(seed=st.integers(0, 999), shown=st.integers(0, 120))
def test_a_rival_shows_as_many_boxes_as_nms_and_no_more(seed, shown):
    scores = np.random.default_rng(seed).permutation(np.linspace(0.1, 0.9, 100))
    threshold = _threshold_that_shows_no_more(all_true(scores), all_true([0.9] * shown + [0.1] * 5))
    assert (scores >= threshold).sum() == min(shown, (scores >= 0.3).sum())


def table(own, soft, learned):
    """Each row is mAP, AP50 and precision."""
    rows = {OWN: own, "NMS 0.5": own, "Soft-NMS, Gaussian 0.5": soft, LEARNED: learned}
    columns = ("coco/bbox_mAP", "coco/bbox_mAP_50", "precision")
    return Verdict({name: dict(zip(columns, row), seconds=0) for name, row in rows.items()}, num_images=10)


@pytest.mark.parametrize(
    "soft, learned, winner, reason",
    [
        ((0.52, 0.8, 0.7), (0.53, 0.8, 0.7), LEARNED, "gains 1.00 mAP"),
        ((0.52, 0.8, 0.7), (0.51, 0.8, 0.7), "Soft-NMS, Gaussian 0.5", "did NOT beat Soft-NMS"),
        ((0.50, 0.8, 0.7), (0.50, 0.8, 0.7), OWN, "did NOT beat the detector's own"),
        ((0.49, 0.8, 0.7), (0.53, 0.77, 0.6), OWN, "clearly lower AP50 and precision"),
        ((0.52, 0.77, 0.6), (0.53, 0.77, 0.6), "Soft-NMS, Gaussian 0.5", "clearly lower AP50 and precision"),
        ((0.49, 0.8, 0.7), (0.53, 0.85, 0.6), LEARNED, "gains 3.00 mAP"),
        ((0.49, 0.8, 0.7), (0.53, 0.795, 0.695), LEARNED, "gains 3.00 mAP"),
    ],
)
def test_the_best_map_wins_unless_learned_nms_shows_clearly_worse_detections(soft, learned, winner, reason):
    verdict = table((0.5, 0.8, 0.7), soft, learned)
    assert verdict.winner == winner
    assert reason in verdict.report(winner)
