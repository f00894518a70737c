import itertools
import json
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.vrd_rules import answered
from mmrel.apis import predict, test
from mmrel.cli.main import main
from mmrel.engine.checkpoints.files import open_checkpoint
from mmrel.errors import MMRelError
from mmrel.evaluation.files import evaluate
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.coco import write_coco
from mmrel.formats.folder import open_folder

BOXES = [[0, 0, 9, 9], [20, 0, 29, 9]]


def written(path, relations_by_image, classes="ab", predicates="pq"):
    """Boxes are an "a" and a "b". A relation is subject, predicate's name, object and score."""
    scenes = [
        Scene.of(
            name,
            (50, 50),
            BOXES,
            [classes.index(label) for label in "ab"],
            [(s, predicates.index(p), o) for s, p, o, _ in rows],
            relation_scores=[row[3] for row in rows],
        )
        for name, rows in relations_by_image.items()
    ]
    write_coco(Annotations("", scenes, list(classes), list(predicates)), path, with_scores=True)
    return path


def test_images_pair_by_name_labels_by_name_and_a_missing_image_is_all_misses(tmp_path, capsys):
    truth = {"x/1.jpg": [(0, "p", 1, 1), (1, "q", 0, 1)], "y/1.jpg": [(0, "p", 1, 1)], "2.jpg": [(0, "p", 1, 1)]}
    guesses = {r"C:\y\1.jpg": [(1, "p", 0, 0.8), (0, "p", 1, 0.7)], "x/1.jpg": [(0, "p", 1, 0.9), (1, "q", 0, 0.2)]}
    gt, pred = written(tmp_path / "gt.json", truth), written(tmp_path / "pred.json", guesses, "cba", "qp")
    train = written(tmp_path / "train.json", {"3.jpg": [(0, "p", 1, 1)]})
    main(["evaluate", "--gt", str(gt), "--pred", str(pred), "--train", str(train), "--protocol", "vrd", "--json"])
    output = capsys.readouterr()
    expected = {"R@50": 3 / 4, "mR@50": 5 / 6, "zR@50": 1, "precision": 2 / 3, "predicate/p/AP": (1 + 2 / 3) / 3}
    results = json.loads(output.out)
    assert {key: results[key] for key in expected} == pytest.approx(expected)
    assert (results["task"], results["k"]) == ("relationship", None) and "lacks 1 of the annotated images" in output.err


@pytest.mark.parametrize("name, cause", [("9.jpg", "no image with a file name"), ("1.jpg", "does not name one")])
def test_images_that_do_not_pair_up_are_named(tmp_path, name, cause):
    gt = written(tmp_path / "gt.json", {"x/1.jpg": [], "y/1.jpg": []})
    with pytest.raises(MMRelError, match=cause):
        evaluate(gt, written(tmp_path / "pred.json", {name: []}))


def test_a_namesake_in_another_folder_is_not_scored_and_a_similar_name_is_noted(tmp_path):
    rows = [(0, "p", 1, 1)]
    gt = written(tmp_path / "gt.json", {"cam1/1.jpg": rows, "cam1/2.jpg": rows})
    results, notes = evaluate(gt, written(tmp_path / "pred.json", {"cam2/1.jpg": rows, "cam1/2.JPG": rows}))
    assert results["R@50"] == 0.5 and "such as cam1/2.JPG with cam1/2.jpg" in notes[0]


def test_the_graph_constraint_gets_100_pairs_though_the_head_cuts_its_list(tmp_path):
    """Each of 110 pairs has all 70 predicates, so that R@100 counts the pairs that are returned."""
    predicates = open_checkpoint("default").predicates
    corners = np.random.default_rng(0).uniform(0, 900, (11, 2))
    relations = [(s, p, o) for s, o in itertools.permutations(range(11), 2) for p in range(len(predicates))]
    scene = Scene.of("a.jpg", (999, 999), np.hstack([corners, corners + 60]), [0] * 11, relations)
    write_coco(Annotations("", [scene], ["person"], list(predicates)), tmp_path / "test.json")
    level = {"model.relation_head.rare_boost": 1.5}  # With many likely predicates, a few pairs fill the list.
    assert test("default", tmp_path, task="predcls", options=level)["R@100"] == pytest.approx(100 / len(relations))


def test_a_models_file_scores_as_the_model_does(drnet, scenes, tmp_path):
    images = [scene.path for scene in open_folder(scenes).split("val").scenes]
    predict(images, tmp_path, drnet / "final.pth", boxes=scenes / "val.json", score_thr=0)
    from_file, _ = evaluate(scenes, tmp_path / "predictions.json", task="predcls", k=1, train=scenes)
    from_model = test(drnet / "final.pth", task="predcls", k=1, options={"test_evaluator.classwise": True})
    assert from_file | dict(split="val") == pytest.approx(from_model) and from_file["R@50"] > 0


@pytest.mark.parametrize(
    "per_row, k, least, expected",
    [
        (True, 1, 0, (52.24, 52.24)),
        (False, 1, 0, (50.86, 50.86)),
        (False, 70, 0, (85.21, 92.90)),
        (True, 70, 0.05, (79.71, 81.00)),
    ],
)
def test_counting_on_vrd_gives_the_reference_figures(real_data, tmp_path, per_row, k, least, expected):
    train, truth = map(open_folder(real_data / "vrd").as_written, ("train", "test"))
    counts, scenes = np.zeros((100, 100, 70)), []
    for scene in train.scenes:
        subjects, predicates, objects = scene.relations.T
        np.add.at(counts, (scene.labels[subjects], scene.labels[objects], predicates), 1)
    table = (counts + counts.sum((0, 1)) / counts.sum()) / (counts.sum(2, keepdims=True) + 1)
    for scene in truth.scenes:
        subjects, _, objects = scene.relations.T
        scenes.append(answered(scene, table[scene.labels[subjects], scene.labels[objects]], per_row, k, least))
    write_coco(replace(truth, scenes=scenes), tmp_path / "pred.json", with_scores=True)
    results, _ = evaluate(real_data / "vrd" / "annotations_test.json", tmp_path / "pred.json", task="predicate")
    assert (100 * results["R@50"], 100 * results["R@100"]) == pytest.approx(expected, abs=0.1)
    seen, names = train.triplet_counts(), (truth.classes, truth.predicates)
    assert sum(name not in seen for scene in truth.scenes for name in scene.triplet_names(*names)) == 1169
