"""The boxes and relations of the Panoptic Scene Graph data set's psg.json (Yang et al. 2022)."""

from functools import partial
from pathlib import Path

from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.image_search import ImageFolders, place_images
from mmrel.formats.layout import Layout
from mmrel.formats.reading import blaming, files_named, finite, index_into, plain_id, read_json


def psg_layout(root: Path) -> Layout:
    files = files_named(root, "psg.json") or files_named(root / "psg", "psg.json")
    if not files:
        return Layout()
    return Layout({split: partial(read_psg, files[0], split) for split in ("train", "test")}, files, exact_sizes=False)


def read_psg(path: Path, split: str) -> Annotations:
    """Things and stuff alike are boxes."""
    document, scenes, name = read_json(path), [], "the file"
    folders = [path.parent.parent / "coco", path.parent / "coco", path.parent / "images", path.parent]
    with blaming(path, lambda: name):
        classes, predicates = document["thing_classes"] + document["stuff_classes"], document["predicate_classes"]
        tested = set(map(plain_id, document["test_image_ids"]))
        for number, image in enumerate(document["data"], 1):
            name = f"record {number}"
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
            scenes[-1].image_id = plain_id(image["image_id"])
    annotations = Annotations(str(path), scenes, classes, predicates)
    place_images(annotations, ImageFolders(folders))
    return annotations
