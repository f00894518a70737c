import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_iou

from mmrel.errors import MMRelError
from mmrel.models import LearnedNMS
from mmrel.ops import neighbours
from mmrel.structures import Detections
from tests import formulas
from tests.helpers import random_boxes, sample_of


def scattered(objects, labels, each=5, noise=1.5):
    """Candidates around each object."""
    boxes = objects.repeat_interleave(each, 0) + noise * torch.randn(each * len(objects), 4).clamp(-2, 2)
    return boxes, 0.1 + 0.85 * torch.rand(len(boxes)), labels.repeat_interleave(each)


def lattice(count):
    corners = torch.cartesian_prod(*[torch.arange(math.ceil(count**0.5)) * 30.0] * 2)[:count]
    return torch.cat([corners, corners + 20], dim=1)


def scene(count=4):
    objects, labels = random_boxes(count) + torch.tensor([0, 0, 15, 15]), torch.randint(3, (count,))
    boxes, scores, classes = (x.double() if x.is_floating_point() else x for x in scattered(objects, labels))
    sample = sample_of(objects, labels)
    sample.gt_instances.bboxes, sample.ignored_instances.bboxes = objects.double(), objects[:0].double()
    return Detections.from_labels(boxes, scores, classes, classes * 0, torch.randn(len(boxes), 6).double(), 3), sample


def test_untrained_it_is_gaussian_soft_nms():
    boxes = torch.tensor([[0.0, 0, 10, 10], [5, 0, 15, 10], [50, 50, 60, 60]])
    kept, scores, _, rows = LearnedNMS(0, 1).eval()(boxes, torch.tensor([0.9, 0.8, 0.7]), torch.zeros(3))
    assert rows.tolist() == [0, 2, 1] and torch.equal(kept, boxes[rows])
    assert scores.tolist() == pytest.approx([0.9, 0.7, 0.8 * math.exp(-1.05 * (1 / 3) ** 2 / 0.4)])


def test_untrained_boxes_vote_by_score_and_overlap():
    boxes, scores = torch.tensor([[0.0, 0, 10, 10], [2, 0, 12, 10]]), torch.tensor([0.9, 0.3])
    weights = scores * torch.tensor([3, 3 * formulas.iou(*boxes.tolist())]).exp()
    torch.testing.assert_close(LearnedNMS(0, 1).eval()(boxes, scores, [0, 0])[0][0], weights @ boxes / weights.sum())


def test_a_near_copy_stays_as_a_second_guess_with_a_low_score():
    boxes = torch.tensor([[0.0, 0, 100, 100], [3, 0, 103, 100]])
    kept, scores, _, rows = LearnedNMS(0, 1).eval()(boxes, [0.9, 0.8], [0, 0])
    assert rows.tolist() == [0, 1] and scores[1] < 0.15 and 0 < kept[0, 0] < 3 < kept[1, 0]


def test_it_learns_that_a_class_occurs_only_beside_another():
    def example(with_court):
        return lattice(2), 0.5 + 0.3 * torch.rand(2), torch.tensor([0, 1 if with_court else 2])

    module = LearnedNMS(0, 3)
    optimiser = torch.optim.AdamW(module.parameters(), 1e-2)
    for step in range(60):
        boxes, scores, labels = example(real := step % 2)
        sample = sample_of(boxes[1 - real :], labels[1 - real :])
        optimiser.zero_grad()
        sum(module.loss(Detections.without_features(boxes, scores, labels), [sample]).values()).backward()
        optimiser.step()
    for real in (False, True):
        _, scores, labels, _ = module.eval()(*example(real))
        assert (0 in labels[scores > 0.3]) == real


@given(seed=st.integers(0, 999))
def test_shuffling_and_moving_the_candidates_only_moves_the_result(seed):
    torch.manual_seed(seed)
    module, (found, _) = formulas.randomised(LearnedNMS(6, 3)).eval(), scene()
    moved = replace(found, boxes=found.boxes + 37)[torch.randperm(len(found))]
    first, second = module.predict(found), module.predict(moved)
    torch.testing.assert_close((second.boxes - 37, second.scores), (first.boxes, first.scores))


