import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmrel.apis import train
from mmrel.formats.annotations import Scene
from mmrel.visualization.canvas import colour_of
from mmrel.visualization.drawing import draw_graph, draw_on_image, draw_scene
from tests.helpers import TINY


def test_the_arrow_runs_between_the_boxes_with_its_head_at_the_object_and_the_graph_is_beside():
    scene = Scene.of("", (1100, 400), [[100, 150, 200, 250], [800, 150, 900, 250]], [0, 0], [(1, 0, 0)])
    picture = draw_scene(np.full((400, 1100, 3), 255, np.uint8), scene, ["$box\n"], ["<b>"])
    thickness = (picture == colour_of(1, 0.8)).all(2).sum(0)
    assert (picture[200, 100] == colour_of(0)).all()
    assert not thickness[:198].any() and not thickness[802:1100].any() and thickness[203:798].all()
    assert thickness[212] > 2 * thickness[788] and thickness[1100:].any()


@given(count=st.integers(2, 25), spread=st.integers(0, 300), seed=st.integers(0, 9))
def test_labels_never_cover_each_other(count, spread, seed):
    rng = np.random.default_rng(seed)
    starts = 100 + rng.random((count, 2)) * spread
    relations = [(i, i % 2, rng.integers(i)) for i in range(1, count)]
    scene = Scene.of("", (500, 500), np.hstack([starts, starts + 40]), rng.integers(2, size=count), relations)
    names = ["person", "dining table"], ["on", "in the front of"]
    for canvas in (
        draw_on_image(np.zeros((50, 50, 3), np.uint8), scene, *names),
        draw_graph(scene, *names, (900, 1000), 1),
    ):
        labels = canvas.taken
        shared = np.minimum(labels[:, None, 2:], labels[:, 2:]) - np.maximum(labels[:, None, :2], labels[:, :2])
        assert (shared > 1e-3).all(2).sum() == len(labels) >= min(count, 10)


def test_validation_pictures_reach_tensorboard(drnet, scenes, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    options = {"default_hooks.visualization": dict(draw=True, interval=5), "model.pair_filter": None}
    options["visualizer.vis_backends"] = [dict(type="TensorboardVisBackend")]
    train("drnet_r18_small", scenes, tmp_path, detector=drnet / "detector" / "final.pth", options=TINY | options)
    (file,) = tmp_path.rglob("events.*")
    log = events.EventAccumulator(str(file)).Reload()
    (picture,) = log.Images(*log.Tags()["images"])
    assert picture.width > 2 * picture.height  # The truth, its graph and the prediction.
