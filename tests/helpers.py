"""Small inputs and models that several test files use."""

import re
import socket
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

from mmrel.engine.configs import as_relation_detector, load_config, nested_dicts, with_label_counts
from mmrel.structures import Detections, Pairs, relation_data
from mmrel.structures.pairs import Picture, all_pairs

ROOT = Path(__file__).resolve().parent.parent

# Options that make any small config train in seconds, without a download.
TINY = {
    "image_scale": (96, 96),
    "train_cfg.max_epochs": 1,
    "model.backbone.init_cfg": None,
    "model.backbone.base_channels": 8,
    "model.backbone.stem_channels": 8,
    "model.neck.in_channels": [16, 32, 64],
    "model.roi_head.bbox_head.fc_out_channels": 32,
    "model.train_cfg.rpn_proposal.max_per_img": 20,
    "model.test_cfg.rpn.max_per_img": 20,
    "model.pairing.max_boxes": 8,
}
# The same for vit-rcnn_dinov2_small.
TINY_VIT = {
    "model.backbone.init_cfg": None,
    "model.backbone.channels": 64,
    "model.backbone.depth": 1,
    "model.backbone.out_layers": [1],
    "model.neck.in_channels": 64,
    "model.neck.raw_channels": 64,
    "model.roi_head.class_means.in_channels": 64,
    "model.num_patches": 6,
    "model.views.size": (96, 96),
    "model.roi_head.bbox_head.fc_out_channels": 32,
    "model.test_cfg.rpn.max_per_img": 20,
}


def as_arguments(options):
    return ["--cfg-options", *(f"{key}={value}".replace(" ", "") for key, value in options.items())]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def random_boxes(*shape, size=100, dtype=torch.float32):
    starts = torch.rand(*shape, 2, dtype=dtype) * size * 0.7
    return torch.cat([starts, starts + 2 + torch.rand(*shape, 2, dtype=dtype) * size * 0.28], dim=-1)


def sample_of(boxes, labels=None, relations=(), size=96, ignored=()):
    boxes = torch.as_tensor(boxes, dtype=torch.float32).reshape(-1, 4)
    labels = torch.zeros(len(boxes), dtype=torch.long) if labels is None else torch.as_tensor(labels, dtype=torch.long)
    shapes = dict.fromkeys(("img_shape", "ori_shape", "pad_shape", "batch_input_shape"), (size, size))
    sample = DetDataSample(metainfo=shapes | dict(scale_factor=(1.0, 1.0)))
    sample.gt_instances = InstanceData(bboxes=boxes, labels=labels)
    regions = torch.tensor(ignored, dtype=torch.float32).reshape(-1, 4)
    sample.ignored_instances = InstanceData(bboxes=regions, labels=torch.zeros(len(regions), dtype=torch.long))
    sample.gt_relations = relation_data(np.array(relations))
    return sample


def pairs_of(boxes, labels=None, images=None, dtype=torch.float32):
    boxes = torch.as_tensor(boxes, dtype=dtype)
    images = torch.zeros(len(boxes), dtype=torch.long) if images is None else torch.tensor(images, dtype=torch.long)
    probs = torch.randn(len(boxes), 4, dtype=dtype).softmax(1)
    labels = probs[:, :3].argmax(1) if labels is None else torch.tensor(labels)
    rows = torch.arange(len(boxes))
    found = Detections(boxes, probs[rows, labels], labels, images, rows, torch.randn(len(boxes), 5, dtype=dtype), probs)
    sizes = torch.full((2, 2), 100.0, dtype=dtype)
    pixels, feature_map = torch.randn(2, 3, 100, 100, dtype=dtype), torch.randn(2, 6, 13, 13, dtype=dtype)
    return Pairs(found, *all_pairs(images), sizes, pixels, feature_map, 8)


def with_pictures(pairs, images):
    return replace(pairs, pictures=[Picture(image, torch.tensor([100.0, 100])) for image in images])


def tiny_model(config, **options):
    """A packaged config's model, shrunk, for three classes and two predicates."""
    cfg = load_config(config)
    has_roi_head = "roi_head" in cfg.model
    tiny = {key: value for key, value in TINY.items() if has_roi_head or not re.search("roi_head|rpn", key)}
    cfg.merge_from_dict(tiny | options)
    cfg.model = with_label_counts(cfg.model, "abc", "pq")
    return MODELS.build(cfg.model)


def mmdet_model_config(path, tmp_path):
    """One of mmdet's own detectors for three classes, with no weights to fetch."""
    file = tmp_path / "mmdet_model.py"
    file.write_text(f"_base_ = 'mmdet::{path}'\n")
    model = load_config(file).model
    for part in nested_dicts(model):
        part.pop("init_cfg", None)
        if part.get("type") == "SyncBN":
            part["type"] = "BN"
    model = with_label_counts(model, "abc", "")
    return model


def with_parts(model_config, **parts):
    return MODELS.build(as_relation_detector(model_config) | parts)
