import pytest

from mmrel.apis import export
from tests.helpers import ROOT


@pytest.fixture(scope="session")
def exported_drnet(tmp_path_factory):
    """A tiny scene graph model's model.onnx, and what export reported."""
    pytest.importorskip("onnxruntime")
    lines = []
    out = tmp_path_factory.mktemp("onnx") / "model.onnx"
    (file,) = export(ROOT / "tests" / "released" / "drnet.pth", out, report=lines.append)
    return file, "\n".join(lines)
