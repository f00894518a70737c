import json
import pickle
import shutil

import pytest
import torch

from mmrel.apis import test, train
from mmrel.engine.checkpoints.files import open_checkpoint, save_model
from mmrel.engine.configs import load_config
from mmrel.engine.testing.relabelling import in_data_names
from mmrel.errors import MMRelError
from tests.helpers import TINY


@pytest.fixture(scope="module")
def on_boxes(scenes, tmp_path_factory):
    options = {"train_cfg.max_epochs": 1, "model.pair_filter": None, "model.pairing.max_boxes": 8}
    return train("drnet_boxes", scenes, tmp_path_factory.mktemp("on_boxes"), options=options)


def dumped_labels(checkpoint, path, **arguments):
    results = test(checkpoint, options=dict(dump_results=str(path)), **arguments)
    return results, torch.cat([sample["pred_instances"]["labels"] for sample in pickle.loads(path.read_bytes())])


def test_a_model_on_boxes_is_scored_behind_a_detector_whatever_that_calls_the_classes(on_boxes, drnet, tmp_path):
    detector = drnet / "detector" / "final.pth"
    alone, labels = dumped_labels(detector, tmp_path / "alone.pkl")
    behind = test(on_boxes, detector=detector)
    assert (test(on_boxes)["task"], behind["task"]) == ("predcls", "sgdet")
    assert behind["coco/bbox_mAP_50"] == pytest.approx(alone["coco/bbox_mAP_50"]) and "R@50" in behind

    names = dict(classes=["Triangles", "star", "DISC"])  # The data has disc, square and triangle.
    save_model(
        open_checkpoint(detector).weights, load_config(detector.with_name("config.py")), names, tmp_path / "a.pth"
    )
    _, renamed = dumped_labels(on_boxes, tmp_path / "renamed.pkl", detector=tmp_path / "a.pth")
    assert len(labels.unique()) > 1 and torch.equal(renamed, torch.tensor([2, 3, 0])[labels])


def test_several_of_a_detectors_classes_may_be_one_of_the_datas():
    assert in_data_names(["backpack", "handbag", "kite"], ["person", "bag"]) == ["bag", "bag", "kite"]


def test_a_detector_that_would_not_be_used_is_refused(drnet, on_boxes):
    with pytest.raises(MMRelError, match="--detector has nothing to do"):
        test(on_boxes, detector=drnet / "detector" / "final.pth", task="predcls")
    with pytest.raises(MMRelError, match="has a detector of its own"):
        test(drnet / "final.pth", detector=drnet / "detector" / "final.pth")


def test_the_device_is_the_one_asked_for(on_boxes, scenes, tmp_path, monkeypatch):
    """As on a Mac, where mmengine would pick MPS."""
    expected = test(on_boxes)
    monkeypatch.setattr("mmengine.device.utils.DEVICE", "meta")
    assert test(on_boxes, device="cpu") == expected
    options = {"model.pair_filter": None, "train_cfg.max_epochs": 1}
    train("drnet_boxes", scenes, tmp_path, device="cpu", options=options)
    train("drnet_boxes", scenes, tmp_path, device="cpu", resume=True, options=options | {"train_cfg.max_epochs": 2})
    assert (tmp_path / "epoch_2.pth").is_file() and "'cpu'" not in (tmp_path / "config.py").read_text()


def test_a_mask_models_masks_are_scored_on_a_data_folder(scenes, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data")
    for file in data.glob("*.json"):
        content = json.loads(file.read_text())
        for row in content["annotations"]:
            x, y, width, height = row["bbox"]
            row["segmentation"] = [[x, y, x + width, y, x + width, y + height, x, y + height]]
        file.write_text(json.dumps(content))
    options = TINY | {
        "model.backbone.depth": 18,
        "model.neck": dict(in_channels=[8, 16, 32, 64], out_channels=8),
        "model.rpn_head": dict(in_channels=8, feat_channels=8),
        "model.roi_head.bbox_roi_extractor.out_channels": 8,
        "model.roi_head.bbox_head.in_channels": 8,
        "model.roi_head.mask_roi_extractor.out_channels": 8,
        "model.roi_head.mask_head": dict(in_channels=8, conv_out_channels=8),
    }
    del options["model.neck.in_channels"]
    for loader in ("train_dataloader", "val_dataloader", "test_dataloader"):
        options[loader] = dict(num_workers=0, persistent_workers=False)
    final = train("mask-rcnn_r50_fpn_soft-nms_1x_coco", data, tmp_path / "run", options=options)
    recorded = json.loads(final.with_name("metrics.json").read_text())
    assert test(final)["coco/segm_mAP_50"] == pytest.approx(recorded["coco/segm_mAP_50"])
