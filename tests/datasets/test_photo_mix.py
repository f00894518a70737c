import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mmrel.datasets.photo_mix import mix
from mmrel.datasets.photo_vocabulary import LAYOUT_PREDICATES
from mmrel.engine.configs import load_config
from mmrel.formats.annotations import Annotations, Scene

COCO, ACTIONS = ["person", "horse", "cow", "sheep", "zebra", "chair"], ["ride", "carry"]
RIDER = [[40, 10, 60, 50], [20, 30, 80, 70]]


def vcoco(size, boxes, labels):
    return Annotations("", [Scene.of("a.jpg", size, boxes, labels, [(0, 0, 1)])], COCO, ACTIONS)


def vrd(*relations):
    scenes = [Scene.of("b.jpg", (99, 99), [*RIDER, [0, 0, 99, 9]], [0, 1, 2], rows) for rows in relations]
    return Annotations("", scenes, ["person", "horse", "sky"], ["ride", "carry", "over", "taller than"])


def test_an_action_gets_the_idle_boxes_of_a_whole_scene_at_its_own_place_and_size():
    whole = vcoco((99, 99), [*RIDER, [0, 0, 10, 20], [41, 10, 60, 50]], [0, 1, 5, 0])
    actors = vcoco((300, 300), 2 * np.array(RIDER) + 50, [0, 1])
    scene = mix(whole, actors, vrd()).scenes[-1]
    assert scene.labels.tolist() == [0, 1, 5]  # Not the person who would lie on the rider.
    assert scene.boxes[2].tolist() == [50, 50, 70, 90] and scene.relations.tolist() == [[0, 0, 1]]


@given(seed=st.integers(0, 20))
def test_vrd_comes_whole_and_with_coco_classes_and_keeps_only_actions_that_vcoco_has(seed):
    riding = vcoco((99, 99), RIDER, [0, 1])
    mixed = mix(riding, riding, vrd([(0, 0, 1), (1, 1, 0), (2, 2, 0)], [(0, 3, 1)]), seed)
    *others, whole, as_coco = (scene.triplet_names(mixed.classes, mixed.predicates) for scene in mixed.scenes)
    assert all(names == [("person", "ride", "horse")] for names in others)
    assert whole == [("person", "ride", "horse"), ("person", "on", "horse"), ("sky", "above", "person")]
    animal = as_coco[0][2]
    assert animal in COCO[1:5] and as_coco == (whole[:2] if animal == "horse" else [("person", "on", animal)])


def test_the_config_and_the_data_agree_on_what_is_layout():
    assert load_config("drnet-photos_boxes").model.relation_head.layout_predicates == list(LAYOUT_PREDICATES)
