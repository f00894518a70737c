"""Each stage learns three real photos by heart, and loses that score when one of its parts is untrained again."""

import shutil
from dataclasses import replace

import pytest
import torch
from mmdet.apis import init_detector

from mmrel.apis import test, train
from mmrel.formats.coco import write_coco
from mmrel.formats.folder import open_folder

PHOTOS = ("6921396529_aedcda6031_b.jpg", "8235747174_fbac6d29a0_o.jpg", "99283267_d687a48e62_b.jpg")
MOST_RELATED_PAIRS = 11  # In one of them. Each has 30 ordered pairs or more.

# A step sees all three, so an epoch is a step.
ONE_STEP_AN_EPOCH = {
    "train_dataloader.batch_size": 3,
    "train_dataloader.batch_sampler": None,
    "train_cfg.val_interval": 1000,
    "default_hooks.checkpoint.interval": -1,
    "param_scheduler": [
        dict(type="LinearLR", start_factor=0.1, by_epoch=False, end=10),
        dict(type="CosineAnnealingLR", by_epoch=False),
    ],
    "log_level": "WARNING",
}
DETECTOR = {
    "image_scale": (160, 160),
    "model.neck.out_channels": 32,
    "model.rpn_head": dict(in_channels=32, feat_channels=32),
    "model.roi_head.bbox_roi_extractor.out_channels": 32,
    "model.roi_head.bbox_head": dict(in_channels=32, fc_out_channels=128),
    "model.train_cfg.rpn_proposal": dict(nms_pre=100, max_per_img=64),
    "model.test_cfg.rpn": dict(nms_pre=100, max_per_img=64),
    "model.train_cfg.rpn.sampler.num": 48,  # A photo has few positive anchors.
    "model.post_processor": None,
    "optim_wrapper.optimizer.lr": 3e-3,
    "train_cfg.max_epochs": 100,
}
NECK_ALONE = {
    "optim_wrapper.paramwise_cfg": dict(custom_keys={"": dict(lr_mult=0), "roi_head.neck": dict(lr_mult=3)}),
    "train_cfg.max_epochs": 60,
}
LEARNED_NMS = {"keep_if_worse": True, "zooms": [(1, 1)], "train_cfg.max_epochs": 30}
RELATIONS = {
    "model.pair_filter.max_pairs": MOST_RELATED_PAIRS,  # So a filter that ranks badly loses true pairs.
    "model.pairing.score_thr": 0.3,
    "optim_wrapper.optimizer.lr": 3e-3,
    "stages.pair_filter.train_cfg.max_epochs": 100,
    "stages.relation_head.train_cfg.max_epochs": 60,
}


@pytest.fixture(scope="module")
def photos(real_data, tmp_path_factory):
    """A data set whose train and val splits are the same photos."""
    folder = tmp_path_factory.mktemp("photos")
    annotations = open_folder(real_data / "vrd_photos").split("train")
    scenes = [scene for scene in annotations.scenes if scene.name in PHOTOS]
    (folder / "images").mkdir()
    for split in ("train", "val"):
        copies = [replace(scene, name=f"{split}_{scene.name}", path=None, image_id=None) for scene in scenes]
        for scene, copy in zip(scenes, copies):
            shutil.copyfile(scene.path, folder / "images" / copy.name)
        few = replace(annotations, scenes=copies)
        classes = {few.classes[label] for scene in scenes for label in scene.labels}
        predicates = {predicate for _, predicate, _ in few.triplet_counts()}
        write_coco(few.renamed(sorted(classes), sorted(predicates)), folder / f"{split}.json")
    return folder


@pytest.fixture(scope="module")
def detector(photos, tmp_path_factory):
    work_dir = tmp_path_factory.mktemp("detector")
    return train("relation-rcnn_r18-frozen_small", photos, work_dir, options=ONE_STEP_AN_EPOCH | DETECTOR)


@pytest.fixture(scope="module")
def relations(photos, detector, tmp_path_factory):
    work_dir = tmp_path_factory.mktemp("relations")
    return train("drnet_r18_small", photos, work_dir, detector=detector, options=ONE_STEP_AN_EPOCH | RELATIONS)


def with_untrained(part, final, folder):
    """A copy of the checkpoint `final`, in which that part's weights are as before training."""
    model = init_detector(final.with_name("config.py"), device="cpu", palette="random")
    model.init_weights()
    fresh = {f"{part}.{name}": weight for name, weight in model.get_submodule(part).state_dict().items()}
    checkpoint = torch.load(final)
    assert fresh and fresh.keys() <= checkpoint["state_dict"].keys()
    checkpoint["state_dict"].update(fresh)
    torch.save(checkpoint, folder / "untrained.pth")
    return folder / "untrained.pth"


def test_the_detector_fits(detector):
    assert test(detector)["coco/bbox_mAP_50"] > 0.85


@pytest.mark.parametrize("part", ["rpn_head", "roi_head.bbox_head"])
def test_the_detector_needs_what_each_head_learned(detector, tmp_path, part):
    assert test(with_untrained(part, detector, tmp_path))["coco/bbox_mAP_50"] < 0.55


def test_the_relation_neck_alone_fits(photos, detector, tmp_path):
    """The RoI head would fit without its neck. So here it is held still, with a classifier that knows nothing."""
    start = with_untrained("roi_head.bbox_head.fc_cls", detector, tmp_path)
    options = ONE_STEP_AN_EPOCH | DETECTOR | NECK_ALONE
    final = train("relation-rcnn_r18-frozen_small", photos, tmp_path / "run", load_from=start, options=options)
    assert test(final)["coco/bbox_mAP_50"] > 0.7
    assert test(with_untrained("roi_head.neck", final, tmp_path))["coco/bbox_mAP_50"] < 0.4


def test_learned_nms_fits(photos, detector, tmp_path):
    """Untrained it is Soft-NMS, which a fitted detector satisfies. So this one loses its box regression."""
    sloppy = with_untrained("roi_head.bbox_head.fc_reg", detector, tmp_path)
    final = train("learned-nms", photos, tmp_path / "run", detector=sloppy, options=ONE_STEP_AN_EPOCH | LEARNED_NMS)
    trained = test(final)["coco/bbox_mAP"]
    untrained = test(with_untrained("post_processor", final, tmp_path))["coco/bbox_mAP"]
    assert trained > max(0.75, untrained + 0.08)


@pytest.mark.parametrize("task, least", [("predcls", 0.9), ("sgdet", 0.75)])
def test_the_pair_filter_and_the_relation_head_fit(relations, task, least):
    assert test(relations, task=task)["F1"] > least


@pytest.mark.parametrize("part", ["pair_filter", "relation_head"])
def test_the_triplets_need_what_each_part_learned(relations, tmp_path, part):
    assert test(with_untrained(part, relations, tmp_path), task="predcls")["F1"] < 0.7
