import json

import pytest
from PIL import Image

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.candidates import read_candidates
from mmrel.formats.coco import write_coco
from mmrel.formats.folder import open_folder

ROW = dict(category_id=2, bbox=[1, 2, 3, 4], score=0.5)


@pytest.fixture
def read(tmp_path):
    for split, names in dict(train=["a.jpg", "000012.jpg"], val=["c.jpg"]).items():
        scenes = [Scene.of(name, (50, 50), [[0, 0, 9, 9]], [0]) for name in names]
        write_coco(Annotations("", scenes, ["cat", "dog"]), tmp_path / "data" / f"{split}.json")

    def read(rows, name="found.json", encoding="utf-8"):
        (tmp_path / name).write_text(json.dumps(rows), encoding=encoding)
        return read_candidates([tmp_path / name], open_folder(tmp_path / "data"))

    return read


@pytest.mark.filterwarnings("ignore:.*is taken to be")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "image", [dict(image_id=2), dict(image_id="2"), dict(image_id=12), dict(image_id=1, file_name=r"C:\x\000012.jpg")]
)
def test_an_image_is_found_by_id_stem_or_name(read, image, encoding):
    ((split, (first, second)),) = read([ROW | image, ROW | image | dict(category_id="cat")], encoding=encoding).items()
    assert (split, len(first.boxes), second.labels.tolist()) == ("train", 0, [1, 0])
    assert second.boxes[0].tolist() == [1, 2, 4, 6]


def test_an_id_in_two_splits_needs_the_split_in_the_files_name(read):
    with pytest.raises(MMRelError, match="could be one in train or one in val"):
        read([ROW | dict(image_id=1)])
    assert list(read([ROW | dict(image_id=1)], "yolo_val.json")) == ["val"]


def test_a_full_path_tells_apart_images_of_one_name(read, tmp_path):
    for split in ("train", "val"):
        (photo := tmp_path / "data" / "images" / split / "1.jpg").parent.mkdir(parents=True)
        Image.new("RGB", (50, 50)).save(photo)
        scenes = [Scene.of("1.jpg", (50, 50), [[0, 0, 9, 9]], [0])]
        write_coco(Annotations("", scenes, ["cat", "dog"]), tmp_path / "data" / f"{split}.json")
    assert list(read([ROW | dict(file_name=str(photo))])) == ["val"]


@pytest.mark.parametrize(
    "change, cause",
    [
        (dict(category_id=0), "category_id 0"),
        (dict(score=3), "between 0 and 1"),
        (dict(bbox=[1, 2, 3]), "is wrong"),
        (dict(bbox=[1, 2, 3, float("nan")]), "finite"),
        (dict(image_id=7), "no image 7"),
    ],
)
def test_a_wrong_row_is_named(read, change, cause):
    with pytest.raises(MMRelError, match=f"found.json: row 2 .*{cause}"):
        read([ROW | dict(image_id=2), ROW | dict(image_id=2) | change])


@pytest.mark.parametrize(
    "categories, labels",
    [(["cube", "1", "2", "3"], [0, 1, 2, 3]), (["1", "2"], [1, 2]), ([1, 2], [0, 1]), (["1", "4"], [0, 3])],
)
def test_text_is_a_name_and_a_number_an_id_unless_only_the_other_fits(read, tmp_path, categories, labels):
    (tmp_path / "data" / "val.json").unlink()
    scenes = [Scene.of("a.jpg", (50, 50), [[0, 0, 9, 9]], [0])]
    write_coco(Annotations("", scenes, ["cube", "1", "2", "3"]), tmp_path / "data" / "train.json")
    (scene,) = read([ROW | dict(image_id=1, category_id=category) for category in categories])["train"]
    assert scene.labels.tolist() == labels


def test_a_guessed_image_is_told(read):
    with pytest.warns(UserWarning, match=r"A\.png is taken to be .*a\.jpg"):
        assert len(read([ROW | dict(file_name="A.png")])["train"][0].boxes) == 1


def test_rows_for_a_namesake_do_not_go_to_the_image(read):
    with pytest.raises(MMRelError, match=r"row 2 .*no image batch2/a\.jpg"):
        read([ROW | dict(file_name="a.jpg"), ROW | dict(file_name="batch2/a.jpg")])
