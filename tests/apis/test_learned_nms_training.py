import json

import numpy as np
import pytest
import torch

from mmrel.apis import load_learned_nms, predict, test, train
from mmrel.cli.main import main
from mmrel.engine.checkpoints.files import open_checkpoint
from mmrel.engine.configs import load_config
from mmrel.errors import MMRelError
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.coco import write_coco

SHORT = {"train_cfg.max_epochs": 3}
USELESS = {"model.post_processor.score_thr": 2, "train_cfg.max_epochs": 1}  # It returns no box.


def write_data(folder, splits=("train", "val"), images=10, objects=6, each=6, noise=2.5):
    """Annotations without image files, and a results file for each split."""
    rng, files = np.random.default_rng(0), []
    corners = np.array([(x, y) for x in range(10, 1000, 50) for y in range(10, 1000, 50)])[:objects]
    boxes = np.hstack([corners, corners + 30])
    for split in splits:
        scenes = [
            Scene.of(f"{split}{i}.jpg", (1100, 1100), boxes, rng.integers(2, size=objects)) for i in range(images)
        ]
        write_coco(Annotations("", scenes, ["cat", "dog"]), folder / "data" / f"{split}.json")
        rows = [
            dict(
                image_id=i,
                category_id=int(label) + 1,
                bbox=(np.r_[corner, 30, 30] + rng.normal(0, noise, 4)).tolist(),
                score=rng.uniform(0.4, 1),
            )
            for i, scene in enumerate(scenes, 1)
            for corner, label in zip(corners, scene.labels)
            for _ in range(each)
        ]
        files.append(folder / f"found_{split}.json")
        files[-1].write_text(json.dumps(rows))
    return folder / "data", files


def test_candidates_alone_train_a_model_that_beats_nms_and_shows_as_many_objects(tmp_path, capsys):
    data, files = write_data(tmp_path)
    main(["train", "learned-nms", "--data", str(data), "--work-dir", str(tmp_path), "--candidates", *map(str, files)])
    assert "Learned NMS gains" in capsys.readouterr().out
    own, nms, soft, learned = json.loads((tmp_path / "comparison.json").read_text()).values()
    assert learned["coco/bbox_mAP"] > 0.05 + max(row["coco/bbox_mAP"] for row in (own, nms, soft))
    assert learned["recall"] >= own["recall"] and learned["precision"] > 0.9

    final = tmp_path / "final.pth"
    assert test(final, candidates=files)["coco/bbox_mAP"] == pytest.approx(learned["coco/bbox_mAP"])
    module = load_learned_nms(final)
    _, scores, labels, _ = module(torch.tensor([[10, 10, 40, 40], [12, 13, 42, 41]]), [0.9, 0.8], [1, 1])
    assert [module.classes[label] for label in labels[scores > 0.3]] == ["dog"]
    for call in (lambda: test(final), lambda: predict([files[0]], tmp_path, final)):
        with pytest.raises(MMRelError, match="takes boxes and not images"):
            call()


def test_what_does_not_beat_nms_is_not_handed_over_and_input_after_nms_is_pointed_out(tmp_path):
    data, files = write_data(tmp_path, splits=["train"], each=1, noise=0)
    final = train("learned-nms", data, tmp_path, candidates=files, options=SHORT)
    report = (tmp_path / "comparison.md").read_text()
    assert all(words in report for words in ("did NOT beat", "through NMS already", "held out", "On 2 validation"))
    with pytest.raises(MMRelError, match="holds no learned NMS"):
        load_learned_nms(final)
    assert load_learned_nms(tmp_path / "rejected.pth").classes == ["cat", "dog"]


def test_caps_follow_crowded_data(tmp_path):
    data, files = write_data(tmp_path, images=1, objects=300, each=2, noise=0)
    train("learned-nms", data, tmp_path, candidates=files, options={"train_cfg.max_epochs": 1, "keep_if_worse": True})
    rows = json.loads((tmp_path / "comparison.json").read_text()).values()
    assert [row["coco/bbox_mAP_50"] for row in rows] == pytest.approx([1] * 4)
    assert "counts 500 detections" in (tmp_path / "comparison.md").read_text()


def test_candidates_with_swapped_classes_are_refused(tmp_path):
    data, files = write_data(tmp_path, splits=["train"])
    files[0].write_text(
        json.dumps([r | dict(category_id=3 - r["category_id"]) for r in json.loads(files[0].read_text())])
    )
    with pytest.raises(MMRelError, match="find only 0 of 60 objects"):
        train("learned-nms", data, tmp_path, candidates=files)


def best_row(folder):
    rows = json.loads((folder / "comparison.json").read_text())
    name = max(rows, key=lambda name: rows[name]["coco/bbox_mAP"])
    return name, {key: value for key, value in rows[name].items() if key.startswith("coco/")}


def test_a_detector_that_is_not_beaten_comes_back_with_the_best_nms(drnet, scenes, tmp_path):
    detector = drnet / "detector" / "final.pth"
    final = train("learned-nms", scenes, tmp_path, detector=detector, options=USELESS)
    _, row = best_row(tmp_path)
    assert test(final) == pytest.approx(row | dict(split="val"))
    assert json.loads((tmp_path / "metrics.json").read_text()) == row
    torch.testing.assert_close(open_checkpoint(final).weights, open_checkpoint(detector).weights, rtol=0, atol=0)

    trained_by = load_config("faster-rcnn_r18_small")
    trained_by.model.post_processor = dict(type="LearnedNMS")
    with_config = open_checkpoint(final, trained_by).model
    assert not with_config.post_processor and with_config.test_cfg == open_checkpoint(final).model.test_cfg


def test_candidates_are_handed_over_with_the_tuned_nms_that_won(tmp_path):
    data, files = write_data(tmp_path, noise=4)
    final = train("learned-nms", data, tmp_path, candidates=files, options=USELESS)
    name, row = best_row(tmp_path)
    assert "own" not in name and f"final.pth has {name}" in (tmp_path / "comparison.md").read_text()
    assert test(final, candidates=files) == pytest.approx(row | dict(split="val"))
