import json
import statistics

import pytest

from mmrel.apis import ablate, test
from mmrel.engine import Experiment
from mmrel.errors import MMRelError
from tests.helpers import TINY


def test_a_users_study_is_resumed_summed_up_and_never_stale(scenes, tmp_path, monkeypatch):
    (tmp_path / "wide.py").write_text(
        '_base_ = "mmrel::faster-rcnn_r18_small"\nmodel = dict(rpn_head=dict(feat_channels=96))'
    )
    (study := tmp_path / "mine.py").write_text(
        'rows = {"a | $b$": "faster-rcnn_r18_small", "wide": "wide.py", "same": dict(config="faster-rcnn_r18_small")}\n'
        "seeds = [0, 1]"
    )
    trainings, real = [], Experiment.train

    def counted(experiment):
        trainings.append(experiment.work_dir)
        if len(trainings) == 1:
            with pytest.raises(MMRelError, match="the study mine is running in it already"):
                ablate(study, scenes, tmp_path, options=TINY)
        if len(trainings) == 2:
            raise KeyboardInterrupt
        return real(experiment)

    monkeypatch.setattr(Experiment, "train", counted)
    with pytest.raises(KeyboardInterrupt):
        ablate(study, scenes, tmp_path, options=TINY)
    table = ablate(study, scenes, tmp_path, options=TINY)
    assert len(trainings) == 5 and trainings[1] == trainings[2]

    results = json.loads(table.with_suffix(".json").read_text())
    assert results["same"] == results["a | $b$"]
    assert results["wide"][0]["parameters"] - results["same"][0]["parameters"] == 32 * (64 * 9 + 1 + 8 * 5)
    scores = [100 * test(folder / "final.pth")["coco/bbox_mAP_50"] for folder in (trainings[2], trainings[4])]
    assert f"{statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f}" in table.read_text().splitlines()[5]
    assert r"a \| $b$" in table.read_text() and table.with_suffix(".png").stat().st_size > 5000

    ablate(study, scenes, tmp_path, rows=["wide"], seeds=[0], options=TINY | {"optim_wrapper.optimizer.lr": 0.01})
    assert len(trainings) == 6


def test_a_sweep_runs_the_detector_once_an_image(drnet, scenes, tmp_path, monkeypatch):
    from mmrel.models.sources import RoISource

    calls, real, detector = [], RoISource.candidates, drnet / "detector" / "final.pth"
    monkeypatch.setattr(RoISource, "candidates", lambda *args: calls.append(1) or real(*args))
    rows = ["NMS 0.3", "NMS 0.5", "Soft-NMS 0.6"]
    table = ablate("nms-rivals", scenes, tmp_path, rows=rows, detector=detector)
    assert len(calls) == 5
    (swept,) = json.loads(table.with_suffix(".json").read_text())["NMS 0.5"]
    alone = test(detector, options={"model.test_cfg.rcnn.score_thr": 0.005})
    assert swept["coco/bbox_mAP_50"] == pytest.approx(alone["coco/bbox_mAP_50"])


@pytest.mark.parametrize(
    "text, cause",
    [
        ("seeds = [0]", "needs rows"),
        ("rows = dict(a=3)", "row 'a'"),
        ("rows = dict(a=dict(nms=dict(type='nms')))", "need a detector"),
    ],
)
def test_a_wrong_study_is_named(scenes, tmp_path, text, cause):
    (tmp_path / "study.py").write_text(text)
    with pytest.raises(MMRelError, match=cause):
        ablate(tmp_path, scenes, tmp_path)
