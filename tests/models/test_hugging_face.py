import copy
import json
import pickle
import shutil
import socket

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmcv.transforms import Compose
from mmdet.registry import MODELS
from mmengine.dataset import pseudo_collate
from PIL import Image

from mmrel.apis import SceneGraphs, export, train
from mmrel.engine.checkpoints.building import build_model
from mmrel.engine.checkpoints.files import open_checkpoint
from mmrel.errors import MMRelError
from mmrel.formats.folder import open_folder
from mmrel.models.hugging_face import ResizeToMultiple, files
from mmrel.models.hugging_face.families import FAMILIES
from tests.helpers import ROOT, sample_of

transformers = pytest.importorskip("transformers", minversion="5.27")
from tests.hugging_face import CLASSES, DETECTORS, VIT, save_detector, save_dinov2  # noqa: E402

_QUICK = ("detr", "deformable_detr", "d_fine", "yolos")  # One of each way to scale, score and read maps.
MODEL_TYPES = [pytest.param(name, marks=() if name in _QUICK else pytest.mark.slow) for name in FAMILIES]


@pytest.fixture(autouse=True)
def offline(request, monkeypatch):
    """Folders and checkpoints must open without the network."""
    attempts = []

    def refuse(*address):
        attempts.append(address)
        raise OSError("no network in this test")

    if "downloads" not in request.node.name:
        monkeypatch.setattr(socket, "getaddrinfo", refuse)
    yield
    assert not attempts


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """A wide one and a tall one, so that both are padded in a batch."""
    folder = tmp_path_factory.mktemp("photos")
    photo = Image.open(ROOT / "examples" / "coffee.jpg").convert("RGB")
    photo.resize((240, 160)).save(folder / "wide.png")
    photo.resize((120, 150)).save(folder / "tall.png")
    return [folder / "wide.png", folder / "tall.png"]


def prepared(model, trained, paths):
    pipeline = Compose(trained.pipeline)
    batch = model.data_preprocessor(pseudo_collate([pipeline(dict(img_path=str(path), img_id=0)) for path in paths]))
    return batch["inputs"], batch["data_samples"]


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def assert_same_detections(found, expected, size):
    """`expected` is from transformers' post-processing, which neither sorts nor clips."""
    order = expected["scores"].argsort(descending=True)
    assert len(order) >= 12 and expected["scores"].std() > 1e-5
    torch.testing.assert_close(found.scores, expected["scores"][order], rtol=0, atol=1e-5)
    inside = expected["boxes"].relu().minimum(torch.tensor(size * 2))
    rows = torch.cat([inside, 1e3 * expected["scores"][:, None], 1e3 * expected["labels"][:, None]], dim=1)
    own_rows = torch.cat([found.bboxes, 1e3 * found.scores[:, None], 1e3 * found.labels[:, None]], dim=1)
    distances = (own_rows[:, None] - rows).abs().amax(2)  # Rounding may swap near ties.
    assert distances.amin(0).max() < 0.02 and distances.amin(1).max() < 0.02


