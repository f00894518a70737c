from dataclasses import replace
from itertools import permutations

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.structures.bbox import bbox_overlaps
from torch.nn import functional as F

from mmrel.errors import MMRelError
from mmrel.models import DRNetHead, PairFilter
from mmrel.models.relation_heads import DualMasks
from mmrel.models.relation_heads.inference_units import ExactCRF, ReleaseUnits
from mmrel.models.relation_heads.targets import pair_targets, sample_pairs
from mmrel.ops.pair_layout import union_boxes
from mmrel.ops.surroundings import surroundings
from mmrel.structures import Pairs
from mmrel.structures.pairs import all_pairs
from tests import formulas
from tests.helpers import pairs_of, random_boxes, sample_of

SIZES = dict(num_classes=3, num_predicates=4, feat_channels=5, map_channels=6)


def triplets_of(head, pairs, labels_known):
    return head.select(head.score(pairs, labels_known))


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("activation", ["softmax", "sigmoid"])
def test_units_match_the_papers_equations(shared, activation):
    options = dict(units=dict(type="InferenceUnits", shared=shared), unary="appearance", activation=activation)
    head = formulas.randomised(DRNetHead(layout=dict(type="BoxLayout"), **options, **SIZES), std=0.3)
    pairs = pairs_of(random_boxes(3), dtype=torch.float64)
    found = pairs.detections
    found.feats.requires_grad_()
    x_r = head.compress_cues(pairs := head.prepare(pairs))

    def sigma(x):
        return x.softmax(0)

    sigma_r = sigma if activation == "softmax" else torch.sigmoid
    expected = []
    for x, s, o in zip(x_r, pairs.subjects, pairs.objects):
        q_s, q_r, q_o = found.probs[s], sigma_r(head.w_r(x)), found.probs[o]
        for unit in [0, 0, 0] if shared else range(3):
            w_sr, w_so, w_ro = head.units.w_sr[unit], head.units.w_so[unit], head.units.w_ro[unit]
            q_s, q_r, q_o = (
                sigma(head.w_a(found.feats[s]) + w_sr @ q_r + w_so @ q_o),
                sigma_r(head.w_r(x) + w_sr.T @ q_s + w_ro @ q_o),
                sigma(head.w_a(found.feats[o]) + w_ro.T @ q_r + w_so.T @ q_s),
            )
        expected.append(torch.cat([q_s, q_r, q_o]))
    logits = head(pairs)
    predicates = (
        logits.predicates if logits.related is None else torch.column_stack([logits.predicates, logits.related])
    )
    actual = torch.cat([logits.subjects.softmax(1), head.activate(predicates), logits.objects.softmax(1)], dim=1)
    formulas.assert_same_with_gradients(actual, torch.stack(expected), [found.feats, *head.parameters()])


def test_the_crf_gives_the_marginals_of_the_joint_distribution():
    crf, unary = formulas.randomised(ExactCRF(4, 3), std=1), [torch.randn(2, n, dtype=torch.float64) for n in (4, 3, 4)]
    energy = unary[0][:, :, None, None] + unary[1][:, None, :, None] + unary[2][:, None, None]
    joint = (
        (energy + crf.w_sr[0][:, :, None] + crf.w_so[0][:, None] + crf.w_ro[0]).flatten(1).softmax(1).view_as(energy)
    )
    for logits, others in zip(crf(unary), [(2, 3), (1, 3), (1, 2)]):
        torch.testing.assert_close(logits.softmax(1), joint.sum(others))


@pytest.mark.parametrize(
    "act, function", [("relu", torch.relu), ("softmax", lambda x: x.softmax(0)), (None, torch.clone)]
)
def test_release_units_match_the_releases_recurrence(act, function):
    units = formulas.randomised(ReleaseUnits(4, 3, shared=act != "softmax", act=act), std=0.5)
    s, o, x = *torch.eye(4, dtype=torch.float64)[[2, 0]], torch.randn(3, dtype=torch.float64)
    q = function(x)
    for unit in range(8) if act == "softmax" else [0] * 8:
        q = function(logits := units.a[unit].T @ s + units.b[unit].T @ o + units.r[unit].T @ q)
    torch.testing.assert_close(units(x[None], torch.tensor([2]), torch.tensor([0]))[0], logits)


