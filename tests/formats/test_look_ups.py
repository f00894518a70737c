"""Which image an entry gets, which folders make a split, and what `inspect` says of it."""

import os
import shutil

import pytest
from PIL import Image

from mmrel.errors import MMRelError
from mmrel.formats.conversion import convert
from mmrel.formats.folder import DataFolder, NoDataSet
from tests.formats.files import coco, files_of, image, put, told, voc, write, yolo

NAMES = "\nnames: [cat, dog]"
VRD_ROW = dict(predicate=0, subject=dict(category=0, bbox=[1, 9, 1, 9]), object=dict(category=0, bbox=[2, 8, 2, 8]))
VRD = {"objects.json": ["cat"], "predicates.json": ["on"]}
OPEN_IMAGES = (
    "ImageID,LabelName1,LabelName2,XMin1,XMax1,YMin1,YMax1,XMin2,XMax2,YMin2,YMax2,RelationshipLabel\n"
    "1,/m/c,/m/c,0,.5,0,.5,.5,1,.5,1,on\n"
)

# The files, each split's images, and a part of what is reported, or "" for nothing at all.
CASES = {
    "a missing image does not get its namesake": (
        {"images/1.jpg": None, "train.json": coco("1.jpg", "batch2/1.jpg")},
        dict(train=["images/1.jpg", None]),
        "batch2/1.jpg is missing. It is not taken to be images/1.jpg",
    ),
    "nor another split's": (
        {"images/1.jpg": None, "train.json": coco("1.jpg"), "val.json": coco("holdout/1.jpg")},
        dict(train=["images/1.jpg"], val=[None]),
        "which the entry 1.jpg claims",
    ),
    "nor another split's, when its own folder lacks it": (
        {"images/1.jpg": None, "val/2.jpg": None, "train.json": coco("1.jpg"), "val.json": coco("1.jpg", "2.jpg")},
        dict(train=["images/1.jpg"], val=[None, "val/2.jpg"]),
        "val.json: 1 image files are missing",
    ),
    "two that fit equally both go without": (
        {"images/1.jpg": None, "train.json": coco("a/1.jpg"), "test.json": coco("b/1.jpg")},
        dict(train=[None], test=[None]),
        "which the entry b/1.jpg claims",
    ),
    "a folder that is there is not passed over": (
        {"images/b/1.jpg": None, "images/2.jpg": None, "train.json": coco("b/1.jpg", "b/2.jpg")},
        dict(train=["images/b/1.jpg", None]),
        "missing (first: b/2.jpg)",
    ),
    "a path from another machine": (
        {"train/1.jpg": None, "val/1.jpg": None, "train.json": coco("C:\\t\\1.jpg"), "val.json": coco("/v/1.jpg")},
        dict(train=["train/1.jpg"], val=["val/1.jpg"]),
        "/v/1.jpg is taken to be val/1.jpg",
    ),
    "another case or suffix": (
        {"Images/Day/a.JPG": None, "Images/b.png": None, "train.json": coco("day/A.jpg", "b.jpg")},
        dict(train=["Images/Day/a.JPG", "Images/b.png"]),
        "b.jpg is taken to be Images/b.png",
    ),
    "but not one that is another entry's": (
        {"a.jpg": None, "train.json": coco("a.jpg", "A.jpg", "a.png")},
        dict(train=["a.jpg", None, None]),
        "2 image files are missing",
    ),
    "names start from one folder": (
        {"a.jpg": None, "images/a.jpg": None, "train.json": coco("a.jpg", "images/a.jpg")},
        dict(train=["a.jpg", "images/a.jpg"]),
        "a.jpg is taken to be a.jpg, not images/a.jpg",
    ),
    "a relative_path wins": (
        {"a.jpg": None, "images/a.jpg": None, "train.json": coco("a.jpg", relative_path="a.jpg")},
        dict(train=["a.jpg"]),
        "images: its 1 images are in no split",
    ),
    "splits that share images": (
        {"1.jpg": None, "train.json": coco("1.jpg"), "val.json": coco("1.jpg")},
        dict(train=["1.jpg"], val=["1.jpg"]),
        "1 images of the val split are in train too",
    ),
    "a file of no split": (
        {"1.jpg": None, "train.json": coco("1.jpg"), "extra.json": coco("1.jpg")},
        dict(train=["1.jpg"]),
        "extra.json: is not read",
    ),
    "strays and results are no split": (
        {"1.jpg": None, "all.json": coco("1.jpg"), "train_stats.json": {"n": 1}, "predictions.json": coco("2.jpg")},
        dict(train=["1.jpg"]),
        "",
    ),
    "a COCO test split without labels": (
        {"1.jpg": None, "2.jpg": None, "train.json": coco("1.jpg"), "test.json": dict(images=coco("2.jpg")["images"])},
        dict(train=["1.jpg"]),
        "the test split has no labels",
    ),
    "VOC in two folders": (
        {f"{folder}/1.jpg": None for folder in ("val_day", "val_night")}
        | {f"{folder}/1.xml": voc("1.jpg") for folder in ("val_day", "val_night")},
        dict(val=["val_day/1.jpg", "val_night/1.jpg"]),
        "val_day and val_night are taken together as the val split",
    ),
    "VOC in a folder of no split": (
        {"train/1.jpg": None, "train/1.xml": voc("1.jpg"), "more/2.jpg": None, "more/2.xml": voc("2.jpg")},
        dict(train=["train/1.jpg"]),
        "more: its 1 images are in no split",
    ),
    "a copied xml does not get the original's image": (
        {"a.jpg": None, "a.xml": voc("a.jpg"), "b.xml": voc("a.jpg")},
        dict(train=["a.jpg", None]),
        "1 image files are missing",
    ),
    "an xml's own name counts first, and the one inside it second": (
        {"1.jpg": None, "2.jpg": None, "p.jpg": None, "1.xml": voc("2.jpg"), "2.xml": voc(""), "3.xml": voc("p.jpg")},
        dict(train=["1.jpg", "2.jpg", "p.jpg"]),
        "1.xml: names 2.jpg, and is taken to be for 1.jpg",
    ),
    "an xml tells two suffixes apart": (
        {"a.jpg": None, "a.png": None, "a.xml": voc("a.jpg")},
        dict(train=["a.jpg"]),
        "",
    ),
    "a VOC test list without xml files": (
        {"JPEGImages/1.jpg": None, "Annotations/1.xml": voc("1.jpg"), "Annotations/3.xml": voc("3.jpg")}
        | {"ImageSets/Main/train.txt": "1", "ImageSets/Main/test.txt": "2"},
        dict(train=["JPEGImages/1.jpg"]),
        "the test split has no xml files, so nothing can be scored on it\nAnnotations: 1 xml files are in no split's",
    ),
    "YOLO's path wins, also for a split that it lacks": (
        yolo("images/train/1.jpg", "images/val/1.jpg", "v2/images/train/1.jpg")
        | {"data.yaml": "path: v2\ntrain: images/train\nval: images/val" + NAMES},
        dict(train=["v2/images/train/1.jpg"]),
        "`val` names images/val, which does not exist",
    ),
    "a YOLO split that is absent is not the others": (
        yolo("images/train/1.jpg")
        | {"data.yaml": "train: images/train\nval: ../x/images\ntest: ../test/images" + NAMES},
        dict(train=["images/train/1.jpg"]),
        "`test` names ../test/images, which does not exist",
    ),
    "nor those that a list names": (
        yolo("images/1.jpg") | {"train.txt": "./images/1.jpg", "data.yaml": "train: train.txt\nval: /x/images" + NAMES},
        dict(train=["images/1.jpg"]),
        "`val` names /x/images, which does not exist",
    ),
    "a YOLO export of one split": (
        yolo("test/images/1.jpg") | {"data.yaml": "train: ../train/images\ntest: ../test/images" + NAMES},
        dict(test=["test/images/1.jpg"]),
        "../test/images, which is taken to be test/images",
    ),
    "a YOLO test list whose images were not downloaded": (
        yolo("images/train/1.jpg")
        | {"dev.txt": "./images/test/1.jpg", "data.yaml": "train: images/train\ntest: dev.txt" + NAMES},
        dict(train=["images/train/1.jpg"]),
        "the test split has no labels",
    ),
    "YOLO labels in a folder of another name": (
        yolo("images/train/1.jpg") | {"images/val/1.jpg": None, "labels/valid/1.txt": "", "classes.txt": "cat"},
        dict(train=["images/train/1.jpg"]),
        "labels/valid: its label files have no matching folder of images",
    ),
    "YOLO from Windows": (
        {
            "Images/Train/a.JPG": None,
            "Labels/train/A.txt": "0 .5 .5 .2 .2",
            "data.yaml": "train: images\\train" + NAMES,
        },
        dict(train=["Images/Train/a.JPG"]),
        "Labels/train/A.txt: is taken to be for Images/Train/a.JPG",
    ),
    "YOLO in two folders, and one of pictures": (
        yolo("train_a/images/1.jpg", "train_b/images/1.jpg") | {"train_plots/1.jpg": None, "classes.txt": "cat"},
        dict(train=["train_a/images/1.jpg", "train_b/images/1.jpg"]),
        "train_plots: its 1 images are in no split",
    ),
    "a list of YOLO folders that overlap": (
        yolo("images/a/1.jpg", "images/b/1.jpg") | {"data.yaml": "train: [images/a, images]" + NAMES},
        dict(train=["images/a/1.jpg", "images/b/1.jpg"]),
        "",
    ),
    "a YOLO label without its image": (
        yolo("images/1.jpg") | {"labels/2.txt": "0 .5 .5 .2 .2", "classes.txt": "cat"},
        dict(train=["images/1.jpg"]),
        "1 label files have no image (first: 2.txt)",
    ),
    "VRD's gif": (
        VRD | {"sg_dataset/sg_test_images/b.gif": None, "annotations_test.json": {"b.jpg": [VRD_ROW]}},
        dict(test=["sg_dataset/sg_test_images/b.gif"]),
        "b.jpg is taken to be",
    ),
    "Open Images of 2019, without the validation images": (
        {"train/1.jpg": None, "challenge-2019-classes-vrd.csv": "/m/c,Cat"}
        | {f"challenge-2019-{split}-vrd.csv": OPEN_IMAGES for split in ("train", "validation")},
        dict(train=["train/1.jpg"]),
        "the val split has no images",
    ),
    "images that are not done": (
        {"1.jpg": None, "train.json": coco("1.jpg"), "val.json": coco("2.jpg", done=False)},
        dict(train=["1.jpg"]),
        "the val split has no labelled image that is marked as done",
    ),
    "a labels file stands in for one split": (
        yolo("images/train/1.jpg", "images/val/1.jpg")
        | {"images/val/2.jpg": None, "classes.txt": "cat", "val.labels.json": coco("images/val/2.jpg")},
        dict(train=["images/train/1.jpg"], val=["images/val/2.jpg"]),
        "val.labels.json: stands in for the val split",
    ),
}


