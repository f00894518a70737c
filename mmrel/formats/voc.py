"""Pascal VOC: one xml file an image."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.disk import Listings, files_in, is_image, subfolders
from mmrel.formats.image_search import ImageFolders, images_above, place_images
from mmrel.formats.layout import Layout, one_per_split
from mmrel.formats.matching import loose, parts_of, stem_of
from mmrel.formats.reading import SPLITS, read_text, split_in

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class XmlFolder(NamedTuple):
    """Some xml files at or below `folder`, and where their images are."""

    folder: Path
    files: Sequence[Path]
    images: ImageFolders


def voc_layout(root: Path) -> Layout:
    if root.is_file():
        if root.suffix.lower() != ".xml":
            return Layout()
        images = ImageFolders([root.parent, root.parent.parent / "JPEGImages"], far=images_above(root))
        return Layout({"train": partial(read_voc, [XmlFolder(root.parent, [root], images)], str(root))})

    folder = next((one for one in (*subfolders(root, "annotations"), root) if xml_files_in(one)), None)
    if folder is None:
        return _layout_of_split_folders(root)
    near = [*subfolders(root, "jpegimages"), *subfolders(root, "images"), folder, root]
    whole = XmlFolder(folder, xml_files_in(folder), ImageFolders(near, far=images_above(root)))
    list_folders = [main for sets in subfolders(root, "imagesets") for main in subfolders(sets, "main")]
    lists = one_per_split((SPLITS.get(p.stem.lower()), p) for main in list_folders for p in files_in(main, ".txt"))
    if not lists:
        return Layout({"train": partial(read_voc, [whole], str(folder))}, [folder])

    listed = {split: _listed(listing, folder) for split, listing in lists.items()}
    layout = Layout(sources=list({file.parent for files in listed.values() for file in files} | {folder}))
    for split, files in listed.items():
        if split in ("val", "test") and not any(file.is_file() for file in files):  # As in the 2012 challenge.
            layout.absent[split] = f"{lists[split]}: the {split} split has no xml files, so nothing can be scored on it"
        else:
            layout.readers[split] = partial(read_voc, [whole._replace(files=files)], str(lists[split]))
    if unlisted := sorted(set(whole.files).difference(*listed.values())):
        layout.guesses.append(f"{folder}: {len(unlisted)} xml files are in no split's list (first: {unlisted[0].name})")
    return layout


def xml_files_in(folder: Path) -> list[Path]:
    """Unless the only one is a labelling config of Label Studio's."""
    files = files_in(folder, ".xml")
    return [] if len(files) == 1 and files[0].read_bytes().lstrip().startswith(b"<View") else files


def _layout_of_split_folders(root: Path) -> Layout:
    """Several folders, such as train_day and train_night, may make one split."""
    groups: dict[str, list[XmlFolder]] = {}
    for folder in subfolders(root):
        if (split := split_in(folder.name)) and (files := xml_files_in(folder)):
            images = ImageFolders([folder, *subfolders(folder, "images")])
            groups.setdefault(split, []).append(XmlFolder(folder, files, images))
    layout = Layout()
    for split, parts in groups.items():
        layout.readers[split] = partial(read_voc, parts, str(parts[0].folder))
        layout.sources += [part.folder for part in parts]
        layout.note_merged(split, [part.folder for part in parts])
    return layout


def _listed(listing: Path, folder: Path) -> list[Path]:
    stems, listings = dict.fromkeys(filter(None, map(str.strip, read_text(listing).splitlines()))), Listings()
    files = (listings.follow(str(folder), parts_of(f"{stem}.xml")) or folder / f"{stem}.xml" for stem in stems)
    return list(dict.fromkeys(map(Path, files)))