def test_rare_boost_divides_out_the_predicates_frequency():
    head = DRNetHead(layout=dict(type="BoxLayout"), activation="softmax", **SIZES)
    head.count(torch.tensor([[0, 0, 0]] * 8 + [[0, 1, 0]] * 2 + [[0, 2, 0]]))
    plain = head.score(pairs := pairs_of(random_boxes(3)), True).scores
    head.rare_boost = 1
    ratios = head.score(pairs, True).scores / plain
    torch.testing.assert_close(ratios / ratios[:, :1], torch.tensor([1.0, 4, 8, 8]).expand(6, 4))


@given(count=st.integers(0, 9), per_box=st.integers(1, 3))
def test_distinct_triplets_hold_the_best_and_no_pair_twice(count, per_box):
    head, pairs = DRNetHead(layout=dict(type="BoxLayout"), **SIZES), pairs_of(random_boxes(count))
    everything, head.distinct = triplets_of(head, pairs, True), per_box
    triplets = triplets_of(head, pairs, True)
    ends = torch.stack([triplets.subjects, triplets.objects], dim=1)
    assert len(set(map(frozenset, ends.tolist()))) == len(ends) and (ends.flatten().bincount() <= per_box).all()
    assert torch.equal(triplets.scores[:1], everything.scores[:1])


@given(count=st.integers(2, 7))
def test_surroundings_count_what_they_say(count):
    boxes, weights = torch.cat([random_boxes(count), torch.tensor([[0.0, 0, 70, 99]])]), torch.rand(count + 1)
    padded = surroundings(F.pad(boxes, (0, 0, 0, 2))[None], F.pad(weights, (0, 2))[None])[0].expm1()
    holds, centres = bbox_overlaps(boxes, boxes, "iof").fill_diagonal_(0) > 0.8, (boxes[:, :2] + boxes[:, 2:]) / 2
    for i, j in permutations(range(count + 1), 2):
        others = weights.index_fill(0, torch.tensor([i, j]), 0)
        union = union_boxes(boxes[[i]], boxes[[j]], 0)[0]
        between = ((centres >= union[:2]) & (centres <= union[2:])).all(1) & ~holds[i] & ~holds[j]
        expected = [others @ between.float(), others @ (holds[i] & holds[j]).float(), weights @ holds[:, i].float()]
        torch.testing.assert_close(padded[i, j, [2, 3, 6]], torch.stack(expected), atol=1e-4, rtol=0)


def test_a_batch_gives_what_its_images_give_alone():
    cues = dict(layout=dict(type="BoxLayout"), context=dict(type="ObjectContext"), rivals=True, count_rounds=2)
    head = formulas.randomised(DRNetHead(**cues, **SIZES))
    pairs = pairs_of(random_boxes(7), images=[0, 0, 0, 1, 1, 1, 1], dtype=torch.float64)
    first = Pairs(pairs.detections[torch.arange(3)], *all_pairs(torch.zeros(3)), pairs.image_sizes[:1], None, None, 8)
    torch.testing.assert_close(head.score(pairs, False).scores[:6], head.score(first, False).scores)


def test_more_boxes_than_can_be_paired_are_refused():
    with pytest.raises(MMRelError, match="1,001 boxes"):
        all_pairs(torch.zeros(1001, dtype=torch.long))


def test_the_papers_spatial_module_has_its_published_layers():
    expected = (2 * 25 + 1) * 96 + (96 * 25 + 1) * 128 + (128 * 64 + 1) * 64
    assert sum(p.numel() for p in DualMasks().parameters()) == expected


