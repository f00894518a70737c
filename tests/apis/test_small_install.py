"""An environment with only the packages that docs/deploying.md lists, linked from this one."""

import json
import os
import shlex
import subprocess
import sysconfig
import venv
from importlib.metadata import distribution

import pytest
from packaging.requirements import Requirement

from tests.helpers import ROOT

SCENE = ROOT / "tests" / "released" / "scene.png"


def documented(first_package):
    lines = (ROOT / "docs" / "deploying.md").read_text(encoding="utf-8").splitlines()
    (line,) = [line for line in lines if line.startswith(f"pip install {first_package} ")]
    return shlex.split(line, comments=True)[2:]


def link_with_dependencies(requirement, site_packages, linked):
    requirement = Requirement(requirement)
    if requirement.name in linked or (requirement.marker and not requirement.marker.evaluate(dict(extra=""))):
        return
    linked.add(requirement.name)
    package = distribution(requirement.name)
    for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
        if not (site_packages / name).exists():
            (site_packages / name).symlink_to(package.locate_file(name))
    for dependency in package.requires or ():
        link_with_dependencies(dependency, site_packages, linked)


def small_python(folder, requirements):
    """Calling the result runs that environment's Python."""
    venv.create(folder / "env", symlinks=True)
    site_packages = folder / sysconfig.get_path("purelib", vars=dict(base="env"))
    (site_packages / "mmrel").symlink_to(ROOT / "mmrel")
    linked = set()
    for requirement in requirements:
        link_with_dependencies(requirement, site_packages, linked)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*arguments):
        command = [folder / "env" / "bin" / "python", *arguments]
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)

    assert "No module named 'torch'" in run("-c", "import torch").stderr
    return run


def test_it_predicts_on_photos_and_says_what_else_needs(exported_drnet, tmp_path):
    python, (model, _) = small_python(tmp_path, documented("onnxruntime")), exported_drnet
    done = python("-m", "mmrel", "predict", SCENE, "--model", model, "--out", "out", "--score-thr", "0")
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "out" / "predictions.json").read_text())["rel_annotations"]
    assert (tmp_path / "out" / "index.html").exists() and list((tmp_path / "out" / "pictures").iterdir())

    assert python(ROOT / "examples" / "onnx_photo.py", model, SCENE).returncode == 0
    refused = python("-m", "mmrel", "export", "default", "exported")
    assert "needs the package" in refused.stderr and "Traceback" not in refused.stderr


@pytest.mark.slow
def test_it_predicts_on_videos(exported_drnet, tmp_path):
    import cv2

    frame = cv2.imread(str(SCENE))
    video = cv2.VideoWriter(str(tmp_path / "clip.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 5, frame.shape[1::-1])
    for _ in range(4):
        video.write(frame)
    video.release()

    python = small_python(tmp_path, documented("onnxruntime") + documented("av"))
    done = python("-m", "mmrel", "predict", "clip.mp4", "--model", exported_drnet[0], "--out", "out")
    assert done.returncode == 0, done.stderr
    assert len((tmp_path / "out" / "videos" / "clip.jsonl").read_text().splitlines()) == 4
