import itertools
import json
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmrel.errors import MMRelError
from mmrel.visualization.result_folder import ResultFolder, files_without_results

PAGE = '<!doctype html>\n<meta name="generator" content="mmrel">\n<script>{"images":[],"metrics":%s}</script>'
FIRST = dict.fromkeys(["index.html", "predictions.json", "previews/0.jpg", "previews/1.jpg", "pictures/a/x.jpg"], "1")
SECOND = dict.fromkeys(["index.html", "predictions.json", "previews/0.jpg", "pictures/y.jpg"], "2")
OWN = {"notes.txt": "mine", "pictures/mine.jpg": "mine", "previews/cover.jpg": "mine"}
# As mmrel 0.1 left them, with no ledger.
UNLISTED = dict(
    predict={
        "index.html": PAGE % "null",
        "predictions.json": json.dumps(dict(images=[dict(file_name=name) for name in ("a/x.png", "X.jpg", "x.jpg")])),
        "triplets.csv": "",
        "videos/clip.jsonl": '{"file_name": "clip.MP4", "width": 4, "height": 4, "frame": 0, "seconds": 0.0}',
        **dict.fromkeys(["previews/7.jpg", "pictures/a/x.png.jpg", "pictures/X.jpg", "pictures/x.jpg.jpg"], ""),
        "videos/clip.MP4": "",
    },
    test={"index.html": PAGE % '{"F1":1}', "previews/7.jpg": ""},
    explain={"explanation.json": '{"detections": [{"box": [', "detections.png": "", "attention-neck.0.png": ""},
)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def run(out, files, command="predict"):
    with ResultFolder(out, command) as folder:
        write(folder.draft, files)
        folder.publish()


def shown(out):
    files = {path.relative_to(out).as_posix(): path for path in out.rglob("*") if path.is_file()}
    return {name: path.read_text() for name, path in files.items() if not name.startswith(".")}


def test_a_later_run_leaves_nothing_of_the_earlier_one_and_all_of_the_users(tmp_path):
    run(tmp_path, FIRST)
    write(tmp_path, OWN)
    run(tmp_path, SECOND)
    assert shown(tmp_path) == SECOND | OWN and not (tmp_path / "pictures" / "a").exists()


@given(runs=st.lists(st.sets(st.sampled_from([*FIRST, *SECOND, "videos/[v].mp4"]), min_size=1), min_size=1, max_size=3))
def test_the_folder_always_shows_the_last_run(tmp_path_factory, runs):
    out = tmp_path_factory.mktemp("out")
    for number, names in enumerate(runs):
        run(out, files := dict.fromkeys(names, str(number)))
        assert shown(out) == files


def test_a_run_that_does_not_publish_changes_nothing(tmp_path):
    run(tmp_path, FIRST)
    with ResultFolder(tmp_path, "predict") as folder:
        write(folder.draft, SECOND)
    assert shown(tmp_path) == FIRST and not folder.draft.exists()


def test_results_that_the_user_changed_are_theirs(tmp_path):
    run(tmp_path, FIRST)
    write(tmp_path, changed := {"pictures/a/x.jpg": "!"})
    run(tmp_path, SECOND)
    assert shown(tmp_path) == SECOND | changed
    write(tmp_path, {"predictions.json": "!"})
    with pytest.raises(MMRelError, match=r"predictions\.json: was changed after mmrel wrote it"):
        run(tmp_path, FIRST)


@pytest.mark.parametrize("name", ["index.html", "triplets.csv", "pictures/holiday.jpg"])
def test_someone_elses_files_stop_the_run_at_its_start(tmp_path, name):
    write(tmp_path, {name: "mine"})
    with pytest.raises(MMRelError, match="is not from mmrel"), ResultFolder(tmp_path, "predict"):
        pass
    assert shown(tmp_path) == {name: "mine"}


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("first, second", [("predict", "test"), ("test", "predict")])
def test_one_command_never_overwrites_anothers_page(tmp_path, first, second, listed):
    run(tmp_path, UNLISTED[first], first) if listed else write(tmp_path, UNLISTED[first])
    with pytest.raises(MMRelError, match=f"index.html: is a result of `mmrel {first}`"):
        run(tmp_path, {"index.html": ""}, second)
    run(tmp_path, {"detections.png": ""}, "explain")
    assert shown(tmp_path) == UNLISTED[first] | {"detections.png": ""}


