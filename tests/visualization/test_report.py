"""index.html, in Chromium."""

import itertools
import json

import numpy as np
import pytest

from mmrel.cli.main import main
from mmrel.evaluation.protocols import TASKS
from mmrel.formats.annotations import Scene
from mmrel.formats.folder import open_folder
from mmrel.visualization.report import judged_entry, report_entry, write_preview, write_report
from tests.chromium import HOSTILE

BOXES = np.array([[10, 10, 60, 90], [40, 60, 150, 150], [100, 10, 150, 40]])
CLASSES, PREDICATES = ["person", "horse", "hat"], ["ride", "above", "wear", "never occurs"]


@pytest.fixture
def page(context):
    context.set_offline(True)
    return context.new_page()


def opened(page, folder, count=2):
    first = Scene.of("val_0000.png", (160, 160), BOXES, [0, 1, 2], [(0, 0, 1), (2, 1, 1)], relation_scores=[0.9, 0.4])
    others = [Scene.of("val_0001.png", (160, 160), BOXES[:2], [0, 0], [(0, 1, 1)])] * (count - 1)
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


def opened_test(page, folder, pairs, task="sgdet"):
    """`pairs` has each image's truth and prediction."""
    entries = [judged_entry(truth, predicted, TASKS[task], None) | dict(preview=None) for truth, predicted in pairs]
    write_report(folder, entries, CLASSES, PREDICATES, {"R@50": 0.5})
    page.goto((folder / "index.html").as_uri())


def scene(relations, boxes=BOXES, labels=(0, 1, 2), name="a.jpg", size=(160, 160)):
    return Scene.of(name, size, boxes, labels, relations)


def grid(count, columns):
    return np.array([[40 * (i % columns), 40 * (i // columns)] * 2 for i in range(count)]) + np.array([0, 0, 30, 30])


@pytest.mark.parametrize(
    ("task", "shift", "labels", "hat"),
    [("predcls", 0, [2, 1, 0], "hat"), ("sgdet", 3, [2, 1, 0], "hat"), ("sgcls", 0, [1, 1, 0], "hat (as horse)")],
)
def test_a_box_with_a_hit_and_a_miss_is_one_node_that_lights_both(page, tmp_path, task, shift, labels, hat):
    predicted = scene([(2, 0, 1), (0, 1, 1)], BOXES[::-1] + shift, labels)
    opened_test(page, tmp_path, [(scene([(0, 0, 1), (0, 2, 2)]), predicted)], task)
    assert sorted(page.locator("#graph .node").all_text_contents()) == [hat, "horse", "person"]
    assert page.locator("#triplets .outcome").all_text_contents() == ["? miss", "✓ hit", "✗ false"]
    page.hover("#picture .name:has-text('person')")
    assert page.locator("#triplets .lit .words").all_text_contents() == [f"person wear {hat}", "person ride horse"]
    dashes = page.locator("#graph .shaft").evaluate_all("all => all.map(one => getComputedStyle(one).strokeDasharray)")
    assert len(set(dashes)) == 3


def test_a_test_opens_at_the_models_own_threshold(page, tmp_path):
    predicted = Scene.of("a.jpg", (160, 160), BOXES, (0, 1, 2), [(0, 0, 1), (0, 2, 2)], relation_scores=[0.04, 0.02])
    entry = judged_entry(scene([(0, 0, 1), (0, 2, 2)]), predicted, TASKS["sgdet"], None, threshold=0.03)
    write_report(tmp_path, [entry | dict(preview=None)], CLASSES, PREDICATES, {"F1": 0.67}, threshold=0.03)
    page.goto((tmp_path / "index.html").as_uri())
    assert page.locator("#triplets .outcome").all_text_contents() == ["? miss", "✓ hit"]


def test_a_detection_in_the_wrong_place_is_a_node_of_its_own(page, tmp_path):
    elsewhere = BOXES + np.array([[90, 0, 90, 0], [0, 0, 0, 0], [0, 0, 0, 0]])
    opened_test(page, tmp_path, [(scene([(0, 0, 1)]), scene([(0, 0, 1)], elsewhere))])
    assert triplets(page) == ["person 1 ride horse", "person 2 ride horse"]


def test_the_graph_has_every_triplet_or_says_that_it_left_out_false_ones(page, tmp_path):
    chain = [(i, 0, i + 1) for i in range(59)]
    wrong = [(a, 1, b) for a, b in itertools.permutations(range(25), 2)]
    truth, few, many = (scene(rows, grid(60, 10), [0] * 60, size=(400, 240)) for rows in (chain, chain[:40], wrong))
    opened_test(page, tmp_path, [(truth, few), (truth, many)], "predcls")
    assert [page.locator(f"#graph .edge.{kind}").count() for kind in ("hit", "miss")] == [40, 19]
    assert page.locator("#graph .node").count() == 60 and not page.text_content("#status")
    page.click("#next")
    assert page.locator("#graph .edge.miss").count() == 59
    assert page.text_content("#status").startswith(f"{59 + len(wrong) - 500} more triplets")


def test_images_are_filtered_and_sorted_by_outcome_and_predicates_by_recall(page, tmp_path):
    ride, above, wear = (0, 0, 1), (2, 1, 1), (0, 2, 2)
    rows = dict(right=([ride], [ride]), wrong=([wear], [wear, above]), missed=([ride, above], []))
    opened_test(page, tmp_path, [(scene(truth, name=name), scene(found)) for name, (truth, found) in rows.items()])

    def images():
        return [text.split()[-1] for text in page.locator("#image option").all_text_contents()]

    assert page.locator("#recall td:first-child").all_text_contents() == ["above", "ride", "wear"]
    assert page.locator("#recall td:last-child").all_text_contents() == ["0.0", "50.0", "100.0"]
    assert page.locator("#recall").bounding_box()["y"] < 200
    assert page.locator("#predicate-filter option").all_text_contents() == ["all", "above", "ride", "wear"]
    page.select_option("#order", "miss")
    assert images() == ["missed", "right", "wrong"] and len(triplets(page)) == 2
    page.select_option("#order", "false")
    assert images()[0] == "wrong"
    page.select_option("#outcome-filter", "false")
    assert (images(), triplets(page)) == (["wrong"], ["hat above horse"])
    page.click("#recall tr:has-text('wear')")
    assert not images() and not triplets(page) and "No image" in page.text_content("#status")


def test_names_never_cover_each_other_and_a_hidden_one_shows_when_pointed_at(page, tmp_path):
    crowd = scene([], grid(300, 20), [0] * 300, size=(800, 600))
    write_report(tmp_path, [report_entry(crowd) | dict(preview=None)], CLASSES, [])
    page.goto((tmp_path / "index.html").as_uri())
    page.wait_for_selector("#picture .name")
    # The page's resize observer draws everything anew in the first frame.
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    rects = page.locator("#picture .name:visible").evaluate_all(
        "all => all.map(one => one.firstChild.getBBox()).map(({x, y, width, height}) => [x, y, x + width, y + height])"
    )
    shared = (np.minimum(a, b)[2:] - np.maximum(a, b)[:2] for a, b in itertools.combinations(rects, 2))
    assert 10 < len(rects) < 300 and not any((sides > 0.01).all() for sides in shared)
    last = page.locator("#picture .name:has-text('person 300')")
    assert not last.is_visible()
    page.locator("#picture .box").evaluate_all("all => all.find(one => one.item.title == 'person 300').id = 'last'")
    page.hover("#last")
    assert last.is_visible()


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
