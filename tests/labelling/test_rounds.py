"""Rounds of label, train and suggest, with real models."""

import gc
import shutil
import time

import numpy as np
import pytest

from mmrel.apis import train
from mmrel.datasets.generated import write_scenes
from mmrel.formats.folder import DataFolder
from mmrel.labelling.suggestions import Suggester
from tests.labelling.browsing import drag, go_to, open_page, press, rows, saved
from tests.labelling.helpers import trained_on


def loaded(model):
    """Before 3.11.8, Python's `ast.parse` fails if a finaliser or another thread parses too, as Playwright's may."""
    gc.collect()
    suggester = Suggester(model)
    while suggester.is_loading:
        time.sleep(0.02)
    return suggester


def wait_for_model(page):
    page.wait_for_function("() => !guesser || !guesser.status", timeout=120_000)


def label_as_annotated(page, scene, classes, predicates):
    """Draws the boxes, settles each suggestion, and adds what is missing. Returns the accepted and the rejected."""
    titles = scene.box_names(classes)
    missing = {f"{titles[s]} {predicates[p]} {titles[o]}": (s, p, o) for s, p, o in scene.relations.tolist()}
    for corners, label in zip(scene.boxes.tolist(), scene.labels):
        page.keyboard.down("Control")  # Draws also where a name lies.
        drag(page, corners[:2], corners[2:])
        page.keyboard.up("Control")
        page.keyboard.insert_text(classes[label])
        press(page, "Shift+Enter")
    wait_for_model(page)

    suggested = rows(page, "suggestions")
    accepted, rejected = [one for one in suggested if one in missing], [one for one in suggested if one not in missing]
    press(page, "ArrowDown", *("a" if missing.pop(one, None) else "Delete" for one in suggested))
    for s, p, o in missing.values():
        press(page, "Escape", "r")
        for text in (titles[s], titles[o], predicates[p]):
            page.keyboard.insert_text(text)
            press(page, "Shift+Enter")
    return accepted, rejected


def open_with(context, serve, photos, model, settled):
    """The page, once it is known that the model suggests nothing again that was labelled or rejected."""
    page = open_page(context, serve(photos, model and loaded(model)))
    for name, (_, rejected) in settled.items():
        go_to(page, name)
        wait_for_model(page)
        assert not set(rows(page, "suggestions")) & {*rejected, *rows(page, "triplets")}
    return page


def three_rounds(context, serve, tmp_path, truth, photos_a_round, options):
    """Returns [3, 2]: how many suggestions each round accepted and rejected."""
    photos, model, settled = tmp_path / "photos", None, {}
    for number in range(3):
        day = f"day{2 - number}"  # New photos sort before the old ones.
        (photos / day).mkdir(parents=True)
        added = {f"{day}/{one.path.name}": one for one in truth.scenes[number * photos_a_round :][:photos_a_round]}
        for name, scene in added.items():
            shutil.copy(scene.path, photos / name)

        page = open_with(context, serve, photos, model, settled)
        assert page.text_content("#progress") == f"{len(settled)} of {len(settled) + len(added)} done"
        for name, scene in added.items():
            go_to(page, name)
            settled[name] = label_as_annotated(page, scene, truth.classes, truth.predicates)
            press(page, "d")

        labelled = trained_on(saved(page, photos))
        assert list(labelled) == list(settled)
        for scene, (boxes, triplets) in zip(truth.scenes, labelled.values()):
            assert np.array([corners for _, corners in boxes]) == pytest.approx(scene.boxes, abs=1.5)
            assert sorted(triplets) == sorted(scene.triplet_names(truth.classes, truth.predicates))
        page.close()
        model = train("drnet_boxes", photos, tmp_path / f"run{number}", options=options)

    open_with(context, serve, photos, model, settled)
    counts = np.array([[len(accepted), len(rejected)] for accepted, rejected in settled.values()])
    return counts.reshape(3, -1, 2).sum(1)


def test_three_rounds_on_generated_scenes(context, serve, tmp_path):
    write_scenes(tmp_path / "truth", num_train=30, num_val=1)
    truth = DataFolder(tmp_path / "truth").split("train")
    truth.scenes = [scene for scene in truth.scenes if len(scene.boxes) == 3 and len(scene.relations)]
    overconfident = {"train_cfg.max_epochs": 2, "optim_wrapper.optimizer.lr": 0.01, "param_scheduler": None}
    overconfident["train_dataloader.sampler.at_least"] = 0
    counts = three_rounds(context, serve, tmp_path, truth, photos_a_round=1, options=overconfident)
    assert counts[1, 1], "the second round must reject something for the later models to respect"


@pytest.mark.slow
def test_three_rounds_on_hand_drawn_diagrams(context, serve, tmp_path, real_data):
    truth = DataFolder(real_data / "hdbpmn").split("train")
    truth.scenes = [scene for scene in truth.scenes if len(scene.boxes) <= 14]
    # Shorter than the default schedule, whose first model leaves nothing to reject on these few diagrams.
    options = {"stages.relation_head.train_cfg.max_epochs": 50, "train_dataloader.sampler.at_least": 0}
    counts = three_rounds(context, serve, tmp_path, truth, photos_a_round=4, options=options)
    print("Accepted and rejected in each round:", counts.tolist())
    assert counts[1:, 0].all() and counts[1, 1], "both models must help, and the first must leave a rejection"


def test_a_detector_suggests_boxes_and_a_bad_checkpoint_is_named(context, serve, folder, drnet, scenes, tmp_path):
    photos = shutil.copytree(scenes / "images", tmp_path / "bare")
    page = open_page(context, serve(photos, loaded(drnet / "final.pth")))
    page.fill("#threshold", "0.05")
    page.locator("#threshold").blur()
    wait_for_model(page)
    suggested = page.locator("#suggestions li:not(:has(b))").count()
    press(page, "Shift+A", "d")
    ((boxes, _),) = trained_on(saved(page, photos)).values()
    assert len(boxes) == suggested > 0

    page = open_page(context, serve(folder, Suggester(folder / "a.jpg")))
    page.wait_for_selector("#model-status:has-text('No suggestions'):has-text('a.jpg')")
