"""Every packaged config builds, takes a training step and predicts. `pytest -m slow` runs the heavy ones."""

import copy

import pytest
import torch
from mmdet.registry import MODELS, PARAM_SCHEDULERS
from mmdet.structures.mask import BitmapMasks
from mmengine.optim import build_optim_wrapper

from mmrel.apis import predict, train
from mmrel.compat.config_tree import nested_dicts
from mmrel.compat.old_torch import unfuse_if_needed
from mmrel.datasets.flip_settings import set_flips
from mmrel.datasets.flips import is_flip
from mmrel.engine.checkpoints.hub import with_backbone_settings
from mmrel.engine.checkpoints.validation import validate_stored_config
from mmrel.engine.configs import as_relation_detector, load_config, with_label_counts
from mmrel.engine.studies.study import load_study
from mmrel.engine.training.head_config import with_new_head
from mmrel.engine.training.stages import stages_of
from mmrel.packaged_configs import CONFIG_ROOT, packaged_configs, packaged_studies
from tests.helpers import TINY, random_boxes, sample_of

HEAVY_IN_CI = (
    "relation-rcnn_r50-dcn_learned-nms_16e_coco",
    "relation-cascade-rcnn_r50_fpn_1x_coco",
    "rtmdet_tiny_relation_300e_coco",
)
CROPS = ("vgg16", "r101", "drnet-a", "drnet-s", "r50_fpn")  # With "drnet", a large detector and a CNN on each pair.


def is_heavy(name):
    return name not in HEAVY_IN_CI and (
        name.endswith("_coco")
        or "dinov2" in name
        or name.endswith("_vg")
        or ("drnet" in name and any(word in name for word in CROPS))
    )


CONFIGS = [pytest.param(name, marks=[pytest.mark.slow] * is_heavy(name)) for name in packaged_configs()]
ROWS = [name for name, path in packaged_configs().items() if "ablations" in path.parts]


def step_and_predict(cfg):
    if cfg.model.get("base") == "GivenBoxes":
        cfg.model.update(type="RelationDetector", num_classes=3)
    elif stages_of(cfg) == ["roi_head"]:
        cfg.model = with_new_head(load_config("faster-rcnn_r18_small").model, cfg.model.roi_head, "")
    elif "backbone" not in cfg.model:  # It is meant for --detector.
        cfg.model = load_config("faster-rcnn_r18_small").model | cfg.model
    # As a checkpoint would hand it back, with nothing to fetch.
    model_cfg = validate_stored_config(as_relation_detector(with_backbone_settings(cfg.model)).to_dict(), "")
    model_cfg = with_label_counts(model_cfg, "abc", "pq")
    for part in nested_dicts(model_cfg):
        if "nms_pre" in part:
            part["max_per_img"] = 8
        if part.get("type") == "UnionCrop":
            part["size"] = 32
        if part.get("type") == "PixelCue":
            part["size"] = 64
        if part.get("type") == "SyncBN":
            part["type"] = "BN"
    samples = [sample_of(random_boxes(3, size=60), [0, 1, 2], [(0, 1, 2)], size=96) for _ in range(2)]
    for sample in samples if "mask_head" in model_cfg.get("roi_head", {}) else ():
        sample.gt_instances.masks = BitmapMasks(torch.ones(3, 96, 96).numpy(), 96, 96)
    for sample in samples:
        sample.set_metainfo(dict(picture=torch.randint(256, (96, 96, 3)).numpy()))
    inputs = torch.randn(2, 3, 96, 96)

    for stage in (stages := stages_of(cfg)):
        later = {"post_processor": None} if stage == "detector" and "post_processor" in stages else {}
        model = MODELS.build(model_cfg | later | dict(trains=stage)).train()
        torch.manual_seed(1)  # At least one image then trains on its annotated boxes.
        optimiser = build_optim_wrapper(model, unfuse_if_needed(cfg.optim_wrapper))
        before = torch.cat([p.detach().flatten()[:50] for p in model.parameters()])
        optimiser.update_params(model.parse_losses(model.loss(inputs, samples))[0])
        after = torch.cat([p.detach().flatten()[:50] for p in model.parameters()])
        assert after.isfinite().all() and not torch.equal(before, after)
    for sample in samples if cfg.model.get("relation_head") else ():
        sample.given_instances = sample.gt_instances
    with torch.no_grad():
        found = model.eval().predict(inputs, samples)[0].pred_instances
    assert found.bboxes.shape == (len(found), 4) and found.scores.isfinite().all()
    assert not cfg.model.get("relation_head") or samples[0].pred_relations.scores.isfinite().all()


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_steps_and_predicts(name):
    step_and_predict(load_config(name))


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in ROWS if "drnet" not in name])
def test_an_ablation_runs_on_the_papers_model(name):
    on_a_frozen_detector = name.startswith(("nms-inputs", "nms-thresholds"))
    base = f"{'faster' if on_a_frozen_detector else 'relation'}-rcnn_r50-dc5_learned-nms_16e_coco"
    cfg = load_config(name, "fcos_r18-frozen_small" if name.startswith("dense") else base)
    assert name.startswith("dense") or cfg.model.backbone.depth == 50
    step_and_predict(cfg)


