"""Folders to label, and edits as the page makes them."""

import json

from PIL import Image

from mmrel.formats.folder import DataFolder
from mmrel.labelling.labels import Box, Triplet

PERSON, HORSE, HAT = (10, 10, 60, 90), (70, 60, 150, 110), (100, 10, 150, 40)


def write_photos(folder, *names, size=(200, 120)):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, "grey").save(folder / name)
    return folder


def write_native(folder, name="train.json", **changes):
    """In a.jpg a person rides a horse, and in b.jpg there is a hat. As the page of mmrel 0.1 saved it."""
    rows = [(1, 1, [10, 10, 50, 80]), (1, 2, [70, 60, 80, 50]), (2, 3, [100, 10, 50, 30])]
    document = dict(
        info={},
        images=[dict(id=i, file_name=f"{stem}.jpg", width=200, height=120) for i, stem in enumerate("ab", 1)],
        annotations=[
            dict(id=i, image_id=image, category_id=category, bbox=bbox, area=bbox[2] * bbox[3], iscrowd=0)
            for i, (image, category, bbox) in enumerate(rows, 1)
        ],
        categories=[dict(id=i, name=name) for i, name in enumerate(["person", "horse", "hat"], 1)],
        rel_annotations=[dict(id=1, image_id=1, subject_id=1, predicate_id=1, object_id=2)],
        rel_categories=[dict(id=1, name="ride")],
    )
    (folder / name).write_text(json.dumps(document | changes))
    return document | changes


def key_of(store, name):
    return next(image["key"] for image in store.overview()["images"] if image["name"] == name)


def plus(labels, boxes=(), triplets=(), **fields):
    """`boxes` are names with corners. The ends of `triplets` are the names of boxes."""
    all_boxes = [*labels.boxes, *(Box(key=f"{name}{corners}", name=name, corners=corners) for name, corners in boxes)]
    keys = {box.name: box.key for box in all_boxes}
    new = [Triplet(key=s + p + o, subject=keys[s], predicate=p, object=keys[o]) for s, p, o in triplets]
    return labels.model_copy(update=dict(boxes=all_boxes, triplets=labels.triplets + new, **fields))


def edit(store, name, boxes=(), triplets=(), **fields):
    """Adds to an image's labels, or replaces `fields` of them."""
    key = key_of(store, name)
    base = store.labels_of(key)
    return store.save(key, base, plus(base, boxes, triplets, **fields))


def trained_on(folder, split="train"):
    """By the image's path in the folder, its boxes as names with corners, and its triplets as names."""
    annotations = DataFolder(folder).split(split)
    return {
        scene.path.relative_to(folder).as_posix(): (
            [(annotations.classes[label], tuple(box)) for label, box in zip(scene.labels, scene.boxes.tolist())],
            scene.triplet_names(annotations.classes, annotations.predicates),
        )
        for scene in annotations.scenes
    }
