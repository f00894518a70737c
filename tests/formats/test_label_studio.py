import json
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmrel.cli.main import main
from mmrel.errors import MMRelError
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.coco import write_coco
from mmrel.formats.folder import DataFolder
from tests.formats.files import files_of, image, put, told, write

SIZE = dict(original_width=64, original_height=48)


def region(key, name, kind="rectanglelabels", **value):
    value = value or dict(x=25, y=50, width=50, height=25, rotation=0)
    return dict(id=key, type=kind, from_name="label", to_name="image", value=value | {kind: [name]}, **SIZE)


def relation(direction="right", labels=("rides",), to_id="h"):
    return dict(type="relation", from_id="p", to_id=to_id, direction=direction, labels=list(labels))


def task(*rows, url="/data/local-files/?d=images/a.jpg", **fields):
    return dict(id=7, annotations=[dict(result=list(rows), was_cancelled=False)], data=dict(image=url)) | fields


def read(root, *tasks):
    write(root, {"images/a.jpg": None, "project-1-at-2024-05-01-10-00-1a2b3c4d.json": list(tasks)})
    return DataFolder(root).split("train")


PERSON, HORSE = region("p", "person"), region("h", "horse", x=0, y=0, width=100, height=100)


@pytest.mark.parametrize(
    "rows, box",
    [
        ([PERSON], [16, 24, 48, 36]),
        ([region("p", "person", x=50, y=25, width=25, height=25, rotation=90)], [20, 12, 32, 28]),
        ([region("p", "person", "polygonlabels", points=[[25, 50], [75, 60], [50, 75]])], [16, 24, 48, 36]),
        ([region("p", "person", "ellipselabels", x=50, y=50, radiusX=25, radiusY=12.5, rotation=90)], [26, 8, 38, 40]),
        (
            [region("p", "", "rectangle"), region("p", "person", "labels"), region("p", "hi", "textarea")],
            [16, 24, 48, 36],
        ),
    ],
)
def test_a_region_gives_the_box_around_it(tmp_path, rows, box):
    annotations = read(tmp_path, task(*rows))
    np.testing.assert_allclose(annotations.scenes[0].boxes, [box])
    assert annotations.classes == ["person"]


@pytest.mark.parametrize(
    "rows, triplets",
    [
        ([relation()], ["person rides horse"]),
        ([relation("left", ["carries", "likes"])], ["horse carries person", "horse likes person"]),
        ([relation("bi", ["near"])], ["person near horse", "horse near person"]),
        ([relation(labels=[])], ["person related to horse"]),
        ([relation("left", []), relation()], ["person rides horse"]),
        ([relation(to_id="k"), region("k", "nose", "keypointlabels", x=1, y=1, width=1)], []),
    ],
)
def test_a_relation_has_its_direction_and_all_its_labels(tmp_path, rows, triplets):
    read_back = read(tmp_path, task(*rows, PERSON, HORSE))
    assert list(map(" ".join, read_back.scenes[0].triplet_names(read_back.classes, read_back.predicates))) == triplets


@pytest.mark.parametrize(
    "first, second, chosen",
    [
        (dict(updated_at="2024-05-02T10:00:00Z"), dict(updated_at="2024-05-01T10:00:00Z"), "person"),
        (dict(ground_truth=True), dict(updated_at="2024-05-01T10:00:00Z"), "person"),
        ({}, dict(was_cancelled=True), "person"),
        ({}, {}, "horse"),
    ],
)
def test_of_several_annotations_the_ground_truth_counts_else_the_latest(tmp_path, first, second, chosen):
    both = [dict(result=[PERSON]) | first, dict(result=[HORSE]) | second]
    assert read(tmp_path, task(annotations=both)).classes == [chosen]


def test_skipped_and_untouched_tasks_are_not_background_but_an_empty_annotation_is(tmp_path):
    skipped = task(url="b.jpg", annotations=[dict(result=[], was_cancelled=True)])
    untouched = task(url="c.jpg", annotations=[], predictions=[dict(result=[HORSE])])
    annotations = read(tmp_path, skipped, untouched, task())
    assert [(scene.name, len(scene.boxes)) for scene in annotations.scenes] == [("images/a.jpg", 0)]
    assert "2 images are not marked as done" in told(tmp_path)


@pytest.mark.parametrize(
    "url, file",
    [
        ("/data/upload/3/8a3b1c2d-a.jpg", "images/8a3b1c2d-a.jpg"),
        ("/data/upload/3/8a3b1c2d-a.jpg", "images/a.jpg"),
        ("/data/upload/3/8a3b1c2d-my_photo_1.jpg", "my photo (1).jpg"),
        ("http://localhost:8080/data/local-files/?d=set/day%201/a.jpg", "day 1/a.jpg"),
        ("https://example.com/set/a%20b.jpg?signature=1/2", "a b.jpg"),
        ("s3://bucket/a.jpg", "a.jpg"),
    ],
)
def test_an_image_is_found_from_its_url(tmp_path, url, file):
    write(tmp_path, {file: None, "val.json": [task(PERSON, data=dict(photo=url, note="x"))]})
    assert files_of(tmp_path) == dict(val=[file])


