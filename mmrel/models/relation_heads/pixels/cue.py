"""What the image itself says about a pair, with no detector."""

import math
from typing import NamedTuple

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmrel.errors import MMRelError
from mmrel.models.precision import without_autocast
from mmrel.models.relation_heads.cue import Cue
from mmrel.models.relation_heads.pixels.grid import NUM_TURNS, View
from mmrel.models.relation_heads.pixels.paths import AXIS_CHANNELS, NUM_ENDINGS, Axis, path_weights
from mmrel.models.relation_heads.pixels.segment import SegmentReader
from mmrel.models.relation_heads.pixels.trunk import Trunk, edge_strengths, straight_lines
from mmrel.ops.exporting import exporting
from mmrel.structures import Pairs

_BORDER = (-0.25, 0.75)  # From just inside a box to so many cells around it. There its paths start and stop.
_EASE_OF_LINES = 5  # Paths start out following the ink. From a blank start they learn to avoid it.
_TURN_LOGIT = -2.0
_LEAST_WEIGHT = 1e-12
_LOGIT_UNIT = 5  # Logits are divided by it, to be features of order one.
_CLASS_GAIN = 3  # The classes' terms must move by several units, from one weight each.
_BOX_CHANNELS = 16
_PAIR_CHANNELS = 64
_NUM_GUESSES = 2
_CHUNK_SIZE = 8192


class _Readings(NamedTuple):
    """`values` [P, out_channels] of all the batch's pairs, and their `Pairs.row_table`."""

    values: Tensor
    rows: Tensor


class _Maps(NamedTuple):
    """What one view's pairs share.

    Attributes:
        features: [1, channels, H, W].
        boxes: [M, 4], in its cells.
        paths: [M, M, K], logarithms of path weights. The first is of all that end in the first way.
        contents: [M, _BOX_CHANNELS], what shows in each box, and its class.
        class_terms: [M, 2], what a box's class adds to the logit of its paths, as subject and as object.
    """

    features: Tensor
    boxes: Tensor
    paths: Tensor
    contents: Tensor
    class_terms: Tensor


