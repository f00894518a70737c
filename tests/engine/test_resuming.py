import json
import shutil
import subprocess
import sys

import pytest
import torch

from mmrel.apis import train
from mmrel.compat.checkpoint_io import load_file
from mmrel.compat.old_torch import HAS_SAFE_GLOBALS
from mmrel.engine.training import experiment
from mmrel.engine.training.records import META_KEY
from mmrel.errors import MMRelError
from tests.helpers import TINY

SMALL_HEAD = {"model.relation_head.context": None, "model.relation_head.channels": (16,)}
needs_safe_loader = pytest.mark.skipif(not HAS_SAFE_GLOBALS, reason="opening mmengine's checkpoints takes torch 2.6")


def epochs(pair_filter=1, relation_head=2):
    return SMALL_HEAD | {
        "stages.pair_filter.train_cfg.max_epochs": pair_filter,
        "stages.relation_head.train_cfg.max_epochs": relation_head,
    }


def weights(path, part=""):
    return {name: value for name, value in load_file(str(path))["state_dict"].items() if name.startswith(part)}


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def written(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("*/*.pth")}


@pytest.fixture(scope="module")
def finished(scenes, tmp_path_factory):
    work_dir = tmp_path_factory.mktemp("finished")
    train("drnet_boxes", scenes, work_dir, options=epochs())
    return work_dir


@pytest.fixture(params=["with records", "as version 0.1 wrote it"])
def run(request, finished, tmp_path):
    """A finished run, in another folder than it was trained in."""
    folder = shutil.copytree(finished, tmp_path / "run")
    if request.param != "with records":
        if not HAS_SAFE_GLOBALS:
            pytest.skip("opening mmengine's checkpoints takes torch 2.6")
        for path in folder.rglob("*.pth"):
            checkpoint = load_file(str(path))
            del checkpoint["meta"][META_KEY]
            torch.save(checkpoint, path)
    return folder


@needs_safe_loader
@pytest.mark.parametrize(
    "loop, length, middle",
    [
        ({}, "train_cfg.max_epochs", "epoch_3.pth"),
        (
            {
                "train_cfg": dict(_delete_=True, type="IterBasedTrainLoop"),
                "default_hooks.checkpoint.by_epoch": False,
                "log_processor.by_epoch": False,
            },
            "train_cfg.max_iters",
            "iter_3.pth",
        ),
    ],
)
def test_a_longer_run_goes_on_at_the_rate_it_would_have_had_from_the_start(scenes, tmp_path, loop, length, middle):
    schedule = [dict(type="MultiStepLR", milestones=[1], gamma=0.5), dict(type="CosineAnnealingLR", by_epoch=False)]
    options = SMALL_HEAD | loop | {"model.pair_filter": None, "param_scheduler": schedule}
    short = weights(train("drnet_boxes", scenes, tmp_path / "resumed", options=options | {length: 2}))
    longer = weights(train("drnet_boxes", scenes, tmp_path / "resumed", resume=True, options=options | {length: 4}))
    train("drnet_boxes", scenes, tmp_path / "straight", options=options | {length: 4})

    resumed, straight = (load_file(str(tmp_path / name / middle))["optimizer"] for name in ("resumed", "straight"))
    assert resumed["param_groups"][0]["lr"] == pytest.approx(straight["param_groups"][0]["lr"])
    assert resumed["param_groups"][0]["lr"] > 1e-4
    assert resumed["state"][0]["step"] == straight["state"][0]["step"]
    assert not same(short, longer)


def test_more_epochs_in_one_stage_leave_earlier_ones_and_redo_later_ones(run, finished, scenes):
    before = written(run)
    train("drnet_boxes", scenes, run, resume=True, options=epochs(relation_head=3))
    assert (run / "relation_head" / "epoch_3.pth").is_file()
    assert all(written(run)[path] == time for path, time in before.items() if path.parent.name == "pair_filter")
    assert not same(weights(run / "final.pth", "relation_head"), weights(finished / "final.pth", "relation_head"))

    final = train("drnet_boxes", scenes, run, resume=True, options=epochs(pair_filter=2, relation_head=1))
    assert same(weights(final, "pair_filter"), weights(run / "pair_filter" / "final.pth"))
    assert not same(weights(final, "pair_filter"), weights(finished / "final.pth", "pair_filter"))
    assert [path.name for path in (run / "relation_head").glob("epoch_*")] == ["epoch_1.pth"]


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"optim_wrapper.optimizer.lr": 0.5}, r"optim_wrapper\.optimizer\.lr was 0\.005 and is now 0\.5"),
        ({"stages.relation_head.train_dataloader.batch_size": 3}, r"train_dataloader\.batch_size was 16 and is now 3"),
        ({"model.relation_head.dropout": 0.0}, r"model\.relation_head\.dropout was 0\.3 and is now 0\.0"),
        ({"randomness.seed": 7}, r"randomness\.seed was 0 and is now 7"),
        ({"param_scheduler": []}, r"param_scheduler"),
        (epochs(relation_head=1), r"has trained for 2 epochs, and train_cfg\.max_epochs is now 1"),
        ({"load_from": "default"}, "--load-from has changed"),
    ],
)
def test_changed_settings_are_refused_by_name(finished, scenes, change, cause):
    before = written(finished)
    with pytest.raises(MMRelError, match=cause):
        train("drnet_boxes", scenes, finished, resume=True, options=epochs() | change)
    assert written(finished) == before


