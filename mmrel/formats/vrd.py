"""The Visual Relationship Dataset's json files (Lu et al. 2016)."""

from functools import partial
from pathlib import Path

from mmrel.formats.annotations import Annotations
from mmrel.formats.images import read_header
from mmrel.formats.reading import Readers, SceneOfRows, blaming, files_named, index_into, locate, read_json, split_in


def vrd_splits(root: Path) -> Readers:
    files = files_named(root, "annotations_*.json") or files_named(root / "json_dataset", "annotations_*.json")
    return {
        split: partial(read_vrd, file, split)
        for file in files
        if (split := split_in(file.stem)) and file.with_name("predicates.json").is_file()
    }


def read_vrd(path: Path, split: str) -> Annotations:
    """Sizes come from SPLIT_image_metadata.json, else from the images, else from how far the boxes reach."""
    classes, predicates = (read_json(path.with_name(name)) for name in ("objects.json", "predicates.json"))
    folders = [
        up / sub / f"sg_{split}_images" for up in (path.parent, path.parent.parent) for sub in ("sg_dataset", "")
    ]
    metadata, sizes = path.with_name(f"{split}_image_metadata.json"), {}
    with blaming(metadata, lambda: "an image"):  # By stem, since the two files disagree on one image's suffix.
        for name, size in (read_json(metadata) if metadata.is_file() else {}).items():
            sizes[Path(name).stem] = int(size["width"]), int(size["height"])

    scenes, guessed, name, number = [], 0, "the file", 0
    with blaming(path, lambda: f"row {number} of {name}"):
        for name, rows in read_json(path).items():
            found = SceneOfRows()
            for number, row in enumerate(rows, 1):  # noqa: B007
                ends = []
                for end in (row["subject"], row["object"]):
                    y1, y2, x1, x2 = end["bbox"]
                    ends.append(found.box(index_into(classes, end["category"], "category"), (x1, y1, x2, y2)))
                found.relations.append((ends[0], index_into(predicates, row["predicate"], "predicate"), ends[1]))
            image = locate(name, [*folders, path.parent / "images"])
            size = sizes.get(Path(name).stem) or (read_header(image).size if image.is_file() else None)
            scenes.append(scene := found.scene(name, size or (0, 0), image))
            if size is None:
                scene.width, scene.height = (int(side) + 1 for side in scene.boxes[:, 2:].max(0, initial=0))
                guessed += 1
    problems = [f"{path}: {guessed} images have neither a file nor a size, so they end with their boxes"] * bool(
        guessed
    )
    return Annotations(str(path), scenes, list(map(str, classes)), list(map(str, predicates)), problems)
