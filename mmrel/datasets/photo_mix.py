"""Joins V-COCO and VRD into the one data set that the shipped model learns from.

Run it as `python -m mmrel.datasets.photo_mix DATA_FOLDER OUT_FOLDER`.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from mmdet.evaluation import bbox_overlaps

from mmrel.datasets.photo_vocabulary import LAYOUT_PREDICATES, own_name, predicates_for, similar_classes
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.coco import write_coco
from mmrel.formats.folder import open_folder

_WHOLE_SCENE_REPEATS = 3  # They are few, and the only ones with all their boxes.
_MAX_BYSTANDERS = 10  # The pairs, and so the time of a step, grow with the square of the boxes.
_MAX_IOU = 0.5  # From here on, an added box would stand for the annotated one that it overlaps.


def mix(whole: Annotations, actors: Annotations, vrd: Annotations, seed: int = 0) -> Annotations:
    """All three in one vocabulary.

    Args:
        whole: V-COCO scenes with all their boxes.
        actors: V-COCO scenes with only the boxes that take part in an action.
        vrd: in its own names.
    """
    rng = np.random.default_rng(seed)
    classes = list(dict.fromkeys([*whole.classes, *map(own_name, vrd.classes)]))
    predicates = [*whole.predicates, *LAYOUT_PREDICATES]
    whole_scenes = whole.renamed(classes, predicates).scenes
    actor_scenes = actors.renamed(classes, predicates).scenes

    scenes = whole_scenes * _WHOLE_SCENE_REPEATS
    scenes += _with_bystanders(actor_scenes, whole_scenes, rng)
    scenes += _VRDTranslator(vrd, actors, classes, predicates).scenes(rng)
    numbered = [replace(scene, name=f"{number}.jpg", path=None, image_id=None) for number, scene in enumerate(scenes)]
    return Annotations("V-COCO and VRD", numbered, classes, predicates)


def _with_bystanders(scenes: Sequence[Scene], donors: Sequence[Scene], rng: np.random.Generator) -> Iterator[Scene]:
    """Each scene with the idle boxes of a donor in which someone acts on an object of the same class.

    Without them, a model would learn that every chair is sat on and every cup is held.
    """
    rows_by_class = defaultdict(list)
    for donor in donors:
        for subject, _, target in donor.relations.tolist():
            rows_by_class[donor.labels[target]].append((donor, subject))
    all_rows = [row for rows in rows_by_class.values() for row in rows]

    for scene in scenes:
        subject, _, target = rng.choice(scene.relations)
        fitting_rows = rows_by_class.get(scene.labels[target], all_rows)
        donor, donor_subject = fitting_rows[rng.integers(len(fitting_rows))]
        is_idle = ~np.isin(np.arange(len(donor.boxes)), donor.relations[:, [0, 2]]) & ~donor.crowd

        size = scene.width, scene.height
        boxes = _moved(donor.boxes, donor.boxes[donor_subject], scene.boxes[subject]).clip(0, size * 2)
        is_in_sight = (boxes[:, 2:] - boxes[:, :2]).min(1) > 2
        is_apart = bbox_overlaps(boxes, scene.boxes).max(1) < _MAX_IOU
        added = rng.permutation(np.flatnonzero(is_idle & is_in_sight & is_apart))[:_MAX_BYSTANDERS]
        all_labels = [*scene.labels, *donor.labels[added]]
        yield Scene.of(scene.name, size, [*scene.boxes, *boxes[added]], all_labels, scene.relations)


def _moved(boxes: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """`boxes` [N, 4] after the shift and zoom that give the box `source` the centre and area of `target`."""
    zoom = np.sqrt((target[2:] - target[:2]).prod() / (source[2:] - source[:2]).prod())
    source_centre = (source[:2] + source[2:]) / 2
    target_centre = (target[:2] + target[2:]) / 2
    return (boxes - np.tile(source_centre, 2)) * zoom + np.tile(target_centre, 2)


class _VRDTranslator:
    """Puts VRD's scenes into the names `classes` and `predicates`. `vcoco` says which actions there can be."""

    def __init__(self, vrd: Annotations, vcoco: Annotations, classes: list[str], predicates: list[str]) -> None:
        self.vrd = vrd
        self.classes = classes
        self.predicates = predicates
        self.coco_classes = set(vcoco.classes)
        self.vcoco_triplets = set(vcoco.triplet_counts())
        self.implied = [predicates_for(name) for name in vrd.predicates]

    def scenes(self, rng: np.random.Generator) -> Iterator[Scene]:
        """Each scene twice: whole, and with COCO's classes alone, since a COCO detector finds no sky or shirt."""
        layout_labels = [self.predicates.index(name) for name in LAYOUT_PREDICATES]
        for scene in self.vrd.scenes:
            vrd_names = [self.vrd.classes[label] for label in scene.labels]
            whole = self._renamed(scene, [own_name(name) for name in vrd_names])

            stand_ins = {name: self._coco_stand_in(name, rng) for name in sorted(set(vrd_names))}
            names = [stand_ins[name] for name in vrd_names]
            as_coco = self._renamed(scene, names).keep_boxes(np.isin(names, list(self.coco_classes)))
            for version in (whole, as_coco):
                # Without a layout predicate it would pass for a scene of V-COCO's, with all its actions annotated.
                if np.isin(version.relations[:, 1], layout_labels).any():
                    yield version

    def _coco_stand_in(self, vrd_class: str, rng: np.random.Generator) -> str:
        """One of COCO's classes that could be in its place. If there is none, its own name."""
        own = own_name(vrd_class)
        choices = similar_classes(vrd_class) + ([own] if own in self.coco_classes else [])
        return str(rng.choice(choices)) if choices else own

    def _renamed(self, scene: Scene, names: list[str]) -> Scene:
        """With `names` as the classes of its boxes."""
        relations = {
            (subject, self.predicates.index(predicate), target)
            for subject, vrd_label, target in scene.relations.tolist()
            for predicate in self.implied[vrd_label]
            if self._can_hold(names[subject], predicate, names[target])
        }
        labels = [self.classes.index(name) for name in names]
        return Scene.of(scene.name, (scene.width, scene.height), scene.boxes, labels, sorted(relations))

    def _can_hold(self, subject: str, predicate: str, target: str) -> bool:
        """Actions keep V-COCO's meaning: there a motorcycle does not "carry" a person, nor is a person "talked on"."""
        if predicate in LAYOUT_PREDICATES:
            return True
        if target in self.coco_classes:
            return (subject, predicate, target) in self.vcoco_triplets
        return subject == "person"


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the shipped model's training data.")
    parser.add_argument("data", type=Path, help="the folder that holds vcoco, vcoco_boxes and vrd")
    parser.add_argument("out", type=Path, help="a new folder, which gets train.json")
    args = parser.parse_args()
    whole, actors, vrd = (open_folder(args.data / name).split("train") for name in ("vcoco", "vcoco_boxes", "vrd"))
    args.out.mkdir(parents=True)
    write_coco(mix(whole, actors, vrd), args.out / "train.json")


if __name__ == "__main__":
    main()
