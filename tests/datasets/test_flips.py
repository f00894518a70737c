"""Which images are mirrored, and what their labels become. An arrow's pixels say which class is right."""

from typing import ClassVar

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mmdet.datasets import CocoDataset
from mmdet.registry import DATASETS, HOOKS
from mmengine.config import Config
from mmengine.hooks import Hook
from PIL import Image

from mmrel.apis import train
from mmrel.compat.config_tree import nested_dicts
from mmrel.datasets import SceneDataset
from mmrel.datasets.flip_log import describe_flips
from mmrel.datasets.flip_settings import set_flips
from mmrel.datasets.flips import is_flip
from mmrel.engine.configs import load_config
from mmrel.errors import MMRelError
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.coco import write_coco
from mmrel.formats.folder import open_folder
from tests.helpers import TINY

CLASSES = ["left arrow", "right arrow", "dot"]
PREDICATES = ["points to", "points from"]
ARROWS = dict(horizontal={"left arrow": "right arrow"})
FLIP = dict(type="RandomFlip", prob=1.0)
LOAD = [dict(type="LoadImageFromFile"), dict(type="LoadAnnotations", with_mask=True)]
PACK = dict(type="PackDetInputs")


@pytest.fixture(scope="module")
def arrows(tmp_path_factory):
    """An arrow is bright in the half that it points to, which is also its mask. The last box is a crowd."""
    folder = tmp_path_factory.mktemp("arrows")
    boxes = [(4, 4, 24, 16), (36, 4, 56, 16), (4, 20, 24, 32), (30, 40, 50, 52)]
    labels = [0, 1, 2, 0]
    pixels = np.zeros((64, 64, 3), np.uint8)
    masks = []
    for (x1, y1, x2, y2), label in zip(boxes, labels):
        left, right = [(x1, x1 + 10), (x1 + 10, x2), (x1, x2)][label]
        pixels[y1:y2, left:right] = 255
        masks.append([[left, y1, right, y1, right, y2, left, y2]])

    (folder / "images").mkdir()
    for split in ("train", "val"):
        scenes = []
        for number in range(4):
            scene = Scene.of(f"{split}{number}.png", (64, 64), boxes, labels, [(0, 0, 2)], crowd=[0, 0, 0, 1])
            scene.masks = masks
            scenes.append(scene)
            Image.fromarray(pixels).save(folder / "images" / scene.name)
        write_coco(Annotations(split, scenes, CLASSES, PREDICATES), folder / f"{split}.json")
    return folder


def class_shown(picture, box):
    x1, y1, x2, y2 = box.round().int().tolist()
    middle = (x1 + x2) // 2
    left, right = (float(np.mean(picture[y1:y2, start:end])) for start, end in ((x1, middle), (middle, x2)))
    return 2 if abs(left - right) < 0.1 * (left + right) else int(right > left)


def assert_labels_are_true(packed):
    sample, picture = packed["data_samples"], packed["inputs"][0].numpy()
    for instances in (sample.gt_instances, sample.ignored_instances):
        assert instances.labels.tolist() == [class_shown(picture, box) for box in instances.bboxes.tensor]
        if "masks" in instances:
            shown = [class_shown(mask, box) for mask, box in zip(instances.masks.masks, instances.bboxes.tensor)]
            assert instances.labels.tolist() == shown
    assert len(sample.gt_instances) and len(sample.ignored_instances)


class ArrowCheck(Hook):
    """Compares each training image's labels with its pixels, and notes whether it is mirrored."""

    seen: ClassVar[set] = set()

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        for pixels, sample in zip(data_batch["inputs"], data_batch["data_samples"]):
            assert_labels_are_true(dict(inputs=pixels, data_samples=sample))
            is_mirrored = bool(sample.gt_instances.bboxes.centers[0, 0] > 32)
            self.seen.add((runner.cfg.model.trains, is_mirrored))


