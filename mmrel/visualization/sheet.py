"""A few of a data set's images with their annotations, on one sheet."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mmrel.formats.annotations import Scene
from mmrel.formats.folder import DataFolder
from mmrel.formats.images import read_rgb
from mmrel.visualization.canvas import WHITE, Canvas
from mmrel.visualization.drawing import draw_on_image

_COUNT, _COLUMNS, _SIDE, _CAPTION = 6, 3, 560, 22


class Tile(NamedTuple):
    caption: str
    rgb: np.ndarray
    scene: Scene
    classes: Sequence[str]
    predicates: Sequence[str]


def spread_over(items: Sequence) -> list:
    """As many as a sheet holds, evenly spaced."""
    places = np.linspace(0, len(items) - 1, min(_COUNT, len(items))).astype(int)
    return [items[place] for place in np.unique(places)]


def write_sheet(folder: DataFolder, path: Path) -> None:
    """From among the images that have boxes. A missing image is drawn blank."""
    splits = [(name, folder.split(name, strict=False)) for name in folder.splits]
    scenes = [(name, part, scene) for name, part in splits for scene in part.scenes if len(scene.boxes)]
    tiles = []
    for split, part, scene in spread_over(scenes):
        if scene.path and scene.path.is_file():
            image = read_rgb(scene.path, at_least=_SIDE)
        else:
            shape = np.ceil(np.array([scene.width, scene.height]) * _SIDE / max(scene.width, scene.height))
            image = Image.new("RGB", tuple(shape.astype(int).tolist()), "#eee")
        tiles.append(Tile(f"{split}: {Path(scene.name).name}", np.asarray(image), scene, part.classes, part.predicates))
    write_tiles(tiles, path)


def write_tiles(scenes: Sequence[Tile], path: Path) -> None:
    tiles = [
        (one.caption, draw_on_image(one.rgb, one.scene, one.classes, one.predicates, _SIDE).image) for one in scenes
    ]
    height, rows = max((tile.height for _, tile in tiles), default=0) + _CAPTION, max(-(-len(tiles) // _COLUMNS), 1)
    sheet = Canvas(Image.new("RGB", (_COLUMNS * (_SIDE + 6), rows * height), WHITE), 1)
    for i, (caption, tile) in enumerate(tiles):
        corner = np.array([i % _COLUMNS * (_SIDE + 6), i // _COLUMNS * height])
        sheet.image.paste(tile, (int(corner[0]), int(corner[1]) + _CAPTION))
        sheet.write(caption, np.concatenate([corner + 3, corner + 3 + sheet.text_size(caption)]), WHITE, (0, 0, 0))
    path.parent.mkdir(parents=True, exist_ok=True)
    sheet.image.save(path, quality=90)