def read_voc(parts: Sequence[XmlFolder], source: str) -> Annotations:
    """Classes are sorted by name, and `difficult` objects count as crowd regions.

    Corners are taken as they stand, as labelling tools write them. The 2012 challenge's count from 1, which puts
    its boxes one pixel to the right and down.
    """
    result, all_names = Annotations(source, [], []), []
    for part in parts:
        scenes, files = [], []
        for file in part.files:
            try:
                scene, names = _read_file(file)
            except MMRelError as error:
                result.errors.append(str(error))
                continue
            scenes.append(scene)
            files.append(file)
            all_names.append(names)
        _place_images(Annotations(source, scenes, [], errors=result.errors, guesses=result.guesses), files, part)
        for scene in scenes if len(parts) > 1 else ():
            scene.name = f"{part.folder.name}/{scene.name}"
        result.scenes += scenes
    result.classes = sorted({name for names in all_names for name in names})
    labels = {name: label for label, name in enumerate(result.classes)}
    for scene, names in zip(result.scenes, all_names):
        scene.labels = np.array([labels[name] for name in names], dtype=np.int64)
    return result


def _place_images(annotations: Annotations, files: Sequence[Path], part: XmlFolder) -> None:
    """Files are often renamed after labelling, so an xml's own name counts before the one inside it.

    That one, which each scene has until now, tells a.jpg from a.png, and is tried if no image has the xml's name.
    """
    start = len(part.folder.parts)
    own_names = ["/".join((*file.parts[start:-1], file.stem)) for file in files]
    names, other_names = [], []
    for scene, file, own_name in zip(annotations.scenes, files, own_names):
        is_renamed = loose(file.stem) not in (loose(scene.name), stem_of(loose(scene.name)))
        has_suffix = not is_renamed and is_image(scene.name) and not is_image(file.stem)
        names.append(own_name + Path(scene.name).suffix if has_suffix else own_name)
        other_names.append(scene.name if is_renamed else "")
    place_images(annotations, part.images, names, other_names)

    for scene, file, inner_name in zip(annotations.scenes, files, other_names):
        if scene.path and scene.path.is_file():
            scene.name = "/".join((*file.parts[start:-1], scene.path.name))
            if inner_name and not scene.guess:
                annotations.guesses.append(f"{file}: names {inner_name}, and is taken to be for {scene.path}")
        elif not is_image(scene.name):
            scene.name += ".jpg"


def _read_file(file: Path) -> tuple[Scene, list[str]]:
    try:
        root = ElementTree.parse(file).getroot()
    except (OSError, ValueError, LookupError, ElementTree.ParseError) as error:
        raise MMRelError(f"{file}: cannot be read as XML ({error}).") from error
    if root.tag.rpartition("}")[2] != "annotation":
        raise MMRelError(f"{file}: not a Pascal VOC file, which starts with <annotation>.")
    stated = PureWindowsPath(_text(root, "filename")).name or file.stem

    boxes, names, difficult = [], [], []
    for number, element in enumerate(root.findall("{*}object"), 1):
        place = f"{file}: object {number}"
        if not _text(element, "name"):
            raise MMRelError(f"{place} has no <name>. Add it, or remove the object.")
        names.append(_text(element, "name"))
        x1, y1, x2, y2 = (_number(element, f"bndbox/{corner}", place) for corner in _CORNERS)
        boxes.append([min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)])
        difficult.append(_text(element, "difficult").lower() in ("1", "true"))
    width, height = (int(_number(root, f"size/{side}", f"{file}: the image", "0")) for side in ("width", "height"))
    return Scene.of(stated, (width, height), boxes, [0] * len(names), crowd=difficult), names


def _text(element: ElementTree.Element, tags: str) -> str:
    return (element.findtext("/".join(f"{{*}}{tag}" for tag in tags.split("/"))) or "").strip()


def _number(element: ElementTree.Element, tags: str, place: str, default: str = "") -> float:
    text = _text(element, tags) or default
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise MMRelError(f"{place} has {text!r} in <{tags}>, where a number such as 12.5 belongs.")
    return number
