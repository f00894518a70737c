"""What is on disk after edits, as training reads it."""

import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from mmrel.errors import MMRelError
from mmrel.formats.folder import DataFolder
from mmrel.labelling.labels import Labels, Rejected, Shape
from mmrel.labelling.merging import merge
from mmrel.labelling.store import HISTORY, LabelStore
from tests.labelling.helpers import HAT, HORSE, PERSON, edit, key_of, plus, trained_on, write_native, write_photos

RIDER = [("person", PERSON), ("horse", HORSE)], [("person", "ride", "horse")]


def on_disk(folder, name="train.json"):
    return json.loads((folder / name).read_bytes())


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_bare_photos_are_trained_on_once_they_are_done(tmp_path):
    write_photos(tmp_path, "a.jpg", "trip/a.jpg", "trip/b.png", ".thumbnails/a.jpg")
    before, store = files_in(tmp_path), LabelStore(tmp_path)
    assert [image["name"] for image in store.overview()["images"]] == ["a.jpg", "trip/a.jpg", "trip/b.png"]
    assert files_in(tmp_path) == before

    edit(store, "a.jpg", *RIDER, done=True)
    edit(store, "trip/a.jpg", [("hat", HAT)])
    write_photos(tmp_path, "images/a.jpg")  # Where a search by name would look first.
    assert trained_on(tmp_path) == {"a.jpg": RIDER}
    edit(store, "images/a.jpg", done=True)
    edit(LabelStore(tmp_path), "trip/a.jpg", done=True)
    assert trained_on(tmp_path) == {"a.jpg": RIDER, "images/a.jpg": ([], []), "trip/a.jpg": ([("hat", HAT)], [])}


def test_a_file_of_the_first_release_opens_whole(folder):
    store = LabelStore(folder)
    assert [image["done"] for image in store.overview()["images"]] == [True, True, False]
    edit(store, "c.jpg", [("hat", HAT)])
    assert trained_on(folder) == {"a.jpg": RIDER, "b.jpg": ([("hat", HAT)], [])}


def test_fields_that_are_not_edited_survive_a_move_and_an_undone_deletion(folder):
    document = write_native(folder, licenses=[dict(id=1, name="CC")])
    document["images"][0] |= dict(id="first", date_captured="today")
    person, horse, _ = document["annotations"]
    person |= dict(id=2**60 + 1, image_id="first", iscrowd=1, segmentation=[[10, 10, 60, 10, 60, 90]], area=2000)
    horse |= dict(image_id="first", bbox=[70.123456, 60, 80, 50], attributes=dict(occluded=True))
    document["rel_annotations"][0] |= dict(image_id="first", subject_id=person["id"], note="sure")
    write_native(folder, **document)

    store = LabelStore(folder)
    key = key_of(store, "a.jpg")
    original = store.labels_of(key)
    store.save(key, original, Labels(done=True))
    moved = original.model_copy(deep=True)
    moved.boxes[0].corners = (12, 10, 62, 90)
    store.save(key, Labels(done=True), moved)

    person["bbox"] = [12, 10, 50, 80]
    document["info"] = dict(exif_rotation="applied")
    document["images"] = [row | dict(done=True) for row in document["images"]]
    assert on_disk(folder) == document


def test_a_box_from_the_history_does_not_take_an_id_that_is_in_use(folder):
    store = LabelStore(folder)
    key = key_of(store, "b.jpg")
    store.save(key, store.labels_of(key), Labels(done=True))
    store = LabelStore(folder)
    edit(store, "a.jpg", [("hat", HAT)])
    store.save(key, Labels(done=True), store.versions(key)[0].labels)
    assert [row["id"] for row in on_disk(folder)["annotations"]] == [1, 2, 3, 4]
    assert trained_on(folder)["b.jpg"] == ([("hat", HAT)], [])


def test_the_file_as_it_was_is_kept_and_can_be_copied_back(folder):
    before, original = trained_on(folder), (folder / "train.json").read_bytes()
    store = LabelStore(folder)
    edit(store, "b.jpg", [("horse", HORSE)])
    (copy,) = (folder / HISTORY).glob("*/train.json")
    assert copy.read_bytes() == original and trained_on(folder) != before
    shutil.copy(copy, folder)
    assert len(store.labels_of(key_of(store, "b.jpg")).boxes) == 1