@pytest.mark.parametrize("files, expected, report", CASES.values(), ids=CASES)
def test_each_split_gets_its_own_images(tmp_path, files, expected, report):
    assert files_of(write(tmp_path, files)) == expected
    assert report in told(tmp_path) if report else not told(tmp_path)


REFUSED = {
    "in two of the split's folders": (
        {"train_day/1.jpg": None, "train_night/1.jpg": None, "train.json": coco("1.jpg")},
        "could be .*train_day/1.jpg or .*train_night/1.jpg",
    ),
    "two COCO files": (
        {"train_day/a.json": coco("1.jpg"), "train_night/a.json": coco("1.jpg")},
        "train_day/a.json and .*train_night/a.json could be the train split",
    ),
    "two VRD files": (
        VRD | {"annotations_train.json": {}, "annotations_train_more.json": {}},
        "annotations_train.json and .*annotations_train_more.json",
    ),
    "two Open Images files": ({"a-train-vrd.csv": "", "b-train-vrd.csv": ""}, "a-train-vrd.csv and .*b-train-vrd.csv"),
    "an xml with two images": ({"a.jpg": None, "a.png": None, "a.xml": voc("")}, "could be .*a.jpg or .*a.png"),
    "a label file with two images": (
        yolo("images/a.jpg", "images/a.png") | {"classes.txt": "cat"},
        "a.txt: could be for .*a.jpg or for .*a.png",
    ),
    "a listed image that is another split's": (
        yolo("images/1.jpg") | {"val.txt": "/x/images/1.jpg", "data.yaml": "train: images\nval: val.txt" + NAMES},
        "val.txt: image 1.*missing",
    ),
    "one of a list of folders": (
        yolo("images/1.jpg") | {"data.yaml": "train: [images, ../more/images]" + NAMES},
        "names ../more/images, which does not exist",
    ),
    "labels between two lists of classes": (
        yolo("images/train/1.jpg", "images/val/1.jpg", "images/test/1.jpg")
        | {"labels/train/classes.txt": "cat\ndog", "labels/val/classes.txt": "dog\ncat"},
        "labels/test: has no list of classes",
    ),
    "a broken file of any name": ({"export.json": "// mine\n{}"}, "export.json: cannot be read as JSON"),
    "nothing done": ({"train.json": coco("1.jpg", done=False)}, "no image is marked as done"),
}