@pytest.mark.parametrize("model_type", MODEL_TYPES)
@torch.no_grad()
def test_a_batch_gives_what_transformers_gives(model_type, photos, tmp_path):
    processor = save_detector(model_type, tmp_path)
    theirs = transformers.AutoModelForObjectDetection.from_pretrained(tmp_path).eval()
    trained = open_checkpoint(tmp_path)
    ours = build_model(trained)
    pixels, samples = prepared(ours, trained, photos)
    found = [sample.pred_instances for sample in ours.predict(pixels, samples)]

    # YOLOS cannot be told of padding, so its right answer is that of each image alone.
    for indices in [[0], [1]] if model_type == "yolos" else [[0, 1]]:
        images = [Image.open(photos[i]) for i in indices]
        inputs = processor(images, return_tensors="pt")
        height, width = inputs["pixel_values"].shape[2:]
        own_pixels = pixels[indices, :, :height, :width]
        torch.testing.assert_close(own_pixels, inputs["pixel_values"], rtol=0, atol=0.04)  # Two of 255 grey levels.
        outputs = theirs(**dict(inputs, pixel_values=own_pixels))
        expected = processor.post_process_object_detection(outputs, 0, [image.size[::-1] for image in images])
        for i, image, one in zip(indices, images, expected):
            assert_same_detections(found[i], one, image.size)

    assert trained.classes == list(CLASSES)
    assert ours.source.strides == DETECTORS[model_type][3]
    for level, stride, channels in zip(ours.extract_maps(pixels, samples), ours.source.strides, ours.source.channels):
        assert level.shape[:2] == (2, channels) and abs(level.shape[3] - pixels.shape[3] / stride) < 1


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_the_loss_is_transformers_on_its_own_targets(model_type, photos, tmp_path):
    processor = save_detector(model_type, tmp_path)
    theirs = transformers.AutoModelForObjectDetection.from_pretrained(tmp_path).train()
    trained = open_checkpoint(tmp_path)
    ours = build_model(trained).train()
    pixels, (sample,) = prepared(ours, trained, photos[:1])
    boxes = torch.tensor([[30.0, 20, 90, 100], [120, 60, 230, 150]])
    sample.gt_instances = sample_of(boxes * torch.tensor(sample.scale_factor * 2), [2, 0]).gt_instances
    annotations = [
        dict(bbox=[x1, y1, x2 - x1, y2 - y1], category_id=label, area=1)
        for (x1, y1, x2, y2), label in zip(boxes.tolist(), [2, 0])
    ]
    inputs = processor(Image.open(photos[0]), dict(image_id=0, annotations=annotations), return_tensors="pt")

    torch.manual_seed(1)  # Dropout and the denoising queries.
    expected = theirs(**dict(inputs, pixel_values=pixels)).loss
    torch.manual_seed(1)
    (loss,) = ours.loss(pixels, [sample]).values()
    torch.testing.assert_close(loss, expected, rtol=1e-4, atol=0)
    gradients = [
        torch.autograd.grad(*pair, allow_unused=True) for pair in [(loss, _trained(ours)), (expected, _trained(theirs))]
    ]
    norms = [torch.stack([gradient.norm() for gradient in side if gradient is not None]).norm() for side in gradients]
    torch.testing.assert_close(*norms, rtol=1e-3, atol=0)

    sample.gt_instances = sample_of([]).gt_instances
    assert ours.loss(pixels, [sample])["loss_detector"].isfinite()


def _trained(model):
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


@torch.no_grad()
def test_a_processor_that_pads_to_one_size_has_its_boxes_read_as_it_writes_them(photos, tmp_path):
    """As transformers' fine-tuning guide sets it up. Its targets are then fractions of the padded image."""
    square = dict(size=dict(max_height=120, max_width=120), pad_size=dict(height=120, width=120))
    processor = save_detector("detr", tmp_path, **square)
    theirs = transformers.AutoModelForObjectDetection.from_pretrained(tmp_path).eval()
    trained = open_checkpoint(tmp_path)
    ours = build_model(trained)
    pixels, samples = prepared(ours, trained, photos[:1])
    inputs = processor(Image.open(photos[0]), return_tensors="pt")
    inputs["pixel_values"][:, :, :80] = pixels
    (expected,) = processor.post_process_object_detection(theirs(**inputs), 0, [(240, 240)])
    assert_same_detections(ours.predict(pixels, samples)[0].pred_instances, expected, (240, 160))


@given(height=st.integers(40, 300), width=st.integers(40, 300))
def test_any_image_gets_the_size_that_yolos_processor_gives_it(height, width):
    image = np.zeros((height, width, 3), dtype=np.uint8)
    processor = transformers.YolosImageProcessor(size=dict(shortest_edge=128, longest_edge=213))
    resized = ResizeToMultiple((213, 128), 16, "bilinear", "pillow")(dict(img=image))
    assert resized["img_shape"] == processor(image, return_tensors="pt")["pixel_values"].shape[2:]


