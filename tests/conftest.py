import gc
import os
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings
from mmengine.registry import init_default_scope

from mmrel.apis import train
from mmrel.datasets.generated import write_scenes
from tests.helpers import ROOT, TINY

settings.register_profile(
    "quick", max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="module")
def quick_garbage_collection():
    """mmengine collects garbage for each data set, which would walk all that has been imported, for half a second."""
    gc.freeze()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    init_default_scope("mmdet")


@pytest.fixture
def with_bfloat16(monkeypatch):
    """`amp` then computes in 16 bits on any processor, if need be by emulation."""
    monkeypatch.setattr("mmrel.models.precision.cpu_has_bfloat16", lambda: True)


@pytest.fixture
def tmp_path(tmp_path):
    """Checkpoints are large, so each test's folder goes as soon as it ends."""
    yield tmp_path
    shutil.rmtree(tmp_path, ignore_errors=True)


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("MMREL_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"the real data sets are not in {folder}; set MMREL_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder, num_train=8, num_val=5)
    return folder


@pytest.fixture(scope="session")
def drnet(scenes, tmp_path_factory):
    """The work folder of a DR-Net that has taken a few steps in each stage."""
    work_dir = tmp_path_factory.mktemp("drnet")
    train("drnet_r18_small", scenes, work_dir, options=TINY)
    return work_dir
