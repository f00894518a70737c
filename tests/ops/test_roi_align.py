import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from mmrel.ops.roi_align import roi_align
from tests.formulas import assert_same_with_gradients


@given(size=st.sampled_from([1, 2, 7]), ratio=st.integers(0, 3), count=st.integers(1, 30), seed=st.integers(0, 99))
def test_equals_torchvision_also_for_boxes_that_are_tiny_or_outside(size, ratio, count, seed):
    torch.manual_seed(seed)
    maps = [torch.randn(2, 3, 80 // s, 120 // s, dtype=torch.float64, requires_grad=True) for s in (4, 8)]
    starts = torch.rand(count, 2).double() * 140 - 25
    sides = torch.rand(count, 2).double() ** 3 * 150 * (torch.rand(count, 2) > 0.1)
    rois = torch.cat([torch.randint(2, (count, 1)), starts, starts + sides], dim=1)
    rois[0, 1:] = torch.tensor([8, 8, 50, 70])
    levels = torch.randint(2, (count,))
    both = [torchvision.ops.roi_align(m, rois, size, 1 / s, ratio, aligned=True) for m, s in zip(maps, (4, 8))]
    expected = torch.stack(both)[levels, torch.arange(count)]
    assert_same_with_gradients(roi_align(maps, rois, levels, (4, 8), size, ratio), expected, maps)


def test_bfloat16_maps_do_not_round_the_boxes():
    ramp = (torch.arange(400) % 2).float().expand(1, 2, 4, 400)
    rois, levels = torch.tensor([[0, 301.2, 1, 301.9, 2]]), torch.zeros(1, dtype=torch.long)
    expected = torchvision.ops.roi_align(ramp, rois, 2, aligned=True)
    torch.testing.assert_close(roi_align([ramp.bfloat16()], rois, levels, [1], 2).float(), expected, rtol=0.01, atol=0)


def test_bfloat16_gradients_stay_close():
    feats, rois = torch.randn(1, 8, 20, 20, requires_grad=True), torch.tensor([[0, 1.0, 2, 17, 12]] * 300)
    pooled = roi_align([feats.bfloat16()], rois, torch.zeros(300, dtype=torch.long), [1], 7).float()
    expected = torchvision.ops.roi_align(feats, rois, 7, aligned=True)
    ours, theirs = (torch.autograd.grad(side.sum(), feats)[0] for side in (pooled, expected))
    torch.testing.assert_close(ours, theirs, rtol=0.02, atol=0)
