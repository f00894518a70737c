import copy
import pickle

import pytest
import torch
from mmcv import _ext as mmcv_ext
from mmcv.cnn import fuse_conv_bn
from mmdet.registry import MODELS
from mmdet.structures.mask import BitmapMasks
from mmengine.model import convert_sync_batchnorm, revert_sync_batchnorm
from mmengine.runner.checkpoint import load_state_dict

from mmrel.engine.checkpoints.validation import validate_stored_config
from mmrel.engine.configs import load_config
from mmrel.errors import MMRelError
from mmrel.models.detectors.frozen_pass import FrozenPass
from tests.helpers import mmdet_model_config, random_boxes, sample_of, tiny_model, with_parts

HEAD = dict(type="DRNetHead", num_predicates=2, appearance=dict(type="UnionPool"), layout=dict(type="BoxLayout"))
NMS = dict(type="LearnedNMS", candidate_thr=0.0, score_thr=0.0)
UNITS = ("InferenceUnits", "ExactCRF", "ReleaseUnits")
FAMILIES = [
    "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py",
    "mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py",
    "cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py",
    "retinanet/retinanet_r18_fpn_1x_coco.py",
    "atss/atss_r18_fpn_8xb8-amp-lsj-200e_coco.py",
    "fcos/fcos_r18_fpn_gn-head-center-normbbox-centeronreg-giou_8xb8-amp-lsj-200e_coco.py",
    "rtmdet/rtmdet_tiny_8xb32-300e_coco.py",
    "yolox/yolox_nano_8xb8-300e_coco.py",
    "detr/detr_r18_8xb2-500e_coco.py",
]
AWKWARD = {
    "no boxes": [],
    "one box": [[10, 10, 40, 40]],
    "identical boxes": [[10, 10, 40, 40]] * 3,
    "a box without area": [[10, 10, 10, 10], [20, 20, 60, 50]],
}


def batch(size=96):
    return torch.randn(2, 3, size, size), [sample_of(random_boxes(3), [0, 1, 2], [(0, 1, 2)], size) for _ in range(2)]


def lenient(config):
    """Lets an untrained detector find something, among few proposals."""
    if "rpn" in config.test_cfg:
        config.test_cfg.rpn.max_per_img = 20
    config.test_cfg.get("rcnn", config.test_cfg).update(score_thr=1e-6, max_per_img=6)
    config.data_preprocessor.pop("batch_augments", None)
    return config


