import shutil

import pytest

from mmrel.errors import MMRelError
from mmrel.formats.coco import read_coco
from mmrel.formats.given_boxes import BoxesByImage
from tests.formats.files import coco, image, put, write


def entries_of(root, file, photos):
    """The number of each photo's entry, from 1, or None."""
    given = BoxesByImage(read_coco(root / file).scenes, ["cat"])
    given.expect(root / photo for photo in photos)

    def entry(photo):
        try:
            return given.of(root / photo).boxes[0, 0]
        except MMRelError:
            return None

    return list(map(entry, photos))


@pytest.mark.parametrize(
    "names, photos, expected",
    [
        (["cam1/1.jpg"], ["photos/cam1/1.jpg", "photos/cam2/1.jpg"], [1, None]),
        (["cam1/1.jpg"], ["photos/cam2/1.jpg"], [None]),
        (["cam1/1.jpg", "cam2/1.jpg"], ["photos/cam2/1.jpg"], [2]),
        (["1.jpg"], ["photos/cam1/1.jpg", "photos/cam2/1.jpg"], [None, None]),
        (["1.jpg"], ["photos/1.jpg", "photos/cam2/1.jpg"], [1, None]),
        (["1.jpg", "cam2/1.jpg"], ["photos/cam2/1.jpg"], [2]),
        (["1.png"], ["photos/1.jpg"], [None]),
        (["C:\\old\\1.JPG"], ["photos/cam1/1.jpg"], [1]),
        (["a/1.jpg", "b/1.jpg"], ["photos/1.jpg"], [None]),
    ],
)
def test_a_photo_gets_only_its_own_entry(tmp_path, names, photos, expected):
    on_disk = ["photos/1.jpg", "photos/1.png", "photos/cam1/1.jpg", "photos/cam2/1.jpg"]
    write(tmp_path, dict.fromkeys(on_disk) | {"boxes.json": coco(*names)})
    assert entries_of(tmp_path, "boxes.json", photos) == expected


def test_an_entry_whose_file_exists_is_for_that_file_and_its_copies(tmp_path):
    write(tmp_path, {"data/train/1.jpg": None, "data/val/1.jpg": None, "data/val.json": coco("1.jpg")})
    shutil.copytree(tmp_path / "data/val", tmp_path / "copy")
    assert entries_of(tmp_path, "data/val.json", ["data/train/1.jpg", "data/val/1.jpg"]) == [None, 1]
    assert entries_of(tmp_path, "data/val.json", ["data/train/1.jpg"]) == [None]
    assert entries_of(tmp_path, "data/val.json", ["copy/1.jpg"]) == [1]


@pytest.mark.parametrize("names", [["a/1.jpg", "b/2.jpg"], ["C:\\old\\a\\1.jpg", "C:\\old\\b\\2.jpg"]])
def test_an_upside_down_photo_follows_the_habit_of_the_whole_file(tmp_path, names):
    upside_down = image(tmp_path / "photos/a/1.jpg", orientation=3)
    image(tmp_path / "photos/b/2.jpg", orientation=6)  # Its stated size shows that the tool ignored EXIF.
    given = BoxesByImage(read_coco(put(tmp_path / "boxes.json", coco(*names))).scenes, ["cat"])
    assert given.of(upside_down).boxes.tolist() == [[51, 23, 63, 43]]
    assert "as stored" in given.guesses[-1]