@pytest.mark.parametrize("settings", [{}, dict(flip_prob=1, mirrored=ARROWS)], ids=["unasked", "asked"])
def test_every_stage_learns_from_true_labels(arrows, tmp_path, settings):
    HOOKS.register_module(module=ArrowCheck, force=True)
    ArrowCheck.seen.clear()
    options = {
        "image_scale": (64, 64),
        "model.post_processor": dict(type="LearnedNMS"),
        "stages.post_processor": {},
        "custom_hooks": [dict(type="ArrowCheck")],
        "default_hooks.checkpoint.interval": -1,
    }
    train("drnet_r18_small", arrows, tmp_path, options=TINY | options | settings)

    stages = ("detector", "post_processor", "pair_filter", "relation_head")
    assert ArrowCheck.seen == {(stage, bool(settings)) for stage in stages}
    said = "swap 'left arrow' with 'right arrow'" if settings else "No training image is mirrored"
    for stage in stages:
        (log,) = (tmp_path / stage).rglob("*.log")
        assert said in log.read_text(encoding="utf-8")


def resolved(dataset, classes=CLASSES, **keys):
    cfg = Config(dict(train_dataloader=dict(dataset=dataset), **keys))
    set_flips(cfg, classes)
    return cfg.train_dataloader.dataset


def scenes_config(folder, *pipeline):
    return dict(type="SceneDataset", data_root=str(folder), pipeline=list(pipeline))


DIRECTIONS = st.sampled_from(["horizontal", "vertical", "diagonal"])


@given(directions=st.lists(DIRECTIONS, max_size=3), with_relations=st.booleans())
def test_mirrored_classes_are_true_after_any_flips(arrows, directions, with_relations):
    flips = [dict(FLIP, direction=direction) for direction in directions]
    rest = [dict(type="LoadRelations"), *flips, dict(type="PackRelationInputs")] if with_relations else [*flips, PACK]
    packed = SceneDataset(data_root=str(arrows), pipeline=[*LOAD, *rest], mirrored=ARROWS, serialize_data=False)[0]
    assert_labels_are_true(packed)
    is_mirrored = sum(direction != "vertical" for direction in directions) % 2
    assert packed["data_samples"].gt_instances.labels.tolist() == ([1, 0, 2] if is_mirrored else [0, 1, 2])


def test_names_alone_swap_no_class_and_the_log_says_so(arrows):
    dataset = SceneDataset(data_root=str(arrows), pipeline=[*LOAD, FLIP, PACK])
    assert dataset[0]["data_samples"].gt_instances.labels.tolist() == [0, 1, 2]
    assert "Horizontal flips mirror 100% of the images, and keep every label." in describe_flips(dataset)


@pytest.mark.parametrize("flips_each_tile", [False, True])
def test_mirrored_classes_are_true_in_a_mosaic(arrows, flips_each_tile):
    mosaic = dict(type="Mosaic", img_scale=(64, 64), center_ratio_range=(1.0, 1.0))
    tiles = scenes_config(arrows, LOAD[0], dict(type="LoadAnnotations"))
    pipeline = [mosaic, PACK] if flips_each_tile else [mosaic, FLIP, PACK]
    wrapper = dict(type="MultiImageMixDataset", dataset=tiles, pipeline=pipeline)
    dataset = DATASETS.build(resolved(wrapper, flip_prob=0.5, mirrored=ARROWS))
    np.random.seed(0)
    samples = [dataset[0] for _ in range(8)]
    for packed in samples:
        assert_labels_are_true(packed)
    orders = {tuple(packed["data_samples"].gt_instances.labels.tolist()) for packed in samples}
    assert len(orders) > 2 if flips_each_tile else len(orders) == 2
    assert "mirror 50% of the images, and swap 'left arrow' with 'right arrow'." in describe_flips(dataset)