@torch.no_grad()
def test_cocos_classes_are_picked_by_id(photos, tmp_path):
    names = ["N/A", "person", *(f"thing {i}" for i in range(2, 90)), "toothbrush"]
    save_detector("detr", tmp_path, classes=names)
    trained = open_checkpoint(tmp_path)
    trained.weights["network.class_labels_classifier.bias"][[12, 13]] = torch.tensor([21.0, 20])  # 12 is unused.
    ours = build_model(trained)
    found = ours.predict(*prepared(ours, trained, photos[:1]))[0].pred_instances
    assert len(trained.classes) == 80 and {trained.classes[label] for label in found.labels} == {"stop sign"}


@pytest.mark.parametrize("model_type", MODEL_TYPES)
@torch.no_grad()
def test_mixed_precision_runs_the_backbone_in_16_bits_and_no_box(model_type, photos, tmp_path, monkeypatch):
    for module in ("mmrel.models.precision", "mmrel.models.detectors.mixed_precision"):
        monkeypatch.setattr(f"{module}.low_precision", lambda _: torch.bfloat16)
    save_detector(model_type, tmp_path)
    trained = open_checkpoint(tmp_path)
    model = build_model(trained)
    pixels, samples = prepared(model, trained, photos[:1])
    exact = model.extract_maps(pixels, samples)
    model.amp = True
    mixed = model.extract_maps(pixels, samples)
    assert 0 < (mixed[0] - exact[0]).norm() < 0.1 * exact[0].norm()
    _, fractions = model(pixels, samples)
    assert (fractions != fractions.bfloat16()).float().mean() > 0.9
    assert mixed.instances[0].bboxes.dtype == torch.float32


@torch.no_grad()
def test_it_survives_pickle_and_deepcopy(photos, tmp_path):
    save_detector("yolos", tmp_path)
    trained = open_checkpoint(tmp_path)
    model = build_model(trained)
    pixels, samples = prepared(model, trained, photos[:1])
    expected = model.predict(pixels, samples)[0].pred_instances.bboxes
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(twin.predict(pixels, samples)[0].pred_instances.bboxes, expected)


def test_learned_nms_trained_on_it_opens_alone(scenes, tmp_path):
    folder = tmp_path / "detector"
    save_detector("d_fine", folder, classes=open_folder(scenes).classes)
    original = open_checkpoint(folder)
    options = {"train_cfg.max_epochs": 1, "train_dataloader.sampler.length": 8, "keep_if_worse": True}
    final = train("learned-nms", scenes, tmp_path / "run", detector=folder, options=options)
    shutil.rmtree(folder)

    trained = open_checkpoint(final)
    model = build_model(trained)
    weights = model.state_dict()
    assert all(torch.equal(weights[name], tensor) for name, tensor in original.weights.items())
    assert weights["post_processor.rescorer.output.bias"].abs().max() > 0
    paths = [scene.path for scene in open_folder(scenes).split("val").scenes[:2]]
    with torch.no_grad():
        together = model.predict(*prepared(model, trained, paths))[1].pred_instances
        alone = model.predict(*prepared(model, trained, paths[1:]))[0].pred_instances
    assert len(alone) > 0
    torch.testing.assert_close(together.scores, alone.scores, rtol=0, atol=1e-4)


@pytest.mark.parametrize("model_type", ["yolos", "d_fine"])
def test_it_is_fine_tuned_without_a_config_and_keeps_the_classes_that_it_knows(model_type, scenes, tmp_path):
    save_detector(model_type, tmp_path / "detector", classes=["moon", "triangle", "sun", "star", "disc"])
    options = dict.fromkeys(("model.post_processor", "model.pair_filter", "model.relation_head"))
    options |= {"train_cfg.max_epochs": 1, "train_cfg.val_begin": 1, "optim_wrapper.optimizer.lr": 1e-7}
    final = train(None, scenes, tmp_path / "run", load_from=tmp_path / "detector", minutes=0.01, options=options)
    before, after = (open_checkpoint(path).weights for path in (tmp_path / "detector", final))
    with_classes = [name for name in after if after[name].shape != before[name].shape]
    assert with_classes
    for name in with_classes:  # The data has disc, square and triangle.
        torch.testing.assert_close(after[name][[0, 2]], before[name][[4, 1]], atol=1e-4, rtol=0)