def stage_settings(name):
    """The config once for each of its stages, with that stage's own settings."""
    cfg = load_config(name)
    for stage in stages_of(cfg):
        own = copy.deepcopy(cfg)
        own.merge_from_dict(cfg.get("stages", {}).get(stage, {}))
        yield stage, own


@pytest.mark.parametrize("name", [name for name in packaged_configs() if name not in ROWS])
def test_on_a_users_data_no_stage_flips_or_rescales_its_rate_unasked(name):
    for stage, cfg in stage_settings(name):
        set_flips(cfg, ["left arrow", "right arrow"])
        for step in nested_dicts([cfg.train_dataloader, cfg.get("custom_hooks")]):
            assert not (is_flip(step) and step["prob"])
            assert "MixUp" not in step.get("type", "") or step["flip_ratio"] == 1

        # mmdet's own schedules are for eight processes, and mmrel's for one.
        is_mmdets = cfg.optim_wrapper.get("_scope_") == "mmdet" and stage in ("detector", "post_processor")
        assert cfg.auto_scale_lr.base_batch_size == cfg.train_dataloader.batch_size * (8 if is_mmdets else 1)


def test_no_two_configs_share_a_name_and_every_row_is_in_a_study():
    files = [path for path in CONFIG_ROOT.rglob("*.py") if path.name != "study.py" and "_base_" not in path.parts]
    assert len(files) == len(packaged_configs())
    studied = {row.config.stem for name in packaged_studies() for row in load_study(name).rows.values() if row.config}
    assert set(ROWS) <= studied


def count(module):
    return sum(p.numel() for p in module.parameters())


def test_the_r50_config_has_the_papers_modules():
    model = MODELS.build(load_config("relation-rcnn_r50_fpn_1x_coco").model)
    assert [count(model.roi_head.neck), count(model.post_processor)] == [2 * 3_149_840, 544_789]


@pytest.mark.parametrize("control", ["capacity-residual", "capacity-wide"])
def test_the_controls_add_as_many_parameters_as_the_papers_neck(control):
    detector = load_config("faster-rcnn_r18_small").model
    plain, relation, other = (
        count(MODELS.build(with_new_head(detector, load_config(name).model.roi_head, "").roi_head))
        for name in ("capacity-plain", "capacity-paper", control)
    )
    assert other - plain == pytest.approx(relation - plain, rel=0.01)


def test_the_papers_rate_falls_to_a_tenth_after_two_thirds():
    cfg, rates = load_config("faster-rcnn_r101-dc5_nms_16e_coco"), []
    optimiser = build_optim_wrapper(torch.nn.Linear(1, 1), cfg.optim_wrapper)
    schedule = PARAM_SCHEDULERS.build(cfg.param_scheduler[0], default_args=dict(optimizer=optimiser, epoch_length=3))
    for _ in range(3 * cfg.train_cfg.max_epochs):
        rates += optimiser.get_lr()["lr"]
        optimiser.step(), schedule.step()
    assert rates == pytest.approx([0.002] * 32 + [0.0002] * 16)


def test_the_papers_drnet_trains_and_gives_each_pair_one_distribution(drnet, scenes, tmp_path):
    crop = dict(size=32, backbone=dict(base_channels=4, init_cfg=None), backbone_channels=32)
    options = TINY | {"model.relation_head.appearance": crop}
    final = train("drnet-paper_r18_small", scenes, tmp_path, detector=drnet / "detector" / "final.pth", options=options)
    (scene,) = predict(
        [scenes / "images" / "val_0000.png"], tmp_path, final, boxes=scenes / "val.json", score_thr=0
    ).scenes
    assert len(scene.relations) and scene.relation_scores.sum() == pytest.approx(len(scene.relations) / 5)
