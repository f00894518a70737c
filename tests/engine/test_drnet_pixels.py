"""`drnet_pixels`, from training to its use behind boxes and detectors."""

import json

import numpy as np
import pytest
import torch
from mmengine.structures import InstanceData
from PIL import Image

from mmrel.apis import SceneGraphs, test, train
from mmrel.engine.checkpoints.files import open_checkpoint
from tests.helpers import ROOT

BOXES = np.array([[5, 5, 40, 30], [50, 40, 90, 80], [10, 60, 30, 90]])
DETECTOR = ROOT / "tests" / "released" / "faster-rcnn.pth"
SHORT = {"train_cfg.max_epochs": 1, "train_dataloader.sampler.length": 4}
SHORT |= {"stages.relation_head.model.relation_head.pixels": dict(size=64, test_turns=1)}


@pytest.fixture(scope="module")
def final(scenes, tmp_path_factory):
    options = SHORT | {"train_dataloader.sampler.length": 24, "param_scheduler": [], "model.pair_filter": None}
    return train("drnet_pixels", scenes, tmp_path_factory.mktemp("pixels"), options=options)


def relation_scores(model, image):
    return next(model(image)).scene.relation_scores


def test_the_threshold_is_chosen_on_training_images_and_used_everywhere(final, scenes):
    threshold = open_checkpoint(final).model.relation_head.triplet_thr
    assert threshold == np.clip(test(final, split="train")["best_score_thr"], 0.05, 0.7) != 0.3

    at_threshold = test(final, options={"test_evaluator.score_thr": threshold})
    in_training = json.loads(final.with_name("metrics.json").read_text())
    assert test(final)["F1"] == in_training["F1"] == at_threshold["F1"] > 0

    image, boxes = scenes / "images" / "val_0000.png", scenes / "val.json"
    everything = relation_scores(SceneGraphs(final, boxes=boxes, score_thr=0), image)
    np.testing.assert_array_equal(
        relation_scores(SceneGraphs(final, boxes=boxes), image), everything[everything >= threshold]
    )


def test_given_boxes_get_other_scores_on_other_pixels(final, scenes, tmp_path):
    image = scenes / "images" / "val_0000.png"
    Image.new("RGB", Image.open(image).size).save(tmp_path / image.name)
    model = SceneGraphs(final, default_detector=False, score_thr=0)
    scores = [model.relate(path, BOXES, model.classes).relation_scores for path in (image, tmp_path / image.name)]
    assert np.isfinite(scores[1]).all() and not np.allclose(*scores, rtol=1e-3)


def test_behind_a_detector_it_scores_as_on_that_detectors_boxes(final, scenes):
    """The detector shrinks and normalises the image, and none of that may reach the head."""
    image = scenes / "images" / "val_0000.png"
    behind, alone = (
        SceneGraphs(final, detector=DETECTOR, score_thr=0),
        SceneGraphs(final, default_detector=False, score_thr=0),
    )
    expected = alone.relate(image, BOXES, behind.classes).relation_scores

    inferencer = behind.inferencer
    ((_, batch),) = inferencer.preprocess([str(image)])
    (sample,) = batch["data_samples"]
    assert sample.scale_factor[0] != 1
    sample.given_instances = InstanceData(bboxes=torch.tensor(BOXES).float(), labels=torch.arange(3))
    np.testing.assert_allclose(inferencer.forward(batch)[0].pred_relations.scores, expected, rtol=0.02)


def test_on_a_detector_it_trains_without_running_it(scenes, tmp_path, monkeypatch):
    def refuse(*args):
        raise AssertionError("The detector ran in a training step.")

    monkeypatch.setattr("mmrel.models.detectors.frozen_pass.FrozenPass.objects", refuse)
    options = SHORT | {"model.pair_filter": None, "model.relation_head.score_thr": 0.42}
    final = train("drnet_pixels", scenes, tmp_path, detector=DETECTOR, options=options)
    assert "triplet_thr" not in open_checkpoint(final).model.relation_head
    assert test(final, task="predcls")["ngR@100"] > 0
