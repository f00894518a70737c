from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmrel.datasets.generated import generate_scene
from mmrel.evaluation.boxes import box_metrics
from mmrel.evaluation.protocols import TASKS
from mmrel.evaluation.scorer import Scorer
from mmrel.evaluation.triplets import match, summarise
from mmrel.formats.annotations import Scene

BOXES = [[0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9]]


def scene(relations, scores=None, boxes=BOXES, labels=(0, 1, 1)):
    return Scene.of("", (99, 99), boxes, labels, relations, relation_scores=scores)


def score(pairs, task="sgdet", k=None):
    matches = [match(truth, predicted, TASKS[task], k, 0.3) for truth, predicted in pairs]
    return summarise(matches, TASKS[task], tops=(1, 2, 50))


def test_a_worked_example():
    truth = scene([(0, 0, 1), (0, 1, 1), (1, 0, 2)])
    predicted = scene([(1, 0, 0), (0, 0, 1), (0, 1, 1), (1, 0, 2)], [0.9, 0.8, 0.7, 0.1])
    metrics = score([(truth, predicted)])
    assert [metrics[name] for name in ("R@1", "R@2", "R@50", "mR@2")] == pytest.approx([0, 1 / 3, 1, (1 / 2 + 0) / 2])
    assert [metrics[name] for name in ("precision", "recall", "F1")] == pytest.approx([2 / 3] * 3)
    assert score([(truth, predicted)], k=1)["R@50"] == pytest.approx(2 / 3)


def scored(truth, predicted, task="predcls", k=None, predicates="pq", trained=None):
    scorer = Scorer(TASKS[task], "ab", predicates, k, trained=trained)
    return scorer.metrics([scorer.score(truth, predicted)], each_class=False, each_predicate=True)


def test_vg150_has_the_graph_constraint_in_its_recalls_alone():
    truth = scene([(0, 0, 1), (0, 1, 1), (1, 0, 2)])
    predicted = scene([(0, 0, 1), (0, 1, 1), (1, 0, 2)], [0.8, 0.7, 0.6])
    trained = {("a", "p", "b"): 2, ("b", "p", "b"): 1}
    metrics = scored(truth, predicted, trained=trained)
    expected = {"R@50": 2 / 3, "mR@50": 1 / 2, "zR@50": 0, "predicate/q/R@50": 0, "frequency/R@50": 2 / 3}
    expected |= dict.fromkeys(["ngR@50", "ngmR@50", "predicate/q/ngR@50", "frequency/ngR@50", "F1", "AP"], 1)
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)
    for others in (scored(truth, predicted, "relationship"), scored(truth, predicted, k=2)):
        assert others["R@50"] == 1 and not any("ng" in name for name in others)


@given(seed=st.integers(0, 999))
def test_the_default_recalls_are_those_of_k_1_and_of_no_limit(seed):
    rng, names = np.random.default_rng(seed), [f"p{i}" for i in range(12)]
    corners = np.arange(12)[:, None] * [20, 0]
    boxes = dict(boxes=np.hstack([corners, corners + 9]), labels=rng.integers(2, size=12))
    triplets = np.array([(s, p, o) for s in range(12) for o in range(12) for p in range(12) if s != o])
    truth, predicted = scene(rng.choice(triplets, 60), **boxes), scene(triplets, rng.random(len(triplets)), **boxes)
    trained = {(s, p, o): rng.integers(1, 99) for s in "ab" for p in names[:9] for o in "ab"}
    default, one, every = (scored(truth, predicted, "predcls", k, names, trained) for k in (None, 1, 12))
    for name, value in default.items():
        is_constrained = "R@" in name and "ng" not in name
        assert value == (one[name] if is_constrained else every[name.replace("ng", "")]), name
    assert {"R@100", "zR@100", "ngmR@100", "frequency/R@100", "frequency/ngR@100"} <= default.keys()


def test_vrd_pools_annotations_and_vg150_averages_images():
    pairs = [(scene([(0, 0, 1)]),) * 2, (scene([(0, 0, 1), (1, 0, 2), (2, 0, 0)]), scene([])), (scene([]), scene([]))]
    assert score(pairs, "relationship")["R@50"] == pytest.approx(1 / 4)
    assert score(pairs, "sgdet")["R@50"] == pytest.approx(1 / 2)


def test_one_prediction_finds_a_repeated_row_twice_only_in_vg150():
    pairs = [(scene([(0, 0, 1)] * 2), scene([(0, 0, 1)]))]
    assert (score(pairs, "relationship")["R@50"], score(pairs, "sgdet")["R@50"]) == (0.5, 1)


def test_a_repeated_prediction_costs_precision():
    assert score([(scene([(0, 0, 1)]), scene([(0, 0, 1)] * 2))])["precision"] == 0.5


@pytest.mark.parametrize("right_edge, task, recall", [(4, "sgdet", 1), (3.9, "sgdet", 0), (1, "phrase", 1)])
def test_overlap_counts_both_end_pixels(right_edge, task, recall):
    predicted = scene([(0, 0, 1)], boxes=[[0, 0, right_edge, 9], *BOXES[1:]])
    assert score([(scene([(0, 0, 1)]), predicted)], task)["R@50"] == recall


@given(seed=st.integers(0, 999), task=st.sampled_from(list(TASKS)))
def test_the_truth_in_any_order_scores_one(seed, task):
    rng = np.random.default_rng(seed)
    _, truth = generate_scene(rng, "")
    order = rng.permutation(len(truth.boxes))
    relations = rng.permutation(truth.relations)
    relations[:, [0, 2]] = order.argsort()[relations[:, [0, 2]]]
    shuffled = replace(truth, boxes=truth.boxes[order], labels=truth.labels[order], relations=relations)
    metrics = score([(truth, shuffled), (scene([(0, 0, 1)]),) * 2], task)
    assert [metrics["R@50"], metrics["F1"]] == pytest.approx([1, 1])
    assert box_metrics([truth], [shuffled], "abc")["coco/bbox_mAP"] == pytest.approx(1)


def test_box_metrics_with_misses_crowds_and_nothing():
    truth, first = scene([], labels=[0, 0, 0]), np.array([True, False, False])
    assert box_metrics([truth], [truth.keep_boxes(first)], "a")["coco/bbox_mAP"] == pytest.approx(34 / 101)
    assert box_metrics([replace(truth, crowd=~first)], [truth.keep_boxes(first)], "a")["coco/bbox_mAP"] > 0.999
    assert box_metrics([truth], [truth.keep_boxes(first & False)], "a")["coco/bbox_mAP"] == 0