@pytest.mark.parametrize("path", FAMILIES)
def test_any_family_keeps_its_weights_and_detections_and_gains_the_parts(path, tmp_path):
    config = lenient(mmdet_model_config(path, tmp_path))
    plain = MODELS.build(copy.deepcopy(config)).eval()
    model = with_parts(
        validate_stored_config(config.to_dict(), path),
        relation_head=HEAD,
        pairing=dict(score_thr=0),
        trains="relation_head",
        fast=True,
    ).eval()
    assert not model.load_state_dict(plain.state_dict(), strict=False).unexpected_keys
    inputs, samples = batch()
    with torch.no_grad():
        for level, stride, width in zip(plain.extract_feat(inputs), model.source.strides, model.source.channels):
            assert level.shape[1:] == (width, -(-96 // stride), -(-96 // stride))
    for sample in samples:
        sample.set_metainfo(dict(scale_factor=(0.5, 0.25), ori_shape=(384, 192)))
    with torch.no_grad():
        expected, actual = (detector.predict(inputs, copy.deepcopy(samples)) for detector in (plain, model))
    for ours, theirs in zip(actual, expected):
        theirs.pred_instances = theirs.pred_instances[:6]  # YOLOX has no max_per_img.
        torch.testing.assert_close(ours.pred_instances.scores, theirs.pred_instances.scores, rtol=1e-3, atol=1e-5)
        if len(theirs.pred_instances.scores.round(decimals=5).unique()) == 6:  # Else the order is arbitrary.
            torch.testing.assert_close(ours.pred_instances.bboxes, theirs.pred_instances.bboxes, rtol=1e-3, atol=0.05)
        assert set(ours.pred_instances.keys()) == set(theirs.pred_instances.keys())
        assert set(ours.pred_relations.subjects.tolist()) == set(range(6))

    for trained in (model, with_parts(config, post_processor=NMS, trains="post_processor")):
        sum(trained.train().loss(inputs, samples).values()).backward()
        assert {name.split(".")[0] for name, p in trained.named_parameters() if p.grad is not None} == {trained.trains}


@pytest.mark.parametrize("path", FAMILIES[:-1])
def test_learned_nms_starts_from_the_detectors_own_scores(path, tmp_path):
    """Untrained, it leaves the best box's score alone, so any centerness or objectness factor must be in it."""
    config = lenient(mmdet_model_config(path, tmp_path))
    plain, learned = MODELS.build(copy.deepcopy(config)).eval(), with_parts(config, post_processor=NMS).eval()
    learned.load_state_dict(plain.state_dict(), strict=False)
    inputs, samples = torch.randn(1, 3, 64, 64), [sample_of([], size=64)]
    with torch.no_grad():
        theirs, ours = (model.predict(inputs, copy.deepcopy(samples))[0].pred_instances for model in (plain, learned))
    assert ours.scores[0].item() == pytest.approx(theirs.scores[0].clamp(1e-4, 1 - 1e-4).item(), rel=1e-3)
    if "masks" in theirs:
        rows, columns = ours.masks.any(2), ours.masks.any(1)
        for box, down, across in zip(ours.bboxes, rows, columns):
            assert all(box[1] - 2 <= y <= box[3] + 1 for y in down.nonzero())
            assert all(box[0] - 2 <= x <= box[2] + 1 for x in across.nonzero())
        assert len(ours.masks) == len(ours.bboxes) == 6


def test_stretched_images_give_boxes_in_the_images_own_pixels():
    model, (inputs, samples) = tiny_model("relation-rcnn_r18_small", **{"model.trains": "post_processor"}), batch()
    for zoom in [(2.0, 0.67), (0.67, 2.0)]:
        candidates = FrozenPass("", [zoom]).candidates(model.train(), inputs, samples)
        assert candidates.boxes.amax(0)[2:].tolist() == pytest.approx([96, 96], abs=9)


def test_a_relation_head_trains_and_predicts_masks(tmp_path):
    config = lenient(mmdet_model_config(FAMILIES[1], tmp_path))
    config.roi_head.update(type="RelationRoIHead", neck=dict(type="RelationNeck"))
    config.train_cfg.rcnn.num_hard, config.train_cfg.rpn_proposal.max_per_img = 8, 20
    model, (inputs, samples) = with_parts(config, post_processor=NMS), batch()
    for sample in samples:
        sample.gt_instances.masks = BitmapMasks(torch.ones(3, 96, 96).numpy(), 96, 96)
    assert all(model.loss(inputs, samples)[name] > 0 for name in ("loss_mask", "loss_nms"))
    with torch.no_grad():
        found = model.eval().predict(inputs, samples)[0].pred_instances
    assert found.masks.shape == (6, 96, 96)


@pytest.mark.parametrize("amp", [False, True])
@pytest.mark.parametrize(
    "stage, part",
    [
        ("detector", None),
        ("post_processor", NMS),
        ("post_processor", NMS | dict(rescorer=dict(type="RankRescorer"))),
        ("pair_filter", dict(type="PairFilter")),
        ("pair_filter", dict(type="PairFilter", spatial=dict(type="DualMasks", channels=(4, 4, 4)))),
        ("relation_head", load_config("drnet_r18_small").model.relation_head),
        *(("relation_head", HEAD | dict(activation="softmax", units=units)) for units in UNITS),
        ("relation_head", dict(type="FrequencyHead", num_predicates=2)),
    ],
)
def test_awkward_boxes_give_finite_losses_and_gradients(stage, part, amp, with_bfloat16):
    parts = {"model.pair_filter": dict(type="PairFilter")} | ({f"model.{stage}": part} if part else {})
    model = tiny_model("relation-rcnn_r18_small", **parts, **{"model.trains": stage, "model.amp": amp}).train()
    for name, boxes in AWKWARD.items():
        samples = [sample_of(boxes, relations=[(0, 0, 1)] * (len(boxes) > 1)) for _ in range(2)]
        model.zero_grad()
        loss, _ = model.parse_losses(model.loss(torch.randn(2, 3, 96, 96), samples))
        loss.backward()
        assert loss.isfinite(), name
        assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None), name


@pytest.mark.parametrize("stage", ["post_processor", "pair_filter", "relation_head"])
def test_a_detector_that_finds_nothing_still_trains_and_predicts(stage):
    parts = {"model.relation_head": HEAD, "model.pair_filter": dict(type="PairFilter"), "model.trains": stage}
    model = tiny_model("relation-rcnn_r18_small", **parts, **{"model.test_cfg.rpn.min_bbox_size": 999}).train()
    inputs, samples = torch.randn(2, 3, 96, 96), [sample_of([]), sample_of([])]
    loss = sum(model.loss(inputs, samples).values())
    assert loss == 0 and loss.requires_grad
    with torch.no_grad():
        assert [len(s.pred_instances) + len(s.pred_relations) for s in model.eval().predict(inputs, samples)] == [0, 0]


@pytest.mark.parametrize("depth", [18, 50])
@pytest.mark.parametrize("convert", [copy.deepcopy, convert_sync_batchnorm, fuse_conv_bn, revert_sync_batchnorm])
def test_folded_batch_norms_give_the_plain_backbones_output(depth, convert):
    sizes = dict(depth=depth, base_channels=8, stem_channels=8, avg_down=depth == 50)
    plain, fast = (MODELS.build(dict(type=name, **sizes)) for name in ("ResNet", "FoldedResNet"))
    for name, values in plain.state_dict().items():
        if values.dim() == 1:
            values.uniform_(0.5, 1) if name.endswith(("weight", "var")) else values.normal_(std=0.1)
    fast.load_state_dict(plain.state_dict())
    fast = convert(convert_sync_batchnorm(fast) if convert is revert_sync_batchnorm else fast)
    plain.eval(), fast.eval()
    images = torch.randn(1, 3, 64, 64)
    for learning in (False, True):
        with torch.set_grad_enabled(learning):
            torch.testing.assert_close(fast(images), plain(images), rtol=1e-4, atol=1e-5)


def pickled(model):
    return pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("amp", [False, True])
@pytest.mark.parametrize("convert", [pickled, copy.deepcopy, convert_sync_batchnorm, fuse_conv_bn])
def test_a_whole_model_survives(convert, amp):
    parts = {"model.relation_head": HEAD, "model.pair_filter": dict(type="PairFilter"), "model.amp": amp}
    model, (inputs, samples) = tiny_model("relation-rcnn_r18_small", **parts).eval(), batch()
    for norm in (module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)):
        norm.running_mean.normal_(std=0.3)

    @torch.no_grad()
    def scores(one):
        sample = one.eval().predict(inputs, copy.deepcopy(samples))[0]
        return torch.cat([sample.pred_instances.scores[:5], sample.pred_relations.scores[:5]])

    expected, converted = scores(model), convert(model)
    torch.testing.assert_close(scores(converted), expected, rtol=0.05 if amp else 1e-3, atol=1e-4)
    if converted is not model:  # A copy runs on its own weights, and not on those it was copied from.
        model.roi_head.bbox_head.fc_cls.weight.data.normal_()
        model.backbone.conv1.weight.data.normal_()
        torch.testing.assert_close(scores(converted), expected)