@pytest.mark.parametrize("command", UNLISTED)
def test_results_without_a_ledger_are_replaced_too(tmp_path, command):
    write(tmp_path, UNLISTED[command] | OWN | {"videos/mine.mp4": "mine"})
    run(tmp_path, new := {next(iter(UNLISTED[command])): "new"}, command)
    assert shown(tmp_path) == new | OWN | {"videos/mine.mp4": "mine"}


def test_a_second_run_at_once_is_refused_and_harms_nothing(tmp_path):
    with ResultFolder(tmp_path, "predict") as folder:
        write(folder.draft, FIRST)
        with pytest.raises(MMRelError, match="another run is writing here"):
            run(tmp_path, SECOND)
        folder.publish()
    assert shown(tmp_path) == FIRST


def test_a_ledger_cannot_name_files_outside_the_results(tmp_path):
    write(tmp_path, {"mine.txt": "", "out/notes.txt": ""})
    write(tmp_path / "out", {".mmrel-results/predict.json": '{"../mine.txt": "growing", "notes.txt": "growing"}'})
    run(tmp_path / "out", FIRST)
    assert (tmp_path / "mine.txt").exists() and (tmp_path / "out" / "notes.txt").exists()


class Killed(BaseException):
    pass


def die_after(steps, patch):
    """From then on nothing changes the disk, so no clean-up does either."""
    counter = itertools.count()

    def mortal(function):
        def call(*args, **kwargs):
            if next(counter) >= steps:
                raise Killed
            return function(*args, **kwargs)

        return call

    for owner, name in [(Path, "unlink"), (Path, "replace"), (os, "rename"), (shutil, "rmtree")]:
        patch.setattr(owner, name, mortal(getattr(owner, name)))


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("with_video", [True, False])
def test_wherever_a_run_is_killed_boxes_are_over_their_own_photos(tmp_path, monkeypatch, listed, with_video):
    earlier, later = UNLISTED["predict"], SECOND | ({"videos/new.mp4": "2"} if with_video else {})
    for steps in itertools.count():
        out = tmp_path / str(steps)
        run(out, earlier) if listed else write(out, earlier)
        folder = ResultFolder(out, "predict").__enter__()
        with monkeypatch.context() as patch:
            die_after(steps, patch)
            try:
                write(folder.draft, SECOND)
                if with_video:
                    folder.growing_file("videos/new.mp4").write_text("2")
                folder.publish()
            except Killed:
                pass
            folder._lock.release()

        left = shown(out)
        whole = later if "2" in left.values() else earlier
        assert left.items() <= whole.items()
        if {"index.html", "predictions.json"} & left.keys():
            assert {name for name in whole if "/" in name} <= left.keys()
        run(out, FIRST)
        assert shown(out) == FIRST
        if left == later:
            break
    assert steps > len(earlier) + len(SECOND)


@pytest.mark.parametrize("listed", [True, False])
def test_results_are_not_among_a_folders_files(tmp_path, listed):
    for command, files in UNLISTED.items():
        run(tmp_path / command, files, command) if listed else write(tmp_path / command, files)
    own = ["explain/photo.png", "holiday/detections.png", "holiday/pictures/a.jpg", "predict/scenes/a.jpg"]
    write(tmp_path, dict.fromkeys([*own, "._a.jpg", "predict/.mmrel-results/draft/previews/0.jpg"], ""))
    assert files_without_results(tmp_path) == [tmp_path / name for name in own]