def test_settings_that_would_fetch_or_run_things_never_reach_transformers(tmp_path):
    save_detector("detr", tmp_path)
    model = open_checkpoint(tmp_path).model
    outside = dict(
        auto_map=dict(AutoBackbone="someone/code--module.Class", AutoModelForObjectDetection="module.Class"),
        attn_implementation="someone/kernel",
        _attn_implementation="someone/kernel",
        backbone="someone/backbone",
        backbone_kwargs=dict(out_indices=[4]),
        quantization_config=dict(quant_method="someone"),
    )
    model.settings.update(outside)
    model.backbone.update(outside)
    config = MODELS.build(model).network.config
    assert "someone" not in str(vars(config)) + str(vars(config.backbone_config))


@pytest.mark.parametrize(
    "backbone, cause",
    [
        (dict(model_type="timm_backbone", backbone="hf-hub:someone/model"), "not one of timm's own"),
        (dict(model_type="timm_backbone", backbone="local-dir:models"), "not one of timm's own"),
        (dict(model_type="timm_wrapper"), "model_type 'timm_wrapper'"),
    ],
)
def test_a_backbone_from_elsewhere_is_refused(backbone, cause):
    with pytest.raises(MMRelError, match=cause):
        MODELS.build(dict(type="HuggingFaceDetector", settings=dict(model_type="detr"), backbone=backbone))
    with pytest.raises(MMRelError, match=cause):
        MODELS.build(dict(type="HuggingFaceBackbone", settings=backbone))


def test_an_older_config_that_names_timms_backbone_opens_offline_with_its_ties(tmp_path):
    pytest.importorskip("timm")
    timm_backbone = dict(model_type="timm_backbone", backbone="test_resnet", out_indices=[2, 3, 4])
    settings = DETECTORS["deformable_detr"][0] | dict(backbone_config=timm_backbone, id2label={0: "cat"})
    original = transformers.DeformableDetrForObjectDetection(transformers.DeformableDetrConfig(**settings))
    original.save_pretrained(tmp_path)
    older = dict(
        backbone="test_resnet", use_timm_backbone=True, backbone_kwargs=dict(in_chans=3, out_indices=[2, 3, 4])
    )
    edit_json(tmp_path / "config.json", backbone_config=None, **older)
    (tmp_path / "preprocessor_config.json").write_text('{"size": 64, "max_size": 100}')
    trained = open_checkpoint(tmp_path)
    assert trained.pipeline[1]["scale"] == (100, 64)
    (exported,) = export(tmp_path, tmp_path / "exported.safetensors")
    network = build_model(open_checkpoint(exported)).network
    torch.testing.assert_close(network.state_dict(), original.state_dict())
    assert network.bbox_embed[1].layers[0].weight is network.model.decoder.bbox_embed[1].layers[0].weight


@pytest.mark.parametrize(
    "spoil, cause",
    [
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "Pickled weights"),
        (lambda folder: (folder / "preprocessor_config.json").unlink(), "has no preprocessor_config.json"),
        (lambda folder: edit_json(folder / "config.json", model_type="owlv2"), "'owlv2', which is none of"),
        (lambda folder: edit_json(folder / "config.json", id2label={"1": "cat"}), "id2label"),
        (lambda folder: edit_json(folder / "config.json", id2label={"0": "cat"}), r"is \[4\] and not \[2\]"),
        (lambda folder: edit_json(folder / "config.json", num_hidden_layers=3), "it lacks vit"),
        (lambda folder: edit_json(folder / "config.json", num_hidden_layers=1), "has no place"),
        (lambda folder: edit_json(folder / "config.json", hidden_size="wide"), "cannot build it.*hidden_size"),
    ],
)
def test_a_wrong_folder_is_named_with_its_cause(spoil, cause, tmp_path):
    save_detector("yolos", tmp_path)
    spoil(tmp_path)
    with pytest.raises(MMRelError, match=f"{tmp_path.name}.*{cause}"):
        open_checkpoint(tmp_path)


