from dataclasses import replace

import torch
from hypothesis import given
from hypothesis import strategies as st

from mmrel.models import LearnedNMS
from mmrel.models.post_processors.class_lists import class_lists
from mmrel.models.post_processors.targets import list_targets
from mmrel.structures import Detections
from tests import formulas
from tests.helpers import random_boxes, sample_of


def small_nms(num_candidates=7, **options):
    rescorer = dict(type="RankRescorer", channels=8, key_channels=16, num_heads=2, num_candidates=num_candidates)
    return formulas.randomised(LearnedNMS(6, 2, rescorer, **dict(candidate_thr=0) | options), std=0.1).eval()


def scene(num_objects=3, num_regions=10, num_classes=2):
    """Candidates scattered around a few objects."""
    truths = random_boxes(num_objects).double()
    boxes = truths[torch.randint(num_objects, (num_regions,))] + torch.rand(num_regions, 4).double() * 2 - 1
    probs = torch.randn(num_regions, num_classes + 1).double().softmax(1).requires_grad_()
    feats = torch.randn(num_regions, 6).double().requires_grad_()
    found = Detections.from_regions(boxes[:, None], probs, torch.zeros(num_regions, dtype=torch.long), feats, 0.0)
    sample = sample_of(truths, torch.randint(num_classes, (num_objects,)))
    sample.gt_instances.bboxes, sample.ignored_instances.bboxes = truths, truths[:0]
    return found, sample


def best_of_class(found, label, count=7, min_score=0.0):
    rows = [i for i in range(len(found)) if found.labels[i] == label and found.scores[i] > min_score]
    return found[torch.tensor(sorted(rows, key=lambda i: -found.scores[i])[:count], dtype=torch.long)]


def test_has_the_published_number_of_parameters():
    assert sum(p.numel() for p in LearnedNMS(rescorer=dict(type="RankRescorer")).parameters()) == 544_789


@given(seed=st.integers(0, 999), min_score=st.sampled_from([0.0, 0.25]), num_classes=st.sampled_from([2, 9]))
def test_loss_and_targets_match_the_formula(seed, min_score, num_classes):
    """Nine classes are enough for the geometry to be computed once and looked up."""
    torch.manual_seed(seed)
    module, (found, sample) = small_nms(candidate_thr=min_score).train(), scene(num_classes=num_classes)
    expected = 0
    for label in range(num_classes):
        best = best_of_class(found, label, min_score=min_score)
        if not len(best):
            continue
        truths = sample.gt_instances.bboxes[sample.gt_instances.labels == label].tolist()
        final = best.scores[:, None] * formulas.duplicate_scores(module.rescorer, best.feats[best.regions], best.boxes)
        for t, threshold in enumerate((0.5, 0.6, 0.7, 0.8, 0.9)):
            for score, positive in zip(final[:, t], formulas.duplicate_targets(best.boxes.tolist(), truths, threshold)):
                expected += -4 * (score + 1e-8).log() if positive else -(1 - score + 1e-8).log()
    inputs = [found.feats, found.probs, *module.parameters()]
    loss = module.loss(found, [sample])["loss_nms"]
    formulas.assert_same_with_gradients(loss, expected / (7 * 5), inputs, rtol=1e-5, atol=1e-7)


def test_final_scores_are_s0_times_the_mean_of_s1():
    module, (found, _) = small_nms(max_per_img=9), scene()
    expected = []
    for best in (best_of_class(found, label) for label in range(2)):
        scores = best.scores * formulas.duplicate_scores(module.rescorer, best.feats[best.regions], best.boxes).mean(1)
        expected += zip(scores.tolist(), best.labels.tolist(), best.regions.tolist())
    scores, labels, regions = zip(*sorted(expected, reverse=True)[:9])
    kept = module.predict(found)
    torch.testing.assert_close(kept.scores.tolist(), list(scores), rtol=1e-6, atol=0)
    assert kept.labels.tolist() == list(labels) and torch.equal(kept.feats[kept.regions], found.feats[list(regions)])


def test_a_batch_equals_its_images_one_by_one():
    module = small_nms()
    found, samples = zip(scene(num_regions=4), scene(num_objects=5))
    batch = Detections.batch(found)
    torch.testing.assert_close(module.predict(batch).scores, torch.cat([module.predict(one).scores for one in found]))
    singly = [module.loss(one, [sample])["loss_nms"] for one, sample in zip(found, samples)]
    torch.testing.assert_close(module.loss(batch, samples)["loss_nms"], sum(singly) / 2)


def test_weak_classes_are_skipped_at_test_time():
    found, _ = scene()
    found = replace(found, scores=torch.where(found.labels == 0, 0.009, found.scores))
    assert set(small_nms(score_thr=0).predict(found).labels.tolist()) == {1}


def test_ignored_regions_give_no_loss_but_objects_inside_them_do():
    boxes = torch.tensor([[10.0, 10, 20, 20], [30, 30, 40, 40], [70, 70, 80, 80]])
    zeros = torch.zeros(3, dtype=torch.long)
    found = Detections.from_labels(boxes, torch.tensor([0.9, 0.8, 0.7]), zeros, zeros, torch.zeros(3, 6), 1)
    sample = sample_of(boxes[:1], ignored=[[0, 0, 50, 50]])
    positive, counted, *_ = list_targets(found, class_lists(found, 7), [sample], [0.5])
    assert counted.tolist() == [[True, False, True]]
    assert positive[0, :, 0].tolist() == [True, False, False]


def test_lists_of_very_different_lengths_give_what_each_gives_alone():
    module = small_nms(90, max_per_img=999, score_thr=0)
    labels = torch.tensor([0] * 5 + [1] * 90 + [2] * 40 + [3] * 60)
    boxes, scores, feats = random_boxes(195).double(), torch.rand(195).double() / 2 + 0.1, torch.randn(195, 6).double()
    found = Detections.from_labels(boxes, scores, labels, labels * 0, feats, 4)
    lists = class_lists(found, 90)
    assert [lists.rows[where].shape for where, _ in lists.by_length(lambda _: 9)] == [(2, 90), (1, 40), (1, 5)]
    alone = torch.cat([module.predict(found[labels == label]).scores for label in range(4)])
    torch.testing.assert_close(module.predict(found).scores, alone.sort(descending=True).values)


def test_under_autocast_the_logits_keep_all_their_digits():
    module, (found, _) = small_nms().float().rescorer, scene()
    found = replace(found, boxes=found.boxes.float(), scores=found.scores.float(), feats=found.feats.float())
    lists = class_lists(found, 7)
    with torch.autocast("cpu", torch.bfloat16):
        logits = module(found, lists)
    torch.testing.assert_close(logits, module(found, lists), atol=0.02, rtol=0)
    assert (logits != logits.bfloat16()).float().mean() > 0.9
