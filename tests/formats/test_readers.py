import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.coco import read_coco, write_coco
from mmrel.formats.folder import open_folder
from mmrel.formats.summary import summarise_folder

VOC = """<annotation><filename>C:\\photos\\old name.png</filename><size><width>40</width><height>30</height></size>
<object><name> dog </name><difficult>1</difficult>
  <part><name>head</name><bndbox><xmin>0</xmin><ymin>0</ymin><xmax>1</xmax><ymax>1</ymax></bndbox></part>
  <bndbox><xmin>2</xmin><ymin>3</ymin><xmax>12.5</xmax><ymax>20</ymax></bndbox></object>
<object><name>cat</name><bndbox><xmin>5</xmin><ymin>5</ymin><xmax>9</xmax><ymax>9</ymax></bndbox></object>
</annotation>"""


def document():
    return dict(
        images=[dict(id=i, file_name=f"{i}.png", width=40, height=30) for i in (0, 7)],
        categories=[dict(id=5, name="cat"), dict(id=0, name="dog")],
        annotations=[
            dict(id=0, image_id=0, category_id=0, bbox=[1, 2, 10, 20]),
            dict(id=9, image_id=7, category_id=5, bbox=[1, 1, 5, 5]),
            dict(id=4, image_id=0, category_id=5, bbox=[20, 2, 10, 5]),
        ],
        rel_categories=[dict(id=3, name="chases")],
        rel_annotations=[dict(id=1, image_id=0, subject_id=4, predicate_id=3, object_id=0)],
    )


def save(folder, content, name="train.json", images="images", encoding="utf-8"):
    for path in (folder / images, (folder / name).parent):
        path.mkdir(parents=True, exist_ok=True)
    for stem in (0, 7):
        Image.new("RGB", (40, 30)).save(folder / images / f"{stem}.png")
    (folder / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding=encoding)
    return folder


def assert_is_the_document(annotations):
    scene = annotations.scenes[0]
    assert scene.boxes.tolist() == [[1, 2, 11, 22], [20, 2, 30, 7]]
    assert [annotations.classes[label] for label in scene.labels] == ["dog", "cat"]
    assert (scene.relations.tolist(), scene.width, scene.height) == ([[1, 0, 0]], 40, 30)
    assert scene.path.is_file() and not annotations.problems


@pytest.mark.parametrize(
    "name, images",
    [
        ("val.json", "images"),
        ("annotations/instances_val2017.json", "val2017"),
        ("annotations/instances_Validation.json", "images/Validation"),
        ("valid/_annotations.coco.json", "valid"),
    ],
)
def test_usual_layouts(tmp_path, name, images):
    assert_is_the_document(open_folder(save(tmp_path, document(), name, images)).split("val"))


def test_a_file_as_tools_save_it_reads_like_a_clean_one(tmp_path):
    content = document()
    content["images"][0] = dict(id="0", file_name="C:\\Users\\me\\export\\0.png")
    content["categories"][0]["name"] = " cat "
    content["annotations"][0].update(category_id="0", image_id=0.0, bbox=["1", "2", "10", "20"], iscrowd=None)
    assert_is_the_document(open_folder(save(tmp_path, content, encoding="utf-8-sig")).split("train"))


@pytest.mark.parametrize(
    "table, change, message",
    [
        ("rel_annotations", dict(object_id=9), "row 1 of `rel_annotations`.* annotation 9, which is in another image"),
        ("rel_annotations", dict(object_id=99), "annotation 99, which does not exist"),
        ("annotations", dict(id=4), "several have that id"),
        ("annotations", dict(category_id=8), "row 1 of `annotations`.*category_id 8 is not in `categories`"),
        ("annotations", dict(bbox=[1, 2, 3]), "is not .x, y, width, height."),
        ("annotations", dict(bbox=[1, 2, 3, float("nan")]), "nan is not a finite number"),
        ("categories", dict(name=None), "row 1 of `categories`.*name is empty"),
        ("images", dict(id=7), "row 2 of `images`.*id 7"),
    ],
)
def test_what_is_ambiguous_names_file_row_and_cause(tmp_path, table, change, message):
    content = document()
    content[table][0].update(change)
    with pytest.raises(MMRelError, match=f"train.json: .*{message}"):
        open_folder(save(tmp_path, content)).split("train")


