import pytest
import torch

from mmrel.datasets import loading
from mmrel.datasets.scene_dataset import SceneDataset

LOAD = [dict(type="LoadImageFromFile"), dict(type="LoadAnnotations", with_bbox=True)]
RESIZE = dict(type="Resize", scale=(64, 64), keep_ratio=True)
FLIP = dict(type="RandomFlip", prob=1.0)
PACK = dict(type="PackDetInputs")


@pytest.fixture
def decoded(monkeypatch):
    paths, read_image = [], loading.read_image
    monkeypatch.setattr(loading, "read_image", lambda path: paths.append(path) or read_image(path))
    return paths


def test_a_kept_image_gives_what_a_loaded_one_does(scenes, decoded):
    settings = dict(data_root=str(scenes), pipeline=[*LOAD, RESIZE, FLIP, PACK])
    expected = SceneDataset(**settings)[1]
    keeping = SceneDataset(**settings, keep_gb=1)
    for _ in range(3):
        packed = keeping[1]
        assert torch.equal(packed["inputs"], expected["inputs"])
        assert torch.equal(*(one["data_samples"].gt_instances.bboxes.tensor for one in (packed, expected)))
    assert len(decoded) == 2


@pytest.mark.parametrize(
    ("steps", "keep_gb", "times"), [([RESIZE], 1, 2), ([RESIZE], 1e-9, 3), ([RESIZE], 0, 4), ([FLIP, RESIZE], 1, 4)]
)
def test_only_what_is_resized_before_any_chance_is_kept_and_only_while_it_fits(scenes, decoded, steps, keep_gb, times):
    dataset = SceneDataset(data_root=str(scenes), pipeline=[*LOAD, *steps, PACK], keep_gb=keep_gb)
    for number in (0, 1, 0, 1):
        dataset[number]
    assert len(decoded) == times
