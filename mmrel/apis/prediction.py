"""`mmrel predict`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import mmcv
import numpy as np
from PIL import Image
from rich.console import Console
from rich.progress import track

from mmrel.apis.inferencer import SceneGraphInferencer
from mmrel.errors import MMRelError
from mmrel.evaluation.protocols import SCORE_THR
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.cleaning import cleaned
from mmrel.formats.coco import read_coco, write_coco
from mmrel.formats.voc import IMAGE_SUFFIXES
from mmrel.structures import instances_of, scene_of
from mmrel.visualization.drawing import draw_scene


def predict(
    inputs: Sequence[str | Path],
    out: str | Path,
    model: str | Path,
    *,
    boxes: str | Path | None = None,
    score_thr: float = SCORE_THR,
    device: str | None = None,
    amp: bool = False,
) -> Annotations:
    """Write predictions.json, and a picture of each image in pictures/, into `out`.

    Args:
        inputs: image files, and folders to search for them.
        boxes: a native file whose boxes are used in place of detection.

    Returns:
        The predictions. Images that could not be used are listed in `problems`.
    """
    out = Path(out)
    images = _find_images([Path(name) for name in inputs], skip=out / "pictures")
    if boxes and (out / "predictions.json").resolve() == Path(boxes).resolve():
        raise MMRelError(f"{boxes}: would be overwritten by the predictions. Choose another --out.")
    inferencer = SceneGraphInferencer(weights=model, device=device, amp=amp, show_progress=False)
    names = inferencer.model.dataset_meta["classes"], inferencer.model.dataset_meta["predicates"]
    if boxes and not names[1]:
        raise MMRelError(f"{model}: predicts no relations, so --boxes leaves it nothing to do.")
    given = _given_boxes(Path(boxes), names[0]) if boxes else None

    results = Annotations(str(out / "predictions.json"), [], *names)
    console = Console(stderr=True)
    for name, path in track(images.items(), "Predicting", console=console):
        try:
            bgr = read_image(path)
            scene = _predict_one(inferencer, bgr, None if given is None else _boxes_for(path, given))
        except MMRelError as error:
            results.problems.append(str(error))
            continue
        confident = scene.confident(score_thr) if given is None else scene
        scene = replace(confident.keep_relations(confident.relation_scores >= score_thr), name=name)
        results.scenes.append(scene)
        picture = out / "pictures" / (name if name.endswith(".jpg") and name[:-4] not in images else f"{name}.jpg")
        picture.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(draw_scene(bgr[..., ::-1], scene, *names)).save(picture, quality=90)
    write_coco(results, out / "predictions.json", with_scores=True)
    return results


def _find_images(inputs: list[Path], skip: Path) -> dict[str, Path]:
    """By their paths below the folder that holds them all, so that no two share a name."""
    paths, skip = [], Path(os.path.abspath(skip))
    for source in (Path(os.path.abspath(source)) for source in inputs):
        if not source.exists():
            raise MMRelError(f"{source}: no such image or folder.")
        if source.is_relative_to(skip):
            raise MMRelError(f"{source}: is where the pictures would be written. Choose another --out.")
        inside = (p for p in sorted(source.rglob("[!.]*")) if p.suffix.lower() in IMAGE_SUFFIXES)
        paths += [path for path in inside if not path.is_relative_to(skip)] if source.is_dir() else [source]
    if not paths:
        raise MMRelError(f"{inputs[0]}: holds no images ({', '.join(IMAGE_SUFFIXES)}).")
    root = os.path.commonpath([path.parent for path in paths])
    return {path.relative_to(root).as_posix(): path for path in paths}


def read_image(path: Path) -> np.ndarray:
    """BGR, by the decoder that training uses."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise MMRelError(f"{path}: cannot be read ({error.strerror}).") from error
    image = mmcv.imfrombytes(content) if content else None
    if image is None:
        raise MMRelError(f"{path}: is not an image, or is damaged.")
    return image


def _given_boxes(path: Path, classes: list[str]) -> dict[tuple[str, ...], Scene]:
    annotations = cleaned(read_coco(path).without_relations()).renamed(classes, [])
    return {PureWindowsPath(scene.name).parts: scene for scene in annotations.scenes}


def _boxes_for(path: Path, given: dict[tuple[str, ...], Scene]) -> Scene:
    """The entry that names most of `path`, else the only one with its file name."""
    endings = (path.parts[start:] for start in range(len(path.parts)))
    found = [given[ending] for ending in endings if ending in given][:1]
    found = found or [scene for parts, scene in given.items() if parts[-1:] == (path.name,)]
    if len(found) != 1:
        raise MMRelError(f"{path}: the --boxes file has {len(found) or 'no'} entries for this image.")
    return found[0].keep_boxes(~found[0].crowd)


def _predict_one(inferencer: SceneGraphInferencer, bgr: np.ndarray, given: Scene | None) -> Scene:
    ((_, batch),) = inferencer.preprocess([bgr])
    if given is not None:
        if (given.height, given.width) != bgr.shape[:2]:
            sizes = f"{given.width} × {given.height}, but it is {bgr.shape[1]} × {bgr.shape[0]}"
            raise MMRelError(f"{given.name}: the --boxes file gives this image as {sizes}.")
        batch["data_samples"][0].given_instances = instances_of(given)
    return scene_of(inferencer.forward(batch)[0])
