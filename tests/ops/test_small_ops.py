import math

import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from mmrel.ops.linear import linear
from mmrel.ops.pair_layout import dual_masks, layout_features, union_boxes
from mmrel.ops.ranking import best_within
from mmrel.ops.soft_nms import soft_nms
from mmrel.ops.suppression import best_survivors, grouped_nms, suppress
from tests import formulas
from tests.formulas import assert_same_with_gradients, iou
from tests.helpers import random_boxes


def test_masks_round_starts_down_and_ends_up():
    subject, target = torch.tensor([[10.0, 5, 21, 10]]), torch.tensor([[0.0, 0, 64, 32]])
    expected = torch.zeros(1, 2, 32, 32)
    expected[0, 0, 5:10, 5:11] = expected[0, 1] = 1
    assert torch.equal(dual_masks(subject, target, target, 32), expected)


def test_the_union_is_grown_on_every_side():
    union = union_boxes(torch.tensor([[10.0, 40, 20, 50]]), torch.tensor([[30.0, 5, 35, 45]]), 10)
    assert union.tolist() == [[0, -5, 45, 60]]


def test_layout_features_ignore_the_resolution():
    subjects, objects, sizes = (
        random_boxes(50, size=1000) * 9,
        random_boxes(50, size=1000) * 9,
        torch.full((50, 2), 9e3),
    )
    larger = layout_features(subjects * 3, objects * 3, sizes * 3)
    torch.testing.assert_close(larger, layout_features(subjects, objects, sizes), atol=0.01, rtol=0)


@given(rows=st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5))), limit=st.integers(1, 4))
def test_best_within_equals_sorting_each_group(rows, limit):
    groups, scores = torch.tensor(rows, dtype=torch.long).reshape(-1, 2).unbind(1)
    ranked = [sorted((i for i, row in enumerate(rows) if row[0] == g), key=lambda i: -rows[i][1]) for g in range(4)]
    assert best_within(groups, scores, limit).tolist() == [i for group in ranked for i in group[:limit]]


@given(method=st.sampled_from(["naive", "linear", "gaussian"]), count=st.integers(0, 25), seed=st.integers(0, 99))
def test_soft_nms_equals_the_algorithm_written_out(method, count, seed):
    torch.manual_seed(seed)
    boxes, scores = random_boxes(count, size=20, dtype=torch.float64), torch.rand(count).double()
    left, expected = dict(enumerate(scores.tolist())), {}
    while left:
        best = max(left, key=left.get)
        expected[best] = left.pop(best)
        for i in list(left):
            overlap = iou(boxes[best].tolist(), boxes[i].tolist())
            decays = dict(
                naive=overlap < 0.3, linear=1 - overlap * (overlap >= 0.3), gaussian=math.exp(-(overlap**2) / 0.5)
            )
            left[i] *= decays[method]
        left = {i: score for i, score in left.items() if score >= 0.05}
    kept, lowered = soft_nms(boxes, scores, method, 0.3, 0.5, 0.05)
    assert kept.tolist() == list(expected)
    assert lowered.tolist() == pytest.approx(list(expected.values()))


def test_linear_as_a_convolution_equals_matmul(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    x, weight, bias = (torch.randn(*shape, requires_grad=True) for shape in ((2, 200, 1024), (768, 1024), (768,)))
    assert_same_with_gradients(linear(x, weight, bias), x @ weight.T + bias, [x, weight, bias], rtol=1e-4, atol=1e-3)


def test_the_fast_linear_layer_is_torchs_with_its_gradients():
    x, weight, bias = (torch.randn(shape, requires_grad=True) for shape in ((2, 150, 1000), (900, 1000), (900,)))
    actual, expected = linear(x, weight, bias), torch.nn.functional.linear(x, weight, bias)
    formulas.assert_same_with_gradients(actual, expected, [x, weight, bias], rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("count", [300, 3000])
def test_grouped_nms_equals_torchvisions(count):
    boxes, scores, groups = random_boxes(count), torch.randperm(count) / count, torch.randint(7, (count,))
    assert torch.equal(grouped_nms(boxes, scores, groups, 0.5), torchvision.ops.batched_nms(boxes, scores, groups, 0.5))


@given(seed=st.integers(0, 999), limit=st.integers(1, 12), threshold=st.sampled_from([0.02, 0.5]))
def test_the_best_survivors_are_those_of_a_full_nms(seed, limit, threshold):
    torch.manual_seed(seed)
    boxes, scores, images = random_boxes(120), torch.rand(120), torch.arange(120) // 70
    expected = []
    for rows in torch.arange(120).split(70):
        expected += rows[torchvision.ops.nms(boxes[rows], scores[rows], threshold)][:limit].tolist()
    assert best_survivors(boxes, scores, images, images, threshold, limit).tolist() == expected


class WithoutFloat64(torch.Tensor):
    """Stands for a tensor on a device such as Apple's: what is computed from it stays there, until `cpu` is called."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs)
        if function is torch.Tensor.cpu:
            return result.as_subclass(torch.Tensor)
        if isinstance(result, cls):
            assert result.as_subclass(torch.Tensor).dtype != torch.float64, f"{function} made float64 on the device"
        return result


@pytest.mark.parametrize("settings", [dict(type="nms", iou_threshold=0.5), dict(type="soft_nms", method="gaussian")])
def test_a_far_group_keeps_its_fractions_of_a_pixel_without_float64_on_the_device(settings):
    boxes = torch.tensor([[0.0, 0, 1.5, 1.5], [0.6, 0, 2.1, 1.5], [3000, 3000, 4000, 4000]])  # The first IoU is 3 / 7.
    inputs = boxes, torch.tensor([0.9, 0.8, 0.1]), torch.tensor([9000, 9000, 0])
    rows, scores = suppress(*(tensor.as_subclass(WithoutFloat64) for tensor in inputs), settings, limit=9)
    decay = 1 if settings["type"] == "nms" else math.exp(-((3 / 7) ** 2) / 0.5)
    assert rows.tolist() == [0, 1, 2] and scores.tolist() == pytest.approx([0.9, 0.8 * decay, 0.1])
