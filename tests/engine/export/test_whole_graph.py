from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.datasets.transforms import Resize
from mmdet.models import DetDataPreprocessor

onnxruntime = pytest.importorskip("onnxruntime")

from mmrel.engine.export.tracing import write_onnx  # noqa: E402
from mmrel.engine.export.whole_graph import WholeGraph  # noqa: E402


class PixelsGraph(WholeGraph):
    outputs = ("pixels",)

    def compute(self, image):
        return (self.prepare(image)[0],)


@pytest.mark.parametrize("backend", ["cv2", "pillow"])
def test_images_are_prepared_as_by_the_pipeline_to_a_grey_level(backend, tmp_path):
    resize = Resize(scale=(100, 60), keep_ratio=True, backend=backend)
    preprocessor = DetDataPreprocessor([1, 2, 3], [1, 1, 1], pad_size_divisor=32, bgr_to_rgb=backend == "cv2")
    write_onnx(PixelsGraph(SimpleNamespace(data_preprocessor=preprocessor), resize), {}, tmp_path / "pixels.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "pixels.onnx")

    @given(st.integers(8, 400), st.integers(8, 400))
    def compare(height, width):
        rgb = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
        bgr = torch.from_numpy(resize(dict(img=rgb[..., ::-1].copy()))["img"].copy())
        expected = preprocessor(dict(inputs=[bgr.permute(2, 0, 1)]))["inputs"]
        (pixels,) = session.run(None, dict(image=rgb))
        np.testing.assert_allclose(pixels, expected, atol=1, rtol=0)
        if backend == "pillow" and height <= width:  # It may take a tall image's axes in the other order.
            assert (pixels != expected.numpy()).mean() < 0.1

    compare()
