import subprocess
import sys

import pytest

from tests.helpers import ROOT

SCRIPT = """
import gc, sys
from mmrel.cli.main import main
sys.argv[1:] = ["predict", "tests/released/scene.png", "--model", "tests/released/drnet.pth", "--out", sys.argv[1]]
main()
loaded = {"transformers", "torch._dynamo", "torch.distributed.fsdp"} & sys.modules.keys()
assert not loaded and gc.isenabled(), loaded

from torchvision.ops.roi_align import is_compile_supported
assert is_compile_supported("cpu") and "torch._dynamo" in sys.modules
from torch.distributed.optim import ZeroRedundancyOptimizer
"""


@pytest.mark.slow
def test_predict_leaves_out_libraries_that_still_work_when_asked_for(tmp_path):
    subprocess.run([sys.executable, "-c", SCRIPT, tmp_path / "out"], cwd=ROOT, check=True)
    assert (tmp_path / "out" / "predictions.json").exists()
