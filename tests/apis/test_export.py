import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from mmengine.config import Config
from PIL import Image

from mmrel.apis import export
from mmrel.apis.torch_model import TorchModel
from mmrel.engine.checkpoints.building import build_model
from mmrel.engine.checkpoints.files import open_checkpoint, save_model
from mmrel.engine.checkpoints.trained_model import without_parts
from mmrel.engine.configs import load_config, pipeline_for, with_label_counts
from mmrel.errors import MMRelError
from mmrel.models import RelationDetector
from mmrel.runtime import OnnxModel
from tests.helpers import ROOT, TINY_VIT, random_boxes, with_parts

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

RELEASED = ROOT / "tests" / "released"
SCENE = Image.open(RELEASED / "scene.png").convert("RGB")


def saved(trained, path, **model_options):
    cfg = Config(dict(model=trained.model, test_dataloader=dict(dataset=dict(pipeline=trained.pipeline))))
    cfg.merge_from_dict({f"model.{key}": value for key, value in model_options.items()})
    save_model(trained.weights, cfg, dict(classes=trained.classes, predicates=trained.predicates), path)
    return path


def assert_matches_torch(checkpoint, file, longer_side=128, **options):
    """On images that need no resizing, to rounding. Returns the scenes."""
    reference, exported = TorchModel(checkpoint, device="cpu", **options), OnnxModel(file)
    assert (exported.classes, exported.predicates) == (list(reference.classes), list(reference.predicates))
    scenes = []
    for size in ((longer_side, 70), (45, longer_side)):
        rgb = np.asarray(SCENE.resize(size))
        expected, found = reference(rgb), exported(rgb)
        np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)
        np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.01)
        np.testing.assert_array_equal(found.labels, expected.labels)
        np.testing.assert_allclose(found.relation_scores, expected.relation_scores, rtol=1e-3)
        assert sorted(found.relations.tolist()) == sorted(expected.relations.tolist())
        scenes.append(found)
    return scenes


def test_a_scene_graph_model_matches_torch_and_says_so(exported_drnet):
    file, report = exported_drnet
    assert all(len(scene.relations) for scene in assert_matches_torch(RELEASED / "drnet.pth", file))
    assert "(empty)" in report and "(crowded)" in report and "ONNX, ms" in report
    assert str(ROOT).encode() not in file.read_bytes()


def test_the_file_is_standard_onnx(exported_drnet):
    model = onnx.load(exported_drnet[0])
    onnx.checker.check_model(model)
    assert {node.domain for node in model.graph.node} == {""}


def test_an_onnx_file_is_not_taken_for_a_checkpoint(exported_drnet):
    with pytest.raises(MMRelError, match="only `mmrel predict --model`"):
        open_checkpoint(exported_drnet[0])


def test_onnxruntime_alone_runs_it_on_an_image_of_any_size(exported_drnet):
    session = onnxruntime.InferenceSession(exported_drnet[0])
    assert [one.name for one in session.get_outputs()] == ["boxes", "scores", "labels", "triplets", "triplet_scores"]
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["disc", "square", "triangle"]

    small = np.asarray(SCENE.resize((128, 90)))
    boxes, *_ = session.run(None, dict(image=small))
    large_boxes, *_ = session.run(None, dict(image=small.repeat(3, axis=0).repeat(3, axis=1)))
    np.testing.assert_allclose(large_boxes, 3 * boxes, atol=0.01)
    for height, width in ((1, 1), (2, 900), (900, 2)):
        boxes, *_ = session.run(None, dict(image=np.zeros((height, width, 3), np.uint8)))
        assert (boxes >= 0).all() and (boxes <= np.array([width, height, width, height]) + 1e-3).all()


