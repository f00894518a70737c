import json
import subprocess
import sys

import pytest

from mmrel.cli.main import main
from mmrel.visualization.result_folder import files_without_results
from tests.helpers import TINY, as_arguments


def test_json_output_is_one_object_and_nothing_else(drnet):
    command = [sys.executable, "-m", "mmrel", "test", drnet / "final.pth", "--json", "--task", "phrase", "--k", "2"]
    results = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (results["protocol"], results["task"], results["k"]) == ("vrd", "phrase", 2)
    assert 0 <= results["R@50"] <= 1


def test_inspect_counts_without_importing_torch(scenes):
    code = "import sys; from mmrel.cli.main import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    summary = json.loads(subprocess.check_output([sys.executable, "-c", code, "inspect", scenes, "--json"]))
    files = [json.loads((scenes / name).read_text()) for name in ("train.json", "val.json")]
    assert summary["relations"] == sum(len(file["rel_annotations"]) for file in files)
    assert (summary["images"], summary["splits"]["val"]["images"], summary["problems"]) == (13, 5, [])


def test_train_then_test_with_pictures(scenes, tmp_path, capsys):
    main(["train", "faster-rcnn_r18_small", "--data", str(scenes), "--work-dir", str(tmp_path), *as_arguments(TINY)])
    main(["test", str(tmp_path / "final.pth"), "--split", "train", "--show-dir", str(tmp_path / "shown")])
    assert capsys.readouterr().out.split("final.pth.\n")[1].split()[:3] == ["split", "train", "coco/bbox_mAP"]
    assert len(list((tmp_path / "shown").glob("*.png"))) == 8
    (tmp_path / "shown" / "mine.png").touch()
    assert files_without_results(tmp_path / "shown") == [tmp_path / "shown" / "mine.png"]


@pytest.mark.parametrize(
    "command, message",
    [
        ("train drnet_r18_smal --data {scenes}", "Did you mean drnet_r18_small"),
        ("train drnet_r18_small", "Pass --data"),
        ("train drnet_r18_small --data nowhere", "nowhere: no such data set folder"),
        ("train drnet_r18_small --data boxes_only", "has no relations"),
        ("train drnet_r18_small --data {scenes} --cfg-options oops", "KEY=VALUE"),
        ("train drnet_r18_small --data {scenes} --stage head", "no stage 'head'"),
        ("train learned-nms --data {scenes}", "Pass --detector"),
        ("train drnet_boxes --data {scenes} --device gpu", "--device gpu"),
        ("test {drnet}/final.pth --device cuda:99", "--device cuda:99"),
        ("train learned-nms --data {scenes} --detector nothing", "no such model in mmdet's zoo"),
        ("test missing.pth", "missing.pth: no such checkpoint"),
        ("test {scenes}/val.json", "not a checkpoint"),
        ("test {drnet}/final.pth --split test", "has no split 'test'"),
        ("test {drnet}/final.pth --data boxes_only", "images are missing"),
        ("test {drnet}/detector/final.pth --task predcls", "predicts no relations"),
        ("test {drnet}/final.pth --show-dir {scenes}/images", "would replace the data's own images"),
        ("test {drnet}/final.pth --import nothing", "--import nothing"),
        ("predict missing.jpg --model {drnet}/final.pth --out out", "missing.jpg: no such image"),
        ("predict {scenes}/images --model {drnet}/final.pth --out out --device gpu", "--device gpu"),
        ("inspect .", "holds no COCO json"),
    ],
)
def test_mistakes_get_one_clear_line(drnet, scenes, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "boxes_only").mkdir()
    content = json.loads((scenes / "train.json").read_text()) | dict(rel_annotations=[])
    (tmp_path / "boxes_only" / "train.json").write_text(json.dumps(content))
    with pytest.raises(SystemExit) as stop:
        main(command.format(scenes=scenes, drnet=drnet).split())
    assert message in stop.value.code and "\n" not in stop.value.code
