"""mmdet's own tools/train.py and tools/test.py, as they are installed with it."""

import json
import pickle
import runpy
import sys
from pathlib import Path

import mmdet
import pytest
import torch

from mmrel.apis import test
from mmrel.compat.checkpoint_io import load_file
from mmrel.compat.old_torch import HAS_SAFE_GLOBALS
from mmrel.engine.checkpoints.files import stored_config
from mmrel.errors import MMRelError
from mmrel.packaged_configs import find_config
from tests.helpers import TINY, as_arguments


@pytest.fixture
def tool(monkeypatch):
    def run(name, *arguments):
        script = Path(mmdet.__file__).parent / ".mim" / "tools" / name
        monkeypatch.setenv("LOCAL_RANK", "0")  # The scripts would leave it set.
        monkeypatch.setattr(sys, "argv", [str(script), *map(str, arguments)])
        runpy.run_path(str(script), run_name="__main__")

    return run


@pytest.mark.skipif(not HAS_SAFE_GLOBALS, reason="opening mmengine's checkpoints safely takes torch 2.6")
@pytest.mark.usefixtures("with_bfloat16")
def test_train_takes_its_flags_in_every_stage_and_resumes_from_a_path(tool, scenes, tmp_path):
    def arguments(folder, epochs):
        options = {"data": scenes, "train_cfg.max_epochs": epochs, "auto_scale_lr.base_batch_size": 8}
        return [find_config("drnet_boxes"), "--work-dir", tmp_path / folder, "--auto-scale-lr", *as_arguments(options)]

    tool("train.py", "--amp", *arguments("first", 1))
    (last,) = (tmp_path / "first" / "relation_head").glob("epoch_*")
    checkpoint = load_file(str(last))
    assert last.name == "epoch_1.pth" and stored_config(checkpoint["meta"]).model.amp
    assert checkpoint["optimizer"]["param_groups"][0]["initial_lr"] == pytest.approx(2 * 3e-3)

    tool("train.py", "--resume", last, *arguments("second", 2))
    assert [path.name for path in (tmp_path / "second").glob("*/epoch_*")] == ["epoch_2.pth"]
    resumed = load_file(str(tmp_path / "second" / "relation_head" / "epoch_2.pth"))
    steps = [max(state["step"] for state in one["optimizer"]["state"].values()) for one in (checkpoint, resumed)]
    assert steps == [10, 20]  # An epoch has at least 160 images, however few the data has.
    assert (tmp_path / "second" / "final.pth").is_file()


def test_train_repeats_and_resumes_a_run_from_its_config_py(tool, drnet, tmp_path):
    config = drnet / "detector" / "config.py"
    tool("train.py", config, "--work-dir", tmp_path)
    again, first = (load_file(str(folder / "final.pth"))["state_dict"] for folder in (tmp_path, config.parent))
    torch.testing.assert_close(again, first)
    tool(
        "train.py",
        tmp_path / "config.py",
        "--work-dir",
        tmp_path,
        "--resume",
        "--cfg-options",
        "train_cfg.max_epochs=2",
    )
    assert (tmp_path / "epoch_2.pth").is_file()


@pytest.mark.parametrize("packaged", [False, True])
def test_test_scores_dumps_and_draws(tool, drnet, scenes, tmp_path, packaged):
    config = [find_config("drnet_r18_small")] if packaged else [drnet / "config.py"]
    options = as_arguments(TINY | dict(data=scenes)) if packaged else []
    outputs = ["--work-dir", tmp_path, "--out", tmp_path / "x.pkl", "--show-dir", "shown"]
    tool("test.py", *config, drnet / "final.pth", *outputs, *options)

    dumped = pickle.loads((tmp_path / "x.pkl").read_bytes())
    assert len(dumped) == 5 and all({"pred_instances", "pred_relations"} <= one.keys() for one in dumped)
    assert len(list(tmp_path.glob("*/shown/*.png"))) == 5
    (log,) = tmp_path.glob("*/[0-9]*.json")
    logged, expected = json.loads(log.read_text()), test(drnet / "final.pth")
    assert all(logged[key] == expected[key] for key in ("coco/bbox_mAP", "R@100", "F1"))


def test_test_time_augmentation_is_refused_and_not_ignored(tool, drnet, tmp_path):
    with pytest.warns(UserWarning, match="tta"), pytest.raises(MMRelError, match="Leave --tta out"):
        tool("test.py", drnet / "config.py", drnet / "final.pth", "--work-dir", tmp_path, "--tta")
