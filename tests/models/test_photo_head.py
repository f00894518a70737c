import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.registry import MODELS

from mmrel.engine.configs import load_config, with_label_counts
from mmrel.models import PairLogits
from mmrel.models.relation_heads import Relater
from mmrel.models.relation_heads.base import ScoredPairs
from mmrel.ops.salience import box_salience
from mmrel.structures import Detections, ImageBatch, Pairs
from mmrel.structures.pairs import all_pairs
from tests.helpers import random_boxes, sample_of

PREDICATES = ["ride", "sit on", "hold", "throw", "catch", "on", "next to"]
LARGE = [20, 20, 80, 80]  # Its salience is 1.


@pytest.fixture(scope="module")
def head():
    """As the shipped model's config has it, for three classes."""
    model = with_label_counts(load_config("drnet-photos_boxes").model, "abc", PREDICATES)
    return MODELS.build(dict(model.relation_head, score_thr=1e-6, num_classes=3, feat_channels=0, map_channels=0))


def detections(boxes, labels=None, scores=None, images=None):
    boxes = torch.as_tensor(boxes, dtype=torch.float32)
    zeros = [0] * len(boxes)
    labels, images = (torch.tensor(values or zeros, dtype=torch.long) for values in (labels, images))
    scores = torch.ones(len(boxes)) if scores is None else torch.tensor(scores)
    return Detections.from_labels(boxes, scores, labels, images, boxes[:, :0], 3)


def image_batch(count=1):
    nothing = torch.zeros(count, 0, 1, 1)
    return ImageBatch(torch.full((count, 2), 100.0), nothing, nothing, 1)


def pairs_of(found, num_images=1):
    return Pairs(found, *all_pairs(found.images), *image_batch(num_images))


def as_dict(triplets):
    columns = (triplets[key].tolist() for key in ("subjects", "labels", "objects", "scores"))
    return {(s, PREDICATES[p], o): score for s, p, o, score in zip(*columns)}


def shown(head, boxes, triplets, all_triplets=False):
    """What the head returns if it gives these scores to these triplets, and 0 to all others."""
    pairs = pairs_of(detections(boxes))
    ends = zip(pairs.subjects.tolist(), pairs.objects.tolist())
    scores = torch.tensor([[triplets.get((s, name, o), 0.0) for name in PREDICATES] for s, o in ends])
    return as_dict(head.select(ScoredPairs(pairs, scores), all_triplets))


@pytest.mark.parametrize(
    ("winners", "losers"),
    [
        ({(0, "ride", 1): 0.9, (0, "sit on", 1): 0.6}, {(0, "ride", 2): 0.8, (0, "sit on", 2): 0.7, (0, "on", 3): 0.6}),
        ({(0, "ride", 2): 0.9, (1, "ride", 2): 0.8}, {}),  # A horse can carry two.
        ({(0, "hold", 3): 0.9, (0, "hold", 2): 0.5}, {(1, "hold", 3): 0.8, (2, "catch", 3): 0.7}),
        ({(0, "catch", 1): 0.5, (0, "hold", 1): 0.4}, {(0, "throw", 1): 0.45}),
        ({(0, "hold", 1): 0.4}, {(1, "next to", 0): 0.9}),
        ({(0, "on", 1): 0.8}, {(0, "next to", 1): 0.7, (1, "next to", 0): 0.75}),
    ],
)
def test_rivals_compete(head, winners, losers):
    assert shown(head, [LARGE] * 4, winners | losers).keys() == winners.keys()


def test_large_central_actions_come_first_and_scoring_sees_the_plain_scores(head):
    boxes = [LARGE, [48, 48, 52, 52], [0, 0, 10, 10], [5, 5, 9, 9], LARGE, LARGE]
    triplets = {(0, "catch", 1): 0.7, (2, "hold", 3): 0.8, (4, "next to", 5): 0.8}
    ranked = shown(head, boxes, triplets)
    assert next(iter(ranked)) == (0, "catch", 1) and ranked[0, "catch", 1] == pytest.approx(0.7)
    plain = shown(head, boxes, triplets, all_triplets=True)
    assert {key: plain[key] for key in triplets} == pytest.approx(triplets)


