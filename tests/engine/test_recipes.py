import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.apis import inference_detector, init_detector
from mmdet.registry import HOOKS, MODELS
from mmengine.runner import CheckpointLoader
from PIL import Image

from mmrel.apis import test, train
from mmrel.cli.main import main
from mmrel.engine.checkpoints.files import open_checkpoint
from mmrel.engine.configs import load_config
from mmrel.engine.recipes.choosing import choose_recipe
from mmrel.engine.recipes.pace import Pace
from mmrel.engine.recipes.schedule import fit_schedule
from mmrel.engine.recipes.sizes import Sizes
from mmrel.errors import MMRelError
from mmrel.formats.annotations import Scene
from tests.helpers import TINY_VIT, as_arguments

RELEASED = Path(__file__).parents[1] / "released"
SHORT = {"train_cfg.max_epochs": 1, "stages.detector.train_cfg.val_begin": 1, "image_scale": (96, 96)}
TINY_RELATIONS = {"model.pairing.max_boxes": 8, "model.relation_head.pixels.size": 64}
THINNING = "model.neck.channel_dropout"
BOXES_ONLY = {"model.pair_filter": None, "model.relation_head": None}


def scenes_of(size, *boxes):
    return [Scene.of("", size, boxes, [0] * len(boxes)), Scene.of("", size, [], [])]


def test_small_objects_get_large_images_but_none_is_enlarged_for_them():
    assert Sizes.of(scenes_of((4000, 3000), [0, 0, 2000, 2000])).longer_side == 384
    assert Sizes.of(scenes_of((4000, 3000), [0, 0, 150, 600])).longer_side == 640
    assert Sizes.of(scenes_of((4000, 3000), [0, 0, 20, 20])).longer_side == 800
    assert Sizes.of(scenes_of((500, 300), [0, 0, 5, 5])).longer_side == 512


@given(width=st.integers(8, 5000), height=st.integers(8, 5000), share=st.floats(0.01, 1))
def test_a_view_holds_the_usual_objects_and_fits_the_maps(width, height, share):
    sizes = Sizes.of(scenes_of((width, height), [0, 0, share * width, share * height]))
    spread = share * np.array([width, height]) * sizes.longer_side / max(width, height)
    assert all(side % 32 == 0 and needed - 1 <= side <= sizes.longer_side for side, needed in zip(sizes.view, spread))


