import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmrel.engine.configs import load_config, with_detection_cap
from mmrel.evaluation.boxes import box_metrics, hits
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.coco import coco_document


def random_scenes(rng, count):
    corners = rng.uniform(0, 300, (count, 2))
    boxes, labels = np.hstack([corners, corners + rng.uniform(5, 150, (count, 2))]), rng.integers(3, size=count)
    truth = Scene.of("", (500, 500), boxes, labels, crowd=rng.random(count) < 0.1)
    picks = rng.integers(count, size=3 * count)
    moved = boxes[picks] + rng.uniform(-2, 2, (len(picks), 4)) + np.tile(rng.normal(0, 6, (len(picks), 2)), 2)
    return truth, Scene.of("", (500, 500), moved, labels[picks], scores=rng.random(len(picks)))


@given(seed=st.integers(0, 999))
def test_the_figures_are_those_of_pycocotools(seed):
    rng = np.random.default_rng(seed)
    sides, indices = list(zip(*(random_scenes(rng, count) for count in (3, 12)))), [COCO(), COCO()]
    for index, scenes in zip(indices, sides):
        index.dataset = coco_document(Annotations("", list(scenes), list("abcd")), with_scores=True)
        index.createIndex()
    reference = COCOeval(*indices, "bbox")
    reference.evaluate(), reference.accumulate(), reference.summarize()
    assert list(box_metrics(*sides, "abcd").values()) == pytest.approx([x for x in reference.stats[:6] if x >= 0])
    matched = [
        one["dtMatches"][0][~one["dtIgnore"][0].astype(bool)] > 0
        for one in reference.evalImgs
        if one and one["aRng"] == [0, 1e10]
    ]
    assert sorted(np.concatenate([hits(*pair)[1] for pair in zip(*sides)])) == sorted(np.concatenate(matched))


@pytest.mark.parametrize("count, cap", [(100, None), (300, 500)])
def test_perfect_boxes_score_1_however_many(count, cap):
    corners = np.arange(count)[:, None] * [10, 0]
    scene = Scene.of("", (9000, 9), np.hstack([corners, corners + 8]), [0] * count)
    metrics = box_metrics([scene], [scene], ["a", "b"], classwise=True)
    assert (metrics["coco/bbox_mAP"], metrics["AP/a"], metrics.get("max_detections")) == (1, 1, cap)


def test_a_detectors_caps_rise_only_for_crowded_data():
    model = load_config("relation-rcnn_r18_small").model
    model = with_detection_cap(model, 100)
    assert model == load_config("relation-rcnn_r18_small").model
    model = with_detection_cap(model, 500)
    parts = model.test_cfg.rcnn, model.post_processor, model.test_cfg.rpn, model.train_cfg.rpn_proposal
    assert [part["max_per_img"] for part in parts] == [500, 500, 1000, 1000]
