import itertools

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmrel.formats.annotations import Scene
from mmrel.formats.scene_filter import SceneFilter
from mmrel.tracking.scene_tracker import SceneTracker

CLASSES, PREDICATES = ["person", "cup", "bowl"], ["hold", "next to"]
PERSON, CUP, BOWL = range(3)
HOLD, NEXT_TO = range(2)
BLANK = np.zeros((480, 640, 3), np.uint8)
TWO = [[100, 50, 200, 400], [190, 200, 230, 240]]


def found(boxes=TWO, labels=(PERSON, CUP), triplets=None, scores=None):
    triplets = triplets or {}
    return Scene.of(
        "", (640, 480), boxes, labels, list(triplets), scores=scores, relation_scores=list(triplets.values())
    )


def tracked(scenes, fps=25, frames=None, **choices):
    tracker = SceneTracker(SceneFilter.for_model(CLASSES, PREDICATES, 0.8, 0.3, **choices))
    frames = frames or itertools.repeat(BLANK)
    return [tracker(scene, bgr, number / fps) for number, (scene, bgr) in enumerate(zip(scenes, frames))]


def words(scene):
    names = scene.box_names(CLASSES)
    return [f"{names[subject]} {PREDICATES[p]} {names[target]}" for subject, p, target in scene.relations]


