import subprocess
import sys

import mmcv._ext
import pytest
import torch
import torchvision
from mmcv import ops
from mmcv.ops.multi_scale_deform_attn import MultiScaleDeformableAttnFunction, multi_scale_deformable_attn_pytorch
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss

from mmrel.errors import MMRelError
from tests.formulas import assert_same_with_gradients
from tests.helpers import random_boxes

pytestmark = pytest.mark.skipif(not mmcv._ext.__spec__.origin.endswith(".py"), reason="compiled mmcv is installed")
CLOSE = dict(rtol=1e-4, atol=1e-4)


def leaf(*shape):
    return torch.randn(*shape, requires_grad=True)


def test_nms_counts_the_offset():
    boxes, scores = torch.tensor([[0.0, 0, 2, 2], [1, 0, 3, 2]]), torch.tensor([0.5, 0.9])
    assert ops.nms(boxes, scores, 0.4)[1].tolist() == [1, 0]  # IoU 2 / 6
    assert ops.nms(boxes, scores, 0.4, offset=1)[1].tolist() == [1]  # IoU 6 / 12
    kept, _ = ops.soft_nms(boxes, scores, 0.3, method="linear")
    torch.testing.assert_close(kept, torch.tensor([[1, 0, 3, 2, 0.9], [0, 0, 2, 2, 0.5 * 2 / 3]]))


def test_roi_layers():
    feats, rois = leaf(2, 3, 20, 24), torch.cat([torch.randint(2, (6, 1)), random_boxes(6)], dim=1)
    expected = torchvision.ops.roi_align(feats, rois, (3, 5), 0.25, 2, aligned=True)
    assert_same_with_gradients(ops.RoIAlign((3, 5), 0.25, 2)(feats, rois), expected, [feats], **CLOSE)
    expected = torchvision.ops.roi_pool(feats, rois, (3, 5), 0.25)
    assert_same_with_gradients(ops.RoIPool((3, 5), 0.25)(feats, rois), expected, [feats], **CLOSE)


def test_deformable_convolution():
    layer, feats, offsets = ops.DeformConv2d(4, 6, 3, (1, 2), (2, 1), (2, 1)), leaf(2, 4, 8, 8), leaf(2, 18, 8, 4)
    expected = torchvision.ops.deform_conv2d(feats, offsets, layer.weight, None, (1, 2), (2, 1), (2, 1))
    assert_same_with_gradients(layer(feats, offsets), expected, [feats, offsets, layer.weight], **CLOSE)


def test_focal_loss_equals_mmdets_own():
    logits, labels = leaf(8, 3), torch.randint(4, (8,))
    expected = py_sigmoid_focal_loss(logits, torch.eye(4)[labels, :3], reduction="none")
    assert_same_with_gradients(
        ops.sigmoid_focal_loss(logits, labels, 2.0, 0.25, None, "none"), expected, [logits], **CLOSE
    )


def test_deformable_attention_equals_mmcvs_own():
    value, at, weights = leaf(1, 20, 2, 4), torch.rand(1, 3, 2, 2, 2, 2, requires_grad=True), leaf(1, 3, 2, 2, 2)
    shapes = torch.tensor([[4, 4], [2, 2]])
    actual = MultiScaleDeformableAttnFunction.apply(value, shapes, torch.tensor([0, 16]), at, weights, 64)
    expected = multi_scale_deformable_attn_pytorch(value, shapes, at, weights)
    assert_same_with_gradients(actual, expected, [value, at, weights], **CLOSE)


def test_a_missing_op_names_itself_and_the_way_out():
    with pytest.raises(MMRelError, match=r"box_iou_rotated.*full mmcv"):
        ops.box_iou_rotated(torch.rand(1, 5), torch.rand(1, 5))


def test_a_compiled_module_wins(tmp_path):
    (tmp_path / "mmcv").mkdir()
    (tmp_path / "mmcv" / "__init__.py").touch()
    (tmp_path / "mmcv" / "_ext.py").write_text("print('their own')")
    output = subprocess.check_output([sys.executable, "-c", "import mmcv._ext"], cwd=tmp_path, text=True)
    assert output == "their own\n"
