import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmrel.errors import MMRelError
from mmrel.models.layers import RelationAttention
from mmrel.ops import attention, tiles
from mmrel.ops.box_pairs import BoxPairs
from tests import formulas
from tests.helpers import random_boxes


def inputs(count, channels=16):
    feats = torch.randn(count, channels, dtype=torch.float64, requires_grad=True)
    return feats, random_boxes(count, dtype=torch.float64)


def test_has_the_published_number_of_parameters():
    assert sum(p.numel() for p in RelationAttention(1024, 16).parameters()) == 3_149_840


@given(count=st.integers(1, 12), heads=st.sampled_from([1, 2, 8]), seed=st.integers(0, 99))
def test_matches_the_formula(count, heads, seed):
    torch.manual_seed(seed)
    module, (feats, boxes) = formulas.randomised(RelationAttention(16, heads)), inputs(count)
    boxes[-1] = boxes[0]  # An offset of zero, where the clamp acts.
    expected = formulas.relation(module, feats, boxes)
    formulas.assert_same_with_gradients(module(feats, boxes), expected, [feats, *module.parameters()])


@pytest.mark.parametrize("batch, count", [(1, 75), (5, 14)])
def test_tiles_give_the_formula(monkeypatch, batch, count):
    monkeypatch.setattr(tiles, "_CPU_TILE", 64)
    monkeypatch.setattr(attention, "_MAX_STORED_PAIRS", 64)
    module, (feats, boxes) = formulas.randomised(RelationAttention(16, 4)), inputs(batch * count)
    sets, set_boxes = feats.view(batch, count, -1), boxes.view(batch, count, 4)
    expected = torch.stack([formulas.relation(module, f, b) for f, b in zip(sets, set_boxes)])
    actual = module.attend(sets, sets, BoxPairs(set_boxes, set_boxes))
    formulas.assert_same_with_gradients(actual, expected, [feats, *module.parameters()])


def test_float32_fast_paths_stay_within_rounding_of_the_formula():
    module, (feats, boxes) = formulas.randomised(RelationAttention(512, 4), std=0.03), inputs(200, 512)
    boxes = boxes.float().double()
    expected = formulas.relation(module, feats, boxes)
    direction = torch.randn_like(expected)
    wanted = torch.autograd.grad(expected, [feats, module.key.weight], direction)
    narrow = feats.detach().float().requires_grad_()
    actual = module.float()(narrow, boxes.float())
    found = torch.autograd.grad(actual, [narrow, module.key.weight], direction.float())
    for ours, theirs in zip([actual, *found], [expected, *wanted]):
        assert (ours - theirs).norm() / theirs.norm() < 1e-3


def test_masked_keys_are_as_good_as_absent():
    module, (feats, boxes) = formulas.randomised(RelationAttention(16, 2)), inputs(9)
    mask = torch.arange(9) < torch.tensor([[5], [0]])
    sets, set_boxes = feats.expand(2, -1, -1), boxes.expand(2, -1, -1)
    some, none = module.attend(sets, sets, BoxPairs(set_boxes, set_boxes, mask))
    expected = formulas.relation(module, feats, boxes, num_keys=5)
    formulas.assert_same_with_gradients(some + none, expected, [feats, *module.parameters()])


@given(seed=st.integers(0, 99))
def test_shuffling_and_moving_the_boxes_only_shuffles_the_output(seed):
    torch.manual_seed(seed)
    module, (feats, boxes) = formulas.randomised(RelationAttention(16, 4)), inputs(10)
    order = torch.randperm(10)
    torch.testing.assert_close(module(feats[order], boxes[order] + 37), module(feats, boxes)[order])


def test_without_geometry_it_is_plain_attention():
    module, (feats, boxes) = formulas.randomised(RelationAttention(16, 1, geometry=None)), inputs(6)
    expected = (module.query(feats) @ module.key(feats).T / 4).softmax(1) @ module.value(feats)
    formulas.assert_same_with_gradients(module(feats, boxes), expected, [feats])


def test_geometry_stays_float32_under_autocast():
    module, boxes = RelationAttention(16, 4), random_boxes(1, 20, size=1000)
    exact = module.geometry.pair_weights()(BoxPairs(boxes, boxes))
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(module.geometry.pair_weights()(BoxPairs(boxes, boxes)), exact)


def test_no_objects_give_no_rows():
    assert RelationAttention(16, 4)(torch.zeros(0, 16), torch.zeros(0, 4)).shape == (0, 16)


def test_heads_must_divide_the_channels():
    with pytest.raises(MMRelError, match="num_heads=3"):
        RelationAttention(16, 3)


def test_float16_survives_geometry_that_is_clamped_everywhere():
    query, value, boxes = torch.zeros(1, 50, 2, 4).half(), torch.ones(1, 50, 2, 4).half(), random_boxes(1, 50)
    mixed = attention.relation_attention(
        query, query, value, BoxPairs(boxes, boxes), attention.PairWeights(lambda _: torch.full((1, 2, 50, 50), 1e-6))
    )
    torch.testing.assert_close(mixed, value, rtol=1e-2, atol=0)


@given(seed=st.integers(0, 99))
def test_overlap_geometry_and_offsets_match_the_formula(seed):
    torch.manual_seed(seed)
    module = formulas.randomised(RelationAttention(16, 2, geometry="OverlapGeometry", offsets=True), std=0.1)
    (feats, boxes), geometry = inputs(6), module.geometry
    pairs = torch.tensor([[formulas.overlaps(a, b) for b in boxes.tolist()] for a in boxes.tolist()], dtype=boxes.dtype)
    bias = 16 * (geometry.hidden(pairs).relu() @ geometry.output.T + geometry.reach * (pairs[..., :1] - 1))
    q, k, v = (layer(feats).chunk(2, dim=1) for layer in (module.query, module.key, module.value))
    weights = [(bias[..., h] + q[h] @ k[h].T / 8**0.5).softmax(1) for h in range(2)]
    sides = torch.cat([(w @ boxes - boxes) / (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2) for w in weights], dim=1)
    expected = torch.cat([w @ x for w, x in zip(weights, v)], dim=1) + 8 * (2 * sides).tanh() @ module.offsets
    with module.recording() as record:
        formulas.assert_same_with_gradients(module(feats, boxes), expected, [feats, *module.parameters()])
    torch.testing.assert_close(record[0][1][0], torch.stack(weights), rtol=1e-4, atol=1e-6)


def test_unary_geometry_depends_on_where_the_boxes_are():
    module, (feats, boxes) = formulas.randomised(RelationAttention(16, 1, geometry="UnaryGeometry")), inputs(5)
    described = torch.cat([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2] + 1], dim=1)
    waves = [f(x / length) for x in described.T for f in (torch.sin, torch.cos) for length in (1, 1000**0.5)]
    placed = feats + torch.stack(waves, dim=1)
    expected = (module.query(placed) @ module.key(placed).T / 4).softmax(1) @ module.value(placed)
    torch.testing.assert_close(module(feats, boxes), expected)