def texture(seed, width=640):
    coarse = np.random.default_rng(seed).integers(256, size=(24, width // 20, 3), dtype=np.uint8)
    return cv2.resize(coarse, (width, 480), interpolation=cv2.INTER_CUBIC)


@settings(max_examples=5)
@given(seed=st.integers(0, 999))
def test_people_who_pass_each_other_keep_their_numbers_in_any_order_of_rows(seed):
    random, scenes = np.random.default_rng(seed), []
    for step in range(40):
        near, far = [100 + 8 * step, 100, 180 + 8 * step, 400], [420 - 8 * step, 150, 480 - 8 * step, 370]
        boxes = [near] if 18 <= step <= 23 else random.permutation([near, far])
        scenes.append(found(boxes + random.normal(0, 2, (len(boxes), 4)), [PERSON] * len(boxes)))
    pairs = {(box[3] > 385, number) for one in tracked(scenes) for box, number in zip(one.boxes, one.track_ids)}
    assert len(pairs) == len({number for _, number in pairs}) == 2


def test_two_who_turn_back_where_they_meet_are_told_apart_by_their_colours():
    scenes, frames = [], []
    for step in [*range(10), *range(9, -1, -1)]:
        red, blue = [100 + 20 * step, 100, 200 + 20 * step, 300], [500 - 20 * step, 100, 600 - 20 * step, 300]
        frames.append(texture(0) // 4)
        for (x1, y1, x2, y2), colour in ((red, (0, 0, 255)), (blue, (255, 0, 0))):
            frames[-1][y1:y2, x1 + 25 : x2 - 25] = colour
        scenes.append(found([red, blue], [PERSON, PERSON]))
    last = tracked(scenes, frames=frames)[-1]
    assert dict(zip(last.track_ids, last.boxes[:, 0])) == {1: 100, 2: 500}


def test_noise_in_scores_classes_and_detection_leaves_a_triplet_as_it_is():
    steady = found(triplets={(0, HOLD, 1): 0.35, (0, NEXT_TO, 1): 0.25})
    noise = [
        found(triplets={(0, HOLD, 1): 0.25, (0, NEXT_TO, 1): 0.35}),
        found(labels=(PERSON, BOWL), triplets={(0, NEXT_TO, 1): 0.9}),
        found(scores=[0.9, 0.7]),
        found(TWO[:1], [PERSON]),
        found([*TWO, [0, 0, 50, 50]], [PERSON, CUP, CUP], {(0, HOLD, 2): 0.9}),
        found([], []),
    ]
    shown = tracked([scene for odd in noise for scene in [steady] * 5 + [odd] * 3])
    assert all(words(scene) == ["person 1 hold cup 2"] and len(scene.boxes) == 2 for scene in shown)


def test_a_shown_triplet_stays_while_it_scores_just_below_the_threshold_or_a_rival():
    first = found(triplets={(0, HOLD, 1): 0.4})
    for later in ({(0, HOLD, 1): 0.25}, {(0, HOLD, 1): 0.4, (0, NEXT_TO, 1): 0.5}):
        assert words(tracked([first] + [found(triplets=later)] * 20, max_triplets=1)[-1]) == ["person 1 hold cup 2"]


@pytest.mark.parametrize("fps", [2, 5, 25, 60])
@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (found(triplets={(0, NEXT_TO, 1): 0.31}), ["person 1 next to cup 2"]),
        (found(TWO[:1], [PERSON]), []),
        (found([TWO[0], [0, 0, 50, 50]], [PERSON, CUP], {(0, HOLD, 1): 0.31}), ["person 1 hold cup 3"]),
    ],
)
def test_a_real_change_shows_within_half_a_second_of_the_last_frame_before_it(fps, after, expected):
    shown = tracked([found(triplets={(0, HOLD, 1): 0.99})] * 3 + [after] * (fps // 2), fps)
    assert (words(shown[2]), words(shown[-1])) == (["person 1 hold cup 2"], expected)


def test_an_object_that_was_first_mistaken_gets_its_class():
    shown = tracked([found(labels=(PERSON, BOWL))] + [found()] * 12)
    assert shown[-1].box_names(CLASSES) == ["person 1", "cup 3"]


def test_a_camera_that_gives_a_frame_in_three_seconds_keeps_numbers_and_waits_for_nothing():
    shown = tracked([found(TWO[:1], [PERSON]), found(triplets={(0, HOLD, 1): 0.5}), found()], fps=1 / 3)
    assert [words(scene) for scene in shown] == [[], ["person 1 hold cup 2"], []]
    assert shown[-1].box_names(CLASSES) == ["person 1", "cup 2"]


def test_a_small_object_is_followed_through_jerks_of_the_camera_and_changes_of_light():
    wide, shifts = texture(0, 900), [0, 40, 0, 45, 90, 50, 10]
    frames = [wide[:, shift : shift + 640] // (1 + number % 2) for number, shift in enumerate(shifts)]
    scenes = [found([[300 - shift, 200, 320 - shift, 220]], [CUP]) for shift in shifts]
    assert [scene.track_ids.tolist() for scene in tracked(scenes, frames=frames)] == [[1]] * len(shifts)


def test_nobody_keeps_a_number_or_a_triplet_across_a_cut():
    frames = [texture(0), texture(0), texture(1) // 2]
    shown = tracked([found(triplets={(0, HOLD, 1): 0.9})] * 2 + [found()], frames=frames)
    assert words(shown[1]) and not words(shown[2]) and shown[2].track_ids.tolist() == [3, 4]


@settings(max_examples=8)
@given(seed=st.integers(0, 999), fps=st.sampled_from([1, 8, 25]))
def test_any_detections_give_sound_scenes_that_depend_only_on_the_past(seed, fps):
    random, scenes = np.random.default_rng(seed), []
    places = np.sort(random.integers(-50, 700, (6, 2, 2)), axis=1).reshape(6, 4)
    for _ in range(12):
        boxes = places[random.integers(6, size=6)] + random.normal(0, 20, (6, 4))
        triplets = {(s, random.integers(2), o): random.random() for s, o in itertools.permutations(range(6), 2)}
        scenes.append(found(boxes, random.integers(3, size=6), triplets, random.uniform(0.5, 1, 6)))
    shown = tracked(scenes, fps, max_triplets=4, classes=["person", "cup"])
    classes = {}
    for scene in shown:
        assert len(set(scene.track_ids)) == len(scene.boxes) and len(scene.relations) <= 4
        assert (scene.boxes[:, 2:] > scene.boxes[:, :2]).all() and (scene.boxes >= 0).all()
        assert all(classes.setdefault(n, label) == label != BOWL for n, label in zip(scene.track_ids, scene.labels))
    assert sorted(classes) == list(range(1, len(classes) + 1))
    assert words(tracked(scenes[:7], fps, max_triplets=4, classes=["person", "cup"])[-1]) == words(shown[6])
