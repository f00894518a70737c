import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.registry import MODELS
from mmengine.runner.checkpoint import load_state_dict
from torch.nn import functional as F
from torchvision.ops import roi_align

from mmrel.errors import MMRelError
from mmrel.models import DenseRelationNeck
from mmrel.models.necks.dense_neck import ImageExtents, _Grid
from mmrel.models.roi_heads.paper_pooling import DeformableRoIPool
from tests import formulas
from tests.helpers import mmdet_model_config, random_boxes, sample_of, with_parts

NECK = dict(type="RelationNeck", geometry="OverlapGeometry", offsets=True, normalise=True, zero_start=False)
ADDITIONS = {
    "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py": lambda m: m.roi_head.update(type="RelationRoIHead", neck=NECK),
    "cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py": lambda m: m.roi_head.update(
        type="RelationCascadeRoIHead", neck=dict(type="RelationNeck")
    ),
    "retinanet/retinanet_r18_fpn_1x_coco.py": lambda m: m.update(
        neck=[m.neck, dict(type="DenseRelationNeck", in_channels=256)]
    ),
}


@pytest.mark.parametrize("path", ADDITIONS)
def test_a_new_neck_keeps_a_trained_detectors_weights_and_outputs_and_then_learns(path, tmp_path):
    config = mmdet_model_config(path, tmp_path)
    config.test_cfg.get("rcnn", config.test_cfg).score_thr = 0
    for part in (config.test_cfg.get("rpn", {}), config.train_cfg.get("rpn_proposal", {})):
        part["max_per_img"] = 10
    trained = with_parts(config).eval()
    ADDITIONS[path](config)
    extended = with_parts(config).eval()
    load_state_dict(extended, trained.state_dict(), logger="silent")  # As `load_from` does.
    inputs, samples = torch.randn(1, 3, 64, 64), [sample_of(random_boxes(3, size=60), size=64)]
    with torch.no_grad():
        ours, theirs = (
            model.predict(inputs, copy.deepcopy(samples))[0].pred_instances for model in (extended, trained)
        )
    assert len(theirs) > 10
    torch.testing.assert_close(ours.scores, theirs.scores)
    torch.testing.assert_close(ours.bboxes.sort(0).values, theirs.bboxes.sort(0).values, rtol=0, atol=1e-3)

    extended.parse_losses(extended.train().loss(inputs, samples))[0].backward()
    values = [p for name, p in extended.named_parameters() if name.endswith("value.weight")]
    assert values and all(p.grad.abs().max() > 0 for p in values)


def pyramid(height, width, batch=1):
    return [torch.randn(batch, 6, -(-height // s), -(-width // s), dtype=torch.float64) for s in (8, 16, 32)]


@given(height=st.integers(20, 128), width=st.integers(20, 128))
def test_what_lies_in_the_padding_changes_nothing(height, width):
    neck, own = formulas.randomised(DenseRelationNeck(6, 8, 2, depth=2, grid=4)), pyramid(height, width)
    padded = pyramid(160, 192, batch=2)
    for whole, part in zip(padded, own):
        whole[1:, :, : part.shape[2], : part.shape[3]] = part
    in_batch = neck(padded, ImageExtents((160, 192), torch.tensor([[160, 192], [height, width]])))
    with_zeros = [F.pad(x, (0, 128 // s - x.shape[3], 0, 128 // s - x.shape[2])) for x, s in zip(own, (8, 16, 32))]
    alone = neck(with_zeros, ImageExtents((128, 128), torch.tensor([[height, width]])))
    for first, second, part in zip(in_batch, alone, own):
        inside = ..., slice(part.shape[2]), slice(part.shape[3])
        torch.testing.assert_close(first[1:][inside], second[inside], rtol=1e-5, atol=1e-6)
        assert not torch.allclose(second[inside], part)


def test_cells_are_means_and_come_back_bilinearly():
    level = torch.randn(1, 3, 12, 8)
    grid = _Grid(level, 4, (96, 64), torch.tensor([[96.0, 64]]))
    cells = F.adaptive_avg_pool2d(level, 4)
    torch.testing.assert_close(grid.pool(level), cells.flatten(2).mT)
    torch.testing.assert_close(grid.spread(grid.pool(level)), F.interpolate(cells, (12, 8), mode="bilinear"))
    assert grid.boxes[0, 1].tolist() == [16, 0, 32, 24]


def test_cells_cover_the_whole_map_of_a_stride_of_14():
    level = torch.randn(1, 3, 16, 16)
    grid = _Grid(level, 4, (224, 224), torch.tensor([[224.0, 224]]))
    torch.testing.assert_close(grid.pool(level), F.adaptive_avg_pool2d(level, 4).flatten(2).mT)


def test_a_large_image_has_as_many_cells_as_a_small_one():
    neck = DenseRelationNeck(6, 8, 2).double()
    with neck.relations[0].recording() as record:
        neck(pyramid(64, 64)), neck(pyramid(2048, 1024))
    assert [pairs.count for pairs, _ in record] == [(144 + 36 + 9) ** 2] * 2


def test_maps_may_differ_in_width_if_the_config_says_so():
    maps = [torch.randn(1, 6, 8, 8), torch.randn(1, 10, 4, 4)]
    torch.testing.assert_close(list(DenseRelationNeck([6, 10])(maps)), maps)
    with pytest.raises(MMRelError, match=r"in_channels=\[6, 10\]"):
        DenseRelationNeck(6)(maps)


def test_the_wrapper_tells_the_dense_neck_each_images_size(tmp_path):
    config = mmdet_model_config(path := list(ADDITIONS)[2], tmp_path)
    ADDITIONS[path](config)
    model = MODELS.build(config | dict(type="RelationDetector", base="RetinaNet")).eval()
    with model.neck[1].relations[0].recording() as record, torch.no_grad():
        model.predict(torch.randn(2, 3, 64, 64), [sample_of([], size=64), sample_of([], size=40)])
    assert record[0][0].keys.amax((1, 2)).tolist() == pytest.approx([64, 40])


def test_deformable_pooling_is_roi_align_of_the_moved_boxes():
    pool, feats = DeformableRoIPool(3, 1 / 4, 2).double(), torch.randn(2, 2, 40, 40, dtype=torch.float64)
    rois = torch.cat([torch.tensor([[0.0], [0], [1]]), random_boxes(3) + 20], dim=1).double()
    pool.offset.bias.data = torch.tensor([1.0, -2]).double().repeat_interleave(9)
    shift = (rois[:, 3:] - rois[:, 1:3]) * torch.tensor([0.1, -0.2], dtype=torch.float64)
    pooled = pool(feats, rois)
    torch.testing.assert_close(pooled, roi_align(feats, rois + F.pad(shift.repeat(1, 2), (1, 0)), 3, 1 / 4, 4, True))
    assert torch.autograd.grad(pooled.sum(), pool.offset.weight)[0].abs().max() > 0
