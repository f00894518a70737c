"""The Visual Relationship Dataset's json files (Lu et al. 2016)."""

from functools import partial
from pathlib import Path

from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.image_search import ImageFolders, place_images
from mmrel.formats.layout import Layout, one_per_split
from mmrel.formats.matching import match_names
from mmrel.formats.reading import SceneOfRows, blaming, files_named, index_into, read_json, split_in


def vrd_layout(root: Path) -> Layout:
    files = files_named(root, "annotations_*.json") or files_named(root / "json_dataset", "annotations_*.json")
    found = one_per_split((split_in(file.stem), file) for file in files if file.with_name("predicates.json").is_file())
    return Layout({split: partial(read_vrd, file, split) for split, file in found.items()}, exact_sizes=False)


def read_vrd(path: Path, split: str) -> Annotations:
    """Sizes come from SPLIT_image_metadata.json, else from the images, else from how far the boxes reach."""
    classes, predicates = (read_json(path.with_name(name)) for name in ("objects.json", "predicates.json"))
    scenes, place = [], "the file"
    with blaming(path, lambda: place):
        for name, rows in read_json(path).items():
            found, place = SceneOfRows(), name
            for number, row in enumerate(rows, 1):
                ends, place = [], f"row {number} of {name}"
                for end in (row["subject"], row["object"]):
                    y1, y2, x1, x2 = end["bbox"]
                    ends.append(found.box(index_into(classes, end["category"], "category"), (x1, y1, x2, y2)))
                found.relations.append((ends[0], index_into(predicates, row["predicate"], "predicate"), ends[1]))
            scenes.append(found.scene(name, (0, 0)))
    annotations = Annotations(str(path), scenes, list(map(str, classes)), list(map(str, predicates)))

    folders = [up / sub / f"sg_{split}_images" for up in path.parents[:2] for sub in ("sg_dataset", "")]
    own = [folder for folder in folders if folder.is_dir()][:1]
    place_images(annotations, ImageFolders([*folders, path.parent / "images"], own))
    _set_stated_sizes(scenes, path.with_name(f"{split}_image_metadata.json"))
    unknown = [scene for scene in scenes if not scene.width and not (scene.path and scene.path.is_file())]
    for scene in unknown:
        scene.width, scene.height = (int(side) + 1 for side in scene.boxes[:, 2:].max(0, initial=0))
    if unknown:
        problem = f"{path}: {len(unknown)} images have neither a file nor a size, so they end with their boxes"
        annotations.problems.append(problem)
    return annotations


def _set_stated_sizes(scenes: list[Scene], metadata: Path) -> None:
    """The published files disagree on one image's suffix."""
    if not metadata.is_file():
        return
    with blaming(metadata, lambda: "an image"):
        sizes = {name: (int(size["width"]), int(size["height"])) for name, size in read_json(metadata).items()}
    stated = list(sizes)
    for scene, match in zip(scenes, match_names([scene.name for scene in scenes], stated)):
        if match.index is not None:
            scene.width, scene.height = sizes[stated[match.index]]
