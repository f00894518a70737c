"""A plate's class shows only in a disc that the backbone cannot see from there."""

import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from mmrel.apis import SceneGraphs, explain, train
from mmrel.datasets.distant_neighbours import CLASSES, write_neighbour_scenes
from mmrel.formats.folder import open_folder

WIDTH = 256  # This backbone sees 60 pixels to each side.
TRUNK = {
    "image_scale": (WIDTH, WIDTH),
    "model.backbone": dict(init_cfg=None, base_channels=8, stem_channels=8, frozen_stages=-1, norm_eval=False)
    | dict(num_stages=2, strides=(1, 2), dilations=(1, 1), out_indices=(1,)),
    "optim_wrapper.optimizer": dict(type="MuonAdamW", lr=3e-3),
    "train_cfg.max_epochs": 2,
    "param_scheduler": [dict(type="PolyLR", by_epoch=False)],
}
TWO_STAGES = TRUNK | {
    "model.neck": dict(in_channels=[16], out_channels=16, num_outs=1),
    "model.rpn_head": dict(
        in_channels=16, feat_channels=16, anchor_generator=dict(scales=[3], ratios=[1], strides=[8])
    ),
    "model.roi_head.bbox_roi_extractor": dict(out_channels=16, featmap_strides=[8]),
    "model.roi_head.bbox_head": dict(in_channels=16, fc_out_channels=64),
    "model.train_cfg.rpn_proposal": dict(nms_pre=50, max_per_img=20),
    "model.test_cfg.rpn": dict(nms_pre=50, max_per_img=20),
}
ONE_STAGE = TRUNK | {
    "model.bbox_head": dict(
        in_channels=16, feat_channels=16, stacked_convs=1, norm_cfg=None, strides=[8], regress_ranges=((-1, 1e8),)
    ),
    "train_cfg.max_epochs": 5,
}
HEAD = {"compare_heads": False, "train_cfg.max_epochs": 2, "optim_wrapper.optimizer.lr": 1e-3}
PAPERS = dict(_delete_=True, type="RelationNeck", num_heads=8, zero_start=False)
RESIDUAL = dict(_delete_=True, type="ResidualNeck")
FPN = dict(type="FPN", in_channels=[16], out_channels=16, num_outs=1)
DENSE_NECK = dict(type="DenseRelationNeck", in_channels=16, channels=64)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("neighbours")
    write_neighbour_scenes(folder, num_train=160, num_val=50, width=WIDTH)
    return folder


@pytest.fixture(scope="module")
def detector(data, tmp_path_factory):
    return train("faster-rcnn_r18_small", data, tmp_path_factory.mktemp("detector"), options=TWO_STAGES)


def overlaps(first, second):
    return box_iou(*(torch.tensor(np.array(boxes)).float() for boxes in (first, second))).numpy()


def share_of_plates_named_right(checkpoint, data):
    """By the best-scored box on each plate. Chance is a half."""
    model, right = SceneGraphs(checkpoint, score_thr=0.01), []
    for scene in open_folder(data).split("val").scenes:
        found = next(model(str(scene.path))).scene
        for label, on_object in zip(scene.labels, overlaps(scene.boxes, found.boxes) > 0.5):
            if CLASSES[label].startswith("plate"):
                right.append(on_object.any() and found.labels[(found.scores * on_object).argmax()] == label)
    return np.mean(right)


def trained_head(detector, data, folder, neck):
    options = HEAD | neck | {"cache_dir": str(detector.parent)}
    return train("relation-neck", data, folder, detector=detector, options=options)


def test_the_default_neck_reads_the_neighbour_and_explain_shows_it(detector, data, tmp_path):
    final = trained_head(detector, data, tmp_path, {})
    assert 0.35 < share_of_plates_named_right(detector, data) < 0.65
    assert share_of_plates_named_right(final, data) > 0.9

    scene = open_folder(data).split("val").scenes[0]
    own_disc, plate, other_disc, _ = scene.boxes
    heads = explain(scene.path, final, at=(plate[:2] + plate[2:]) / 2, top=20).attention.values()
    heads = [head for module in heads for head in module.values()]
    assert max(weight_on(own_disc, head) - weight_on(other_disc, head) for head in heads) > 0.5


def weight_on(box, contributions):
    return sum(one.weight for one in contributions if overlaps([one.box], [box]).item() > 0.3)


@pytest.mark.slow
@pytest.mark.parametrize("neck, least, most", [(PAPERS, 0.9, 1), (RESIDUAL, 0.35, 0.65), (None, 0.35, 0.65)])
def test_the_papers_neck_reads_it_too_and_the_controls_cannot(detector, data, tmp_path, neck, least, most):
    final = trained_head(detector, data, tmp_path, {"model.roi_head.neck": neck})
    assert least < share_of_plates_named_right(final, data) <= most


@pytest.mark.slow
@pytest.mark.parametrize("neck, least, most", [([FPN, DENSE_NECK], 0.9, 1), ([FPN], 0.35, 0.65)])
def test_a_one_stage_detector_needs_the_dense_neck(data, tmp_path, neck, least, most):
    final = train("fcos_r18_small", data, tmp_path, options=ONE_STAGE | {"model.neck": neck})
    assert least < share_of_plates_named_right(final, data) <= most
