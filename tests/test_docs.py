"""Runs every Python block of the README and the docs, so a new one is tested as soon as it is written.

A block of nothing but assignments is a study if it sets `rows`, and else a config or a part of one.
Any other block is a program.
"""

import ast
import re
import shutil
from dataclasses import dataclass

import pytest
import torch

from mmrel.apis import train
from mmrel.compat.config_tree import nested_dicts
from mmrel.datasets.generated import write_scenes
from mmrel.engine.configs import load_config
from mmrel.engine.studies.study import load_study
from tests.helpers import ROOT, TINY, random_boxes
from tests.squares import write_squares

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("configs/*/README.md"))]
DOWNLOADS = re.compile(r"hf://|SceneGraphs\(\)")  # The default model's detector comes from Hugging Face.
NOT_INSTALLED = re.compile(r"YOLO\(")
ABOUT_RELATIONS = re.compile("relation_head|pair_filter|pairing|mirrored")
BRIEFLY = {
    "train_cfg.max_epochs": 1,
    "train_dataloader.num_workers": 0,
    "train_dataloader.persistent_workers": False,
    "val_dataloader.num_workers": 0,
    "val_dataloader.persistent_workers": False,
    "default_hooks.checkpoint.interval": -1,
    "keep_if_worse": True,
}


@dataclass
class Snippet:
    place: str
    code: str

    @property
    def statements(self):
        return ast.parse(self.code).body

    @property
    def assigned(self):
        return {ast.unparse(line.targets[0]) for line in self.statements if isinstance(line, ast.Assign)}

    @property
    def kind(self):
        if not all(isinstance(line, ast.Assign) for line in self.statements):
            return "program"
        return "study" if "rows" in self.assigned else "config"


def snippets(kind):
    found = []
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for block in re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
            line = text.count("\n", 0, block.start()) + 1
            snippet = Snippet(f"{page.relative_to(ROOT)}:{line}", block[1])
            marks = [pytest.mark.slow] if DOWNLOADS.search(snippet.code) else []
            marks.append(pytest.mark.skipif(bool(NOT_INSTALLED.search(snippet.code)), reason="needs Ultralytics"))
            if snippet.kind == kind:
                found.append(pytest.param(snippet, id=snippet.place, marks=marks))
    assert found, f"No {kind} was found in the docs."
    return found


@pytest.fixture(scope="module")
def readers_folder(scenes, tmp_path_factory):
    """What the docs' programs expect to find: a photo, a video, the examples, and a model with all parts in run/."""
    folder = tmp_path_factory.mktemp("reader")
    shutil.copytree(ROOT / "examples", folder / "examples")
    shutil.copyfile(ROOT / "examples" / "coffee.jpg", folder / "photo.jpg")
    write_squares(folder / "clip.mp4", [0, 0.1])
    all_parts = {"model.post_processor": dict(type="LearnedNMS"), "stages.post_processor": {}}
    train("drnet_r18_small", scenes, folder / "run", options=TINY | BRIEFLY | all_parts)
    return folder


@pytest.mark.parametrize("snippet", snippets("program"))
def test_a_program_runs(snippet, readers_folder, monkeypatch):
    monkeypatch.chdir(readers_folder)
    detections = dict(boxes=random_boxes(6), scores=torch.rand(6), labels=torch.randint(3, (6,)))
    exec(compile(snippet.code, snippet.place, "exec"), detections)


@pytest.mark.parametrize("snippet", snippets("study"))
def test_a_studys_rows_load(snippet, tmp_path):
    (tmp_path / "study.py").write_text(snippet.code, encoding="utf-8")
    rows = load_study(tmp_path / "study.py").rows.values()
    assert any(row.config for row in rows)
    for row in rows:
        assert row.config is None or load_config(row.config).model


def shrink(cfg):
    """Makes a ResNet and its FPN tiny, with no weights to fetch, and the images small."""
    backbone = cfg.model.get("backbone", {})
    if backbone.get("type") == "ResNet":
        backbone.update(depth=18, base_channels=8, stem_channels=8, init_cfg=None)
    for part in nested_dicts(cfg.model):
        if part.get("type") == "FPN":
            part["in_channels"] = [8 * 2**stage for stage in backbone["out_indices"]]
        if "fc_out_channels" in part:
            part["fc_out_channels"] = 32
        if "nms_pre" in part:
            part["max_per_img"] = 20
    cfg.image_scale = (96, 96)


def scenes_for(cfg, folder):
    """Generated scenes, whose classes and predicates take the names that the config's `mirrored` speaks of."""
    write_scenes(folder, num_train=4, num_val=2)
    pairs = cfg.get("mirrored", {}).get("horizontal", {}).items()
    for file in folder.glob("*.json"):
        text = file.read_text(encoding="utf-8")
        for old_names, new_names in zip([("disc", "square"), ("left of", "right of"), ("overlaps",)], pairs):
            for old, new in zip(old_names, new_names):
                text = text.replace(f'"{old}"', f'"{new}"')
        file.write_text(text, encoding="utf-8")
    return folder


@pytest.mark.parametrize("snippet", snippets("config"))
def test_a_config_trains(snippet, tmp_path):
    code = snippet.code
    if "_base_" not in snippet.assigned:
        base = "drnet_r18_small" if ABOUT_RELATIONS.search(code) else "relation-rcnn_r18_small"
        code = f'_base_ = "mmrel::{base}"\n{code}'
    (tmp_path / "snippet.py").write_text(code, encoding="utf-8")
    cfg = load_config(tmp_path / "snippet.py")
    shrink(cfg)
    cfg.dump(tmp_path / "tiny.py")

    final = train(tmp_path / "tiny.py", scenes_for(cfg, tmp_path / "data"), tmp_path / "run", options=BRIEFLY)
    trained = {name.split(".")[0] for name in torch.load(final)["state_dict"]}
    assert trained >= {part for part in ("backbone", "post_processor", "relation_head") if cfg.model.get(part)}
