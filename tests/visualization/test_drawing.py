import numpy as np

from mmrel.formats.annotations import Scene
from mmrel.visualization.drawing import colour_of, draw_scene


def test_the_arrow_runs_between_the_boxes_with_its_head_at_the_object():
    scene = Scene.of("", (1100, 400), [[100, 150, 200, 250], [800, 150, 900, 250]], [0, 0], [(1, 0, 0)])
    picture = draw_scene(np.full((400, 1100, 3), 255, np.uint8), scene, ["$box\n"], ["<b>"])
    thickness = (picture == colour_of(1, 0.85)).all(2).sum(0)
    assert (picture[200, 100] == colour_of(0)).all()
    assert not thickness[:198].any() and not thickness[802:].any() and thickness[203:798].all()
    assert thickness[212] > 2 * thickness[788]
