import csv
import json
import shutil

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from mmrel.apis import SceneGraphs, predict
from mmrel.cli.main import main
from mmrel.engine.checkpoints import hub as detr
from mmrel.engine.checkpoints.files import SHIPPED_MODEL, open_checkpoint
from mmrel.engine.checkpoints.vocabulary import match_names, spatial_predicates
from mmrel.engine.testing.scoring import built_model
from mmrel.errors import MMRelError
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.coco import read_coco, write_coco
from mmrel.formats.folder import open_folder
from tests.helpers import ROOT, sample_of


def with_boxes(folder, names, boxes):
    Image.new("RGB", (640, 480)).save(folder / "фото 1.png")
    write_coco(
        Annotations("", [Scene.of("фото 1.png", (640, 480), boxes, range(len(names)))], names), folder / "boxes.json"
    )
    return folder / "фото 1.png", folder / "boxes.json"


def write_video(path, count):
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 10, (160, 120))
    for number in range(count):
        video.write(np.full((120, 160, 3), 40 * number, np.uint8))
    video.release()
    return path


def test_names_match_across_vocabularies_but_never_by_a_part():
    known = ["sofa", "dog", "person", "phone", "glass", "monitor", "shoes", "bag"]
    names = ["Couch", "hot dog", "woman", "cell_phone", "glasses", "tvmonitor", "Shoe", "backpacks", "狗"]
    assert match_names(names, known) == [0, 8, 2, 3, 8, 5, 6, 7, 8]


def test_the_shipped_model_relates_given_boxes_of_other_and_unknown_classes(tmp_path, capsys):
    boxes = [[200, 60, 360, 400], [60, 200, 600, 460], [420, 170, 470, 260]]
    photo, file = with_boxes(tmp_path, ["woman", "couch", "=gizmo()\x1b"], boxes)
    main(["predict", str(photo), "--boxes", str(file), "--out", str(tmp_path / "out")])
    terminal = capsys.readouterr().out
    assert "on → couch" in terminal and "\x1b" not in terminal

    with (tmp_path / "out" / "triplets.csv").open(encoding="utf-8-sig") as table:
        rows = list(csv.DictReader(table))
    written = read_coco(tmp_path / "out" / "predictions.json")
    spatial = {written.predicates[i] for i in spatial_predicates(written.predicates)}
    unknown = [row["predicate"] for row in rows if "'=gizmo()\x1b" in (row["subject"], row["object"])]
    assert unknown and set(unknown) <= spatial and "wear" not in spatial
    assert (
        len({frozenset((row["subject"], row["object"])) for row in rows})
        == len(rows)
        == len(written.scenes[0].relations)
    )
    assert SHIPPED_MODEL.stat().st_size < 5e6 and open_checkpoint(SHIPPED_MODEL).data is None

    (found,) = SceneGraphs(boxes=file)(photo)
    graph = found.to_networkx()
    edges = {(graph.nodes[s]["label"], p, graph.nodes[o]["label"]) for s, o, p in graph.edges(data="predicate")}
    assert edges == {one[:3] for one in found.triplets} and len(edges) == len(rows)


def test_an_image_that_fails_can_be_skipped(tmp_path):
    photo, file = with_boxes(tmp_path, ["person", "horse"], [[200, 40, 320, 300], [90, 150, 490, 450]])
    graphs, inputs, errors = SceneGraphs(boxes=file), [shutil.copy(photo, tmp_path / "unlisted.png"), photo], []
    assert [graph.scene.name for graph in graphs(inputs, on_error=errors.append)] == [photo.name]
    assert "unlisted.png: the --boxes file has no entries" in str(*errors)
    with pytest.raises(MMRelError, match="no entries"):
        list(graphs(inputs))


def test_any_detector_can_stand_before_the_shipped_model(drnet, scenes):
    graphs = SceneGraphs(detector=drnet / "final.pth", score_thr=0)
    graphs.inferencer.model.pairing["score_thr"] = 0
    (found,) = graphs(scenes / "images" / "val_0000.png")
    assert graphs.classes == ["disc", "square", "triangle"] and 0 < len(found.triplets) <= 6
    with pytest.raises(MMRelError, match="has a detector of its own"):
        SceneGraphs(drnet / "final.pth", detector=drnet / "final.pth")


