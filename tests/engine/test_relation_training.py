"""Relation models that need no images, from the command line's side."""

import json
import shutil
import subprocess
import sys

import pytest

from mmrel.apis import ablate, predict, test, train
from mmrel.datasets.generated import write_scenes
from mmrel.errors import MMRelError
from tests.helpers import ROOT, as_arguments

SHORT = {"train_cfg.max_epochs": 1}
ENOUGH_TO_LEARN = {
    "train_cfg.max_epochs": 2,
    "train_dataloader.batch_size": 8,
    "model.pair_filter": None,
    "default_hooks.checkpoint.interval": -1,
}


@pytest.fixture(scope="module")
def many_scenes(tmp_path_factory):
    """Their classes say nothing of their predicates, so counting triplets does no better than chance."""
    folder = tmp_path_factory.mktemp("many_scenes")
    write_scenes(folder, num_train=160, num_val=20)
    return folder


def test_drnet_boxes_beats_counting_without_any_image(many_scenes, tmp_path):
    data = shutil.copytree(many_scenes, tmp_path / "data", ignore=shutil.ignore_patterns("*.png"))
    final = train("drnet_boxes", data, tmp_path / "run", options=ENOUGH_TO_LEARN)
    results = test(final, task="predicate", k=1)
    assert results["R@50"] > results["frequency/R@50"] + 0.2
    with pytest.raises(MMRelError, match="detects none"):
        test(final, task="sgcls")


def test_the_frequency_model_scores_as_the_baseline_beside_it(real_data, tmp_path):
    options = {"train_dataloader.batch_size": 500}
    results = test(train("frequency_boxes", real_data / "vrd", tmp_path, options=options), task="predicate", k=1)
    assert [100 * results[key] for key in ("R@50", "frequency/R@50")] == pytest.approx([50.86] * 2, abs=0.15)


def test_the_example_head_trains_scores_and_draws(many_scenes, tmp_path):
    def run(*arguments):
        command = [sys.executable, "-m", "mmrel", *arguments, "--import", "examples.my_head"]
        return subprocess.check_output(command, cwd=ROOT)

    config, final = "examples/my_head_config.py", tmp_path / "final.pth"
    run("train", config, "--data", many_scenes, "--work-dir", tmp_path, *as_arguments(ENOUGH_TO_LEARN))
    results = json.loads(run("test", final, "--task", "predicate", "--k", "1", "--json", "--out", tmp_path / "report"))
    assert results["R@50"] > results["frequency/R@50"] + 0.2
    assert len(list((tmp_path / "report" / "previews").iterdir())) == 20
    with pytest.raises(MMRelError, match=r"MyHead.*--import"):
        predict(many_scenes / "images" / "val_0000.png", tmp_path / "out", final, boxes=many_scenes / "val.json")


def test_a_study_of_units_varies_their_weights(scenes, tmp_path):
    table = ablate("drnet-units", scenes, tmp_path, seeds=[0], rows=["2 shared", "2 separate"], options=SHORT)
    (shared,), (separate,) = json.loads(table.with_suffix(".json").read_text()).values()
    assert separate["parameters"] - shared["parameters"] == 4 * 5 + 4 * 4 + 5 * 4
