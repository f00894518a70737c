import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

from mmrel.apis import test, train
from mmrel.compat.slurm import export_slurm_variables
from mmrel.errors import MMRelError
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
    options = as_arguments(TINY | {"model.pairing.score_thr": 1.0, "model.backbone.with_cp": True})
    finish(launcher("dist_train.sh", config, processes, *arguments, *options, gpus=gpus, PORT=free_port()))

    for stage in ("detector", "post_processor", "pair_filter", "relation_head"):
        first, *others = (torch.load(tmp_path / stage / f"rank_{rank}.pt", "cpu") for rank in range(processes))
        assert first["moved"] and first["boxes"] > 0
        for other in others:
            assert other["boxes"] == 0
            torch.testing.assert_close(other["weights"], first["weights"], rtol=0, atol=0)
    recorded, alone = json.loads((tmp_path / "metrics.json").read_text()), test(tmp_path / "final.pth", amp=amp)
    assert recorded == pytest.approx({name: alone[name] for name in recorded}, abs=0.02 if gpus else 1e-9)


@pytest.fixture(scope="module")
def boxes_model(scenes, tmp_path_factory):
    """A work folder. In a test, none of this model's weights wants a gradient."""
    return train("drnet_boxes", scenes, tmp_path_factory.mktemp("boxes"), options={"train_cfg.max_epochs": 1}).parent


@pytest.mark.parametrize("model", ["boxes_model", pytest.param("drnet", marks=pytest.mark.slow)])
def test_two_nodes_score_five_images_as_one_process_does(request, model):
    run = request.getfixturevalue(model)
    arguments = run / "config.py", run / "final.pth", 1, "--json", "--task", "predcls", "--k", "1"
    variables = dict(NNODES="2", PORT=free_port(), MASTER_ADDR="127.0.0.1")
    nodes = [launcher("dist_test.sh", *arguments, NODE_RANK=str(rank), **variables) for rank in range(2)]
    outputs, expected = [finish(node) for node in nodes], test(run / "final.pth", task="predcls", k=1)
    assert 0 < expected["R@50"] < 1
    assert json.loads("".join(outputs)) == pytest.approx(expected)


def mock_command(folder, name, script):
    (folder / name).write_text(f"#!/bin/bash\n{script}\n")
    (folder / name).chmod(0o755)


@pytest.fixture
def slurm(tmp_path):
    """A folder on the PATH, with an `scontrol` whose first node is this machine."""
    mock_command(tmp_path, "scontrol", """[ "$*" = 'show hostnames n[1-2]' ] && printf '127.0.0.1\\nn2\\n'""")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("MASTER_", "SLURM_"))}
    variables["PATH"] = f"{tmp_path}{os.pathsep}{variables['PATH']}"
    with mock.patch.dict(os.environ, variables, clear=True):
        yield tmp_path


def test_slurm_gets_mmdets_variables(slurm):
    mock_command(slurm, "srun", 'echo "$MASTER_PORT" "$@"')
    arguments = "big", "job", "cfg.py", "out", "--data", "d"
    line = finish(launcher("slurm_train.sh", *arguments, GPUS="16", SRUN_ARGS="--time 5", PORT="1234"))
    assert line.startswith("1234 --partition big --job-name job --gres gpu:8 --ntasks 16") and "--time 5 python" in line
    assert line.endswith("train.py cfg.py --work-dir out --data d --launcher slurm\n")


@pytest.mark.parametrize(
    "variables, port, expected",
    [
        (dict(SLURM_JOB_ID="1230007"), None, ("127.0.0.1", "20007")),
        (
            dict(SLURM_JOB_ID="1230008", SLURM_NODELIST="n[0-2]", SLURM_STEP_NODELIST="n[1-2]"),
            None,
            ("127.0.0.1", "20008"),
        ),
        (dict(MASTER_ADDR="localhost", MASTER_PORT="1234"), None, ("localhost", "1234")),
        (dict(MASTER_PORT="1234"), 4321, ("127.0.0.1", "4321")),
    ],
)
def test_slurm_tasks_meet_on_the_first_node_at_their_jobs_port(slurm, variables, port, expected):
    os.environ.update(dict(SLURM_PROCID="3", SLURM_NTASKS="4", SLURM_NODELIST="n[1-2]") | variables)
    export_slurm_variables(port)
    assert [os.environ[name] for name in ("MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE")] == [*expected, "3", "4"]


def test_a_failing_scontrol_is_explained(slurm):
    os.environ.update(SLURM_PROCID="0", SLURM_NTASKS="1", SLURM_NODELIST="unknown")
    with pytest.raises(MMRelError, match="Set MASTER_ADDR"):
        export_slurm_variables()


@pytest.mark.slow
def test_two_slurm_tasks_train_together(slurm, scenes):
    two_tasks = """
        while [ "$1" != python ]; do shift; done
        export SLURM_NTASKS=2 SLURM_NODELIST='n[1-2]' SLURM_JOB_ID=7
        SLURM_PROCID=1 "$@" &
        SLURM_PROCID=0 "$@" && wait $!
    """
    mock_command(slurm, "srun", two_tasks)
    arguments = "big", "job", "drnet_boxes", slurm / "run", "--data", scenes, "--auto-scale-lr"
    options = as_arguments({"train_cfg.max_epochs": 1, "model.pair_filter": None})
    output = finish(launcher("slurm_train.sh", *arguments, *options, GPUS="2", PORT=free_port()))
    assert "Scaling the original LR by 2.0" in output
    assert (slurm / "run" / "final.pth").is_file()
