"""Kills, full disks, and checkpoints that do not belong."""

import errno
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from mmdet.apis import init_detector
from mmengine.fileio import LocalBackend

from mmrel.apis import test, train
from mmrel.engine.checkpoints.files import open_checkpoint
from mmrel.errors import MMRelError
from tests.helpers import ROOT, TINY, as_arguments, free_port

BOXES = {"train_cfg.max_epochs": 2, "model.pair_filter": None}


def kill(process):
    for one in [*psutil.Process(process.pid).children(recursive=True), psutil.Process(process.pid)]:
        os.kill(one.pid, signal.SIGKILL)
    process.wait()


@pytest.mark.slow
@pytest.mark.parametrize("processes", [1, 2])
def test_training_that_is_killed_in_every_stage_resumes_to_the_end(scenes, tmp_path, processes):
    config, chance = tmp_path / "all.py", random.Random(processes)
    config.write_text(
        '_base_ = "mmrel::drnet_r18_small"\nmodel = dict(post_processor=dict(type="LearnedNMS"))\n'
        "stages = dict(post_processor=dict())\n"
    )
    start = (
        [sys.executable, "-m", "mmrel", "train", config]
        if processes == 1
        else ["bash", ROOT / "tools/dist_train.sh", config, "2"]
    )
    options = as_arguments(TINY | {"train_cfg.max_epochs": 3})
    command = [*start, "--data", scenes, "--work-dir", tmp_path / "run", "--resume", *options]
    for stage in ("detector", "post_processor", "pair_filter", "relation_head"):
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | dict(PORT=free_port()))
        while not list((tmp_path / "run" / stage).glob("*epoch_*")):
            assert process.poll() is None
            time.sleep(0.002)
        time.sleep(chance.choice([0, 0.4 * chance.random()]))  # At once is while the checkpoint is being written.
        kill(process)
        assert all(open_checkpoint(path).weights for path in (tmp_path / "run").rglob("[!.]*.pth"))
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True, env=os.environ | dict(PORT=free_port()))
    assert open_checkpoint(tmp_path / "run" / "final.pth").predicates and not list(tmp_path.rglob("*.pth.*.partial"))


def test_a_full_disk_leaves_the_last_checkpoint_to_resume_from_also_in_a_moved_folder(scenes, tmp_path, monkeypatch):
    def put(self, content, path):
        Path(path).write_bytes(content[:1000] if "epoch_2" in str(path) else content)
        if "epoch_2" in str(path):
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*epoch_2\.pth"):
        patch.setattr(LocalBackend, "put", put)
        train("drnet_boxes", scenes, tmp_path / "run", options=BOXES)
    assert [path.name for path in (tmp_path / "run").glob("*epoch*")] == ["epoch_1.pth"]
    moved, written = (
        (tmp_path / "run").rename(tmp_path / "moved"),
        (tmp_path / "moved" / "epoch_1.pth").stat().st_mtime_ns,
    )

    other = shutil.copytree(scenes, tmp_path / "other")
    content = json.loads((other / "train.json").read_text())
    (other / "train.json").write_text(json.dumps(content | dict(categories=content["categories"][::-1])))
    with pytest.raises(MMRelError, match="the training data has changed"):
        train("drnet_boxes", other, moved, resume=True, options=BOXES)
    with pytest.raises(MMRelError, match=r"model\.relation_head\.context\.depth was 2 and is now 3"):
        train("drnet_boxes", scenes, moved, resume=True, options=BOXES | {"model.relation_head.context.depth": 3})
    assert train("drnet_boxes", scenes, moved, resume=True, options=BOXES).is_file()
    assert (moved / "epoch_1.pth").stat().st_mtime_ns == written


def test_mmdets_own_loader_refuses_a_misfit_too_but_takes_a_new_neck(drnet):
    config, trained = str(drnet / "detector" / "config.py"), str(drnet / "detector" / "final.pth")
    with pytest.raises(MMRelError, match=r"pair_filter.* is missing"):
        init_detector(str(drnet / "config.py"), trained, device="cpu")
    with pytest.raises(MMRelError, match=r"fc_cls\.weight is \[4, 32\] and not \[6, 32\]"):
        init_detector(config, trained, device="cpu", cfg_options={"model.roi_head.bbox_head.num_classes": 5})
    neck = {"model.roi_head.type": "RelationRoIHead", "model.roi_head.neck": dict(type="RelationNeck", num_heads=2)}
    model = init_detector(config, trained, device="cpu", cfg_options=neck)
    assert torch.equal(
        model.roi_head.bbox_head.fc_cls.bias, open_checkpoint(trained).weights["roi_head.bbox_head.fc_cls.bias"]
    )


def test_one_of_mmdets_data_sets_must_have_the_checkpoints_order_of_classes(drnet, scenes):
    dataset = dict(_delete_=True, type="CocoDataset", ann_file=str(scenes / "val.json"), test_mode=True)
    dataset.update(metainfo=dict(classes=("square", "disc", "triangle")), data_prefix=dict(img=""))
    with pytest.raises(MMRelError, match="'disc' where the data set has 'square'"):
        test(drnet / "detector" / "final.pth", options={"test_dataloader.dataset": dataset})
