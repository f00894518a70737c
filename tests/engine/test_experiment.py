import json
import shutil

import pytest
import torch
from mmdet.registry import RUNNERS
from mmengine.config import Config

from mmrel.apis import test, train
from mmrel.compat.checkpoint_io import load_file
from mmrel.compat.old_torch import HAS_SAFE_GLOBALS
from mmrel.errors import MMRelError
from tests.helpers import TINY

ONE_EPOCH = {"train_cfg.max_epochs": 1}


def weights(path):
    return torch.load(path, weights_only=True)["state_dict"]


def test_each_stage_adds_its_part_and_changes_no_other(drnet):
    stages = [weights(drnet / stage / "final.pth") for stage in ("detector", "pair_filter", "relation_head")]
    for before, after, part in zip(stages, stages[1:], ("pair_filter", "relation_head")):
        assert {name.split(".")[0] for name in after.keys() - before.keys()} == {part}
        assert all(torch.equal(after[name], values) for name, values in before.items())
    assert stages[2]["relation_head.units.w_sr"].abs().max() > 0
    assert {path.name for path in drnet.iterdir() if path.is_file()} == {"final.pth", "config.py", "metrics.json"}


def test_the_checkpoint_alone_reproduces_the_runs_metrics(drnet, tmp_path):
    results, recorded = (
        test(shutil.copy(drnet / "final.pth", tmp_path)),
        json.loads((drnet / "metrics.json").read_text()),
    )
    assert {"coco/bbox_mAP", "R@50", "F1"} <= recorded.keys()
    assert results == recorded | dict(split="val", protocol="vg150", task="sgdet", k=None)


def test_given_boxes_make_every_triplet_reachable(drnet):
    assert test(drnet / "final.pth", task="predicate")["R@100"] == 1  # At most 20 pairs of 5 predicates.
    predcls = test(drnet / "final.pth", task="predcls")
    assert predcls["ngR@100"] == pytest.approx(1)
    assert predcls["R@100"] == test(drnet / "final.pth", task="predcls", k=1)["R@100"] < 1
    assert "R@100" in test(drnet / "final.pth", task="sgcls")


def test_stages_run_alone_give_what_they_give_in_turn(drnet, scenes, tmp_path):
    with pytest.raises(MMRelError, match="has no pair_filter yet"):
        train("drnet_r18_small", scenes, tmp_path, stage="relation_head", detector=drnet / "detector" / "final.pth")
    for stage in ("detector", "pair_filter", "relation_head"):
        final = train("drnet_r18_small", scenes, tmp_path, stage=stage, options=TINY)
    torch.testing.assert_close(weights(final), weights(drnet / "final.pth"))


def test_learned_nms_and_drnet_stack_on_a_frozen_detector(drnet, scenes, tmp_path):
    detector = drnet / "detector" / "final.pth"
    with_nms = train(
        "learned-nms", scenes, tmp_path / "nms", detector=detector, options=ONE_EPOCH | dict(keep_if_worse=True)
    )
    final = train(
        "drnet_r18_small", scenes, tmp_path / "drnet", detector=with_nms, options=ONE_EPOCH | dict(flip_prob=0.5)
    )
    assert weights(with_nms)["post_processor.rescorer.output.bias"].abs().max() > 0
    for before in (weights(detector), weights(with_nms)):
        torch.testing.assert_close({name: weights(final)[name] for name in before}, dict(before), rtol=0, atol=0)


def test_a_finished_run_is_not_overwritten_and_an_interrupted_one_resumes(drnet, scenes, tmp_path):
    shutil.copytree(drnet, tmp_path, dirs_exist_ok=True)
    with pytest.raises(MMRelError, match="already holds a run"):
        train("drnet_r18_small", scenes, tmp_path, options=TINY)
    for name in ("final.pth", "relation_head/final.pth"):
        (tmp_path / name).unlink()
    longer = {key: value for key, value in TINY.items() if key != "train_cfg.max_epochs"}
    for stage, epochs in dict(detector=1, pair_filter=1, relation_head=2).items():
        longer[f"stages.{stage}.train_cfg.max_epochs"] = epochs
    train("drnet_r18_small", scenes, tmp_path, resume=True, options=longer)
    assert [path.parent.name for path in tmp_path.glob("*/epoch_2.pth")] == ["relation_head"]
    assert (tmp_path / "final.pth").is_file()


