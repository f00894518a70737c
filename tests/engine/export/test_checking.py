import numpy as np
import pytest

from mmrel.engine.export.checking import compare
from mmrel.formats.annotations import Scene

BOXES = [[0, 0, 50, 50], [40, 40, 90, 90], [10, 60, 30, 90]]
IMAGE = np.arange(300, dtype=np.uint8).reshape(10, 10, 3)


class Fixed:
    box_thr = triplet_thr = 0.5

    def __init__(self, boxes=BOXES, labels=(0, 1, 2), scores=(0.9, 0.51, 0.1), relations=((0, 0, 1),)):
        self.scene = Scene.of("", (100, 100), boxes, labels, relations, scores=scores)

    def __call__(self, rgb):
        return self.scene


@pytest.mark.parametrize(
    ("other", "boxes", "triplets"),
    [
        (Fixed(), (2, 2), (1, 1)),
        (Fixed(BOXES[::-1], (2, 1, 0), (0.1, 0.51, 0.9), [(2, 0, 1)]), (2, 2), (1, 1)),  # In another order.
        (Fixed(scores=(0.9, 0.49, 0.3)), (2, 2), (1, 1)),  # Just under the threshold, and a box that neither shows.
        (Fixed(scores=(0.7, 0.51, 0.1)), (1, 3), (1, 1)),
        (Fixed(labels=(0, 0, 2)), (1, 3), (0, 2)),
        (Fixed([[0, 0, 50, 40], *BOXES[1:]]), (1, 3), (0, 2)),
        (Fixed(relations=[(1, 0, 0)]), (2, 2), (0, 2)),
        (Fixed([], [], [], []), (0, 2), (0, 1)),
    ],
)
def test_what_counts_as_the_same(other, boxes, triplets):
    (comparison,) = compare(Fixed(), other, dict(image=IMAGE))
    assert (comparison.boxes, comparison.triplets) == (boxes, triplets)