def test_modules_are_those_that_the_config_names_unless_it_asks_for_fast_ones():
    def types(fast):
        model = tiny_model("faster-rcnn_r18_small", **{"model.fast": fast})
        return type(model.backbone).__name__, type(model.roi_head.bbox_roi_extractor).__name__

    assert types(False) == ("ResNet", "SingleRoIExtractor")
    assert types(True) == ("FoldedResNet", "FastRoIExtractor")


def roi_layer(name="RoIAlign", **options):
    return dict(roi_layer=dict(type=name, output_size=7, **options), out_channels=64, featmap_strides=[8, 16, 32])


@pytest.mark.parametrize("amp", [False, True])
@pytest.mark.parametrize(
    "extractor",
    [
        dict(type="SingleRoIExtractor", **roi_layer(aligned=False)),
        dict(type="SingleRoIExtractor", **roi_layer("RoIPool")),
        dict(type="GenericRoIExtractor", **roi_layer(sampling_ratio=2)),
    ],
)
def test_compiled_ops_get_contiguous_float32_maps(extractor, amp, monkeypatch, with_bfloat16):
    """mmcv's kernels read raw memory as NCHW."""
    if extractor["roi_layer"]["type"] == "RoIPool" and not mmcv_ext.__spec__.origin.endswith(".py"):
        pytest.skip("compiled mmcv has no RoIPool for a CPU")
    seen = []

    def spy(op):
        return lambda maps, rois, *rest, **named: seen.append((maps, rois)) or op(maps, rois, *rest, **named)

    for op in ("roi_align_forward", "roi_pool_forward"):
        monkeypatch.setattr(mmcv_ext, op, spy(getattr(mmcv_ext, op)))
    options = {"model.roi_head.bbox_roi_extractor": dict(extractor, _delete_=True), "model.amp": amp}
    model = tiny_model("relation-rcnn_r18_small", **options, **{"model.fast": True})
    model.loss(*batch())
    model.eval().predict(*batch())
    assert seen and all(maps.is_contiguous() and maps.dtype == rois.dtype == torch.float32 for maps, rois in seen)