@pytest.mark.parametrize("files, message", REFUSED.values(), ids=REFUSED)
def test_what_is_ambiguous_is_refused_by_name(tmp_path, files, message):
    with pytest.raises(MMRelError, match=message):
        files_of(write(tmp_path, files))


def test_a_stated_folder_beside_the_data_wins(tmp_path):
    write(tmp_path, yolo("main/images/1.jpg", "holdout/images/1.jpg"))
    put(tmp_path / "main/data.yaml", "train: images\nval: ../holdout/images" + NAMES)
    assert files_of(tmp_path / "main", tmp_path) == dict(train=["main/images/1.jpg"], val=["holdout/images/1.jpg"])


def test_copies_of_an_image_are_not_ambiguous(tmp_path):
    write(tmp_path, {"images/train/1.jpg": None, "train.json": coco("1.jpg")})
    shutil.copytree(tmp_path / "images/train", tmp_path / "train")
    assert files_of(tmp_path) == dict(train=["train/1.jpg"])


@pytest.mark.parametrize("place", ["labels/{}", "images/{}"])
def test_each_folder_of_labels_goes_by_its_own_list_of_classes(tmp_path, place):
    lists = {place.format("train/classes.txt"): "cat\ndog", place.format("val/classes.txt"): "dog\ncat"}
    folder = DataFolder(write(tmp_path, yolo("images/train/1.jpg", "images/val/1.jpg") | lists))
    assert [split.classes[split.scenes[0].labels[0]] for split in map(folder.split, folder.splits)] == ["cat", "dog"]
    put(tmp_path / "data.yaml", "train: images/train\nval: images/val" + NAMES)
    assert place.format("val/classes.txt: is not used") in told(tmp_path)