def tiny_recipe(relations, path, **model_options):
    """The recipe's detector with learned NMS, and the relation parts of the config `relations`."""
    cfg = load_config("vit-rcnn_dinov2_small")
    cfg.merge_from_dict(TINY_VIT | {"model.pairing": dict(max_boxes=4, score_thr=0.0)})
    parts = load_config(relations).model
    cfg.model.update(pair_filter=parts.pair_filter, relation_head=parts.relation_head)
    if parts.relation_head.get("pixels"):
        cfg.model.relation_head.pixels.update(size=96, channels=16, test_turns=2, max_legs=2)
    model = with_label_counts(cfg.model, "abc", "pq")
    module = with_parts(model)
    for weight in module.rpn_head.parameters():  # Untrained, it would give every place the same score.
        torch.nn.init.normal_(weight, std=0.1)

    other = open_checkpoint(RELEASED / "drnet.pth")
    pipeline = pipeline_for(model, other.pipeline)
    trained = replace(other, model=model, pipeline=pipeline, weights=module.state_dict(), predicates=["p", "q"])
    return saved(trained, path, **model_options)


@pytest.mark.parametrize("relations", ["drnet_pixels", pytest.param("drnet_r18_small", marks=pytest.mark.slow)])
def test_the_recipes_model_matches_torch_at_another_size(relations, tmp_path):
    checkpoint = tiny_recipe(relations, tmp_path / "final.pth")
    (file,) = export(checkpoint, tmp_path / "model.onnx", size=160)
    assert all(len(scene.relations) for scene in assert_matches_torch(checkpoint, file, 160, size=160))


@pytest.mark.slow
@pytest.mark.parametrize("relations", ["drnet_pixels", "drnet_r18_small"])
def test_the_recipes_relation_head_alone_matches_torch(relations, tmp_path):
    from mmrel.engine.export.part_graphs import RelationGraph

    checkpoint = tiny_recipe(relations, tmp_path / "final.pth", post_processor=None)
    stored = torch.load(checkpoint, weights_only=True)
    torch.save(stored | dict(state_dict=without_parts(stored["state_dict"], "post_processor")), checkpoint)
    session = onnxruntime.InferenceSession(export(checkpoint, tmp_path / "head.onnx")[0])

    graph = RelationGraph(build_model(open_checkpoint(checkpoint)))
    inputs = dict(boxes=random_boxes(4, size=64), scores=torch.rand(4), labels=torch.randint(3, (4,)))
    inputs |= dict(image_size=torch.tensor([64.0, 160]), pixels=torch.randn(1, 3, 160, 64))
    inputs |= dict(picture=torch.tensor(np.asarray(SCENE.resize((64, 160)))))
    inputs = {name: inputs[name] for name in graph.example}
    with torch.no_grad():
        expected = graph.compute(**inputs)
    assert len(expected[0])
    for found, values in zip(session.run(None, {name: x.numpy() for name, x in inputs.items()}), expected, strict=True):
        np.testing.assert_allclose(found, values, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"pairing.max_boxes": 1}, {"post_processor.candidate_thr": 1.0}])
def test_the_recipes_model_runs_without_pairs(options, tmp_path):
    checkpoint = tiny_recipe("drnet_pixels", tmp_path / "final.pth", **options)
    *_, file = export(checkpoint, tmp_path / "out")
    assert not any(len(scene.relations) for scene in assert_matches_torch(checkpoint, file))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["faster-rcnn", "relation-rcnn", "relation-rcnn-paper", "drnet-paper", "detr"])
def test_each_kind_of_model_matches_torch(name, tmp_path):
    *_, file = export(RELEASED / f"{name}.pth", tmp_path)
    assert all(len(scene.boxes) for scene in assert_matches_torch(RELEASED / f"{name}.pth", file))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "has_boxes"),
    [
        ("drnet", {"test_cfg.rcnn.score_thr": 1.0}, False),
        ("drnet", {"test_cfg.rcnn.max_per_img": 1}, True),
        ("drnet", {"pair_filter.score_thr": 1.1}, True),
        ("drnet-paper", {"test_cfg.rcnn.score_thr": 1.0}, False),
        ("relation-rcnn", {"post_processor.candidate_thr": 1.0}, False),
        ("relation-rcnn-paper", {"post_processor.candidate_thr": 1.0}, False),
    ],
)
def test_no_boxes_or_no_pairs_give_empty_outputs(name, options, has_boxes, tmp_path):
    checkpoint = saved(open_checkpoint(RELEASED / f"{name}.pth"), tmp_path / "final.pth", **options)
    (file,) = export(checkpoint, tmp_path / "model.onnx")
    for scene in assert_matches_torch(checkpoint, file):
        assert bool(len(scene.boxes)) == has_boxes and not len(scene.relations)


