import json
import shutil

import mmcv
import numpy as np
import pytest
import torch
from mmdet.apis import DetInferencer, inference_detector, init_detector
from PIL import Image

from mmrel.apis import SceneGraphInferencer, predict
from mmrel.formats.coco import read_coco


@pytest.fixture
def model(drnet):
    """A new one for each test: given an array, `inference_detector` rewrites the model's pipeline for good."""
    return init_detector(str(drnet / "config.py"), str(drnet / "final.pth"), device="cpu")


def photos(scenes):
    return [str(path) for path in sorted((scenes / "images").glob("val_*"))[:3]]


def assert_same_prediction(a, b):
    assert len(a.pred_instances) and len(a.pred_relations)
    torch.testing.assert_close(a.pred_instances.scores, b.pred_instances.scores, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(a.pred_instances.bboxes[0], b.pred_instances.bboxes[0], rtol=1e-4, atol=1e-2)
    torch.testing.assert_close(a.pred_relations.scores, b.pred_relations.scores, rtol=1e-3, atol=1e-6)
    assert a.pred_relations.subjects.max() == b.pred_relations.subjects.max() < len(a.pred_instances)


def test_mmdets_apis_agree_singly_and_in_batches(drnet, scenes, model):
    expected = [inference_detector(model, path) for path in photos(scenes)]
    inferencers = [
        DetInferencer(str(drnet / "config.py"), str(drnet / "final.pth"), device="cpu"),
        DetInferencer(weights=str(drnet / "final.pth"), device="cpu"),
        SceneGraphInferencer(drnet / "final.pth", device="cpu"),
    ]
    results = [
        inferencer(photos(scenes), batch_size=3, return_datasamples=True)["predictions"] for inferencer in inferencers
    ]
    for batch in [*results, inference_detector(model, [mmcv.imread(path) for path in photos(scenes)])]:
        for ours, theirs in zip(batch, expected, strict=True):
            assert_same_prediction(ours, theirs)


def test_boxes_are_in_the_original_images_pixels(scenes, model):
    small = mmcv.imresize(mmcv.imread(photos(scenes)[0]), (96, 64))
    found, enlarged = inference_detector(model, [small, small.repeat(4, 0).repeat(4, 1)])
    torch.testing.assert_close(enlarged.pred_instances.bboxes, found.pred_instances.bboxes * 4)
    assert found.pred_instances.bboxes.max() > 24


def test_the_inferencer_gives_triplets_in_words_and_pictures(drnet, scenes, tmp_path):
    inferencer = SceneGraphInferencer(drnet / "final.pth", triplet_thr=0)
    (result,) = inferencer(photos(scenes)[0], out_dir=str(tmp_path), no_save_pred=False)["predictions"]
    best, names = result["triplets"][0], inferencer.model.dataset_meta
    ends = [names["classes"][result["labels"][best[end]]] for end in ("subject", "object")]
    assert best["text"] == (ends[0], names["predicates"][best["predicate"]], ends[1])
    assert json.loads((tmp_path / "preds" / "val_0000.json").read_text())["triplets"][0]["score"] == best["score"]
    assert (tmp_path / "vis" / "val_0000.png").is_file()


def test_predict_keeps_namesakes_apart_and_outlives_a_bad_file(drnet, scenes, model, tmp_path):
    names = ["a/x.png", "b/x.jpg", "b/x.png"]
    for name, photo in zip(names, photos(scenes)):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, tmp_path / "in" / name)
    (tmp_path / "in" / "a" / "broken.jpg").write_text("not a photo")
    results = predict([tmp_path / "in"], tmp_path / "out", drnet / "final.pth", score_thr=0)
    assert ["broken.jpg" in problem for problem in results.problems] == [True]
    assert len(list((tmp_path / "out" / "pictures").rglob("*.jpg"))) == 3
    written = read_coco(tmp_path / "out" / "predictions.json").scenes
    assert [scene.name for scene in written] == names
    expected = inference_detector(model, photos(scenes)[2])
    np.testing.assert_allclose(written[2].boxes, expected.pred_instances.bboxes, atol=2e-3)
    assert written[2].relations[:, 2].tolist() == expected.pred_relations.objects.tolist()


def test_predict_uses_given_boxes(drnet, scenes, tmp_path):
    results = predict(photos(scenes), tmp_path, drnet / "final.pth", boxes=scenes / "val.json", score_thr=0)
    for scene, truth in zip(results.scenes, read_coco(scenes / "val.json").scenes[:3], strict=True):
        np.testing.assert_allclose(scene.boxes, truth.boxes, atol=1e-3)
        assert scene.labels.tolist() == truth.labels.tolist()
        assert len(scene.relations) == len(truth.boxes) * (len(truth.boxes) - 1) * 5
    assert Image.open(tmp_path / "pictures" / "val_0000.png.jpg").width > 160
