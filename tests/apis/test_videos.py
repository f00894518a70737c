"""Videos through `predict`, with a model that finds coloured squares."""

import csv
import json
import subprocess
import sys
import threading

import av
import numpy as np
import pytest

from mmrel.apis import SceneGraphs, predict
from mmrel.cli.main import main
from mmrel.errors import MMRelError
from mmrel.formats.videos import read_video
from tests.helpers import ROOT
from tests.squares import Squares, write_squares


@pytest.fixture(autouse=True)
def model(monkeypatch):
    monkeypatch.setattr("mmrel.apis.scene_graphs.load_checkpoint", lambda *_, **__: model)
    return (model := Squares())


def results_in(out, name="clip"):
    with (out / "triplets.csv").open(encoding="utf-8-sig") as table:
        rows = list(csv.DictReader(table))
    return rows, [json.loads(line) for line in (out / "videos" / f"{name}.jsonl").read_text().splitlines()]


def test_lines_table_and_video_agree_on_tracks_and_times_at_a_variable_rate(tmp_path, capsys):
    times = [n / 20 for n in range(10)] + [n / 5 for n in range(3, 16)]
    clip = write_squares(tmp_path / "clip.mp4", times, touching=(1, 2))
    main(["predict", str(clip), "--out", str(tmp_path / "out")])
    (row,), lines = results_in(tmp_path / "out")

    assert [line["seconds"] for line in lines] == pytest.approx(times)
    assert all(
        [(box["label"], box["track_id"]) for box in line["boxes"]] == [("red", 1), ("blue", 2)] for line in lines
    )
    words = [row[column] for column in ("image", "subject", "subject_id", "predicate", "object", "object_id")]
    assert words == ["clip.mp4", "red", "1", "touch", "blue", "2"]
    assert (row["start_seconds"], row["end_seconds"]) == ("1.2", "2.2")
    assert [line["seconds"] for line in lines if line["triplets"]] == [1.2, 1.4, 1.6, 1.8, 2]
    assert "red 1 – touch → blue 2" in capsys.readouterr().out

    written = tmp_path / "out" / "videos" / "clip.mp4"
    assert [frame.seconds for frame in read_video(written)] == pytest.approx(times)
    with av.open(str(written)) as video:
        assert (video.streams.video[0].codec.name, video.streams.video[0].pix_fmt) == ("h264", "yuv420p")


def test_every_runs_the_model_on_fewer_frames_and_keeps_the_videos_length(tmp_path, model):
    clip = write_squares(tmp_path / "clip.mp4", np.arange(10) / 10, touching=(0, 9))
    predict(clip, tmp_path / "out", every=4)
    (row,), lines = results_in(tmp_path / "out")
    assert [(line["frame"], line["seconds"]) for line in lines] == [(0, 0), (4, 0.4), (8, 0.8)] and model.calls == 3
    with av.open(str(tmp_path / "out" / "videos" / "clip.mp4")) as video:
        assert video.duration / av.time_base == float(row["end_seconds"]) == 1
    with pytest.raises(MMRelError, match="--every is a whole number"):
        SceneGraphs(every=0)


def test_each_video_numbers_its_own_tracks_and_photos_have_none(tmp_path):
    clip, other = (write_squares(tmp_path / name, [0, 0.1]) for name in ("a.mp4", "b.mp4"))
    photo = next(read_video(clip)).bgr[..., ::-1]
    graphs = list(SceneGraphs()([clip, photo, other]))
    numbers = [[box.get("track_id") for box in graph.to_dict()["boxes"]] for graph in graphs]
    assert numbers == [[1, 2], [1, 2], [None, None], [1, 2], [1, 2]]


def test_a_frame_is_drawn_while_the_model_runs_on_the_next(tmp_path, model, monkeypatch):
    both_are_busy, find, drawn = threading.Barrier(2, timeout=60), Squares.__call__, []

    def model_meets_writer(self, rgb):
        if self.calls == 1:
            both_are_busy.wait()
        return find(self, rgb)

    def writer_meets_model(self, graph):
        if graph.frame == 0:
            both_are_busy.wait()
        drawn.append(graph.frame)

    monkeypatch.setattr(Squares, "__call__", model_meets_writer)
    monkeypatch.setattr("mmrel.apis.recording.Recording.add", writer_meets_model)
    predict(write_squares(tmp_path / "clip.mp4", [0, 0.1, 0.2]), tmp_path / "out")
    assert drawn == [0, 1, 2] and not [one for one in threading.enumerate() if one.name.startswith("mmrel-")]


def test_a_video_that_the_model_refuses_is_reported_once_and_the_rest_goes_on(tmp_path, monkeypatch):
    def refuse_the_first(self, rgb, find=Squares.__call__):
        scene = find(self, rgb)
        if self.calls == 1:
            raise MMRelError("is too thin.")
        return scene

    monkeypatch.setattr(Squares, "__call__", refuse_the_first)
    clips = [write_squares(tmp_path / name, [0, 0.1, 0.2, 0.3]) for name in ("a.mp4", "clip.mp4")]
    assert predict(clips, tmp_path / "out").problems == [f"{clips[0]}: is too thin."]
    assert len(results_in(tmp_path / "out")[1]) == 4


@pytest.mark.parametrize(
    ("options", "cause"),
    [(dict(size=480), "mmrel export --size"), (dict(boxes="a.json"), "out --boxes"), (dict(device="cuda"), "--device")],
)
def test_what_an_onnx_file_cannot_do_is_refused_by_name(options, cause):
    with pytest.raises(MMRelError, match=cause):
        SceneGraphs("model.onnx", **options)


def test_all_around_the_model_works_without_torch_and_photos_without_video_libraries(tmp_path):
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["torch", "torchvision", "mmdet", "mmcv", "mmengine"]))
from mmrel.apis import scene_graphs
from mmrel.cli.main import main

class Model:
    classes, predicates, box_thr, triplet_thr = ["cup"], ["on"], 0.5, 0.5
    def __call__(self, rgb):
        return scene_graphs.Scene.of("", rgb.shape[1::-1], [[0, 0, 9, 9], [9, 9, 30, 30]], [0, 0], [(0, 0, 1)])

scene_graphs.load_onnx = lambda *_, **__: Model()
main(["predict", {str(ROOT / "examples" / "coffee.jpg")!r}, "--model", "m.onnx", "--out", "out"])
assert not sys.modules.keys() & {{"av", "cv2", "trackers", "matplotlib"}}
main(["predict", "clip.mp4", "--model", "m.onnx", "--out", "out"])
main(["predict", "clip.mp4", "--out", "out"])
"""
    write_squares(tmp_path / "clip.mp4", [0, 0.1])
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert run.stderr.startswith("mmrel: The default model: needs torch and mmdet")
    assert len(results_in(tmp_path / "out")[0]) == 1
