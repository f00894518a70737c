"""The boxes and relations of the Panoptic Scene Graph data set's psg.json (Yang et al. 2022)."""

from functools import partial
from pathlib import Path

from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.reading import Readers, blaming, files_named, finite, index_into, locate, plain_id, read_json


def psg_splits(root: Path) -> Readers:
    files = files_named(root, "psg.json") or files_named(root / "psg", "psg.json")
    return {split: partial(read_psg, file, split) for file in files for split in ("train", "test")}


def read_psg(path: Path, split: str) -> Annotations:
    """Things and stuff alike are boxes."""
    document, scenes, name = read_json(path), [], "the file"
    folders = [path.parent.parent / "coco", path.parent / "coco", path.parent / "images", path.parent]
    with blaming(path, lambda: name):
        classes, predicates = document["thing_classes"] + document["stuff_classes"], document["predicate_classes"]
        tested = set(map(plain_id, document["test_image_ids"]))
        for image in document["data"]:
            if (plain_id(image["image_id"]) in tested) != (split == "test"):
                continue
            name, objects = str(image["file_name"]), image["annotations"]
            boxes = [[x1, y1, x2, y2] for x1, y1, x2, y2 in (map(finite, one["bbox"]) for one in objects)]
            labels = [index_into(classes, one["category_id"], "category") for one in objects]
            relations = [
                (index_into(boxes, s, "box"), index_into(predicates, p, "predicate"), index_into(boxes, o, "box"))
                for s, o, p in image["relations"]
            ]
            scenes.append(Scene.of(name, (int(image["width"]), int(image["height"])), boxes, labels, relations))
            scenes[-1].path, scenes[-1].image_id = locate(name, folders), plain_id(image["image_id"])
    return Annotations(str(path), scenes, classes, predicates)
