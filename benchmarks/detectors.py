"""Whole models, through the calls that users make. Weights are untrained, except for the backbones'."""

import copy
import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import mmcv
import numpy as np
import torch
from mmdet.apis import inference_detector, init_detector
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper

from benchmarks.measuring import Row, Work, compare, interleaved, milliseconds, random_boxes
from mmrel.apis import SceneGraphInferencer
from mmrel.engine.checkpoints.files import open_checkpoint
from mmrel.engine.configs import load_config, with_image_scale, with_label_counts
from mmrel.formats.folder import open_folder
from mmrel.models import LearnedNMS
from mmrel.structures import Pairs
from mmrel.structures.pairs import all_pairs
from tests.helpers import sample_of

_ACTIVE_CLASSES = 8  # COCO's photos hold 3.5 classes on average; a detector suspects a few more.


def _stock(model: dict) -> dict:
    """mmdet's own Faster R-CNN, with nothing of mmrel's."""
    return {key: value for key, value in model.items() if key not in ("base", "fast")} | dict(type="FasterRCNN")


def _photo(height: int, width: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 255, (height // 8, width // 8, 3), np.uint8).repeat(8, 0).repeat(8, 1)


R50_PHOTO = _photo(608, 800)


def _loaded(cfg: Config, amp: bool = False) -> torch.nn.Module:
    torch.manual_seed(0)
    model = init_detector(copy.deepcopy(cfg), device="cpu", cfg_options={"model.amp": True} if amp else {})
    model.init_weights()
    return model


@torch.no_grad()
def _let_classes_pass(model: torch.nn.Module) -> None:
    """Else no class would pass the threshold, and learned NMS would have nothing to do."""
    model.roi_head.bbox_head.fc_cls.weight.mul_(0.3)
    model.roi_head.bbox_head.fc_cls.bias[_ACTIVE_CLASSES:] -= 10


def r50_model(with_parts: bool, amp: bool = False) -> torch.nn.Module:
    """Faster R-CNN on R50-FPN for `R50_PHOTO`: with relation necks and learned NMS, or as mmdet has it."""
    cfg = load_config("relation-rcnn_r50_fpn_1x_coco")
    cfg.model.backbone.init_cfg.checkpoint = "hf://timm/resnet50.tv_in1k"
    cfg.test_dataloader.dataset.pipeline[1].scale = (800, 608)
    if not with_parts:
        stock = Path(sys.modules["mmdet"].__path__[0], ".mim/configs/_base_/models/faster-rcnn_r50_fpn.py")
        cfg.model = load_config(stock).model | dict(backbone=cfg.model.backbone)
    model = _loaded(cfg, amp)
    _let_classes_pass(model)
    return model


def r50_inference() -> Iterator[Row]:
    def run(with_parts: bool, amp: bool = False) -> Work:
        model = r50_model(with_parts, amp)
        assert len(inference_detector(model, R50_PHOTO).pred_instances) == 100
        return lambda: inference_detector(model, R50_PHOTO)

    name = "R50-FPN with relation necks and learned NMS, `inference_detector`"
    yield from compare(run(False), {name: (run(True), "1.2×"), f"{name}, `--amp`": (run(True, amp=True), "2.5×")})


def default_nms() -> Iterator[Row]:
    """Untrained weights cost what trained ones do, but their boxes are no detector's. So the small ones are trained."""
    r50 = load_config("faster-rcnn_r50_fpn_soft-nms_1x_coco")
    r50.model.backbone.init_cfg.checkpoint = "hf://timm/resnet50.tv_in1k"
    r50.model.test_cfg.rcnn.nms = dict(type="nms", iou_threshold=0.5)
    r50.test_dataloader.dataset.pipeline[1].scale = (800, 608)
    model = _loaded(r50)
    _let_classes_pass(model)
    yield _nms_cost("R50-FPN, 80 classes", model, [R50_PHOTO], "3%")
    for checkpoint in filter(None, os.environ.get("MMREL_DETECTORS", "").split(os.pathsep)):
        trained, model = open_checkpoint(checkpoint), SceneGraphInferencer(checkpoint, device="cpu").model
        photos = [mmcv.imread(scene.path) for scene in open_folder(trained.data).split("val").scenes[:10]]
        yield _nms_cost(f"{trained.model.base} on {Path(trained.data).name}", model, photos, "10%")


@torch.no_grad()
def _nms_cost(name: str, model: torch.nn.Module, photos: list[np.ndarray], target: str) -> Row:
    """Timed from the heads' outputs on: the difference of two whole passes would drown in their noise."""
    learned = LearnedNMS(model.source.feat_channels, model.source.num_classes).eval()
    found = []
    for photo in photos:
        sample = inference_detector(model, photo)
        pixels = torch.from_numpy(mmcv.imresize(photo, sample.img_shape[::-1])).permute(2, 0, 1)
        maps = model.extract_feat(model.data_preprocessor(dict(inputs=[pixels]))["inputs"])
        found.append((maps, model.candidates(maps, [sample], learned.candidate_thr)))

    def post_process() -> None:
        for maps, candidates in found:
            shortlisted = candidates[learned.shortlist(candidates)].compact()
            if not hasattr(model, "roi_head"):  # A dense head's features are pooled for learned NMS alone.
                model.source.box_features(maps, [], [shortlisted.boxes])
            learned.predict(shortlisted, shortlisted=True)

    whole, own = (t / len(photos) for t in interleaved(lambda: inference_detector(model, photos), post_process))
    return Row(
        f"The default learned NMS after {name}", milliseconds(whole), milliseconds(own), f"{own / whole:.1%}", target
    )


def training_step() -> Iterator[Row]:
    def step(name: str, amp: bool | None, joint: bool = False) -> Work:
        cfg = load_config(name)
        if not joint:
            cfg.model.pop("post_processor", None)
        cfg.model = with_label_counts(cfg.model, ["a", "b", "c"], [])
        torch.manual_seed(0)
        model = MODELS.build(_stock(cfg.model) if amp is None else cfg.model | dict(amp=amp))
        model.init_weights()
        optimiser = build_optim_wrapper(model.train(), cfg.optim_wrapper)
        samples = [sample_of(random_boxes(14, 384, 288), torch.randint(3, (14,))) for _ in range(2)]
        for sample in samples:
            sample.set_metainfo(dict(img_shape=(288, 384)))
        batch = dict(inputs=[torch.from_numpy(_photo(288, 384)).permute(2, 0, 1)] * 2, data_samples=samples)
        return lambda: model.train_step(batch, optimiser)

    name, relation = "Training step of `relation-rcnn_r18_small`", "relation-rcnn_r18_small"
    ours = {name: (step(relation, False), ""), f"{name}, `--amp`": (step(relation, True), "1.5×")}
    ours[f"{name}, `--amp`, with learned NMS trained jointly"] = step(relation, True, joint=True), ""
    yield from compare(step("faster-rcnn_r18_small", None), ours)


def _drnet(**changes: object) -> torch.nn.Module:
    cfg = load_config("drnet_r18_small")
    cfg.merge_from_dict({"model.test_cfg.rcnn.score_thr": 0.0, "model.pairing.score_thr": 0.0} | changes)
    cfg.model = with_label_counts(cfg.model, list("abcdefghijklm"), list("pqrst"))
    cfg = with_image_scale(cfg)
    return _loaded(cfg)


@torch.no_grad()
def _triplets(head: torch.nn.Module, pairs: Pairs) -> object:
    return head.select(head.score(pairs, labels_known=True))


def drnet() -> Iterator[Row]:
    crop = dict(_delete_=True, type="UnionCrop", backbone=dict(type="ResNet", depth=18), backbone_channels=512)
    models = _drnet(**{"model.relation_head.appearance": crop, "model.relation_head.chunk_size": 16}), _drnet()
    pixels, sample = torch.randn(1, 3, 480, 640), sample_of(random_boxes(20, 640, 480))
    with torch.no_grad():
        maps = models[1].extract_feat(pixels)
        found = models[1].describe(maps, [sample], [sample.gt_instances])
    pairs = Pairs(found, *all_pairs(found.images), torch.tensor([[640.0, 480]]), pixels, maps[0], 8)
    per_pair, pooled = (partial(_triplets, model.relation_head, pairs) for model in models)
    yield from compare(per_pair, {"DR-Net's head on 20 detections (380 pairs)": (pooled, "30×")})

    photo, alone = _photo(480, 640), _drnet(**{"model.relation_head": None, "model.pair_filter": None})
    result = inference_detector(models[1], photo)
    assert len(result.pred_instances) == 100 and len(result.pred_relations) == 1000
    without, full = interleaved(lambda: inference_detector(alone, photo), lambda: inference_detector(models[1], photo))
    work = "DR-Net on 100 detections (9,900 pairs), with the filter"
    yield Row(work, milliseconds(without), milliseconds(full), f"adds {full / without - 1:.0%}", "adds at most 50%")
