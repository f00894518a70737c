import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from mmrel.apis import test
from tests.helpers import ROOT, TINY, as_arguments, free_port

GPUS = torch.cuda.device_count()
NEEDS_GPUS = [pytest.mark.gpu, pytest.mark.skipif(not GPUS, reason="no GPU")]


def launcher(script, *arguments, gpus=False, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | dict(PATH=path, **variables) | ({} if gpus else dict(CUDA_VISIBLE_DEVICES=""))
    command = ["bash", ROOT / "tools" / script, *map(str, arguments)]
    return subprocess.Popen(command, env=env, cwd=ROOT, stdout=subprocess.PIPE, text=True)


def finish(process):
    try:
        output, _ = process.communicate(timeout=300)
    finally:
        process.terminate()
    assert process.returncode == 0
    return output


@pytest.mark.parametrize(
    "gpus, amp",
    [(False, False), pytest.param(True, False, marks=NEEDS_GPUS), pytest.param(True, True, marks=NEEDS_GPUS)],
)
def test_every_stage_trains_though_one_rank_sees_no_boxes(scenes, tmp_path, gpus, amp):
    data, config, processes = (
        shutil.copytree(scenes, tmp_path / "data"),
        tmp_path / "all.py",
        min(GPUS, 2) if gpus else 2,
    )
    content = json.loads((data / "train.json").read_text())
    for table in ("annotations", "rel_annotations"):  # Without shuffling, the second rank gets the even ids.
        content[table] = [row for row in content[table] if row["image_id"] % 2]
    (data / "train.json").write_text(json.dumps(content))
    config.write_text(
        '_base_ = "mmrel::drnet_r18_small"\n'
        'model = dict(roi_head=dict(type="RelationRoIHead", neck=dict(type="RelationNeck", num_heads=2)),\n'
        '    train_cfg=dict(rcnn=dict(num_hard=8)), post_processor=dict(type="LearnedNMS"))\n'
        "stages = dict(post_processor=dict())\nkeep_if_worse = True\n"
        "train_dataloader = dict(sampler=dict(shuffle=False))\n"
        'custom_hooks = [dict(type="RankProbe")]\n'
    )
    arguments = "--data", data, "--work-dir", tmp_path, "--import", "tests.tools.rank_probe", *["--amp"] * amp
    # No detections are paired, so the second rank has no pairs either.
    options = as_arguments(TINY | {"model.pairing.score_thr": 1.0})
    finish(launcher("dist_train.sh", config, processes, *arguments, *options, gpus=gpus, PORT=free_port()))

    for stage in ("detector", "post_processor", "pair_filter", "relation_head"):
        first, *others = (torch.load(tmp_path / stage / f"rank_{rank}.pt", "cpu") for rank in range(processes))
        assert first["moved"] and first["boxes"] > 0
        for other in others:
            assert other["boxes"] == 0
            torch.testing.assert_close(other["weights"], first["weights"], rtol=0, atol=0)
    recorded, alone = json.loads((tmp_path / "metrics.json").read_text()), test(tmp_path / "final.pth", amp=amp)
    assert recorded == pytest.approx({name: alone[name] for name in recorded}, abs=0.02 if gpus else 1e-9)


def test_two_nodes_score_five_images_as_one_process_does(drnet):
    arguments = drnet / "config.py", drnet / "final.pth", 1, "--json", "--task", "predcls", "--k", "1"
    variables = dict(NNODES="2", PORT=free_port(), MASTER_ADDR="127.0.0.1")
    nodes = [launcher("dist_test.sh", *arguments, NODE_RANK=str(rank), **variables) for rank in range(2)]
    outputs, expected = [finish(node) for node in nodes], test(drnet / "final.pth", task="predcls", k=1)
    assert 0 < expected["R@50"] < 1
    assert json.loads("".join(outputs)) == pytest.approx(expected)


def test_slurm_gets_mmdets_variables(tmp_path):
    (tmp_path / "srun").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "srun").chmod(0o755)
    env = os.environ | dict(PATH=f"{tmp_path}{os.pathsep}{os.environ['PATH']}", GPUS="16", SRUN_ARGS="--time 5")
    command = ["bash", ROOT / "tools" / "slurm_train.sh", "big", "job", "cfg.py", "out", "--data", "d"]
    line = subprocess.check_output(command, env=env, text=True)
    assert "--partition big --job-name job --gres gpu:8 --ntasks 16" in line and "--time 5 python" in line
    assert line.endswith("train.py cfg.py --work-dir out --data d --launcher slurm\n")