def test_a_box_without_area_goes_with_its_relations_and_is_reported(tmp_path):
    content = document()
    content["annotations"][0]["bbox"] = [50, 2, 10, 20]
    content["annotations"][2]["bbox"] = [20, 2, 100, 5]
    annotations = open_folder(save(tmp_path, content)).split("train")
    assert annotations.scenes[0].boxes.tolist() == [[20, 2, 40, 7]] and not len(annotations.scenes[0].relations)
    assert len(annotations.problems) == 3


def test_labels_are_matched_by_name(tmp_path):
    annotations = open_folder(save(tmp_path, document())).split("train")
    renamed = annotations.renamed(["bird", "dog", "cat"], ["on", "chases"]).scenes[0]
    assert (renamed.labels.tolist(), renamed.relations.tolist()) == ([1, 2], [[1, 1, 0]])
    with pytest.raises(MMRelError, match="no class named 'cat'"):
        annotations.renamed(["dog"], ["chases"])


def test_an_edited_file_is_read_again(tmp_path):
    assert open_folder(save(tmp_path, document())).predicates == ["chases"]
    save(tmp_path, document() | dict(rel_categories=[dict(id=3, name="follows closely")]))
    assert open_folder(tmp_path).predicates == ["follows closely"]


def test_voc(tmp_path):
    annotations = open_folder(save(tmp_path, VOC, "Annotations/7.XML", "JPEGImages")).split("train")
    (scene,) = annotations.scenes
    assert scene.boxes.tolist() == [[2, 3, 12.5, 20], [5, 5, 9, 9]]
    assert (annotations.classes, scene.labels.tolist(), scene.crowd.tolist()) == (["cat", "dog"], [1, 0], [True, False])
    assert scene.path == tmp_path / "JPEGImages" / "7.png"
    save(tmp_path, VOC.replace("12.5", "12,5"), "Annotations/7.XML")
    with pytest.raises(MMRelError, match=r"7\.XML: object 1 has '12,5'"):
        open_folder(tmp_path).split("train")


@given(counts=st.lists(st.integers(0, 5), max_size=4), name=st.text(max_size=8).map(str.strip).filter(bool))
def test_the_native_file_keeps_everything(tmp_path_factory, counts, name):
    rng, scenes = np.random.default_rng(0), []
    for i, n in enumerate(counts):
        boxes, relations = np.sort(rng.integers(0, 99, (n, 4)) / 2), rng.integers(0, [max(n, 1), 1, max(n, 1)], (n, 3))
        scores = dict(scores=rng.random(n), relation_scores=rng.random(n), crowd=rng.random(n) < 0.3)
        scenes.append(Scene.of(f"{i}.png", (50, 60), boxes, [0] * n, relations, **scores))
    path = tmp_path_factory.mktemp("native") / "predictions.json"
    write_coco(Annotations("", scenes, [name], [name]), path, with_scores=True)
    read = read_coco(path).checked()
    assert (read.classes, read.predicates, len(read.scenes)) == ([name], [name], len(scenes))
    for before, after in zip(scenes, read.scenes):
        for field in ("name", "width", "height", "boxes", "crowd", "scores", "relations", "relation_scores"):
            assert np.array_equal(getattr(before, field), getattr(after, field))


@pytest.mark.parametrize(
    "name, images, boxes, relations",
    [("bccd", 364, 4886, 0), ("hdbpmn", 573, 10349, 10968), ("exports/roboflow_chess", 29, 376, 0)],
)
def test_real_data_has_its_published_totals(real_data, name, images, boxes, relations):
    summary = summarise_folder(open_folder(real_data / name))
    assert (summary["images"], summary["boxes"], summary["relations"]) == (images, boxes, relations)
    assert not any("missing" in problem for problem in summary["problems"])
