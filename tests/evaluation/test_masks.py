from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmrel.errors import MMRelError
from mmrel.evaluation.metric import SceneMetric
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.coco import coco_document

HEIGHT, WIDTH = 150, 200


def triangle(box):
    x1, y1, x2, y2 = map(float, box)
    return [[x1, y1, x2, y1, x1, y2]]


def bitmap(polygons):
    return coco_mask.decode(coco_mask.frPyObjects(polygons, HEIGHT, WIDTH))[..., 0]


def uncompressed(pixels):
    changes = np.flatnonzero(np.diff(pixels.flatten("F"), prepend=0))
    return dict(size=[HEIGHT, WIDTH], counts=np.diff([0, *changes, pixels.size]).tolist())


def sample(truth, boxes, labels, scores, bitmaps):
    instances = dict(bboxes=boxes, labels=labels, scores=scores, masks=np.reshape(bitmaps, (-1, HEIGHT, WIDTH)) > 0)
    instances = {name: torch.tensor(np.array(values)) for name, values in instances.items()}
    return dict(truth=truth, ori_shape=(HEIGHT, WIDTH), pred_instances=instances)


def evaluated(samples):
    metric = SceneMetric()
    metric.dataset_meta = dict(classes="ab")
    metric.process(None, samples)
    return metric.compute_metrics(metric.results)


@given(seed=st.integers(0, 999))
def test_the_figures_are_those_of_pycocotools(seed):
    rng, truths, samples, results = np.random.default_rng(seed), [], [], []
    for image_id, num_found in enumerate((0, 6, 12), 1):
        corners = rng.uniform(0, 60, (5, 2))
        boxes, labels = np.hstack([corners, corners + rng.uniform(12, 140, (5, 2))]), rng.integers(2, size=5)
        truth = Scene.of("", (WIDTH, HEIGHT), boxes, labels, crowd=[1, 0, 0, 0, 0])
        pixels = [bitmap(triangle(box)) for box in boxes]
        truth.masks = [uncompressed(pixels[0]), coco_mask.encode(pixels[1]), *map(triangle, boxes[2:])]
        truth.areas = np.sum(pixels, axis=(1, 2))
        picks, scores = rng.integers(5, size=num_found), rng.random(num_found)
        moved = boxes[picks] + rng.uniform(-4, 4, (num_found, 4))
        found = [bitmap(triangle(box)) for box in moved]
        truths.append(truth)
        samples.append(sample(truth, moved, labels[picks], scores, found))
        for label, score, mask in zip(labels[picks], scores, map(coco_mask.encode, found)):
            results.append(dict(image_id=image_id, category_id=label + 1, score=score, segmentation=mask))
    metrics = evaluated(samples)

    index = COCO()
    index.dataset = coco_document(Annotations("", truths, list("ab")), with_scores=False)
    index.createIndex()
    reference = COCOeval(index, index.loadRes(results), "segm")
    reference.evaluate(), reference.accumulate(), reference.summarize()
    ours = [value for name, value in metrics.items() if name.startswith("coco/segm_mAP")]
    assert ours == pytest.approx([value for value in reference.stats[:6] if value >= 0])


def test_an_object_with_only_a_box_counts_neither_way_and_a_mask_of_another_size_is_refused():
    boxes = [[10, 10, 60, 60], [100, 10, 160, 60]]
    bare = Scene.of("a.jpg", (WIDTH, HEIGHT), boxes, [0, 0])
    found = boxes, [0, 0], [0.5, 0.9], [bitmap(triangle(box)) for box in boxes]
    assert evaluated([sample(replace(bare, masks=[triangle(boxes[0]), None]), *found)])["coco/segm_mAP"] == 1
    assert "coco/segm_mAP" not in evaluated([sample(bare, *found)])
    with pytest.raises(MMRelError, match=r"a\.jpg: a segmentation .* 200 × 150"):
        evaluated([sample(replace(bare, masks=[dict(size=[3, 3], counts=[9]), None]), *found)])
