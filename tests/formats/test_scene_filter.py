import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Scene
from mmrel.formats.scene_filter import SceneFilter

CLASSES, PREDICATES = ["person", "cell phone", "chair", "nuts, salted"], ["hold", "sit on", "next to"]
SCENE = Scene.of(
    "",
    (9, 9),
    np.zeros((4, 4)),
    labels=[0, 1, 2, 3],
    scores=[0.99, 0.6, 0.9, 0.5],
    relations=[(2, 2, 3), (0, 0, 1), (0, 1, 2)],
    relation_scores=[0.1, 0.5, 0.7],
)


def kept(scene=SCENE, **choices):
    scene = SceneFilter.for_model(CLASSES, PREDICATES, 0.8, 0.3, **choices)(scene)
    return scene.labels.tolist(), [predicate for _, predicate, _ in scene.triplet_names(CLASSES, PREDICATES)]


@pytest.mark.parametrize(
    ("choices", "labels", "predicates"),
    [
        ({}, [0, 1, 2], ["sit on", "hold"]),
        (dict(score_thr=0.05), [0, 1, 2, 3], ["sit on", "hold", "next to"]),
        (dict(box_thr=0.05), [0, 1, 2, 3], ["sit on", "hold"]),
        (dict(box_thr=0.8), [0, 2], ["sit on"]),
        (dict(triplet_thr=0.6), [0, 2], ["sit on"]),
        (dict(score_thr=0.05, triplet_thr=0.6), [0, 1, 2, 3], ["sit on"]),
        (dict(max_triplets=1), [0, 2], ["sit on"]),
        (dict(max_triplets=0), [0, 2], []),
        (dict(max_triplets=1, predicates="hold"), [0, 1, 2], ["hold"]),
        (dict(max_triplets=1, classes=["person", "cell phone"]), [0, 1], ["hold"]),
        (dict(classes=["person, cell phone"]), [0, 1], ["hold"]),
        (dict(classes=["nuts, salted"], score_thr=0), [3], []),
    ],
)
def test_each_choice_keeps_what_it_names(choices, labels, predicates):
    assert kept(**choices) == (labels, predicates)


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        (dict(classes=["phone"]), "--classes: .* 'phone'. Did you mean 'cell phone'"),
        (dict(predicates=["fly"]), "--predicates: .* It has hold, sit on, next to."),
        (dict(classes=[]), "names nothing"),
        (dict(box_thr=80), "--box-thr lies between 0 and 1"),
        (dict(triplet_thr=float("nan")), "--triplet-thr lies between 0 and 1"),
        (dict(max_triplets=-1), "--max-triplets is a whole number"),
    ],
)
def test_a_wrong_choice_is_named(choices, message):
    with pytest.raises(MMRelError, match=message):
        kept(**choices)


@given(seed=st.integers(0, 99), box_thr=st.floats(0, 1), triplet_thr=st.floats(0, 1), limit=st.integers(0, 9))
def test_the_kept_triplets_are_the_best_of_those_that_pass(seed, box_thr, triplet_thr, limit):
    rng = np.random.default_rng(seed)
    relations, box_scores, scores = rng.integers(3, size=(8, 3)), rng.random(4), rng.random(8)
    scene = Scene.of("", (9, 9), np.zeros((4, 4)), range(4), relations, scores=box_scores, relation_scores=scores)
    passing = [
        (score, PREDICATES[predicate])
        for (subject, predicate, target), score in zip(relations, scores)
        if score >= triplet_thr and min(box_scores[subject], box_scores[target]) >= box_thr
    ]
    labels, predicates = kept(scene, box_thr=box_thr, triplet_thr=triplet_thr, max_triplets=limit)
    assert predicates == [name for _, name in sorted(passing, reverse=True)[:limit]]
    assert labels == np.flatnonzero(box_scores >= box_thr).tolist()
