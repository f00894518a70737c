"""Files as labelling tools and cameras leave them."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from mmrel.cli.main import main
from mmrel.datasets import SceneDataset
from mmrel.errors import MMRelError
from mmrel.formats import images
from mmrel.formats.coco import read_coco
from mmrel.formats.folder import open_folder
from mmrel.formats.given_boxes import BoxesByImage
from mmrel.formats.images import read_header, read_image
from mmrel.formats.summary import summarise_folder
from tests.formats.test_readers import assert_is_the_document, document, save


def with_orientation(image, path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    image.save(path, exif=exif, quality=100, lossless=True)
    return path


def marked(box=(2, 4, 12, 20)):
    image = Image.new("RGB", (40, 30))
    image.paste("white", box)
    return image


def box_of(pixels):
    rows, columns = (pixels[..., 0] > 127).nonzero()
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@given(orientation=st.integers(1, 8), suffix=st.sampled_from(["jpg", "png", "webp", "tif"]), ignored=st.booleans())
def test_boxes_lie_on_the_pixels_whether_or_not_the_tool_followed_exif(tmp_path_factory, orientation, suffix, ignored):
    folder, rows = tmp_path_factory.mktemp("exif"), []
    for number, turn in enumerate((orientation, 6)):  # The second shows the tool's habit, where the first cannot.
        path = with_orientation(marked(), folder / f"{number}.{suffix}", turn)
        seen = marked() if ignored else ImageOps.exif_transpose(Image.open(path))
        x1, y1, x2, y2 = map(int, box_of(np.asarray(seen)))
        rows.append(dict(id=number, file_name=path.name, width=seen.width, height=seen.height))
        rows[-1].update(image_id=number, category_id=1, bbox=[x1, y1, x2 - x1, y2 - y1])
    (folder / "train.json").write_text(
        json.dumps(dict(images=rows, annotations=rows, categories=[dict(id=1, name="a")]))
    )
    pipeline = [dict(type="LoadImageFromFile"), dict(type="mmdet.LoadAnnotations", box_type=None)]
    for sample in SceneDataset(data_root=str(folder), pipeline=pipeline):
        assert sample["gt_bboxes"].tolist() == [box_of(sample["img"])]
        assert (sample["height"], sample["width"]) == sample["img"].shape[:2]
        given = BoxesByImage(read_coco(folder / "train.json").scenes, ["a"]).of(Path(sample["img_path"]))
        assert given.boxes.tolist() == [box_of(sample["img"])]


def test_grey_deep_and_transparent_images_look_as_in_a_viewer(tmp_path):
    Image.fromarray(np.full((4, 6), 32896, np.uint16)).save(tmp_path / "deep.png")
    Image.new("L", (6, 4), 128).save(tmp_path / "grey.png")
    Image.new("RGBA", (6, 4), (0, 0, 0, 127)).save(tmp_path / "alpha.png")
    Image.new("CMYK", (6, 4), (127, 127, 127, 0)).save(tmp_path / "print.tif")
    for path in tmp_path.iterdir():
        assert np.array_equal(read_image(path), np.full((4, 6, 3), 128)), path


def test_input_past_the_limits_is_refused(tmp_path, monkeypatch):
    marked().save(tmp_path / "large.png")
    (tmp_path / "train.json").write_text("[" * 1_000_000)
    with pytest.raises(MMRelError, match="nested too deeply"):
        open_folder(tmp_path).split("train")
    content = document()
    content["annotations"] += [dict(image_id=0, category_id=0, bbox=[1, 1, 5, 5])] * 50_000
    with pytest.raises(MMRelError, match="over the limit of 50,000"):
        open_folder(save(tmp_path, content)).split("train")
    monkeypatch.setattr(images, "MAX_PIXELS", 500)
    with pytest.raises(MMRelError, match="over 500 pixels"):
        read_header(tmp_path / "large.png")


def test_what_tools_add_and_leave_out_changes_nothing(tmp_path):
    content = document()
    content["categories"] = [dict(id=9, name="pets"), dict(id=8, name="_background_"), *content["categories"]]
    content["categories"][2]["supercategory"] = "pets"
    content["images"][0]["file_name"] = "/data/upload/1/%30.png"
    content["images"].append(content["images"][1])
    content["annotations"][0] = dict(id=0, image_id=0, category_id=0, segmentation=[[1, 2, 11, 2, 5, 22]])
    content["annotations"][2]["bbox"] = [30, 7, -10, -5]
    annotations = open_folder(save(tmp_path, content)).split("train")
    assert_is_the_document(annotations)
    assert annotations.classes == ["cat", "dog"] and len(annotations.scenes) == 2


def test_repeats_self_relations_and_empty_images_are_counted(tmp_path):
    content = document()
    content["annotations"][1:2] = [content["annotations"][0], content["annotations"][0] | dict(id=5)]
    content["rel_annotations"] += [
        content["rel_annotations"][0] | end for end in (dict(object_id=5), dict(object_id=4))
    ]
    annotations = open_folder(save(tmp_path, content)).split("train")
    assert annotations.scenes[0].relations.tolist() == [[1, 0, 0], [1, 0, 0], [1, 0, 1]]
    for problem in (
        "2 repeated boxes",
        "1 relations are repeats",
        "1 relations join a box to itself",
        "1 images have no",
    ):
        assert problem in "".join(annotations.problems)


@pytest.mark.parametrize("boxes, cause", [([0.1, 0.1, 0.5, 0.5], "fractions"), ([20, 15, 35, 28], "two corners")])
def test_boxes_in_other_units_are_refused(tmp_path, boxes, cause):
    rows = [dict(image_id=0, category_id=0, bbox=[boxes[0] + i / 100, *boxes[1:]]) for i in range(12)]
    with pytest.raises(MMRelError, match=cause):
        open_folder(save(tmp_path, document() | dict(annotations=rows, rel_annotations=[]))).split("train")


def test_inspect_lists_every_wrong_row_and_draws_the_rest(tmp_path, capsys):
    content = document()
    content["images"][1]["width"] = 80
    content["annotations"].append(dict(image_id=0, bbox=[1, 1, 2, 2]))
    content["rel_annotations"].append(content["rel_annotations"][0] | dict(object_id=99))
    with pytest.raises(SystemExit, match="3 of the problems would stop training"):
        main(["inspect", str(save(tmp_path, content)), "--sheet", str(tmp_path / "sheet.png")])
    listed = capsys.readouterr().out
    assert "row 4 of `annotations` has no 'category_id'" in listed and "row 2 of `rel_annotations`" in listed
    assert "image 2, 7.png, is wrong: its size is given as 80 × 30, but the file has 40 × 30" in listed
    assert np.asarray(Image.open(tmp_path / "sheet.png"))[100:400, :500].any()
    with pytest.raises(SystemExit, match="mmrel inspect` to list all 3"):
        main(["train", "drnet_boxes", "--data", str(tmp_path), "--work-dir", str(tmp_path / "run")])


@pytest.mark.parametrize(
    "settings, text, image, label",
    [
        ("data.yaml", "path: C:\\old\nval: images/val\nnames: {1: dog, 0: no}", "images/val/a.png", "labels/val/a.txt"),
        (
            "data.yaml",
            "val: ../valid/images\ntest: ../test/images\nnames: [no, dog]",
            "valid/images/a.png",
            "valid/labels/a.txt",
        ),
        ("classes.txt", "\ufeffno\r\ndog\r\n", "images/a.png", "labels/a.txt"),
        ("obj.names", "no\ndog", "obj_train_data/a.png", "obj_train_data/a.txt"),
    ],
)
def test_yolo_layouts(tmp_path, settings, text, image, label):
    for name in (image, label):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / settings).write_text(text, encoding="utf-8")
    (tmp_path / "notes.json").write_text("{}")
    (tmp_path / label).write_text("1 0.5 0.5 0.5 0.2\n\n0 0 0 0.25 0 0.1 0.5\n")
    marked().save(tmp_path / image)
    folder = open_folder(tmp_path)
    ((scene,),) = [folder.split(split).scenes for split in folder.splits]
    assert (folder.classes, scene.labels.tolist()) == (["no", "dog"], [1, 0])
    np.testing.assert_allclose(scene.boxes, [[10, 12, 30, 18], [0, 0, 10, 15]])
    (tmp_path / label).write_text("1 20 15 20 6")
    with pytest.raises(MMRelError, match=r"a\.txt: line 1 .*not fractions"):
        open_folder(tmp_path).split(folder.splits[0])


def test_three_real_exports_of_one_set_agree(real_data):
    folders = [
        open_folder(real_data / "exports/cvat_voc100/gts" / name)
        for name in ("coco_format_v1", "coco_format_v2", "pascalvoc_format")
    ]
    first, *others = map(summarise_folder, folders)
    assert first["images"] == 100 and not first["errors"] and "missing" not in "".join(first["problems"])
    assert all(other["counts"] == first["counts"] and other["problems"] == [] for other in others)
    assert "pieces" not in open_folder(real_data / "exports/roboflow_chess").classes
