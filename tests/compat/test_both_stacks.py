"""The stand-in ops against mmcv's compiled ones, and one checkpoint on both stacks. See tools/run_classic_tests.sh."""

import os
import subprocess
import sys
from pathlib import Path

import mmcv._ext
import pytest
import torch
from mmcv import ops

from mmrel.apis import SceneGraphInferencer, train
from mmrel.compat import mmcv_ext
from mmrel.datasets.generated import write_scenes
from tests.helpers import TINY, random_boxes

compiled = pytest.mark.skipif(mmcv._ext.__spec__.origin.endswith(".py"), reason="mmcv's compiled ops are not installed")


def with_gradients(function, *shapes):
    leaves = [torch.randn(shape, requires_grad=True) for shape in shapes]
    output = function(*leaves)
    return output, *torch.autograd.grad(output, leaves, torch.randn_like(output))


def rois():
    return torch.cat([torch.randint(2, (9, 1)), random_boxes(9, size=120) - 10], dim=1)


def soft(method):
    return lambda: ops.soft_nms(random_boxes(80), torch.rand(80), 0.3, 0.4, 0.05, method, offset=1)


OPS = {
    "nms": lambda: ops.nms(random_boxes(80), torch.rand(80), 0.3, offset=1),
    **{f"soft_nms {method}": soft(method) for method in ("naive", "linear", "gaussian")},
    "roi_align": lambda: with_gradients(
        lambda x: ops.roi_align(x, rois(), (3, 5), 0.25, 0, "avg", True), (2, 3, 20, 24)
    ),
    "roi_align unaligned": lambda: with_gradients(
        lambda x: ops.roi_align(x, rois(), 3, 0.25, 2, "avg", False), (2, 3, 20, 24)
    ),
    "deform_conv": lambda: with_gradients(
        lambda *x: ops.deform_conv2d(*x, 2, 1), (2, 4, 8, 8), (2, 18, 4, 4), (6, 4, 3, 3)
    ),
}


@compiled
@pytest.mark.parametrize("name", OPS)
def test_a_stand_in_equals_the_compiled_op(name, monkeypatch):
    """The other stand-ins are for ops that mmcv compiles only for CUDA."""
    torch.manual_seed(0)
    expected = OPS[name]()
    for module in ("nms", "roi_align", "deform_conv"):
        monkeypatch.setattr(sys.modules[f"mmcv.ops.{module}"], "ext_module", mmcv_ext)
    torch.manual_seed(0)
    torch.testing.assert_close(OPS[name](), expected, rtol=1e-4, atol=1e-4)


def predictions(folder):
    inferencer = SceneGraphInferencer(folder / "final.pth", device="cpu", show_progress=False)
    samples = inferencer(sorted(map(str, folder.glob("images/val_*"))), return_datasamples=True)["predictions"]
    return [(s.pred_instances.bboxes[:5], s.pred_instances.scores[:5], s.pred_relations.scores[:20]) for s in samples]


@compiled
@pytest.mark.skipif("MMREL_REFERENCE" not in os.environ, reason="tools/run_classic_tests.sh makes the reference")
def test_a_checkpoint_predicts_the_same_on_both_stacks():
    folder = Path(os.environ["MMREL_REFERENCE"])
    expected = torch.load(folder / "expected.pt", weights_only=True)
    assert all(len(part) for image in expected for part in image)
    torch.testing.assert_close(predictions(folder), expected, rtol=1e-3, atol=1e-3)


def test_importing_mmrel_leaves_a_plain_mmdet_model_as_it_is(tmp_path):
    (tmp_path / "plain.py").write_text('_base_ = "mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py"')
    code = """
import numpy, torch
from mmdet.apis import inference_detector, init_detector
def run():
    torch.manual_seed(0)
    options = {"model.test_cfg.rcnn.score_thr": 0, "model.test_cfg.rpn.max_per_img": 20}
    model = init_detector("plain.py", device="cpu", cfg_options=options)
    model.cfg.test_dataloader.dataset.pipeline[1].scale = (96, 96)
    return inference_detector(model, numpy.random.default_rng(0).integers(0, 255, (64, 96, 3), "uint8")).pred_instances
before = run()
import mmrel.apis
after = run()
assert len(before) and all(torch.equal(before[key], after[key]) for key in before.keys())
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, capture_output=True)


if __name__ == "__main__":
    write_scenes(folder := Path(os.environ["MMREL_REFERENCE"]), num_train=40, num_val=4)
    detector = train("relation-rcnn_r18_small", folder, folder / "detector", options=TINY | dict(keep_if_worse=True))
    lenient = {"model.pairing.score_thr": 0, "model.pair_filter.score_thr": 0}
    train("drnet_r18_small", folder, folder, detector=detector, options={"train_cfg.max_epochs": 1, **lenient})
    torch.save(predictions(folder), folder / "expected.pt")
