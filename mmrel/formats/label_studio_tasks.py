"""Writes tasks for Label Studio to import, and the labelling config that goes with them."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

from mmrel.files import replacing
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.label_studio import CROWD, LOCAL_FILES

_IMAGE, _BOXES = "image", "label"  # The names of the config's tags.


def write_config(classes: Sequence[str], predicates: Sequence[str], path: Path) -> None:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name=_IMAGE, value=f"${_IMAGE}", zoom="true")
    boxes = ElementTree.SubElement(view, "RectangleLabels", name=_BOXES, toName=_IMAGE, canRotate="false")
    for name in classes:
        ElementTree.SubElement(boxes, "Label", value=name)
    if predicates:
        relations = ElementTree.SubElement(view, "Relations", choice="multiple")
        for name in predicates:
            ElementTree.SubElement(relations, "Relation", value=name)
    ElementTree.indent(view)
    with replacing(path) as partial:
        partial.write_text(ElementTree.tostring(view, encoding="unicode") + "\n", encoding="utf-8")


def write_tasks(annotations: Annotations, path: Path, document_root: Path) -> None:
    """Finished labels become annotations. Predictions and unfinished labels become pre-annotations.

    Args:
        document_root: the folder that Label Studio serves local files from.
    """
    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.write("[")
        for number, scene in enumerate(annotations.scenes):
            task: dict = dict(data=_data(scene, path, document_root))
            result = [*_regions(scene, annotations), *_relations(scene, annotations)]
            if scene.done and not annotations.has_scores:
                task["annotations"] = [dict(result=result)]
            elif result:
                task["predictions"] = [dict(model_version="mmrel", result=result)]
            file.write(("," if number else "") + "\n" + json.dumps(task))
        file.write("\n]\n")


def _data(scene: Scene, path: Path, document_root: Path) -> dict:
    """Label Studio needs only the first field. It exports the others unchanged, and mmrel reads them back."""
    data: dict = {_IMAGE: f"{LOCAL_FILES}?d={quote(scene.name)}"}
    if scene.path and scene.path.is_file():
        image = scene.path.parent.resolve() / scene.path.name
        data[_IMAGE] = f"{LOCAL_FILES}?d={quote(image.relative_to(document_root).as_posix())}"
        data["relative_path"] = Path(os.path.relpath(image, path.parent.resolve())).as_posix()
    return data | dict(original_width=scene.width, original_height=scene.height)


def _regions(scene: Scene, annotations: Annotations) -> Iterator[dict]:
    percent = 100 * scene.boxes / [scene.width, scene.height, scene.width, scene.height]
    for i, (x1, y1, x2, y2) in enumerate(percent.tolist()):
        name = annotations.classes[scene.labels[i]]
        row: dict = dict(id=f"box{i}", type="rectanglelabels", from_name=_BOXES, to_name=_IMAGE)
        row.update(original_width=scene.width, original_height=scene.height, image_rotation=0)
        row["value"] = dict(x=x1, y=y1, width=x2 - x1, height=y2 - y1, rotation=0, rectanglelabels=[name])
        if scene.crowd[i]:
            row["meta"] = dict(text=[CROWD])
        if annotations.has_scores:
            row["score"] = float(scene.scores[i])
        yield row


def _relations(scene: Scene, annotations: Annotations) -> Iterator[dict]:
    """Label Studio keeps one arrow from a region to another, which may have several labels."""
    by_pair = defaultdict(list)
    for (subject, predicate, target), score in zip(scene.relations.tolist(), scene.relation_scores.tolist()):
        by_pair[subject, target].append((annotations.predicates[predicate], score))
    for (subject, target), scored in by_pair.items():
        row: dict = dict(type="relation", from_id=f"box{subject}", to_id=f"box{target}", direction="right")
        row["labels"] = [name for name, _ in scored]
        if annotations.has_scores:
            row["scores"] = [score for _, score in scored]
        yield row
