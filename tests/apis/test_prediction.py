import csv
import itertools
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
from mmrel.engine.checkpoints.building import build_model
from mmrel.engine.checkpoints.files import SHIPPED_MODEL, open_checkpoint
from mmrel.engine.checkpoints.vocabulary import match_names, spatial_predicates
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
    assert graphs.classes == ["disc", "square", "triangle"] and 6 < len(found.triplets) <= 100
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


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_runs_into_the_photos_own_folder_replace_only_each_others_results(drnet, scenes, tmp_path):
    model, out = drnet / "final.pth", tmp_path
    for number in range(2):
        shutil.copy(scenes / "images" / f"val_000{number}.png", out / f"{number}.png")
    write_video(out / "clip.mp4", 1)
    predict(out, out, model)
    (out / "1.png").rename(out / "2.png")
    (out / "clip.mp4").unlink()
    (out / "pictures" / "2.png.jpg").write_text("mine")

    assert [scene.name for scene in predict(out, out, model).scenes] == ["0.png", "2.png"]
    files = files_in(out)
    pictures = {
        "pictures/0.png.jpg",
        "pictures/2.png.jpg",
        "pictures/2.png.jpg.jpg",
        "previews/0.jpg",
        "previews/1.jpg",
    }
    assert {name for name in files if "/" in name and name[0] != "."} == pictures
    assert files["pictures/2.png.jpg"] == b"mine"

    (broken := out / "broken.jpg").write_text("no photo")
    with pytest.raises(SystemExit, match=r"broken\.jpg: cannot be read"):
        main(["predict", str(broken), "--model", str(model), "--out", str(out)])
    assert files_in(out) == files | {"broken.jpg": b"no photo"}


def test_the_earlier_results_stay_whole_until_a_run_ends_or_is_interrupted(drnet, tmp_path):
    predict(np.zeros((40, 40, 3), np.uint8), tmp_path, drnet / "final.pth")
    earlier = files_in(tmp_path)

    def interrupt(graph):
        assert earlier.items() <= files_in(tmp_path).items()
        if graph.scene.name == "image1":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        predict(itertools.repeat(np.ones((40, 50))), tmp_path, drnet / "final.pth", on_result=interrupt)
    assert [scene.width for scene in read_coco(tmp_path / "predictions.json").scenes] == [50, 50]
    assert Image.open(tmp_path / "previews" / "0.jpg").size == (50, 40)


def test_files_pages_arrays_and_pil_images_give_the_same_graphs(drnet, scenes, tmp_path):
    files = [scenes / "images" / f"val_000{number}.png" for number in range(2)]
    images, graphs = [Image.open(file) for file in files], SceneGraphs(drnet / "final.pth", score_thr=0)
    images[0].save(tmp_path / "scan.tif", save_all=True, append_images=images[1:])
    expected = [graph.scene.scores.tolist() for graph in graphs(files)]
    assert expected[0] != expected[1]
    for inputs in (images, map(np.asarray, images), tmp_path):
        found = list(graphs(inputs))
        assert [graph.scene.scores.tolist() for graph in found] == expected
    assert [graph.scene.name for graph in found] == ["scan.tif", "scan.tif#2"]


def test_a_cut_video_keeps_its_frames_and_fails_the_command(drnet, tmp_path):
    content = write_video(clip := tmp_path / "clip.avi", 5).read_bytes()
    clip.write_bytes(content[: content.rindex(b"00dc", 0, content.index(b"idx1"))])
    with pytest.raises(SystemExit, match=r"clip\.avi: is cut short or damaged, so only 4 frames"):
        main(["predict", str(clip), "--model", str(drnet / "final.pth"), "--out", str(tmp_path / "out")])
    assert (tmp_path / "out" / "videos" / "clip.avi.jsonl").read_text().count("\n") == 4


def test_a_boxes_file_is_never_replaced_and_its_relations_are_not_passed_off_as_predictions(scenes, tmp_path, caplog):
    photo, out = scenes / "images" / "val_0000.png", tmp_path / "out"
    results = predict(photo, out, boxes=scenes / "val.json", score_thr=1)
    assert not len(results.scenes[0].relations) and "relations are not among the results" in caplog.text
    (link := tmp_path / "labels.json").symlink_to(out / "predictions.json")
    for boxes in (link, out / "predictions.json", shutil.copy(scenes / "val.json", out / "pictures")):
        with pytest.raises(MMRelError, match="would be overwritten by the predictions"):
            predict(photo, out, boxes=boxes)


def test_predictions_serve_as_boxes_for_each_page_and_one_entry_never_serves_two_photos(tmp_path):
    pages = [Image.new("RGB", size) for size in [(64, 48), (30, 90)]]
    pages[0].save(tmp_path / "scan.tif", save_all=True, append_images=pages[1:])
    twins = [tmp_path / folder / "x.png" for folder in "ab"]
    for twin in twins:
        twin.parent.mkdir()
        pages[0].save(twin)
    sizes = {"scan.tif": (64, 48), "scan.tif#2": (30, 90), "x.png": (64, 48)}
    entries = [Scene.of(name, size, [[1, 1, 9, size[1]]], [0]) for name, size in sizes.items()]
    write_coco(Annotations("", entries, ["cup"]), tmp_path / "boxes.json")
    errors = []
    found = list(SceneGraphs(boxes=tmp_path / "boxes.json")(tmp_path, on_error=errors.append))
    assert [graph.scene.boxes[0, 3] for graph in found] == pytest.approx([48, 90])
    assert [str(error).split(":")[0] for error in errors] == list(map(str, twins))


def test_boxes_of_any_names_can_be_related_without_a_detector(drnet, tmp_path):
    names, boxes = ["woman", "couch", "gizmo"], [[200, 60, 360, 400], [60, 200, 600, 460], [420, 170, 470, 260]]
    photo, file = with_boxes(tmp_path, names, boxes)
    graphs, (expected,) = SceneGraphs(default_detector=False), SceneGraphs(boxes=file)(photo)
    found = graphs.relate(photo, np.array(boxes), names)
    assert not graphs.detects and found.relations.tolist() == expected.scene.relations.tolist() != []

    graphs = SceneGraphs(drnet / "final.pth", score_thr=0, default_detector=False)
    found = graphs.relate(photo, np.array(boxes), ["gizmo", "Disc", "square"])
    assert graphs.detects and {(s, o) for s, _, o in found.relations.tolist()} == {(1, 2), (2, 1)}


def test_the_imported_detr_equals_transformers_on_real_photos(real_data, tmp_path):
    transformers = pytest.importorskip("transformers")
    theirs = transformers.DetrForObjectDetection.from_pretrained(detr.DEFAULT_DETECTOR).eval()
    prepare = transformers.DetrImageProcessor.from_pretrained(detr.DEFAULT_DETECTOR, do_resize=False)
    theirs.save_pretrained(tmp_path)
    for source, scene in zip(
        (detr.DEFAULT_DETECTOR, tmp_path), open_folder(real_data / "coco_people").split("val").scenes
    ):
        ours, inputs = (
            build_model(open_checkpoint(source)),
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