@pytest.mark.parametrize("split, name", [("train", "training"), ("val", "validation")])
def test_one_moved_box_or_another_rate_is_refused(run, scenes, tmp_path, split, name):
    other = shutil.copytree(scenes, tmp_path / "other")
    content = json.loads((other / f"{split}.json").read_text())
    content["annotations"][0]["bbox"][2] -= 1
    (other / f"{split}.json").write_text(json.dumps(content))
    with pytest.raises(MMRelError, match=f"the {name} data has changed"):
        train("drnet_boxes", other, run, resume=True, options=epochs())
    with pytest.raises(MMRelError, match=r"optimizer\.lr was"):
        train("drnet_boxes", scenes, run, resume=True, options=epochs() | {"optim_wrapper.optimizer.lr": 0.5})


def test_workers_device_logging_and_moved_data_are_no_change(run, finished, scenes, tmp_path):
    moved, before = shutil.copytree(scenes, tmp_path / "moved"), written(run)
    harmless = {"train_dataloader.num_workers": 1, "default_hooks.logger.interval": 3, "train_cfg.val_interval": 1}
    final = train("drnet_boxes", moved, run, resume=True, device="cpu", amp=True, options=epochs() | harmless)
    assert written(run) == before
    assert same(weights(final), weights(finished / "final.pth"))


def test_a_stage_does_not_start_on_one_that_is_out_of_date(drnet, scenes, tmp_path, capsys):
    shutil.copytree(drnet, tmp_path, dirs_exist_ok=True)
    train(
        "drnet_r18_small", scenes, tmp_path, stage="detector", resume=True, options=TINY | {"train_cfg.max_epochs": 2}
    )
    assert "The pair_filter is now out of date" in capsys.readouterr().out
    with pytest.raises(MMRelError, match="pair_filter: the stage before it has trained on since"):
        train("drnet_r18_small", scenes, tmp_path, stage="relation_head", resume=True, options=TINY)
    with pytest.raises(MMRelError, match=r"the frozen model \(--detector\) has changed"):
        train("drnet_r18_small", scenes, tmp_path, detector=tmp_path / "detector/final.pth", resume=True, options=TINY)


def test_resuming_without_the_runs_detector_or_its_checkpoints_loses_nothing(drnet, finished, scenes, tmp_path):
    borrowed = shutil.copytree(drnet, tmp_path / "borrowed", ignore=shutil.ignore_patterns("detector"))
    with pytest.raises(MMRelError, match="detector has no checkpoint to go on from"):
        train("drnet_r18_small", scenes, borrowed, resume=True, options=TINY)
    tidied = shutil.copytree(finished, tmp_path / "tidied", ignore=shutil.ignore_patterns("epoch_*"))
    with pytest.raises(MMRelError, match=r"Pass --load-from .*final\.pth"):
        train("drnet_boxes", scenes, tidied, resume=True, options=epochs(relation_head=3))


def test_a_second_training_in_a_folder_is_refused(scenes, tmp_path, monkeypatch):
    real, refusals = experiment.train_stage, []

    def with_a_rival(*args):
        with pytest.raises(MMRelError, match="another training is running") as refusal:
            train("drnet_boxes", scenes, tmp_path, resume=True, options=epochs())
        refusals.append(refusal)
        real(*args)

    monkeypatch.setattr(experiment, "train_stage", with_a_rival)
    assert train("drnet_boxes", scenes, tmp_path, options=epochs(relation_head=1)).is_file()
    assert len(refusals) == 2


def test_the_lock_of_a_killed_run_is_free(finished, scenes):
    (lock,) = finished.glob(".mmrel_locks/*")
    code = "import sys, filelock; lock = filelock.FileLock(sys.argv[1]); lock.acquire(); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code, lock], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(MMRelError, match="another training is running"):
            train("drnet_boxes", scenes, finished, resume=True, options=epochs())
        holder.kill()
    assert train("drnet_boxes", scenes, finished, resume=True, options=epochs()).is_file()
