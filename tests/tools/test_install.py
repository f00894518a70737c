import json
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.helpers import ROOT, TINY, as_arguments


def run(*command, **options):
    return subprocess.run(
        [str(part) for part in command], check=True, stdout=subprocess.PIPE, text=True, **options
    ).stdout


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_installed_mmrel_trains_outside_the_checkout(scenes, tmp_path, source):
    copy = tmp_path / "copy"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "work_dirs", "build", "*.egg-info", "__pycache__"))
    if source == "wheel":  # By way of the source distribution, so that it is tested too.
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, copy)
        (target,) = tmp_path.glob("*.whl")
    else:
        identity = "-c", "user.name=test", "-c", "user.email=test@example.com"
        for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Copy"]):
            run("git", *command, cwd=copy)
        target = f"git+{copy.as_uri()}"

    # A new environment that borrows this one's libraries, but not its start-up hooks and so not its mmrel.
    venv.create(tmp_path / "env", symlinks=True)  # A copy of conda's Python would not find its libraries.
    python = tmp_path / "env" / "bin" / "python"
    packages = Path(run(python, "-c", "import site; print(site.getsitepackages()[0])").strip())
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    run(python, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation", "--ignore-installed", target)
    shutil.rmtree(copy)

    (tmp_path / "mine.py").write_text('_base_ = "mmrel::small/faster-rcnn_r18_small.py"\n')
    config = "faster-rcnn_r18_small" if source == "wheel" else "mine.py"
    run(
        python.with_name("mmrel"),
        "train",
        config,
        "--data",
        scenes,
        "--work-dir",
        "out",
        *as_arguments(TINY),
        cwd=tmp_path,
    )
    assert "coco/bbox_mAP" in json.loads((tmp_path / "out" / "metrics.json").read_text())
    if source == "wheel":
        boxes = "--boxes", scenes / "val.json"  # This needs the shipped model and the report's page.
        run(python.with_name("mmrel"), "predict", scenes / "images/val_0000.png", *boxes, "--out", "seen", cwd=tmp_path)
        assert "class Graph {" in (tmp_path / "seen" / "index.html").read_text(encoding="utf-8")
        mmdet_first = (
            "from mmdet.apis import init_detector; init_detector('mine.py', device='cpu'); import mmrel; print(mmrel)"
        )
        assert str(packages) in run(python, "-c", mmdet_first, cwd=tmp_path)
