import subprocess
import sys

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.structures import InstanceData

from mmrel.apis import SceneGraphInferencer, export
from mmrel.engine.checkpoints.building import build_model
from mmrel.engine.checkpoints.files import SHIPPED_MODEL, open_checkpoint, save_model
from mmrel.engine.checkpoints.trained_model import given_boxes_model
from mmrel.errors import MMRelError
from mmrel.formats.folder import open_folder
from mmrel.runtime import OnnxModel
from mmrel.structures import instances_of
from tests import formulas
from tests.helpers import ROOT, random_boxes, sample_of, with_parts

onnxruntime = pytest.importorskip("onnxruntime")


def run(session, **inputs):
    return session.run(None, {name: np.asarray(values) for name, values in inputs.items()})


def assert_same_triplets(outputs, relations):
    subjects, objects, scores = outputs
    theirs = {(s, o): row for s, o, row in zip(subjects.tolist(), objects.tolist(), scores)}
    ends = list(zip(relations.subjects.tolist(), relations.objects.tolist()))
    assert set(ends) <= theirs.keys() and bool(ends) == bool(theirs)
    found = [theirs[pair][label] for pair, label in zip(ends, relations.labels.tolist())]
    np.testing.assert_allclose(found, relations.scores, atol=1e-4)


@pytest.fixture(scope="module")
def shipped_head(tmp_path_factory):
    return export("default", tmp_path_factory.mktemp("onnx") / "head.onnx")[0]


def test_the_shipped_head_matches_torch_on_vrd_and_on_any_number_of_boxes(shipped_head, request):
    session, model = onnxruntime.InferenceSession(shipped_head), build_model(open_checkpoint(SHIPPED_MODEL))
    model.all_triplets = True  # The part gives the plain scores, before ranking.

    def compare(given, size):
        sample = sample_of([])
        sample.set_metainfo(dict(img_shape=size[::-1]))
        sample.given_instances = given
        with torch.no_grad():
            (sample,) = model.predict(torch.zeros(1, 0, 1, 1), [sample])
        inputs = dict(boxes=given.bboxes, scores=given.scores, labels=given.labels, image_size=np.float32(size))
        assert_same_triplets(run(session, **inputs), sample.pred_relations)

    for n in (0, 1, 2, 60):
        compare(InstanceData(bboxes=random_boxes(n), scores=torch.ones(n), labels=torch.randint(100, (n,))), (99, 98))
    for scene in open_folder(request.getfixturevalue("real_data") / "vrd").split("test").scenes[:20]:
        compare(instances_of(scene), (scene.width, scene.height))


def test_the_example_needs_no_torch_and_the_file_holds_no_paths(shipped_head):
    code = "import sys, runpy; sys.modules['torch'] = None; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    command = [sys.executable, "-c", code, ROOT / "examples" / "onnx_without_torch.py", shipped_head]
    assert "person ride horse" in subprocess.check_output(command, text=True)
    assert str(ROOT).encode() not in shipped_head.read_bytes()


@pytest.mark.slow
def test_a_head_on_pixels_and_its_filter_match_torch(drnet, scenes, tmp_path):
    (file,) = export(drnet / "final.pth", tmp_path / "head.onnx")
    session, inferencer = onnxruntime.InferenceSession(file), SceneGraphInferencer(drnet / "final.pth")
    for scene, rows in zip(open_folder(scenes).split("val").scenes, (160, 100)):
        ((_, batch),) = inferencer.preprocess([np.random.default_rng(0).integers(0, 255, (rows, 160, 3), np.uint8)])
        batch["data_samples"][0].given_instances = given = instances_of(scene)
        (sample,), pixels = inferencer.forward(batch), inferencer.model.data_preprocessor(batch)["inputs"]
        sizes = dict(
            boxes=given.bboxes * torch.tensor(sample.scale_factor * 2), image_size=np.float32(sample.img_shape[::-1])
        )
        assert_same_triplets(
            run(session, scores=given.scores, labels=given.labels, pixels=pixels, **sizes), sample.pred_relations
        )
    with pytest.raises(MMRelError, match="exists already"):
        export(drnet / "final.pth", file)
    with pytest.raises(MMRelError, match="this has 0 of them"):
        export(drnet / "detector" / "final.pth", tmp_path / "part.onnx")


@pytest.mark.parametrize("rescorer", ["NeighbourRescorer", pytest.param("RankRescorer", marks=pytest.mark.slow)])
def test_learned_nms_matches_torch_on_any_number_of_boxes(rescorer, tmp_path):
    stand_in = given_boxes_model("", list("abc"))
    stand_in.model.post_processor = dict(type="LearnedNMS", rescorer=dict(type=rescorer))
    model = with_parts(stand_in.model).eval()
    formulas.randomised(model.post_processor, std=0.05).float()
    cfg = Config(dict(model=stand_in.model, test_dataloader=dict(dataset=dict(pipeline=stand_in.pipeline))))
    save_model(model.state_dict(), cfg, dict(classes="abc"), tmp_path / "model.pth")
    session = onnxruntime.InferenceSession(export(tmp_path / "model.pth", tmp_path / "nms.onnx")[0])
    for n in (0, 1, 5, 90, 900):
        inputs = dict(boxes=random_boxes(n, size=300), scores=torch.rand(n), labels=torch.randint(3, (n,)))
        for theirs, ours in zip(run(session, **inputs), model.post_processor(**inputs), strict=True):
            np.testing.assert_allclose(theirs, ours, atol=1e-3)


def test_a_part_is_not_taken_for_a_whole_model(shipped_head):
    with pytest.raises(MMRelError, match="not a whole model"):
        OnnxModel(shipped_head)