def test_two_uploads_of_one_name_do_not_share_a_file(tmp_path):
    tasks = [task(PERSON, url=f"/data/upload/3/{prefix}-a.jpg") for prefix in ("8a3b1c2d", "00000000")]
    assert files_of(write(tmp_path, {"a.jpg": None, "export.json": tasks})) == dict(train=[None, None])


@pytest.mark.parametrize(
    "wrong, cause",
    [
        (task(PERSON, relation()), "task with id 7 .*region h, which does not exist"),
        (task(region("p", "", "rectangle")), "region p has the labels .., and a box needs exactly one"),
        (task(PERSON, HORSE, relation("up")), "direction 'up'"),
        (task(annotations=[], predictions=[3]), "no image is marked as done"),
        (dict(image="a.jpg", annotation_id=1), "not as JSON-MIN"),
    ],
)
def test_what_is_unclear_is_named(tmp_path, wrong, cause):
    with pytest.raises(MMRelError, match=cause):
        read(tmp_path, wrong)


def described(annotations):
    for scene in annotations.scenes:
        triplets = scene.triplet_names(annotations.classes, annotations.predicates)
        relations = sorted(zip(triplets, scene.relations[:, [0, 2]].tolist(), scene.relation_scores.tolist()))
        boxes = scene.boxes.round(6).tolist(), scene.box_names(annotations.classes), scene.crowd.tolist()
        yield scene.path.resolve(), boxes, scene.scores.tolist(), relations


@given(counts=st.lists(st.integers(0, 4), min_size=1, max_size=3), predicted=st.booleans())
def test_labels_and_predictions_come_back_as_they_went(tmp_path_factory, counts, predicted):
    root, rng, scenes = tmp_path_factory.mktemp("trip"), np.random.default_rng(0), []
    for i, n in enumerate([2, *counts]):
        image(root / "data" / "images" / (name := f"é {i}+%20#&.jpg"))
        boxes = np.hstack([rng.integers(0, 20, (n, 2)), rng.integers(50, 90, (n, 2))]) / 2
        relations = rng.integers(0, [max(n, 1), 2, max(n, 1)], (2 * n, 3))
        columns = dict(crowd=rng.random(n) < 0.3, scores=rng.random(n), relation_scores=rng.random(2 * n))
        scenes.append(Scene.of(name, (64, 48), boxes, rng.integers(0, 2, n), relations, **columns))
    write_coco(Annotations("", scenes, ["<a & b>", "c"], ["on", '"by"']), root / "data" / "train.json", predicted)

    main(["convert", str(root / "data"), str(root / "tasks"), "--to", "label-studio"])
    main(["convert", str(root / "tasks"), str(root / "back")])
    before, after = (DataFolder(root / name).as_written("train", unfinished=True) for name in ("data", "back"))
    assert list(described(before)) == list(described(after))
    assert [scene.done for scene in after.scenes] == [not predicted] * len(scenes)
    config = ElementTree.parse(root / "tasks" / "label_config.xml")
    assert [tag.get("value") for tag in config.findall("*/*")] == ["<a & b>", "c", "on", '"by"']


def test_accepted_pre_annotations_are_labels_on_the_photos(tmp_path, capsys):
    image(tmp_path / "photos" / "day 1" / "a.jpg")
    scene = Scene.of("day 1/a.jpg", (64, 48), [[16, 24, 48, 36], [0, 0, 8, 8]], [0, 0], [[0, 0, 1]])
    write_coco(Annotations("", [scene], ["cat"], ["on"]), predictions := tmp_path / "out" / "predictions.json", True)
    main(f"convert {predictions} {tmp_path}/tasks.json --to label-studio --images {tmp_path}/photos".split())
    assert f"DOCUMENT_ROOT={tmp_path}/photos " in capsys.readouterr().err
    (written,) = json.loads((tmp_path / "tasks.json").read_text())
    assert "annotations" not in written and written["data"]["image"] == "/data/local-files/?d=day%201/a.jpg"

    put(tmp_path / "photos" / "export.json", [written | dict(annotations=written["predictions"])])
    (labelled,) = DataFolder(tmp_path / "photos").split("train").scenes
    assert (labelled.boxes.tolist(), labelled.relations.tolist()) == (scene.boxes.tolist(), [[0, 0, 1]])
    assert labelled.path == tmp_path / "photos" / "day 1" / "a.jpg"