def write_yolo(folder, *images):
    for image in images:
        write_photos(folder, f"images/{image}.jpg")
        (folder / "labels" / image).parent.mkdir(parents=True, exist_ok=True)
        (folder / f"labels/{image}.txt").write_text("0 0.625 0.25 0.25 0.25")
    (folder / "data.yaml").write_text("{names: [hat], train: images/train, val: images/val}")


def test_another_format_is_left_as_it_is_and_keeps_its_splits_and_later_additions(tmp_path):
    write_yolo(tmp_path, "train/a", "val/a")
    hat = ("hat", (100, 15, 150, 45))
    before = files_in(tmp_path)
    edit(LabelStore(tmp_path), "images/train/a.jpg", [("person", PERSON)], [("person", "wear", "hat")], done=True)
    assert before.items() <= files_in(tmp_path).items()
    assert trained_on(tmp_path) == {"images/train/a.jpg": ([hat, ("person", PERSON)], [("person", "wear", "hat")])}
    assert trained_on(tmp_path, "val") == {"images/val/a.jpg": ([hat], [])}

    write_yolo(tmp_path, "train/later")
    edit(LabelStore(tmp_path), "images/train/later.jpg", done=True)
    assert trained_on(tmp_path)["images/train/later.jpg"] == ([hat], [])


def test_a_new_split_does_not_hide_a_file_of_any_name(folder):
    (folder / "train.json").rename(folder / "export.json")
    write_photos(folder, "val/d.jpg", "test drive/e.jpg")
    store = LabelStore(folder)
    for name in ("val/d.jpg", "test drive/e.jpg"):
        edit(store, name, *RIDER, done=True)
    assert list(trained_on(folder)) == ["a.jpg", "b.jpg", "test drive/e.jpg"]
    assert trained_on(folder, "val") == {"val/d.jpg": RIDER}


def test_images_with_only_boxes_are_trained_on_until_the_first_triplet(folder):
    write_native(folder, rel_annotations=[])
    store = LabelStore(folder)
    assert not any(image["done"] for image in store.overview()["images"])
    edit(store, "b.jpg", [("horse", HORSE)])
    assert list(trained_on(folder)) == ["a.jpg", "b.jpg"]
    edit(store, "a.jpg", triplets=RIDER[1], done=True)
    assert trained_on(folder) == {"a.jpg": RIDER}


def test_boxes_that_ignore_the_exif_rotation_stay_in_place_beside_new_ones(folder):
    for name, orientation in (("a.jpg", 6), ("b.jpg", 3), ("c.jpg", 6)):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        Image.new("RGB", (200, 120)).save(folder / name, exif=exif)
    before = trained_on(folder)
    assert before["b.jpg"] == ([("hat", (50, 80, 100, 110))], [])
    edit(LabelStore(folder), "c.jpg", [("person", PERSON)], done=True)
    assert trained_on(folder) == before | {"c.jpg": ([("person", PERSON)], [])}


def test_names_are_spelled_one_way_and_a_corrected_typo_leaves_no_class(folder):
    store = LabelStore(folder)
    edit(store, "c.jpg", [("Person", PERSON), ("hrose", HORSE)], [("Person", "Sit  on", "hrose")])
    key = key_of(store, "c.jpg")
    base = store.labels_of(key)
    corrected = base.model_copy(deep=True)
    corrected.boxes[1].name = "HORSE"
    store.save(key, base, corrected)
    edit(store, "a.jpg", triplets=[("horse", "RIDE", "person"), ("person", "sit on", "horse")])
    saved = DataFolder(folder)
    assert (saved.classes, saved.predicates) == (["person", "horse", "hat"], ["ride", "Sit  on"])


def test_a_colleague_sees_rejections_without_the_history(folder, tmp_path):
    rejected = Rejected(boxes=[Shape(name="dog", corners=HAT)])
    edit(LabelStore(folder), "c.jpg", rejected=rejected)
    store = LabelStore(shutil.copytree(folder, tmp_path / "copy", ignore=shutil.ignore_patterns(".*")))
    assert store.labels_of(key_of(store, "c.jpg")).rejected == rejected


