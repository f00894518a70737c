import json
from pathlib import Path

import pytest
import torch
from mmdet.apis import inference_detector, init_detector
from mmengine.config import Config
from mmengine.structures import InstanceData

from mmrel.apis import SceneGraphInferencer, load_learned_nms

FOLDER = Path(__file__).parent
PHOTO = str(FOLDER / "scene.png")
EXPECTED = json.loads((FOLDER / "predictions.json").read_text())
GIVEN = {name: torch.tensor(values) for name, values in EXPECTED.pop("given").items()}
ON_CANDIDATES = EXPECTED.pop("nms-on-candidates")["detected"]["instances"]


def assert_same(actual, expected):
    for name, values in expected.items():
        ours = actual["masks"].sum((1, 2)) if name == "mask_areas" else actual[name]
        slack = dict(bboxes=0.01, mask_areas=3).get(name, 0)
        torch.testing.assert_close(ours, torch.tensor(values), rtol=2e-4 if name == "scores" else 0, atol=slack)


def assert_predicts(sample, expected):
    assert_same(sample.pred_instances, expected["instances"])
    assert ("pred_relations" in sample) == ("relations" in expected)
    if "relations" in expected:
        assert_same(sample.pred_relations, expected["relations"])


@pytest.mark.parametrize("name", EXPECTED)
def test_a_released_checkpoint_predicts_what_it_did(name):
    classes = None if "detected" in EXPECTED[name] else ["disc", "square", "triangle"]
    inferencer = SceneGraphInferencer(weights=FOLDER / f"{name}.pth", device="cpu", classes=classes)
    for boxes, expected in EXPECTED[name].items():
        ((_, batch),) = inferencer.preprocess([PHOTO])
        if boxes == "given":
            batch["data_samples"][0].given_instances = InstanceData(**GIVEN)
        assert_predicts(inferencer.forward(batch)[0], expected)


@pytest.mark.parametrize("name", [name for name, kinds in EXPECTED.items() if "detected" in kinds])
def test_it_does_so_through_mmdets_own_calls_too(name):
    checkpoint = str(FOLDER / f"{name}.pth")
    config = Config.fromstring(torch.load(checkpoint, weights_only=True)["meta"]["cfg"], ".py")
    model = init_detector(config, checkpoint, palette="random", device="cpu")
    assert_predicts(inference_detector(model, PHOTO), EXPECTED[name]["detected"])


def test_released_learned_nms_on_candidates_keeps_what_it_did():
    boxes = torch.cat([GIVEN["bboxes"], GIVEN["bboxes"] + 3])
    kept = load_learned_nms(FOLDER / "nms-on-candidates.pth")(
        boxes, torch.linspace(0.9, 0.2, 8), GIVEN["labels"].repeat(2)
    )
    assert_same(dict(zip(("bboxes", "scores", "labels"), kept)), ON_CANDIDATES)


def test_a_stored_option_that_is_gone_does_not_stop_a_checkpoint(tmp_path):
    checkpoint = torch.load(FOLDER / "relation-rcnn-paper.pth", weights_only=True)
    plain, local = "'type': 'RelationNeck',", "'geometry': {'type': 'SinusoidalGeometry', 'local': True},"
    assert plain in checkpoint["meta"]["cfg"]
    checkpoint["meta"]["cfg"] = checkpoint["meta"]["cfg"].replace(plain, plain + local)
    torch.save(checkpoint, tmp_path / "local.pth")
    model = SceneGraphInferencer(weights=tmp_path / "local.pth", device="cpu").model
    assert_predicts(inference_detector(model, PHOTO), EXPECTED["relation-rcnn-paper"]["detected"])