def test_a_video_is_written_as_it_goes_and_bad_inputs_lose_nothing(drnet, scenes, tmp_path):
    (tmp_path / "broken.mp4").write_text("no video")
    inputs = [write_video(tmp_path / "clip é.mp4", 3), tmp_path / "broken.mp4", tmp_path / "missing.jpg"]
    inputs.append(shutil.copy(scenes / "images" / "val_0000.png", tmp_path))
    lines, counts = tmp_path / "out" / "videos" / "clip é.jsonl", []
    results = predict(
        inputs, tmp_path / "out", drnet / "final.pth", on_result=lambda _: counts.append(lines.read_text().count("\n"))
    )
    assert counts == [1, 2, 3, 3] and (len(results.problems), len(results.scenes)) == (2, 1)
    assert [json.loads(line)["seconds"] for line in lines.read_text().splitlines()] == [0, 0.1, 0.2]
    assert cv2.VideoCapture(str(lines.with_suffix(".mp4"))).get(cv2.CAP_PROP_FRAME_COUNT) == 3


def test_a_camera_is_read_until_it_is_interrupted_and_its_video_plays(drnet, tmp_path, monkeypatch):
    clip, real = str(write_video(tmp_path / "clip.mp4", 5)), cv2.VideoCapture
    monkeypatch.setattr(cv2, "VideoCapture", lambda number: real({2: clip}[number]))

    def interrupt(graph):
        if graph.frame == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        predict("2", tmp_path / "out", drnet / "final.pth", on_result=interrupt)
    assert real(str(tmp_path / "out" / "videos" / "camera2.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 2


def test_offline_it_says_what_to_fetch(monkeypatch):
    def refuse(*_):
        raise ConnectionError

    monkeypatch.setattr(detr, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(detr, "hf_hub_download", refuse)
    with pytest.raises(MMRelError, match=r"model\.safetensors from .*facebook/detr-resnet-50.*--detector FOLDER"):
        SceneGraphs()


def test_the_imported_detr_equals_transformers_on_real_photos(real_data, tmp_path):
    transformers = pytest.importorskip("transformers")
    theirs = transformers.DetrForObjectDetection.from_pretrained(detr.DEFAULT_DETECTOR).eval()
    prepare = transformers.DetrImageProcessor.from_pretrained(detr.DEFAULT_DETECTOR, do_resize=False)
    theirs.save_pretrained(tmp_path)
    for source, scene in zip(
        (detr.DEFAULT_DETECTOR, tmp_path), open_folder(real_data / "coco_people").split("val").scenes
    ):
        ours, inputs = (
            built_model(open_checkpoint(source)),
            prepare(Image.open(scene.path).convert("RGB"), return_tensors="pt"),
        )
        sample, shape = sample_of([]), (scene.height, scene.width)
        sample.set_metainfo(dict(img_shape=shape, batch_input_shape=shape))
        with torch.no_grad():
            (expected,) = prepare.post_process_object_detection(theirs(**inputs), 0.3, [shape])
            found = ours.predict(inputs["pixel_values"], [sample])[0].pred_instances
        inside, found = expected["boxes"].relu().minimum(torch.tensor(shape[::-1] * 2)), found[found.scores > 0.3]
        order, found = inside.sum(1).argsort(), found[found.bboxes.sum(1).argsort()]
        names = [theirs.config.id2label[label] for label in expected["labels"][order].tolist()]
        assert [ours.dataset_meta["classes"][label] for label in found.labels] == names and "person" in names
        torch.testing.assert_close(found.scores, expected["scores"][order], atol=1e-3, rtol=0)
        torch.testing.assert_close(found.bboxes, inside[order], atol=0.05, rtol=0)


def test_one_command_turns_a_photo_into_triplets(tmp_path, capsys):
    main(["predict", str(ROOT / "examples" / "coffee.jpg"), "--out", str(tmp_path)])
    assert "cup – on → dining table" in capsys.readouterr().out and len(
        read_coco(tmp_path / "predictions.json").scenes[0].relations
    )