@pytest.mark.parametrize(
    "config, options",
    [
        ("relation-rcnn_r18_small", {}),
        ("faster-rcnn_r18_small", {"model.fast": False}),
        ("fcos_r18_small", {"model.test_cfg.score_thr": 0}),
        ("fcos_r18_small", {"model.test_cfg.score_thr": 0, "model.post_processor": NMS}),
    ],
)
def test_mixed_precision_keeps_boxes_in_float32(config, options, with_bfloat16):
    model, seen = tiny_model(config, **options, **{"model.amp": True}).eval(), []
    model.neck.register_forward_hook(lambda module, inputs, maps: seen.append(maps[0].dtype))
    if "fcos" in config:
        model.bbox_head.conv_reg.bias.data.fill_(1.37)
    with torch.no_grad():
        boxes = model.predict(*batch())[0].pred_instances.bboxes
    assert seen == [torch.bfloat16]
    assert boxes.dtype == torch.float32 and (boxes != boxes.bfloat16()).float().mean() > 0.3


def test_a_detr_runs_only_its_backbone_in_16_bits(tmp_path, with_bfloat16):
    model, seen = with_parts(mmdet_model_config(FAMILIES[-1], tmp_path), amp=True).eval(), []
    for part in (model.backbone.layer1, model.bbox_head.fc_reg):
        part.register_forward_hook(lambda module, inputs, output: seen.append(output.dtype))
    with torch.no_grad():
        model.predict(*batch(64))
    assert seen == [torch.bfloat16, torch.float32]


@pytest.mark.parametrize("part", ["post_processor", "roi_head.neck"])
def test_mmengine_may_not_drop_a_checkpoints_part(part):
    trained = tiny_model("relation-rcnn_r18_small")
    with pytest.raises(MMRelError, match=f"no place for its {part}"):
        load_state_dict(tiny_model("relation-rcnn_r18_small", **{f"model.{part}": None}), trained.state_dict())


def test_loading_one_part_leaves_a_trained_neck_alone():
    model = tiny_model("relation-rcnn_r18_small", **{"model.roi_head.neck.zero_start": False})
    before = copy.deepcopy(model.roi_head.neck.state_dict())
    model.load_state_dict({"post_processor.shift": torch.ones(())}, strict=False)
    torch.testing.assert_close(model.roi_head.neck.state_dict(), before)


def test_the_cache_runs_the_detector_once_for_each_distinct_input(tmp_path):
    model, calls = tiny_model("relation-rcnn_r18_small", **{"model.trains": "post_processor"}).train(), []
    model.backbone.register_forward_hook(lambda *_: calls.append(1))
    inputs, samples = batch()

    def detector_calls(inputs, settings="a", max_bytes=1e9):
        calls.clear()
        torch.manual_seed(0)
        model.frozen_pass = FrozenPass(settings, cache_dir=tmp_path, cache_bytes=max_bytes)
        return model.loss(inputs, samples)["loss_nms"].item(), len(calls)

    loss, count = detector_calls(inputs)
    assert count == 2
    assert detector_calls(inputs) == (loss, 0)
    assert detector_calls(torch.stack([inputs[0], inputs[1].flip(2)]))[1] == 1
    held = len(list(tmp_path.iterdir()))
    assert detector_calls(inputs, settings="b", max_bytes=1) == (loss, 2)
    assert len(list(tmp_path.iterdir())) == held
    model.roi_head.bbox_head.fc_cls.bias.data += 1
    assert detector_calls(inputs)[1] == 2


def test_joint_learned_nms_needs_the_relation_roi_head():
    with pytest.raises(MMRelError, match="learned-nms --detector"):
        tiny_model("faster-rcnn_r18_small", **{"model.post_processor": NMS}).loss(*batch())