def test_a_full_disk_leaves_the_file_valid_and_a_second_try_saves(folder, monkeypatch):
    def no_space(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    store = LabelStore(folder)
    edit(store, "b.jpg", [("horse", HORSE)])
    before = (folder / "train.json").read_bytes()
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*train\.json"):
        patch.setattr(os, "fsync", no_space)
        edit(store, "c.jpg", *RIDER, done=True)
    assert (folder / "train.json").read_bytes() == before and store.labels_of(key_of(store, "c.jpg")) == Labels()
    edit(store, "c.jpg", *RIDER, done=True)
    assert trained_on(folder)["c.jpg"] == RIDER


def test_two_servers_that_edit_one_image_at_once_lose_nothing(folder):
    def draw(name):
        store = LabelStore(folder)
        for i in range(10):
            assert edit(store, "b.jpg", [(name, (i, 0, 50, 50))]).outcome != "clash"

    with ThreadPoolExecutor() as pool:
        list(pool.map(draw, ["cat", "dog"]))
    assert len(trained_on(folder)["b.jpg"][0]) == len({row["id"] for row in on_disk(folder)["annotations"]}) - 2 == 21


def test_after_a_clash_one_version_is_on_disk_and_the_other_in_the_history(folder):
    store = LabelStore(folder)
    key = key_of(store, "b.jpg")
    base = store.labels_of(key)
    first, second = (plus(Labels(done=True), [(name, HAT)]) for name in ("cap", "helmet"))
    assert [store.save(key, base, labels).outcome for labels in (first, first, second)] == ["saved", "saved", "clash"]
    assert trained_on(folder)["b.jpg"] == ([("cap", HAT)], [])
    assert [version.labels.boxes[0].name for version in store.versions(key)] == ["helmet", "hat"]


@st.composite
def small_labels(draw):
    names = sorted(draw(st.sets(st.sampled_from("abcde"))))
    triplets = draw(st.sets(st.tuples(*[st.sampled_from(names)] * 2), max_size=2)) if names else ()
    return plus(Labels(), [(name, HAT) for name in names], [(s, "on", o) for s, o in sorted(triplets)])


@given(small_labels(), small_labels(), small_labels())
def test_a_merge_keeps_what_either_added_and_nothing_that_either_removed(base, mine, theirs):
    def content(labels):
        return {*labels.shapes(), *labels.statements()}

    assert content(merge(base, mine, base)) == content(merge(base, base, mine)) == content(mine)
    merged = merge(base, mine, theirs)
    assert (merged is None) == (merge(base, theirs, mine) is None)
    if merged:
        added = (content(mine) | content(theirs)) - content(base)
        assert content(merged) == added | (content(mine) & content(theirs))


def test_a_broken_data_set_is_refused_and_not_taken_for_bare_photos(folder, tmp_path):
    (folder / "train.json").write_text('{"images": [')
    with pytest.raises(MMRelError, match=r"train\.json: cannot be read as JSON"):
        LabelStore(folder)
    with pytest.raises(MMRelError, match="is not a folder"):
        LabelStore(folder / "a.jpg")
    (tmp_path / "empty").mkdir()
    with pytest.raises(MMRelError, match="holds no images"):
        LabelStore(tmp_path / "empty")


def test_a_version_is_kept_before_each_renaming_but_not_before_each_nudge(folder):
    store = LabelStore(folder)
    key = key_of(store, "b.jpg")
    for box in [("hat", HORSE), ("hat", PERSON), ("cap", PERSON)]:
        store.save(key, store.labels_of(key), plus(Labels(done=True), [box]))
    assert [version.labels.boxes[0].corners for version in store.versions(key)] == [PERSON, HAT]


def test_another_name_for_a_file_and_its_permissions_stay(folder, tmp_path):
    real = (folder / "train.json").rename(tmp_path / "shared.json")
    real.chmod(0o660)
    (folder / "train.json").symlink_to(real)
    edit(LabelStore(folder), "b.jpg", [("horse", HORSE)])
    assert (folder / "train.json").is_symlink() and real.stat().st_mode & 0o777 == 0o660
    assert len(on_disk(tmp_path, "shared.json")["annotations"]) == 4
