from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from mmrel.models import BaseRelationHead, DRNetHead, PairLogits
from mmrel.models.relation_heads import Relater
from mmrel.structures import Detections, ImageBatch
from tests import formulas
from tests.helpers import random_boxes, sample_of

SIZES = dict(num_classes=3, feat_channels=0, map_channels=0)
PAIRING = dict(max_boxes=100, score_thr=0.05)
IMAGES = ImageBatch(torch.tensor([[100.0, 100]]), torch.zeros(1, 0, 1, 1), torch.zeros(1, 0, 1, 1), 1)


def detections(boxes, labels=None, scores=None):
    boxes = torch.as_tensor(boxes, dtype=torch.float32)
    labels = torch.randint(3, (len(boxes),)) if labels is None else torch.tensor(labels)
    scores = torch.ones(len(boxes)) if scores is None else torch.tensor(scores)
    return Detections.from_labels(boxes, scores, labels, torch.zeros_like(labels), boxes[:, :0], 3)


def head_with_rivals(**options):
    head = DRNetHead(layout=dict(type="BoxLayout"), rivals=True, num_predicates=2, **options, **SIZES)
    return formulas.randomised(head, 0.2).float()


def test_a_pair_has_the_same_rivals_in_training_as_at_test_time():
    head, found, seen = head_with_rivals(train_pairs=2), detections(random_boxes(9)), []
    head.register_forward_hook(lambda _, inputs, logits: seen.append((inputs[0], logits.related)))
    relater = Relater(None, head, PAIRING)
    relater.head_loss(found, IMAGES, [sample_of(found.boxes, found.labels, [(0, 1, 2)])])
    relater(found, IMAGES, labels_known=True)

    (sampled, in_training), (every, at_test_time) = seen
    assert (len(sampled), len(every)) == (3, 72)
    rows = torch.searchsorted(every.subjects * 9 + every.objects, sampled.subjects * 9 + sampled.objects)
    torch.testing.assert_close(in_training, at_test_time[rows])


def test_what_else_is_asked_does_not_change_a_pairs_score():
    relater, found = Relater(None, head_with_rivals(), PAIRING), detections(random_boxes(6))
    asked = torch.tensor([[4, 4, 1], [2, 0, 2]])
    among_others = relater(found, IMAGES, True, asked)
    assert torch.equal(torch.stack([among_others.pairs.subjects, among_others.pairs.objects]), asked)
    torch.testing.assert_close(relater(found, IMAGES, True, asked[:, :1]).scores, among_others.scores[:1])


class AllIsClassTwo(BaseRelationHead):
    def forward(self, pairs):
        ends = torch.tensor([0.1, 0.1, 0.7, 0.1]).log().expand(len(pairs), 4)
        return PairLogits(torch.zeros(len(pairs), 1), ends, ends)


def test_a_head_may_change_classes_that_were_not_given_but_makes_no_duplicates():
    boxes = [[0, 0, 20, 20], [50, 50, 70, 70], [51, 50, 70, 70], [80, 0, 99, 9]]
    found = detections(boxes, labels=[0, 1, 0, 1], scores=[0.9, 0.8, 0.6, 0.01])
    relater = Relater(None, AllIsClassTwo(num_predicates=1, relabel=True, **SIZES), PAIRING)
    after, triplets = relater.predict(found, IMAGES)
    assert after.labels.tolist() == [2, 2, 0, 1]  # The third is a duplicate, and the last too weak to be paired.
    assert after.scores.tolist() == pytest.approx([0.7, 0.7, 0.6, 0.01])
    assert triplets.scores.tolist() == pytest.approx([0.5 * 0.7 * 0.7] * 2 + [0.5 * 0.7 * 0.1] * 4)

    assert torch.equal(relater.predict(found, IMAGES, boxes_given=True, labels_given=True)[0].labels, found.labels)
    relater.head.relabel = False
    assert torch.equal(relater.predict(found, IMAGES)[0].labels, found.labels)


class FewPairsTakeAll(BaseRelationHead):
    def forward(self, pairs):
        of_pair = -(pairs.subjects * 20 + pairs.objects) / 30
        return PairLogits(of_pair[:, None] + 1e-4 * torch.arange(self.num_predicates))


@given(count=st.integers(0, 14))
def test_scoring_lifts_the_limits_for_display_and_keeps_the_hundred_best_pairs(count):
    head = FewPairsTakeAll(num_predicates=70, distinct=3, max_per_img=6, score_thr=0.12, **SIZES)
    relater, found = Relater(None, head, PAIRING), detections(random_boxes(count))
    assert len(relater.predict(found, IMAGES)[1]) <= 6

    scored = relater.predict(found, IMAGES, all_triplets=True)[1]
    best_pairs = [(s, o) for s in range(count) for o in range(count) if s != o][:100]
    assert list(dict.fromkeys(zip(scored.subjects.tolist(), scored.objects.tolist()))) == best_pairs
    assert len(scored) >= min(1000, 70 * len(best_pairs))
    assert torch.equal(scored.scores, scored.scores.sort(descending=True).values)


def test_a_class_map_translates_for_the_head_alone():
    head, found = head_with_rivals(), detections(random_boxes(4), labels=[0, 1, 2, 0])
    mapped = Relater(None, head, PAIRING, dict(known=3, labels=[2, 0, 1]))
    after, triplets = mapped.predict(found, IMAGES)
    labels = torch.tensor([2, 0, 1, 2])
    in_own_terms = replace(found, labels=labels, probs=F.one_hot(labels, 4).float())
    expected = Relater(None, head, PAIRING).predict(in_own_terms, IMAGES, labels_given=True)[1]
    assert torch.equal(after.labels, found.labels)
    torch.testing.assert_close(triplets.scores, expected.scores)


@pytest.mark.parametrize("head_labels, expected", [([1, 2, 0], 1), ([1, 2, 3], 0)])
def test_a_borrowed_detectors_class_is_changed_only_if_both_have_the_same_classes(head_labels, expected):
    head = AllIsClassTwo(num_predicates=1, relabel=True, **SIZES)
    relater = Relater(None, head, PAIRING, class_map=dict(known=3, labels=head_labels))
    found, _ = relater.predict(detections([[0, 0, 20, 20], [50, 50, 70, 70]], labels=[0, 0]), IMAGES)
    assert found.labels.tolist() == [expected] * 2