@MODELS.register_module()
class PixelCue(Cue):
    """Reads the image with a small CNN of its own.

    A pair gets the paths between its boxes, what lies on the straight way between them, and what they hold.

    It sees the image mirrored and turned at random, so it learns an arrow once for all directions. That makes no label
    wrong, since the head's other cues still see the boxes as they lie. But it cannot tell a left hand from a right one.

    Args:
        num_classes: the head sets it.
        size: the pixels of the image's longer side, whatever size a detector takes.
        max_legs: the most straight parts of a path.
        turns: False shows the image only as it is.
        test_turns: the mean over so many of the eight is taken at test time.
        zoom: in training, each side is stretched by a factor between these two.
    """

    def __init__(
        self,
        num_classes: int,
        size: int = 800,
        channels: int = 32,
        max_legs: int = 4,
        turns: bool = True,
        test_turns: int = 4,
        zoom: tuple[float, float] = (0.8, 1.1),
    ) -> None:
        super().__init__()
        if not 1 <= test_turns <= NUM_TURNS:
            raise MMRelError(f"PixelCue: test_turns is from 1 to {NUM_TURNS}, not {test_turns}.")
        self.size = size
        self.max_legs = max_legs
        self.turns = turns
        self.test_turns = test_turns
        self.zoom = zoom
        self.out_channels = _PAIR_CHANNELS + 1 + _NUM_GUESSES

        self.trunk = Trunk(num_classes, channels)
        self.axes = nn.Conv2d(channels, 2 * AXIS_CHANNELS, 1)
        with torch.no_grad():
            self.axes.weight.mul_(0.1)
            self.axes.get_parameter("bias").zero_().view(2, AXIS_CHANNELS)[:, 3] = _TURN_LOGIT
        self.segment = SegmentReader(channels)
        self.from_contents = nn.Linear(channels, _BOX_CHANNELS)
        self.from_class = nn.Linear(num_classes + 1, _BOX_CHANNELS)
        self.class_terms = nn.Linear(num_classes + 1, 2)
        path_channels = 1 + max_legs * NUM_ENDINGS
        self.join = nn.Linear(2 * path_channels + self.segment.out_channels + 2 * _BOX_CHANNELS, _PAIR_CHANNELS)
        self.guess = nn.Linear(_PAIR_CHANNELS, 1)
        nn.init.constant_(self.guess.bias, -2.0)  # Most pairs have no relation.

    def share(self, pairs: Pairs) -> _Readings:
        """Each image is read alone, so no padding and no other image changes its result."""
        pictures = pairs.needed_pictures()
        found = pairs.detections
        slots = found.slots(len(pictures))
        rows, values = [], []
        for image, picture in enumerate(pictures):
            own_boxes = found[found.images == image]
            own_rows = (pairs.images == image).nonzero()[:, 0]
            ends = torch.stack([slots[pairs.subjects[own_rows]], slots[pairs.objects[own_rows]]], dim=1)
            with without_autocast(ends.device):  # The sums along a row need all of float32's digits.
                view = View.of(picture.pixels.float(), own_boxes.boxes / picture.extent.repeat(2), *self._scales())
                classes = own_boxes.probs[own_boxes.regions]
                per_turn = [self._read(view.turned(turn), classes, ends) for turn in self._turns()]
            rows.append(own_rows)
            values.append(torch.stack(per_turn).mean(0))
        return _Readings(torch.cat(values), pairs[torch.cat(rows)].row_table())

    def forward(self, pairs: Pairs, shared: _Readings) -> Tensor:
        return shared.values[shared.rows[pairs.subjects, pairs.objects]]

    def guesses(self, pairs: Pairs, shared: _Readings) -> list[Tensor]:
        return [_LOGIT_UNIT * self(pairs, shared)[:, -_NUM_GUESSES:]]

    def _scales(self) -> list[int]:
        if not self.training:
            return [self.size, self.size]
        zooms = torch.empty(2).uniform_(*map(math.log, self.zoom)).exp()
        return (self.size * zooms).long().tolist()

    def _turns(self) -> list[int]:
        if not self.turns:
            return [0]
        if self.training:
            return [int(torch.randint(NUM_TURNS, ()))]
        return [0, 7, 3, 4, 1, 6, 2, 5][: self.test_turns]  # The first few differ most.

    def _read(self, view: View, classes: Tensor, ends: Tensor) -> Tensor:
        """[P, out_channels], for pairs whose `ends` [P, 2] are among the view's boxes."""
        maps = self._maps(view, classes)
        chunks = [ends] if exporting() else ends.split(_CHUNK_SIZE)
        return torch.cat([self._read_pairs(maps, *chunk.unbind(1)) for chunk in chunks])

    def _maps(self, view: View, classes: Tensor) -> _Maps:
        edges = edge_strengths(view.image)
        features = self.trunk(view, edges, classes)
        for_rows, for_columns = self.axes(features)[0].contiguous().chunk(2)
        flat, upright = _EASE_OF_LINES * straight_lines(edges)
        borders = view.cover(_BORDER[1]) - view.cover(_BORDER[0])
        weights = path_weights(Axis.of(for_rows, flat), Axis.of(for_columns, upright), borders, self.max_legs)
        weights = torch.cat([weights[..., 0].sum(2, keepdim=True), weights.flatten(2)], dim=2)

        insides = view.cover().flatten(0, 1)  # [H × W, M]
        means = insides.T @ features[0].flatten(1).T / insides.sum(0)[:, None].clamp(min=1e-3)  # [M, channels]
        return _Maps(
            features=features,
            boxes=view.boxes,
            paths=(weights + _LEAST_WEIGHT).log(),
            contents=self.from_contents(means) / _CLASS_GAIN + self.from_class(classes),
            class_terms=_CLASS_GAIN * self.class_terms(classes),
        )

    def _read_pairs(self, maps: _Maps, subjects: Tensor, objects: Tensor) -> Tensor:
        there = maps.paths[subjects, objects]
        back = maps.paths[objects, subjects]
        segment = self.segment(maps.features, maps.boxes[subjects], maps.boxes[objects])
        parts = [there / _LOGIT_UNIT, back / _LOGIT_UNIT, segment, maps.contents[subjects], maps.contents[objects]]
        joined = self.join(torch.cat(parts, dim=1)).relu()

        by_paths = there[:, :1] + maps.class_terms[subjects, :1] + maps.class_terms[objects, 1:]
        by_all = self.guess(joined) + by_paths.detach() / 2
        logits = torch.cat([back[:, :1], by_paths, by_all], dim=1)
        return torch.cat([joined, logits / _LOGIT_UNIT], dim=1)
