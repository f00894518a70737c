import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mmengine.config import Config

from mmrel.engine.configs import load_config, nested_dicts, replaced, with_image_scale, with_options
from mmrel.engine.training.data_checks import check_data
from mmrel.engine.training.stages import stage_config, stages_of
from mmrel.errors import MMRelError


def mmdet_config(path):
    return Config.fromstring(f"_base_ = 'mmdet::{path}'", ".py")


def steps(cfg, kind):
    places = [cfg.train_dataloader, cfg.get("custom_hooks"), cfg.model]
    return [step for step in nested_dicts(places) if step.get("type") == kind]


@pytest.fixture(scope="module")
def detr():
    return mmdet_config("detr/detr_r50_8xb2-150e_coco.py")


def test_random_scales_follow_image_scale_and_stay_random(detr):
    cfg = with_image_scale(replaced(detr, image_scale=(400, 240)))
    whole, before_crop, _ = (step["scales"] for step in steps(cfg, "RandomChoiceResize"))
    assert (whole[0], whole[-1]) == ((144, 400), (240, 400))
    assert before_crop == [(120, 400), (150, 400), (180, 400)]
    assert steps(cfg, "RandomCrop")[0]["crop_size"] == (115, 180)
    assert cfg.test_dataloader.dataset.pipeline[1].scale == (400, 240)


@given(scale=st.tuples(st.integers(64, 2000), st.integers(64, 2000)))
def test_the_largest_training_scale_is_the_test_scale_and_a_second_pass_changes_nothing(detr, scale):
    cfg = with_image_scale(replaced(detr, image_scale=scale))
    assert sorted(steps(cfg, "RandomChoiceResize")[0]["scales"][-1]) == sorted(scale)
    assert with_image_scale(cfg).to_dict() == cfg.to_dict()


def test_mosaics_crops_padding_and_a_second_pipeline_follow_too():
    rtmdet = with_image_scale(replaced(mmdet_config("rtmdet/rtmdet_l_8xb32-300e_coco.py"), image_scale=(320, 320)))
    assert [step["scale"] for step in steps(rtmdet, "RandomResize")] == [(640, 640), (320, 320)]
    for kind, key in dict(
        CachedMosaic="img_scale", CachedMixUp="img_scale", RandomCrop="crop_size", Pad="size"
    ).items():
        assert {step[key] for step in steps(rtmdet, kind)} == {(320, 320)}
    yolox = with_image_scale(replaced(mmdet_config("yolox/yolox_s_8xb8-300e_coco.py"), image_scale=(320, 320)))
    assert steps(yolox, "RandomAffine")[0]["border"] == (-160, -160)
    assert steps(yolox, "BatchSyncRandomResize")[0]["random_size_range"] == (240, 400)


def test_resolving_a_stage_changes_neither_the_config_nor_the_options(scenes):
    options = {"data": str(scenes), "optim_wrapper.optimizer": dict(_delete_=True, type="SGD", lr=0.1)}
    run = with_options(load_config("relation-rcnn_r18_small"), options)
    before = copy.deepcopy((run.to_dict(), options))
    cfg = stage_config(run, "detector", None, options)
    assert (run.to_dict(), options) == before
    assert cfg.optim_wrapper.optimizer == dict(type="SGD", lr=0.1)
    assert cfg.model.roi_head.bbox_head.num_classes == 3 and "post_processor" not in cfg.model


def test_another_base_leaves_no_delete_mark_but_in_a_stages_own_settings(tmp_path):
    (tmp_path / "row.py").write_text(
        '_base_ = "mmrel::relation-rcnn_r18_small"\n'
        'model = dict(roi_head=dict(neck=dict(_delete_=True, type="RelationNeck")))\n'
        "stages = dict(_delete_=True, detector=dict(train_cfg=dict(_delete_=True, by_epoch=False, max_iters=5)))\n"
    )
    cfg = load_config(tmp_path / "row.py", base="faster-rcnn_r18_small")
    assert cfg.model.roi_head.neck == dict(type="RelationNeck")
    assert stages_of(cfg) == ["detector"]
    assert stage_config(cfg, "detector", None, {}).train_cfg == dict(by_epoch=False, max_iters=5)


def test_a_mask_model_needs_masks(scenes):
    cfg = replaced(load_config("mask-rcnn_r50_fpn_soft-nms_1x_coco"), data=str(scenes))
    with pytest.raises(MMRelError, match="the train split has no masks"):
        check_data(cfg, ["detector"])