@pytest.mark.slow
@pytest.mark.parametrize("nms", [dict(method="gaussian", sigma=0.3), dict(method="linear", iou_threshold=0.3)])
def test_soft_nms_matches_torch(nms, tmp_path):
    options = {"test_cfg.rcnn.nms": dict(nms, type="soft_nms", _delete_=True), "test_cfg.rcnn.max_per_img": 30}
    checkpoint = saved(open_checkpoint(RELEASED / "faster-rcnn.pth"), tmp_path / "final.pth", **options)
    (file,) = export(checkpoint, tmp_path / "model.onnx")
    assert all(len(scene.boxes) > 8 for scene in assert_matches_torch(checkpoint, file))


def test_int8_is_written_and_its_accuracy_is_reported(scenes, tmp_path):
    lines = []
    (file,) = export(RELEASED / "faster-rcnn.pth", tmp_path, int8=True, data=scenes, report=lines.append)
    assert "Accuracy on 5 images" in lines[-1] and all(word in lines[-1] for word in ("mAP", "float32", "int8"))
    assert b"QuantizeLinear" in file.read_bytes() and len(OnnxModel(file)(np.asarray(SCENE)).boxes) == 8


def test_a_graph_that_differs_from_torch_is_not_written(monkeypatch, tmp_path):
    predict = RelationDetector.predict

    def predict_with_a_size_that_is_not_traced(model, inputs, samples, rescale=True):
        (sample,) = predict(model, inputs, samples, rescale)
        sample.pred_instances.bboxes = sample.pred_instances.bboxes * int(inputs.shape[3])
        return [sample]

    monkeypatch.setattr(RelationDetector, "predict", predict_with_a_size_that_is_not_traced)
    monkeypatch.setattr("mmrel.engine.export.whole_model.read_array", lambda path: np.asarray(SCENE.resize((60, 128))))
    with pytest.raises(MMRelError, match="agrees with torch on only"):
        export(RELEASED / "faster-rcnn.pth", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "part"), [("fcos-dense-neck", "the detector FCOS"), ("relation-cascade-mask-rcnn", "CascadeRCNN")]
)
def test_other_models_are_refused_by_name(name, part, tmp_path):
    with pytest.raises(MMRelError, match=part):
        export(RELEASED / f"{name}.pth", tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_model_without_a_detector_still_gives_its_part(tmp_path):
    lines = []
    assert export(RELEASED / "nms-on-candidates.pth", tmp_path, report=lines.append) == [tmp_path / "learned_nms.onnx"]
    assert "--candidates" in lines[0]


@pytest.mark.parametrize(
    ("out", "options", "cause"),
    [
        ("out", dict(int8=True), "needs --data"),
        ("out", dict(size=0), "between 64 and 4096"),
        ("out", dict(data="missing"), "no such data set"),
        ("head.onnx", dict(size=96), "for the whole model"),
        ("model.safetensors", dict(size=96), "for the whole model"),
    ],
)
def test_wrong_options_are_refused(out, options, cause, tmp_path):
    with pytest.raises(MMRelError, match=cause):
        export(RELEASED / "drnet.pth", tmp_path / out, **options)
    assert not list(tmp_path.iterdir())


def test_no_file_is_overwritten(exported_drnet):
    with pytest.raises(MMRelError, match="exists already"):
        export(RELEASED / "drnet.pth", exported_drnet[0].parent)


def test_the_runtime_names_what_is_wrong_with_a_file(exported_drnet, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(exported_drnet[0].read_bytes()[:5000])
    for name, cause in (("cut.onnx", "cannot load it"), ("absent.onnx", "no such file")):
        with pytest.raises(MMRelError, match=cause):
            OnnxModel(tmp_path / name)
