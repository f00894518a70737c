import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmrel.engine.judging.comparison import Outcome
from mmrel.engine.judging.verdict import _threshold_that_finds_as_many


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