@pytest.mark.parametrize("keys, layouts", [({}, 2), (dict(flip_prob=0), 1), (dict(mirrored=ARROWS), 1)])
def test_mixups_own_flips_stop_where_they_would_be_wrong(arrows, keys, layouts):
    mixup = dict(type="MixUp", img_scale=(64, 64), ratio_range=(1.0, 1.0))
    images = scenes_config(arrows, LOAD[0], dict(type="LoadAnnotations"))
    dataset = DATASETS.build(
        resolved(dict(type="MultiImageMixDataset", dataset=images, pipeline=[mixup, PACK]), **keys)
    )
    np.random.seed(0)
    assert len({str(dataset[0]["data_samples"].gt_instances.bboxes.tensor) for _ in range(12)}) == layouts
    assert ("MixUp" in describe_flips(dataset)) == (layouts == 2)


def test_pairs_of_predicates_do_not_disturb_a_stage_without_relations(arrows):
    mirrored = dict(horizontal={"points to": "points from", "left arrow": "right arrow"})
    vocabulary = dict(classes=CLASSES, predicates=[])
    dataset = SceneDataset(
        data_root=str(arrows), pipeline=[*LOAD, FLIP, PACK], vocabulary=vocabulary, mirrored=mirrored
    )
    assert_labels_are_true(dataset[0])


@pytest.mark.parametrize(
    "keys, message",
    [
        (dict(mirrored=dict(horizontal={"left arow": "right arrow"})), "'left arow'.*no such class or predicate"),
        (dict(mirrored=dict(horizontal={"dot": "points to"})), "one is a class and one a predicate"),
        (dict(mirrored={"left arrow": "right arrow"}), "takes the axes"),
        (dict(flip_prob=50), "from 0 to 1"),
        (dict(flip_prob="half"), "from 0 to 1"),
    ],
)
def test_wrong_settings_are_refused(arrows, keys, message):
    with pytest.raises(MMRelError, match=message):
        DATASETS.build(resolved(scenes_config(arrows, *LOAD, PACK), **keys))


def test_mirrored_is_refused_where_it_cannot_be_followed(arrows):
    with pytest.raises(MMRelError, match="--data"):
        resolved(dict(type="CocoDataset", pipeline=[*LOAD, FLIP, PACK]), mirrored=ARROWS)
    albu = dict(type="Albu", transforms=[dict(type="HorizontalFlip")])
    with pytest.raises(MMRelError, match="Albu's HorizontalFlip"):
        resolved(scenes_config(arrows, *LOAD, albu, PACK), mirrored=ARROWS)


def chances(name, classes, **options):
    """Those above 0, in all of a packaged config's training pipelines."""
    cfg = load_config(name)
    cfg.merge_from_dict(options)
    set_flips(cfg, classes)
    steps = nested_dicts([cfg.train_dataloader, cfg.get("custom_hooks")])
    return [step["prob"] for step in steps if is_flip(step) and step["prob"]]


def test_a_recipe_keeps_its_flips_on_the_papers_data():
    coco = CocoDataset.METAINFO["classes"]
    assert chances("relation-rcnn_r50-dc5_soft-nms_16e_coco", None) == [0.5]
    assert chances("rtmdet_tiny_relation_300e_coco", coco[::-1]) == [0.5, 0.5]
    assert chances("relation-mask-rcnn_r50_fpn_1x_coco", [*coco, "left arrow"]) == []
    assert chances("learned-nms", coco) == []
    assert chances("learned-nms", coco, recipe_flip_prob=0.5) == [0.5]
    assert chances("learned-nms", CLASSES, recipe_flip_prob=0.5) == []


def test_drnets_recipe_keeps_its_detectors_flips_on_vrd_but_not_on_teeth(real_data):
    assert chances("drnet_vgg16_vrd", open_folder(real_data / "vrd").classes) == [0.5]
    assert chances("drnet_vgg16_vrd", open_folder(real_data / "teeth").classes) == []


def test_a_recipe_flips_other_data_on_request():
    name = "rtmdet_tiny_relation_300e_coco"  # It has a second pipeline for its last epochs.
    assert chances(name, CLASSES, flip_prob=0.25) == [0.25, 0.25]
    assert chances(name, CLASSES, **{"train_dataloader.dataset.pipeline": [*LOAD, FLIP, PACK]}) == [1.0]
