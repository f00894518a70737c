"""What the shipped weights say of boxes whose story is plain."""

import numpy as np
import pytest
from mmdet.datasets import CocoDataset
from PIL import Image

from mmrel.apis import SceneGraphs, export
from mmrel.engine.checkpoints.files import open_checkpoint
from mmrel.engine.checkpoints.vocabulary import match_names
from tests.apis.test_export import RELEASED, assert_matches_torch


@pytest.fixture(scope="module")
def triplets_of(tmp_path_factory):
    photo, graphs = tmp_path_factory.mktemp("photo") / "blank.png", SceneGraphs(default_detector=False)
    Image.new("RGB", (640, 480)).save(photo)

    def relate(*objects):
        names, boxes = zip(*objects)
        scene = graphs.relate(photo, np.array(boxes), names)
        return [(s, graphs.predicates[p], o) for s, p, o in scene.relations.tolist()]

    return relate


def test_it_knows_every_coco_class_and_vrds_names_for_them():
    classes, coco = open_checkpoint("default").classes, list(CocoDataset.METAINFO["classes"])
    assert classes[:80] == coco
    matched = [classes[label] for label in match_names(["ball", "football", "luggage", "sofa", "phone"], classes)]
    assert matched == ["sports ball", "sports ball", "suitcase", "couch", "cell phone"]


def test_the_frisbee_comes_before_cars_and_bystanders(triplets_of):
    background = [("car", [10, 200, 90, 240]), ("car", [95, 200, 170, 240]), ("person", [560, 190, 580, 250])]
    triplets = triplets_of(("person", [220, 100, 380, 440]), ("frisbee", [375, 60, 435, 100]), *background)
    assert triplets[0][::2] == (0, 1) and (0, "catch", 1) in triplets


def test_a_person_rides_one_horse(triplets_of):
    horses = [("horse", [140, 150, 520, 460]), ("horse", [200, 160, 580, 450])]
    triplets = triplets_of(("person", [270, 40, 390, 330]), *horses)
    assert "ride" in [predicate for _, predicate, _ in triplets]
    assert len({o for s, predicate, o in triplets if s == 0 and predicate in ("ride", "sit on", "on")}) == 1


def test_one_person_holds_a_phone(triplets_of):
    people = [("person", [left, 60, left + 240, 470]) for left in (120, 200, 280)]
    triplets = triplets_of(*people, ("cell phone", [300, 140, 330, 195]))
    assert len({s for s, predicate, _ in triplets if predicate in ("hold", "talk on")}) == 1


@pytest.mark.slow
def test_its_ranking_goes_into_onnx(tmp_path):
    detector = RELEASED / "drnet.pth"
    (file,) = export("default", tmp_path / "model.onnx", detector=detector)
    assert any(len(scene.relations) for scene in assert_matches_torch("default", file, detector=detector))