def test_the_boxes_scores_count_as_their_geometric_mean(head):
    pairs = pairs_of(detections([LARGE] * 3, scores=[0.9, 0.4, 0.0]))
    scores = torch.zeros(6, len(PREDICATES))
    scores[0, PREDICATES.index("ride")] = 0.8 * 0.9 * 0.4  # As the head gives it.
    assert as_dict(head.select(ScoredPairs(pairs, scores))) == pytest.approx({(0, "ride", 1): 0.8 * 0.6})


def test_salience_grows_with_size_up_to_a_limit_and_falls_towards_the_corners():
    boxes = torch.tensor([[0.0, 0, 200, 100], [70, 35, 130, 65], [85, 42.5, 115, 57.5], [0, 0, 30, 15], [9, 9, 9, 9]])
    expected = [1, 1, 0.5, 0.5 * (1 - 0.5 * 0.85**2), 0]
    assert box_salience(boxes, torch.tensor([[200.0, 100]])).tolist() == pytest.approx(expected, abs=1e-6)


@given(counts=st.tuples(st.integers(0, 18), st.integers(0, 6)), seed=st.integers(0, 99))
def test_a_batch_is_ranked_as_its_images_are_and_no_one_has_two_mounts(head, counts, seed):
    torch.manual_seed(seed)
    singles = [detections(random_boxes(count)) for count in counts]
    scores = [torch.rand(count * max(count - 1, 0), len(PREDICATES)) for count in counts]
    together = as_dict(head.select(ScoredPairs(pairs_of(Detections.batch(singles), 2), torch.cat(scores))))
    expected = {}
    for found, own_scores, first in zip(singles, scores, (0, counts[0])):
        alone = as_dict(head.select(ScoredPairs(pairs_of(found), own_scores)))
        expected |= {(s + first, name, o + first): score for (s, name, o), score in alone.items()}
    assert together == pytest.approx(expected)
    mounts = {(s, o) for s, name, o in together if name in ("ride", "sit on", "on")}
    assert len(mounts) == len({s for s, _ in mounts})


def test_a_missing_predicate_is_a_negative_only_where_it_would_have_been_annotated(head, monkeypatch):
    """The first image is like V-COCO's, the second like VRD's. In both, box 0 has a relation to box 1."""
    ride, on = PREDICATES.index("ride"), PREDICATES.index("on")
    samples = [sample_of([LARGE, [0, 0, 9, 9]], [0, 1], [(0, label, 1)]) for label in (ride, on)]
    found = detections([LARGE, [0, 0, 9, 9]] * 2, labels=[0, 1, 0, 1], images=[0, 0, 1, 1])
    logits = torch.zeros(4, len(PREDICATES), requires_grad=True)  # A row for each subject.
    monkeypatch.setattr(head, "forward", lambda pairs: PairLogits(logits[pairs.subjects], related=torch.zeros(4)))
    rare_action = [0, PREDICATES.index("hold"), 1]
    head.count(torch.tensor([[0, ride, 1], [0, on, 1]] * 6 + [rare_action]))
    (loss,) = Relater(None, head, {}).head_loss(found, image_batch(2), samples).values()
    loss.backward()

    wanted = ["+----..", "-----..", ".----+-", "-------"]
    assert ["".join("+.-"[int(sign) + 1] for sign in row) for row in logits.grad.sign()] == wanted
    positives, negatives = ("".join(wanted).count(sign) for sign in "+-")
    present = torch.tensor(0.5 * 0.5)
    assert loss.item() == pytest.approx(-(positives * present.log() + negatives * (1 - present).log()).item() / 4)


def test_duplicate_detections_are_merged_but_not_given_boxes_and_not_in_scoring(head):
    boxes, scores = [LARGE, [21, 20, 81, 80], LARGE, [50, 20, 99, 80], LARGE], [0.8, 0.9, 0.7, 0.6, 0.5]
    found = detections(boxes, labels=[0, 0, 1, 0, 0], scores=scores, images=[0, 0, 0, 0, 1])
    relater = Relater(None, head, dict(max_boxes=9, score_thr=0, merge_iou=0.6))
    merged, triplets = relater.predict(found, image_batch(2))
    assert merged.scores.tolist() == pytest.approx(scores[1:])
    assert {*triplets.subjects.tolist(), *triplets.objects.tolist()} == {0, 1, 2}
    for mode in ("boxes_given", "all_triplets"):
        assert len(relater.predict(found, image_batch(2), **{mode: True})[0]) == 5
