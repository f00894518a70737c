import numpy as np
import pytest
import torch
from torch import nn

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

from mmrel.engine.export.quantising import quantise  # noqa: E402
from mmrel.engine.export.tracing import Graph, write_onnx  # noqa: E402


class SmallDetector(Graph):
    """Two inner convolutions, one that gives logits, and a large and a small linear layer on the chosen cells."""

    outputs = ("scores",)

    def __init__(self):
        super().__init__()
        self.example = dict(image=torch.zeros(32, 32, 3, dtype=torch.uint8))
        self.backbone = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 256, 3), nn.ReLU())
        self.rpn_head = nn.Sequential(nn.Conv2d(256, 1, 1))
        self.head = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 4))

    def compute(self, image):
        maps = self.backbone(image.permute(2, 0, 1)[None] / 255)
        chosen = self.rpn_head(maps).flatten() > -1e3
        return (self.head(maps[0].flatten(1).T[chosen]),)


def test_only_the_large_layers_get_8_bits_and_the_result_stays_close(tmp_path):
    *calibration, image = np.random.default_rng(0).integers(0, 256, (5, 24, 40, 3), np.uint8)
    files = tmp_path / "float.onnx", tmp_path / "int8.onnx"
    write_onnx(SmallDetector(), dict(classes=["a"]), files[0])
    quantise(*files, calibration)

    expected, found = (onnxruntime.InferenceSession(file).run(None, dict(image=image))[0] for file in files)
    assert 0 < np.abs(found - expected).max() < 0.05 * np.abs(expected).max()
    assert onnxruntime.InferenceSession(files[1]).get_modelmeta().custom_metadata_map == dict(classes='["a"]')
    matrices = [onnx.numpy_helper.to_array(weight) for weight in onnx.load(files[1]).graph.initializer]
    sizes = {kind: sorted(m.size for m in matrices if m.ndim > 1 and m.dtype == kind) for kind in ("int8", "float32")}
    assert sizes == dict(int8=[32 * 3 * 9, 256 * 32 * 9, 256 * 512], float32=[256, 512 * 4])
