from dataclasses import replace
from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmrel.errors import MMRelError
from mmrel.models.relation_heads import PixelCue
from mmrel.models.relation_heads.pixels.grid import NUM_TURNS, View
from mmrel.models.relation_heads.pixels.paths import AXIS_CHANNELS, Axis, path_weights
from mmrel.models.relation_heads.pixels.segment import nearest_points
from tests.helpers import pairs_of, random_boxes, with_pictures


def read(cue, pairs):
    return cue(pairs, cue.share(pairs))


def leg_weight(axis, cells, first, last):
    """Along one line of `cells`. The cell with the lowest index is free."""
    costs = axis.forward_cost if last > first else axis.backward_cost
    return (-sum(costs[cell] for cell in cells[min(first, last) + 1 : max(first, last) + 1]) + 0 * costs[0, 0]).exp()


def test_path_weights_are_the_sum_over_every_path():
    height, width = 2, 3
    logits = torch.randn(2, AXIS_CHANNELS, height, width, dtype=torch.float64, requires_grad=True)
    axes = [Axis.of(one, ease=0) for one in logits]
    borders = torch.randn(height, width, 2, dtype=torch.float64).relu()

    expected = torch.zeros(2, 2, 3, 2, dtype=torch.float64)

    def walk(y, x, is_down, weights, legs):
        cells = [(row, x) for row in range(height)] if is_down else [(y, column) for column in range(width)]
        for last, cell in enumerate(cells):
            arrived = weights * leg_weight(axes[is_down], cells, y if is_down else x, last)
            expected[:, :, legs] += arrived[:, None, None] * borders[cell][:, None] * axes[is_down].endings[cell]
            if legs < 2:
                walk(*cell, not is_down, arrived * axes[not is_down].turn[cell], legs + 1)

    for y, x, is_down in product(range(height), range(width), (False, True)):
        walk(y, x, is_down, borders[y, x] * axes[is_down].start[y, x], legs=0)

    actual = path_weights(*axes, borders, max_legs=3)
    torch.testing.assert_close(actual, expected)
    probe = torch.randn_like(actual)
    gradients = [torch.autograd.grad(one, logits, probe, retain_graph=True)[0] for one in (actual, expected)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("turn", range(NUM_TURNS))
def test_boxes_stay_on_their_pixels_in_every_turn(turn):
    image = torch.zeros(3, 32, 48)
    image[:, 8:16, 16:40] = 1
    view = View(image, torch.tensor([[2.0, 1, 5, 2]])).turned(turn)
    assert torch.equal(view.cover()[..., 0], view.image[0, ::8, ::8])


@given(count=st.integers(1, 5))
def test_the_nearest_points_span_the_gap_between_two_boxes(count):
    subjects, objects = random_boxes(count), random_boxes(count)
    starts, ends = nearest_points(subjects, objects)
    gaps = torch.maximum(objects[:, :2] - subjects[:, 2:], subjects[:, :2] - objects[:, 2:]).relu()
    torch.testing.assert_close((ends - starts).abs(), gaps)
    assert ((starts >= subjects[:, :2]) & (starts <= subjects[:, 2:])).all()


@pytest.mark.parametrize("ink, paper", [(0, 255), (200, 230), (255, 40)])
def test_even_untrained_paths_follow_a_bent_line_in_any_ink(ink, paper):
    """The box at the line's end is farther away than the other."""
    image = torch.full((3, 400, 400), float(paper))
    image[:, 59:61, 80:340] = image[:, 59:320, 339:341] = ink
    pairs = with_pictures(pairs_of([[10, 10, 20, 20], [80, 80, 90, 90], [10, 80, 20, 90]], labels=[0, 0, 0]), [image])
    cue = PixelCue(num_classes=3, size=400, test_turns=1).eval()
    (guesses,) = cue.guesses(pairs, cue.share(pairs))
    to_linked, to_unlinked = guesses[:2, 0]
    assert to_linked > to_unlinked + 5


def test_an_image_gives_the_same_in_any_batch_and_in_any_order_of_pairs():
    cue = PixelCue(num_classes=3, size=64, test_turns=2).eval()
    images = [255 * torch.rand(3, 50, 70), 255 * torch.rand(3, 20, 20), 255 * torch.rand(3, 90, 40)]
    pairs = with_pictures(pairs_of(random_boxes(7), images=[0, 0, 0, 2, 2, 2, 2]), images)
    last = pairs_of(pairs.detections.boxes[3:])
    last = with_pictures(
        replace(last, detections=replace(pairs.detections[torch.arange(3, 7)], images=last.images[:4])), images[2:]
    )
    order = torch.randperm(len(pairs))
    torch.testing.assert_close(read(cue, pairs[order])[order.argsort()][6:], read(cue, last))


def test_with_all_turns_a_mirrored_image_gives_the_same():
    cue = PixelCue(num_classes=3, size=64, test_turns=8).eval()
    image = 255 * torch.rand(3, 50, 70)
    pairs = with_pictures(pairs_of(random_boxes(3)), [image])
    x1, y1, x2, y2 = pairs.detections.boxes.unbind(1)
    mirrored = replace(pairs.detections, boxes=torch.stack([100 - x2, y1, 100 - x1, y2], dim=1))
    mirrored = with_pictures(replace(pairs, detections=mirrored), [image.flip(2)])
    torch.testing.assert_close(read(cue, mirrored), read(cue, pairs), atol=1e-4, rtol=0)


def test_a_pipeline_that_drops_the_picture_is_named():
    with pytest.raises(MMRelError, match="KeepPicture"):
        PixelCue(num_classes=3).share(pairs_of(random_boxes(2)))
