import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mmrel.apis import train
from mmrel.formats.annotations import Scene
from mmrel.visualization.canvas import Canvas, colour_of
from mmrel.visualization.drawing import draw_graph, draw_on_image, draw_scene
from tests.helpers import TINY


def test_the_arrow_runs_between_the_boxes_with_its_head_at_the_object_and_the_graph_is_beside():
    scene = Scene.of("", (1100, 400), [[100, 150, 200, 250], [800, 150, 900, 250]], [0, 0], [(1, 0, 0)])
    picture = draw_scene(np.full((400, 1100, 3), 255, np.uint8), scene, ["$box\n"], ["<b>"])
    thickness = (picture == colour_of(1, 0.8)).all(2).sum(0)
    assert (picture[200, 100] == colour_of(0)).all()
    assert not thickness[:198].any() and not thickness[802:1100].any() and thickness[203:798].all()
    assert thickness[212] > 2 * thickness[788] and thickness[1100:].any()


def gap(box, other):
    """The distance between two boxes. A point is a box of no size."""
    return np.hypot(*np.maximum(np.maximum(box[:2] - other[-2:], other[:2] - box[2:]), 0))


@given(count=st.integers(2, 25), spread=st.integers(0, 300), seed=st.integers(0, 9))
def test_every_box_and_arrow_is_named_and_no_label_covers_another(count, spread, seed):
    rng = np.random.default_rng(seed)
    starts = 100 + rng.random((count, 2)) * spread
    relations = [(i, i % 2, rng.integers(i)) for i in range(1, count)]
    scene = Scene.of("", (500, 500), np.hstack([starts, starts + 40]), rng.integers(2, size=count), relations)
    classes, predicates = ["person", "dining table"], ["on", "in the front of"]
    picture = draw_on_image(np.zeros((50, 50, 3), np.uint8), scene, classes, predicates)
    for canvas in (picture, draw_graph(scene, classes, predicates, (900, 1000), 1)):
        texts = scene.box_names(classes) + [predicates[predicate] for _, predicate, _ in relations]
        assert sorted(label.text for label in canvas.labels) == sorted(texts)
        boxes = np.array([label.box for label in canvas.labels])
        shared = np.minimum(boxes[:, None, 2:], boxes[:, 2:]) - np.maximum(boxes[:, None, :2], boxes[:, :2])
        assert (shared > 1e-3).all(2).sum() == len(boxes)

    drawn = scene.boxes * 2
    for label, box in zip(picture.labels[:count], drawn):  # A label touches what it names, or has a line to it.
        assert gap(box, label.box if label.line_to is None else label.line_to) < 1
    for label, (subject, _, target) in zip(picture.labels[count:], relations, strict=True):
        arrow = np.linspace(*picture.ends_between(drawn[subject], drawn[target]), 101)
        if label.line_to is None:
            assert min(gap(label.box, point) for point in arrow) < picture.text_size(label.text)[0] / 2
        else:
            assert label.line_to == pytest.approx(arrow[50])


@given(count=st.integers(2, 12), seed=st.integers(0, 99))
def test_no_label_covers_a_small_object(count, seed):
    rng = np.random.default_rng(seed)
    starts = rng.random((count, 2)) * 120  # Crowded, and against two edges of the image.
    small = np.hstack([starts, starts + rng.uniform(3, 40, (count, 2))])
    relations = [(count, 0, row) for row in range(count)]
    scene = Scene.of("", (500, 500), [*small, [20, 20, 200, 400]], [0] * count + [1], relations)
    picture = draw_on_image(np.zeros((50, 50, 3), np.uint8), scene, ["cell phone", "person"], ["hold"])
    labels, drawn = np.array([label.box for label in picture.labels]), small * 2
    shared = np.minimum(labels[:, None, 2:], drawn[:, 2:]) - np.maximum(labels[:, None, :2], drawn[:, :2])
    assert len(labels) == 2 * count + 1 and not (shared > 1e-3).all(2).any()


def test_an_arrow_stops_at_the_edge_of_a_small_object_inside_its_subject():
    person, ball = np.array([0.0, 0, 200, 200]), np.array([180.0, 90, 200, 110])
    start, end = Canvas(Image.new("RGB", (200, 200)), 1).ends_between(person, ball)
    assert (start[0], end[0]) == pytest.approx((100, 180))


def test_boxes_without_a_triplet_can_be_left_out_and_the_others_keep_their_numbers():
    boxes = [[700, 100, 900, 300], [100, 100, 200, 300], [300, 100, 400, 300]]
    scene, black = Scene.of("", (1000, 400), boxes, [0, 0, 1], [(1, 0, 2)]), np.zeros((400, 1000, 3), np.uint8)
    picture = draw_on_image(black, scene, ["person", "kite"], ["hold"], hide_unrelated=True)
    assert [label.text for label in picture.labels] == ["person 2", "kite", "hold"]
    assert not np.asarray(picture.image)[:, 600:].any()
    assert draw_scene(black, scene, ["person", "kite"], ["hold"])[:400, 600:1000].any()


def test_a_label_that_had_to_move_has_a_line_to_what_it_names():
    canvas, anchor = Canvas(Image.new("RGB", (300, 300)), 1), np.array([20, 280])
    for text in ("first", "second"):
        canvas.add_label(text, [np.array([150, 150])], anchor, (255, 0, 0), (0, 0, 0))
    canvas.write_labels()
    assert [label.line_to is None for label in canvas.labels] == [True, False]
    assert (np.asarray(canvas.image)[170:280, :150, 0] == 255).any(1).all()


def test_validation_pictures_reach_tensorboard(drnet, scenes, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    options = {"default_hooks.visualization": dict(draw=True, interval=5), "model.pair_filter": None}
    options["visualizer.vis_backends"] = [dict(type="TensorboardVisBackend")]
    train("drnet_r18_small", scenes, tmp_path, detector=drnet / "detector" / "final.pth", options=TINY | options)
    (file,) = tmp_path.rglob("events.*")
    log = events.EventAccumulator(str(file)).Reload()
    (picture,) = log.Images(*log.Tags()["images"])
    assert picture.width > 2 * picture.height  # The truth, its graph and the prediction.