def test_only_scoring_is_refused_on_a_split_without_labels(tmp_path):
    files = yolo("images/train/1.jpg", "images/val/1.jpg") | {"images/test/1.jpg": None, "classes.txt": "cat"}
    folder = DataFolder(write(tmp_path / "data", files))
    assert (folder.splits, folder.test_split, folder.classes) == (["train", "val"], "val", ["cat"])
    with pytest.raises(MMRelError, match="the test split has no labels"):
        folder.split("test")
    convert(folder.root, tmp_path / "native")
    (scene,) = DataFolder(tmp_path / "native").as_written("test", unfinished=True).scenes
    assert scene.path.samefile(folder.root / "images/test/1.jpg") and not scene.done


def test_photos_with_sidecars_are_no_data_set(tmp_path):
    with pytest.raises(NoDataSet):
        DataFolder(write(tmp_path, {"1.jpg": None, "1.jpg.json": {"title": "1"}, ".old/train.json": coco("1.jpg")}))


def test_a_cut_image_and_further_pages_are_reported(tmp_path):
    write(tmp_path, {"1.jpg": None, "train.json": coco("1.jpg", "2.tif")})
    os.truncate(tmp_path / "1.jpg", (tmp_path / "1.jpg").stat().st_size - 20)
    page = Image.new("RGB", (64, 48))
    page.save(tmp_path / "2.tif", save_all=True, append_images=[page])
    assert "cut short, and are read as far as they go (first: 1.jpg)" in told(tmp_path)
    assert "several pages, and only the first is used (first: 2.tif)" in told(tmp_path)


@pytest.mark.parametrize(
    "files, orientation, followed, ignored",
    [
        ({"train.json": coco("1.jpg")}, 3, [1, 5, 13, 25], [51, 23, 63, 43]),
        ({"1.txt": "0 .25 .25 .25 .25", "classes.txt": "cat"}, 6, [6, 8, 18, 24], [30, 8, 42, 24]),
    ],
)
def test_a_rotation_that_nothing_settles_is_reported_and_can_be_declared(
    tmp_path, files, orientation, followed, ignored
):
    image(write(data := tmp_path / "data", files) / "1.jpg", orientation=orientation)
    assert DataFolder(data).split("train").scenes[0].boxes.tolist() == [followed]
    assert "write the word `ignored` into exif.txt" in told(data)

    put(data / "exif.txt", "Ignored\r\n")
    assert DataFolder(data).split("train").scenes[0].boxes.tolist() == [ignored]
    assert "exif.txt" not in told(data)
    convert(data, data / "upright.json")
    assert DataFolder(data / "upright.json").split("train").scenes[0].boxes.tolist() == [ignored]