def test_offline_it_says_what_to_fetch(monkeypatch):
    def refuse(*_):
        raise ConnectionError

    monkeypatch.setattr(files, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(files, "hf_hub_download", refuse)
    with pytest.raises(MMRelError, match=r"model\.safetensors from .*facebook/detr-resnet-50.*--detector FOLDER"):
        SceneGraphs()


@torch.no_grad()
def test_the_backbone_gives_dinov2s_patches_at_a_stride_of_14(tmp_path):
    theirs = save_dinov2(tmp_path)
    backbone = MODELS.build(dict(type="HuggingFaceBackbone", pretrained=str(tmp_path), out_indices=[1, 2], frozen=True))
    backbone.init_weights()
    images = torch.randn(2, 3, 42, 70)
    _, last = backbone.train()(images)
    assert last.shape == (2, VIT["hidden_size"], 3, 5)
    torch.testing.assert_close(last.flatten(2).mT, theirs(images).last_hidden_state[:, 1:])
    assert not backbone.network.training and not _trained(backbone)


def test_a_detector_trained_on_the_backbone_opens_alone(scenes, tmp_path):
    folder = tmp_path / "dinov2"
    theirs = save_dinov2(folder)
    backbone = dict(_delete_=True, type="HuggingFaceBackbone", pretrained=str(folder), frozen=True)
    neck = dict(_delete_=True, type="ChannelMapper", in_channels=[VIT["hidden_size"]], out_channels=64, num_outs=3)
    head = dict(strides=[14, 28, 56], regress_ranges=((-1, 42), (42, 84), (84, 1e8)))
    model = dict(backbone=backbone, neck=neck, bbox_head=head, data_preprocessor=dict(pad_size_divisor=14))
    config = tmp_path / "fcos_dinov2.py"
    config.write_text(f"_base_ = 'mmrel::any_detector/fcos_r18_small.py'\nmodel = {model}\nimage_scale = (112, 112)\n")
    final = train(config, scenes, tmp_path / "run", options={"train_cfg.max_epochs": 1})
    shutil.rmtree(folder)
    model = build_model(open_checkpoint(final))
    torch.testing.assert_close(model.backbone.network.state_dict(), theirs.state_dict())
    maps = model.extract_feat(torch.zeros(1, 3, 112, 168))
    assert model.source.strides == [168 / level.shape[3] for level in maps] == [14, 28, 56]


@pytest.mark.slow
@torch.no_grad()
def test_the_real_detr_downloads_and_finds_the_same_in_transformers_as_in_mmdet(tmp_path):
    from huggingface_hub import hf_hub_download

    for name in ("config.json", "preprocessor_config.json", "model.safetensors"):
        shutil.copy(hf_hub_download("facebook/detr-resnet-50", name), tmp_path)
    edit_json(tmp_path / "preprocessor_config.json", size=dict(shortest_edge=800, longest_edge=1334))
    results = {}
    for source in ("hf://facebook/detr-resnet-50", tmp_path):
        trained = open_checkpoint(source)
        model = build_model(trained)
        found = model.predict(*prepared(model, trained, [ROOT / "examples" / "coffee.jpg"]))[0].pred_instances
        results[trained.model.base] = found[found.scores > 0.3]
        assert "cup" in [trained.classes[label] for label in found.labels[:3]]
    native, wrapped = results["DETR"], results["HuggingFaceDetector"]
    assert torch.equal(native.labels, wrapped.labels)
    np.testing.assert_allclose(native.scores, wrapped.scores, atol=1e-3)
    np.testing.assert_allclose(native.bboxes, wrapped.bboxes, atol=0.1)