def test_a_users_config_runs_as_mmdets_own_tools_run_it(scenes, tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(f'_base_ = "mmrel::small/relation-rcnn_r18_small.py"\ndata = {str(scenes)!r}\n')
    cfg = Config.fromfile(file)
    cfg.merge_from_dict(TINY | dict(work_dir=str(tmp_path), launcher="none"))
    RUNNERS.build(cfg).train()
    assert weights(tmp_path / "final.pth")["roi_head.bbox_head.fc_cls.bias"].shape == (4,)
    cfg.load_from = str(tmp_path / "final.pth")
    assert RUNNERS.build(cfg).test() == test(cfg.load_from)


def test_one_of_mmdets_configs_takes_data_too(scenes, tmp_path):
    file = tmp_path / "retinanet.py"
    file.write_text('_base_ = "mmdet::retinanet/retinanet_r18_fpn_1x_coco.py"\n')
    options = {"model.backbone.init_cfg": None, "image_scale": (64, 64), "train_dataloader.dataset.indices": 2}
    final = train(file, scenes, tmp_path, options=options | ONE_EPOCH)
    assert weights(final)["bbox_head.retina_cls.bias"].shape == (9 * 3,)
    assert "coco/bbox_mAP" in test(final)
    assert Config.fromfile(tmp_path / "config.py").custom_imports.imports == ["mmrel.components"]


@pytest.mark.skipif(not HAS_SAFE_GLOBALS, reason="opening mmengine's checkpoints safely takes torch 2.6")
def test_the_final_weights_are_the_averaged_ones(drnet, scenes, tmp_path):
    options = TINY | {"load_from": str(drnet / "detector" / "final.pth")}
    options["stages.detector.custom_hooks"] = [dict(type="EMAHook")]
    final = weights(train("drnet_r18_small", scenes, tmp_path, options=options))
    averaged = load_file(str(tmp_path / "detector" / "epoch_1.pth"))["state_dict"]
    torch.testing.assert_close({name: final[name] for name in averaged}, dict(averaged), rtol=0, atol=0)


def test_a_loss_that_is_not_finite_names_the_images(scenes, tmp_path):
    options = TINY | {"model.roi_head.bbox_head.loss_cls.loss_weight": float("inf")}
    with pytest.raises(MMRelError, match=r"at step 1, on .*train_000\d\.png"):
        train("faster-rcnn_r18_small", scenes, tmp_path, options=options)
    assert not list(tmp_path.glob("*.pth"))


def test_without_a_stage_of_its_own_learned_nms_is_trained_with_the_detector(scenes, tmp_path):
    (tmp_path / "joint.py").write_text(
        '_base_ = "mmrel::relation-rcnn_r18_small"\nstages = dict(_delete_=True, detector=dict())\n'
    )
    trained = weights(train(tmp_path / "joint.py", scenes, tmp_path, options=TINY))
    assert trained["post_processor.rescorer.output.bias"].abs().max() > 0
    assert trained["roi_head.neck.stages.0.0.value.bias"].abs().max() > 0


def test_the_users_own_files_in_the_work_folder_survive(scenes, tmp_path):
    (tmp_path / "config.py").write_text('_base_ = "mmrel::faster-rcnn_r18_small"\n')
    with pytest.raises(MMRelError, match=r"config\.py"):
        train(tmp_path / "config.py", scenes, tmp_path, options=TINY)
    (tmp_path / "cache").mkdir()
    mine = (tmp_path / "config.py").rename(tmp_path / "cache" / "mine.py")
    train(mine, scenes, tmp_path, options=TINY)
    assert mine.is_file()
