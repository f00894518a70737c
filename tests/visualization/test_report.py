"""index.html, in Chromium."""

import json
import os
import shutil

import numpy as np
import pytest

from mmrel.apis import train
from mmrel.cli.main import main
from mmrel.errors import MMRelError
from mmrel.formats.annotations import Scene
from mmrel.formats.folder import open_folder
from mmrel.visualization.report import claim_folder, report_entry, write_preview, write_report

HOSTILE = "</script><img src=x onerror=\"document.title='ran'\"> /* page.js */"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("neither chromium nor google-chrome is installed")
    with playwright.sync_playwright() as driver:
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        yield driver.chromium.launch(executable_path=program, args=QUIET, chromium_sandbox=not is_root)


@pytest.fixture
def page(browser):
    with browser.new_context(offline=True) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", errors.append)
        yield page
        assert not errors


def opened(page, folder, count=2):
    boxes = [[10, 10, 60, 90], [40, 60, 150, 150], [100, 10, 150, 40]]
    first = Scene.of("val_0000.png", (160, 160), boxes, [0, 1, 2], [(0, 0, 1), (2, 1, 1)], relation_scores=[0.9, 0.4])
    others = [Scene.of("val_0001.png", (160, 160), boxes[:2], [0, 0], [(0, 1, 1)])] * (count - 1)
    write_preview(folder, 0, np.zeros((160, 160, 3), np.uint8))
    write_report(folder, map(report_entry, [first, *others]), ["person", "horse", HOSTILE], ["ride", "above"])
    page.goto((folder / "index.html").as_uri())
    return page


def triplets(page):
    return page.locator("#triplets .words").all_text_contents()


def test_pointing_lights_boxes_and_the_controls_narrow_the_triplets(page, tmp_path):
    assert triplets(opened(page, tmp_path)) == ["person ride horse", f"{HOSTILE} above horse"]
    assert page.title() == "Scene graphs" and not page.locator("img").count()
    page.hover("#triplets li >> nth=0")
    assert sorted(page.locator("#picture .name.lit").all_text_contents()) == ["horse", "person"]
    page.hover("#graph .node:has-text('person')")
    assert page.locator("#picture .name.lit").all_text_contents() == ["person"]
    page.select_option("#predicate-filter", "ride")
    assert (triplets(page), page.text_content("#position")) == (["person ride horse"], "1 of 1")
    page.select_option("#predicate-filter", "")
    page.select_option("#class-filter", label=HOSTILE)
    assert len(triplets(page)) == 1 and "above" in triplets(page)[0]
    page.select_option("#class-filter", "")
    page.fill("#threshold", "0.5")
    assert triplets(page) == ["person ride horse"]


def test_corrections_survive_a_reload_and_train_a_model(page, scenes, tmp_path):
    opened(page, tmp_path).click("#triplets .delete >> nth=1")
    page.click("#triplets .change")
    page.fill("#predicate", "feeds")
    page.click("#submit")
    for name in ("horse", "person"):
        page.click(f"#picture .name:has-text('{name}') text")
    page.keyboard.type("trägt\n")
    page.click("#triplets .delete >> nth=0")
    page.click("#undo")
    page.reload()
    assert triplets(page) == ["horse trägt person", "person feeds horse"]

    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as((photos := shutil.copytree(scenes / "images", tmp_path / "photos")) / "train.json")
    saved = open_folder(photos).split("train")
    assert saved.triplet_counts() == dict.fromkeys(
        [("horse", "trägt", "person"), ("person", "feeds", "horse"), ("person", "above", "person")], 1
    )
    assert saved.scenes[0].boxes[1].tolist() == [40, 60, 150, 150] and not saved.problems
    assert train("drnet_boxes", photos, tmp_path / "run", options={"train_cfg.max_epochs": 1}).is_file()


def test_only_the_current_one_of_many_images_is_in_the_document(page, tmp_path):
    opened(page, tmp_path, count=1000).click("#previous")
    assert page.text_content("#position") == "1000 of 1000" and page.locator("svg image").count() == 1


def test_after_a_test_hits_and_misses_add_up_to_the_metrics(page, drnet, scenes, tmp_path, capsys):
    threshold = ["--cfg-options", "test_evaluator.score_thr=0.05"]
    main(["test", str(drnet / "final.pth"), "--task", "predcls", "--json", "--out", str(tmp_path), *threshold])
    metrics = json.loads(capsys.readouterr().out)
    page.goto((tmp_path / "index.html").as_uri())
    page.fill("#threshold", "1")
    annotated = [len(scene.relations) for scene in open_folder(scenes).split("val").scenes]
    assert page.locator("#triplets .miss").count() == annotated[0]
    page.fill("#threshold", "0.05")
    assert page.locator("#triplets .miss, #triplets .hit").count() == annotated[0]
    hits, misses, wrong = (
        sum(map(int, page.locator(f"#recall td:nth-child({n})").all_text_contents())) for n in (2, 3, 4)
    )
    assert hits + misses == sum(annotated)
    assert (hits / (hits + misses), hits / max(hits + wrong, 1)) == pytest.approx(
        (metrics["recall"], metrics["precision"])
    )


def test_someone_elses_page_is_not_overwritten(tmp_path):
    claim_folder(tmp_path), claim_folder(tmp_path)
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(MMRelError, match="not from mmrel"):
        claim_folder(tmp_path)
