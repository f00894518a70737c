import json
import shutil
from pathlib import Path

import pytest
import torch
from mmdet.models import RPNHead

from mmrel.apis import ablate, test, train
from mmrel.engine.checkpoints.files import open_checkpoint
from mmrel.errors import MMRelError

RELEASED = Path(__file__).parents[1] / "released"
SHORT = {"train_cfg.max_epochs": 1, "train_dataloader.sampler": dict(length=16, at_least=0)}
MAP = "coco/bbox_mAP"


def weights_of(path):
    return open_checkpoint(path).weights


@pytest.fixture(scope="module")
def detector(drnet):
    return drnet / "detector" / "final.pth"


@pytest.fixture(scope="module")
def run(detector, scenes, tmp_path_factory):
    work_dir = tmp_path_factory.mktemp("neck")
    calls, real = [], RPNHead.forward
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RPNHead, "forward", lambda *args: calls.append(1) or real(*args))
        train("relation-neck", scenes, work_dir, detector=detector, options=SHORT)
    assert len(calls) == 8 + 5  # Each image once, for all three heads.
    return work_dir


def test_only_the_head_is_trained_and_it_starts_as_the_detectors(run, detector):
    before = weights_of(detector)
    for name in ("plain", "neck"):
        after = weights_of(run / name / "final.pth")
        moved = {key: float((after[key] - before[key]).abs().max()) for key in before}
        assert {key.split(".")[1] for key in moved if moved[key]} == {"bbox_head"} and max(moved.values()) < 0.01
        assert any(key.startswith("roi_head.neck") for key in after) == (name == "neck")


def test_each_row_is_what_its_checkpoint_scores(run, detector):
    rows = json.loads((run / "comparison.json").read_text()).values()
    for row, path in zip(rows, [detector, run / "plain" / "final.pth", run / "neck" / "final.pth"], strict=True):
        assert test(path)["coco/bbox_mAP_50"] == pytest.approx(row["coco/bbox_mAP_50"])


@pytest.mark.parametrize("plain, neck, winner", [(0.8, 0.9, "neck"), (0.9, 0.9, "plain"), (-1, -1, None)])
def test_the_best_head_is_handed_over_and_the_simpler_wins_a_tie(run, detector, scenes, plain, neck, winner, tmp_path):
    shutil.copytree(run, tmp_path, dirs_exist_ok=True)
    for name, score in dict(plain=plain, neck=neck).items():
        (tmp_path / name / "metrics.json").write_text(json.dumps({MAP: score}))
    final = train("relation-neck", scenes, tmp_path, detector=detector, resume=True, options=SHORT)
    torch.testing.assert_close(weights_of(final), weights_of(run / winner / "final.pth" if winner else detector))


def test_a_second_call_must_resume(run, detector, scenes):
    with pytest.raises(MMRelError, match="already holds a run"):
        train("relation-neck", scenes, run, detector=detector, options=SHORT)


def test_a_cascade_keeps_its_mask_head(scenes, tmp_path):
    source = RELEASED / "relation-cascade-mask-rcnn.pth"
    options = {"train_cfg.max_epochs": 1, "train_dataloader.sampler": dict(length=2, at_least=0)}
    train("relation-neck", scenes, tmp_path, detector=source, options=options)
    before, after = weights_of(source), weights_of(tmp_path / "neck" / "final.pth")
    masks = [key for key in before if "mask_head" in key]
    assert masks and all(torch.equal(before[key], after[key]) for key in masks)


def test_a_detector_without_a_roi_head_is_refused(scenes, tmp_path):
    with pytest.raises(MMRelError, match="is a FCOS"):
        train("relation-neck", scenes, tmp_path, detector=RELEASED / "fcos-dense-neck.pth")


def test_a_study_trains_fresh_heads_on_one_pass_of_the_detector(detector, scenes, tmp_path, monkeypatch):
    calls, real = [], RPNHead.forward
    monkeypatch.setattr(RPNHead, "forward", lambda *args: calls.append(1) or real(*args))
    rows = ["wide", "relation, the paper's"]
    ablate("capacity", scenes, tmp_path, rows=rows, seeds=[0], detector=detector, options=SHORT)
    assert len(calls) == 8 + 5
    (papers,) = map(weights_of, tmp_path.glob("runs/capacity-paper-*/seed0/final.pth"))
    classifier = "roi_head.bbox_head.fc_cls.weight"
    assert (papers[classifier] - weights_of(detector)[classifier]).abs().max() > 0.01
    assert papers["roi_head.neck.stages.0.0.value.weight"].std() > 0.005  # Its random start.