@given(num_train=st.integers(5, 20000), speed=st.floats(0.01, 1))
def test_a_schedule_fills_its_time_unless_the_data_is_too_small_or_too_large(num_train, speed):
    schedule = fit_schedule(Pace(2 * speed, speed, speed / 3, speed / 9), num_train, num_train // 4, seconds=1800)
    enough = min(max(12, 1200 / num_train), 80)
    assert 2 <= schedule.passes <= enough
    if schedule.passes > 2:
        assert schedule.box_seconds <= 1800.001
    if schedule.passes < enough:
        assert schedule.box_seconds >= 1799.999


@pytest.mark.parametrize("minutes, options, share", [(30, {}, 0.4), (0.001, {}, 0), (0.001, {THINNING: 0.2}, 0.2)])
def test_tokens_are_thinned_only_in_a_long_schedule_or_on_request(scenes, monkeypatch, minutes, options, share):
    monkeypatch.setattr("mmrel.engine.recipes.choosing.measure_pace", lambda _: Pace(0.2, 0.1, 0.05, 0.02))
    cfg, _ = choose_recipe(options | dict(data=str(scenes)), minutes)
    assert cfg.model.neck.channel_dropout == share


@pytest.fixture(scope="module")
def run(scenes, tmp_path_factory):
    work_dir = tmp_path_factory.mktemp("recipe")
    options = as_arguments(TINY_VIT | SHORT | TINY_RELATIONS)
    main(["train", "--data", str(scenes), "--work-dir", str(work_dir), "--minutes", "0.01", *options])
    return work_dir


def test_data_with_relations_gets_all_stages_and_its_pictures(run, scenes):
    assert open_checkpoint(run / "final.pth").predicates and (run / "post_processor" / "comparison.md").is_file()
    metrics = json.loads((run / "metrics.json").read_text())
    assert test(run / "final.pth")["R@50"] == pytest.approx(metrics["R@50"])
    assert all(np.asarray(Image.open(run / name)).std() > 5 for name in ("curves.png", "predictions.jpg"))
    model = init_detector(str(run / "config.py"), str(run / "final.pth"), device="cpu")
    assert len(inference_detector(model, str(scenes / "images" / "val_0000.png")).pred_instances)


def test_config_py_repeats_the_run(run, tmp_path):
    again = open_checkpoint(train(run / "config.py", work_dir=tmp_path))
    torch.testing.assert_close(again.weights, open_checkpoint(run / "final.pth").weights)


def test_a_second_call_refuses_or_resumes_with_the_same_recipe(run, scenes):
    before = (run / "final.pth").read_bytes(), (run / "config.py").read_text()
    with pytest.raises(MMRelError, match="already holds a run"):
        train(data=scenes, work_dir=run)
    train(data=scenes, work_dir=run, resume=True, options=TINY_VIT | SHORT | TINY_RELATIONS)
    assert ((run / "final.pth").read_bytes(), (run / "config.py").read_text()) == before


def test_the_best_weights_are_kept_and_not_the_last(scenes, tmp_path, monkeypatch):
    scores = iter([0.1, 0.7, 0.2, 0.7])
    monkeypatch.setattr(
        "mmrel.evaluation.metric.SceneMetric.compute_metrics", lambda *_: {"coco/bbox_mAP": next(scores)}
    )
    options = {"train_cfg": dict(max_epochs=3, val_begin=1, val_interval=1), "train_dataloader.sampler.length": 4}
    options |= TINY_VIT | {"model.post_processor": None, "image_scale": (96, 96)}
    final = open_checkpoint(train("vit-rcnn_dinov2_small", scenes, tmp_path, options=options)).weights
    second, last = (CheckpointLoader.load_checkpoint(f"{tmp_path}/epoch_{n}.pth")["state_dict"] for n in (2, 3))
    torch.testing.assert_close(final, second)
    assert not torch.equal(final["neck.project.weight"], last["neck.project.weight"])


def test_the_moving_average_leaves_frozen_weights_exact_so_that_kept_tokens_serve_later_stages():
    (hook,) = load_config("vit-rcnn_dinov2_small").stages.detector.custom_hooks
    frozen = torch.nn.Linear(30, 30)
    average = MODELS.build(HOOKS.build(hook).ema_cfg, default_args=dict(model=frozen))
    for _ in range(100):
        average.update_parameters(frozen)
    assert torch.equal(average.module.weight, frozen.weight)


@pytest.mark.parametrize("name", ["detr", pytest.param("relation-cascade-mask-rcnn", marks=pytest.mark.slow)])
def test_any_detector_is_fine_tuned_without_a_config(name, scenes, tmp_path):
    source = RELEASED / f"{name}.pth"
    final = train(None, scenes, tmp_path, load_from=source, minutes=0.01, options=SHORT | BOXES_ONLY)
    before, after = (open_checkpoint(path).weights for path in (source, final))
    moved = [float((after[key] - before[key]).abs().max()) for key in after if key.endswith("fc_cls.weight")]
    assert moved and 0 < min(moved) <= max(moved) < 0.01
    assert torch.equal(after["backbone.conv1.weight"], before["backbone.conv1.weight"])


@pytest.mark.parametrize(
    "arguments, message",
    [
        (dict(data=None), "Pass --data DIR"),
        (dict(minutes=-1), "above 0"),
        (dict(load_from="default"), "has no detector"),
        (dict(detector="default"), "need a config"),
        (dict(config="drnet_boxes", minutes=5), "has its own"),
    ],
)
def test_what_no_recipe_can_serve_is_refused(arguments, message, scenes, tmp_path):
    with pytest.raises(MMRelError, match=message):
        train(**dict(data=scenes, work_dir=tmp_path) | arguments)