def test_a_batch_equals_its_images_one_by_one():
    module = formulas.randomised(LearnedNMS(6, 3)).eval()
    found, samples = zip(scene(2), scene(6))
    batch = Detections.batch(found)
    torch.testing.assert_close(module.predict(batch).boxes, torch.cat([module.predict(one).boxes for one in found]))
    singly = [module.loss(one, [sample]) for one, sample in zip(found, samples)]
    for name, loss in module.loss(batch, samples).items():
        torch.testing.assert_close(loss, (2 * singly[0][name] + 6 * singly[1][name]) / 8)


@given(seed=st.integers(0, 999), block=st.sampled_from([7, 512]))
def test_neighbours_are_those_of_a_full_search(seed, block):
    torch.manual_seed(seed)
    boxes, scores = random_boxes(80, size=60).double(), torch.rand(80).double()
    labels, images = torch.randint(2, (80,)), 2 * torch.randint(2, (80,)).sort().values
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbours, "_BLOCK", block)
        found = neighbours.strongest_neighbours(boxes, scores, labels, images, 3).tolist()
    for i, overlaps in enumerate(box_iou(boxes, boxes).tolist()):
        others = [j for j in range(80) if j != i and images[j] == images[i] and overlaps[j] > 0.2]
        others.sort(key=lambda j: -(overlaps[j] ** 2) * scores[j] ** 0.5 * (1 if labels[j] == labels[i] else 0.3))
        assert found[i] == [i, *others, i, i][:3]


@pytest.mark.parametrize("num_classes", [1, 1200])
def test_each_of_1500_objects_keeps_a_box(num_classes):
    objects, labels = lattice(1500), torch.arange(1500) % num_classes
    boxes, scores, classes = scattered(objects, labels, each=9, noise=0.8)
    scores = scores * torch.linspace(0.2, 1, len(scores))  # The strong objects' duplicates outscore the weak objects.
    kept, _, kept_labels, _ = LearnedNMS(0, num_classes, max_per_img=2300).eval()(boxes, scores, classes)
    assert (box_iou(objects, kept) * (labels[:, None] == kept_labels)).amax(1).min() > 0.6


def test_it_learns_that_look_alikes_suppress_each_other_while_a_rider_keeps_the_horse():
    def example():
        """Each of four places has a cat or a dog, which the detector confuses, or a rider on a horse."""
        boxes, scores, labels, true = [], [], [], []
        for place, kind in zip(lattice(4), torch.randint(3, (4,)).tolist()):
            boxes += [place, place + torch.rand(4)]
            scores += sorted((0.5 + 0.4 * torch.rand(2)).tolist(), reverse=True)
            labels += [[0, 1], [1, 0], [2, 3]][kind]
            true += [True, kind == 2]
        return torch.stack(boxes), torch.tensor(scores), torch.tensor(labels), torch.tensor(true)

    module = LearnedNMS(0, 4)
    optimiser = torch.optim.AdamW(module.parameters(), 1e-2)
    for _ in range(80):
        *candidates, true = example()
        sample = sample_of(candidates[0][true], candidates[2][true])
        optimiser.zero_grad()
        sum(module.loss(Detections.without_features(*candidates), [sample]).values()).backward()
        optimiser.step()
    for *candidates, true in (example() for _ in range(10)):
        _, scores, _, rows = module.eval()(*candidates)
        assert sorted(rows[scores > 0.3].tolist()) == true.nonzero()[:, 0].tolist()


def test_classes_can_be_kept_apart():
    module = LearnedNMS(0, 2, dict(across_classes=False)).eval()
    assert module([[0, 0, 9, 9]] * 2, [0.9, 0.8], [0, 1])[1].tolist() == pytest.approx([0.9, 0.8])


def test_no_candidates_give_no_detections():
    assert [len(x) for x in LearnedNMS(6, 3).eval()(torch.zeros(0, 4), [], [])] == [0] * 4


@pytest.mark.parametrize(
    "boxes, scores, labels, cause",
    [
        ([[[0, 0, 9, 9]]], [0.5], [0], "one image's"),
        ([[20, 20, 9, 9]], [0.5], [0], "end before they start"),
        ([[0, 0, 9, 9]], [2.5], [0], "logits"),
        ([[0, 0, 9, 9]], [0.5], [3], "0 to 2"),
    ],
)
def test_wrong_input_is_named(boxes, scores, labels, cause):
    with pytest.raises(MMRelError, match=cause):
        LearnedNMS(0, 3)(boxes, scores, labels)
