"""Writes small data sets. Every image has pixels of its own, so that no two are copies."""

import itertools
import json

from PIL import Image

from mmrel.formats.folder import DataFolder
from mmrel.formats.summary import summarise_folder

_numbers = itertools.count()


def image(path, size=(64, 48), orientation=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif, number = Image.Exif(), next(_numbers)
    exif[0x0112], exif[0x010E] = orientation, str(number)
    Image.new("RGB", size, (number % 256, 90, 90)).save(path, exif=exif)
    return path


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


def write(root, files):
    """`files` has each file's content by its path, and None for an image."""
    for name, content in files.items():
        image(root / name) if content is None else put(root / name, content)
    return root


def coco(*names, **fields):
    """Image number n, from 1, has one box that starts at x = n."""
    return dict(
        images=[dict(id=n, file_name=name, width=64, height=48) | fields for n, name in enumerate(names, 1)],
        categories=[dict(id=1, name="cat")],
        annotations=[dict(id=n, image_id=n, category_id=1, bbox=[n, 5, 12, 20]) for n in range(1, len(names) + 1)],
    )


def voc(name):
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>20</xmax><ymax>20</ymax></bndbox>"
    size = "<size><width>64</width><height>48</height></size>"
    return f"<annotation><filename>{name}</filename>{size}<object><name>cat</name>{box}</object></annotation>"


def yolo(*images):
    """Each with one box of class 0."""
    labels = [name.replace("images/", "labels/").rpartition(".")[0] + ".txt" for name in images]
    return dict.fromkeys(images) | dict.fromkeys(labels, "0 .25 .25 .25 .25\n")


def files_of(root, below=None):
    """Each split's image files as paths below the folder, with None for those that are missing."""
    folder = DataFolder(root)
    paths = {split: [scene.path for scene in folder.split(split).scenes] for split in folder.splits}
    return {
        split: [path.resolve().relative_to(below or root).as_posix() if path.is_file() else None for path in some]
        for split, some in paths.items()
    }


def told(root):
    """All that `mmrel inspect` lists, with paths from the folder."""
    return "\n".join(summarise_folder(DataFolder(root))["problems"]).replace(f"{root}/", "")
