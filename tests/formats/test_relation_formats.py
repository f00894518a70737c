"""One scene in each publisher's layout: a person at 10, 20 to 50, 100 rides a horse at 40, 60 to 200, 90."""

import json

import h5py
import numpy as np
import pytest
from PIL import Image

from mmrel.cli.main import main
from mmrel.errors import MMRelError
from mmrel.formats import visual_genome
from mmrel.formats.folder import open_folder

SIZE = dict(width=256, height=128)


def dump(folder, **documents):
    for name, document in documents.items():
        (folder / f"{name}.json").write_text(json.dumps(document))


def write_vrd(folder):
    row = dict(
        predicate=1, subject=dict(category=1, bbox=[20, 100, 10, 50]), object=dict(category=0, bbox=[60, 90, 40, 200])
    )
    dump(folder, objects=["horse", "person"], predicates=["on", "ride"], annotations_test={"7.jpg": [row, row]})
    dump(folder, test_image_metadata={"7.gif": SIZE})


def write_visual_genome(folder):
    person, horse = dict(name="Person ", x=10, y=20, w=40, h=80), dict(names=["horse"], x=40, y=60, w=160, h=30)
    rows = [dict(predicate=name, subject=person, object=horse) for name in ("RIDE", "ride", "")]
    dump(folder, relationships=[dict(image_id=7, relationships=rows)], image_data=[dict(image_id=7, **SIZE)])


def write_vg150(folder):
    dump(folder, image_data=[dict(image_id=number, **SIZE) for number in (5, 1592, 6, 7, 8)])
    dump(folder, **{"VG-SGG-dicts": dict(label_to_idx=dict(person=2, horse=1), predicate_to_idx=dict(ride=2, on=1))})
    with h5py.File(folder / "VG-SGG.h5", "w") as file:
        file["split"], file["labels"] = [0, 0, 2, 0], [[1], [1], [1], [2], [1], [1], [1]]
        file["boxes_1024"] = [[9, 9, 4, 4]] * 3 + [[120, 240, 160, 320], [480, 300, 640, 120]] + [[9, 9, 4, 4]] * 2
        file["img_to_first_box"], file["img_to_last_box"] = [0, 1, 3, 5], [0, 2, 4, 6]
        file["img_to_first_rel"], file["img_to_last_rel"] = [-1, 0, 1, 3], [-1, 0, 2, 3]
        file["relationships"], file["predicates"] = [[1, 2], [3, 4], [3, 4], [6, 5]], [[1], [2], [2], [1]]


def write_psg(folder):
    boxes = [dict(bbox=[10, 20, 50, 100], category_id=0), dict(bbox=[40, 60, 200, 90], category_id=2)]
    image = dict(file_name="7.jpg", image_id="7", annotations=boxes, relations=[[0, 1, 1]] * 2, **SIZE)
    names = dict(thing_classes=["person", "cat"], stuff_classes=["horse"], predicate_classes=["on", "ride"])
    dump(folder, psg=dict(data=[image, image | dict(image_id="8", file_name="8.jpg")], test_image_ids=["7"], **names))


def write_open_images(folder):
    person, horse = "0.0390625,0.1953125,0.15625,0.78125", "0.15625,0.78125,0.46875,0.703125"
    (folder / "class-descriptions-boxable.csv").write_text("/m/p,person\n/m/h,horse\n")
    (folder / "oidv6-test-annotations-vrd.csv").write_text(
        "ImageID,LabelName1,LabelName2,XMin1,XMax1,YMin1,YMax1,XMin2,XMax2,YMin2,YMax2,RelationshipLabel\n"
        + "".join(f"{image},/m/p,/m/h,{person},{horse},ride\n" for image in (7, 7, 8))
        + f"7,/m/p,/m/smile,{person},{person},is\n"
    )
    (folder / "test").mkdir()
    Image.new("RGB", (256, 128)).save(folder / "test" / "7.jpg")


@pytest.mark.parametrize("write", [write_vrd, write_visual_genome, write_vg150, write_psg, write_open_images])
def test_each_layout_gives_the_scene_also_after_converting(write, tmp_path):
    (source := tmp_path / "source").mkdir()
    write(source)
    main(["convert", str(source), str(tmp_path / "native")])
    for folder in map(open_folder, (source, tmp_path / "native")):
        annotations = folder.split(folder.test_split)
        (scene,) = annotations.scenes
        assert scene.name.endswith("7.jpg") and (scene.width, scene.height) == (256, 128)
        assert scene.boxes.tolist() == [[10, 20, 50, 100], [40, 60, 200, 90]]
        assert scene.triplet_names(annotations.classes, annotations.predicates) == [("person", "ride", "horse")] * 2
        assert scene.path.is_file() == (write is write_open_images)
    with pytest.raises(SystemExit, match="exists already"):
        main(["convert", str(source), str(tmp_path / "native")])


def test_vg150_validates_on_the_first_training_images_that_have_relations(tmp_path, monkeypatch):
    monkeypatch.setattr(visual_genome, "_NUM_VAL", 1)
    write_vg150(tmp_path)
    folder = open_folder(tmp_path)
    assert [[scene.name for scene in folder.split(s).scenes] for s in folder.splits] == [
        ["8.jpg"],
        ["6.jpg"],
        ["7.jpg"],
    ]


@pytest.mark.parametrize(
    "write, file, old, new, cause",
    [
        (write_vrd, "annotations_test.json", '"category": 1', '"category": -1', "row 1 of 7.jpg .*category -1"),
        (write_visual_genome, "relationships.json", '"x": 10, ', "", "image 7 .*lacks x"),
        (
            write_visual_genome,
            "relationships.json",
            "}}]}]",
            '}}]}, {"relationships": []}]',
            "record 2 has no 'image_id'",
        ),
        (write_psg, "psg.json", '"image_id": "8", ', "", "record 2 has no 'image_id'"),
        (write_vg150, "image_data.json", "1592", "1593", "has 4 images, but image_data.json has 5"),
        (write_psg, "psg.json", "[0, 1, 1]", "[0, 2, 1]", "7.jpg .*box 2"),
        (write_open_images, "oidv6-test-annotations-vrd.csv", "0.78125", "78", "line 2 .*not fractions"),
    ],
)
def test_a_wrong_row_is_named(tmp_path, write, file, old, new, cause):
    write(tmp_path)
    (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new))
    folder = open_folder(tmp_path)
    with pytest.raises(MMRelError, match=cause):
        folder.split(folder.test_split)


def test_vrd_has_its_published_counts(real_data):
    scenes = open_folder(real_data / "vrd").as_written("test").scenes
    assert (len(scenes), np.sum([len(scene.relations) for scene in scenes])) == (1000, 7638)