@pytest.mark.parametrize("options, power", [({}, 1), (dict(end_power=0.5), 0.5)])
def test_a_triplets_score_is_the_product_of_its_three_probabilities(options, power):
    head = formulas.randomised(DRNetHead(layout=dict(type="BoxLayout"), **options, **SIZES))
    pairs = pairs_of(random_boxes(2), dtype=torch.float64)[:1]
    logits, labels = head(head.prepare(pairs)), pairs.detections.labels
    ends = logits.subjects.softmax(1)[0, labels[0]] * logits.objects.softmax(1)[0, labels[1]]
    triplets = triplets_of(head, pairs, labels_known=False)
    torch.testing.assert_close(
        triplets.scores, ends**power * logits.related.sigmoid() * logits.predicates.sigmoid()[0, triplets.labels]
    )
    assert triplets.scores.tolist() == sorted(triplets.scores.tolist(), reverse=True)


@pytest.mark.parametrize(
    "appearance",
    [
        dict(type="UnionPool"),
        dict(type="UnionCrop", backbone=dict(type="ResNet", depth=18, base_channels=4), backbone_channels=32, size=32),
    ],
)
def test_chunks_do_not_change_the_result(appearance):
    head = DRNetHead(appearance=appearance, spatial=dict(type="DualMasks", channels=(4, 4, 4)), **SIZES)
    head.eval()
    pairs = pairs_of(random_boxes(7), images=[0, 0, 0, 0, 1, 1, 1])
    whole = triplets_of(head, pairs, False)
    head.chunk_size = 5
    torch.testing.assert_close(triplets_of(head, pairs, False).scores, whole.scores)
    assert len(whole) == (4 * 3 + 3 * 2) * 4


def test_targets_follow_overlap_class_and_direction():
    a, b, far = [0, 0, 20, 20], [50, 50, 70, 70], [80, 0, 99, 19]
    truth = sample_of([a, b], [0, 1], [(0, 2, 1), (0, 3, 1), (0, 3, 1)])
    pairs = pairs_of([a, [51, 51, 70, 70], b, far, a, b], labels=[0, 1, 2, 1, 0, 1], images=[0, 0, 0, 0, 1, 1])
    targets = pair_targets(pairs, [truth, sample_of([])], 4)
    ends = list(zip(pairs.subjects.tolist(), pairs.objects.tolist()))
    assert {pair: row for pair, row in zip(ends, targets.predicates.tolist()) if any(row)} == {
        (0, 1): [0, 0, 1, 2],
        (0, 2): [0, 0, 1, 2],
    }
    assert [pair for pair, positive in zip(ends, targets.positive) if positive] == [(0, 1)]
    assert [targets.objects[ends.index((0, other))] for other in (2, 3)] == [1, 3]


@given(count=st.integers(2, 12), limit=st.integers(1, 30))
def test_sampled_pairs_weigh_as_much_as_all(count, limit):
    boxes = torch.arange(count)[:, None] * 10.0 + torch.tensor([0, 0, 8, 8])
    pairs = pairs_of(boxes)
    truth = sample_of(boxes, relations=[(0, 0, other) for other in range(1, count)])
    _, sampled = sample_pairs(pairs, pair_targets(pairs, [truth]), limit)
    related = sampled.predicates.any(1)
    assert sampled.weights[related].sum() == pytest.approx(count - 1)
    assert sampled.weights[~related].sum() == pytest.approx((count - 1) ** 2)


def test_the_filter_learns_a_rule_of_layout_and_keeps_a_bounded_number():
    pair_filter = PairFilter(num_classes=3, score_thr=0.5)
    optimiser = torch.optim.Adam(pair_filter.parameters(), 3e-3)

    def example():
        pairs = pairs_of(random_boxes(12))
        related = pairs.subject_boxes[:, 2] < pairs.object_boxes[:, 0]
        return pairs, replace(pair_targets(pairs, [sample_of([])]), positive=related)

    for _ in range(80):
        optimiser.zero_grad()
        pair_filter.loss(*example())["loss_pair"].backward()
        optimiser.step()
    pairs, targets = example()
    kept = torch.zeros(len(pairs), dtype=torch.bool).index_fill(0, pair_filter.predict(pairs), True)
    assert (kept == targets.positive).float().mean() > 0.9
    pair_filter.max_pairs = 5
    assert targets.positive[pair_filter.predict(pairs)].tolist() == [True] * 5
