"""Exported models and cold starts, each beside what a user would otherwise run.

Exporting takes longer than timing, so the files are made beforehand, in the folder that `--exported` names:

    mmrel export default DIR/default
    mmrel export default DIR/default-int8 --int8 --data PHOTOS
    mmrel export default DIR/default-int8-480 --int8 --data PHOTOS --size 480
    mmrel train --data DATA --work-dir DIR/recipe
    mmrel export DIR/recipe/final.pth DIR/recipe-int8 --int8 --data DATA

The untrained R50-FPN is exported to DIR/r50-int8 by the first run.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from mmdet.apis import inference_detector
from PIL import Image

from benchmarks.detectors import R50_PHOTO, r50_model
from benchmarks.measuring import CHECKOUT, PHOTO, Row, Work, compare
from mmrel.engine.checkpoints.building import build_model, inference_config
from mmrel.engine.checkpoints.files import open_checkpoint
from mmrel.engine.checkpoints.hub import DEFAULT_DETECTOR
from mmrel.engine.export.coverage import resize_step
from mmrel.engine.export.quantising import quantise
from mmrel.engine.export.samples import Samples
from mmrel.engine.export.tracing import write_onnx
from mmrel.engine.export.whole_graph import WholeGraph
from mmrel.formats.images import read_image
from mmrel.runtime import OnnxModel

_COLD_ROUNDS = 3


def side_by_side(exported: Path | None, earlier: Path | None) -> Iterator[Row]:
    if exported is None:
        print("Skipped the exported models: they need --exported DIR.")
        return
    exported = exported.resolve()
    yield from _default_model(exported)
    yield from _cold_starts(exported, earlier)
    yield from _recipe(exported)
    yield from _r50(exported)


def _onnx_work(folder: Path, bgr: np.ndarray) -> Work:
    return partial(OnnxModel(folder / "model.onnx"), bgr[..., ::-1])


def _default_model(exported: Path) -> list[Row]:
    from transformers import pipeline

    boxes_alone = pipeline("object-detection", DEFAULT_DETECTOR, device="cpu")
    bgr = read_image(PHOTO)
    ours = {
        "The default model as int8": (_onnx_work(exported / "default-int8", bgr), "2×"),
        "The same with `--size 480`": (_onnx_work(exported / "default-int8-480", bgr), "5×"),
    }
    return compare(partial(boxes_alone, Image.fromarray(bgr[..., ::-1])), ours)


def _predict(checkout: Path, *options: object) -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "mmrel", "predict", PHOTO, "--out", "out", *options]
        environment = os.environ | dict(PYTHONPATH=str(checkout.resolve()))
        subprocess.run(list(map(str, command)), cwd=folder, env=environment, check=True, capture_output=True)


def _cold_starts(exported: Path, earlier: Path | None) -> list[Row]:
    """Against `mmrel predict` of the `earlier` checkout, or else of this one."""
    work = "one photo from a cold start"
    ours = {
        f"`mmrel predict --model model.onnx`, {work}": ("--model", exported / "default" / "model.onnx"),
        "The same as int8": ("--model", exported / "default-int8" / "model.onnx"),
    }
    works = {name: (partial(_predict, CHECKOUT, *options), "5×") for name, options in ours.items()}
    if earlier:
        works[f"`mmrel predict`, {work}"] = partial(_predict, CHECKOUT), "1.5×"
    return compare(partial(_predict, earlier or CHECKOUT), works, rounds=_COLD_ROUNDS)


def _recipe(exported: Path) -> list[Row]:
    trained = open_checkpoint(exported / "recipe" / "final.pth")
    bgr = read_image(Samples.of(trained.data).checked[0])
    model = build_model(trained)
    stock = model.base  # mmdet's two-stage detector, with its NMS.
    stock.cfg = inference_config(trained)
    ours = {
        "The `mmrel train --data` model with learned NMS, as int8": (_onnx_work(exported / "recipe-int8", bgr), "2×")
    }
    return compare(partial(inference_detector, stock, bgr), ours)


def _r50(exported: Path) -> list[Row]:
    folder = exported / "r50-int8"
    if not (folder / "model.onnx").exists():
        _export_r50(folder)
    work = _onnx_work(folder, R50_PHOTO)
    assert len(work().boxes) == 100
    stock = partial(inference_detector, r50_model(with_parts=False), R50_PHOTO)
    return compare(stock, {"R50-FPN with relation necks and learned NMS, as int8": (work, "2×")})


def _export_r50(folder: Path) -> None:
    """As `mmrel export --int8` does, without its checks: untrained weights have no accuracy to measure."""
    model = r50_model(with_parts=True)
    graph = WholeGraph(model, resize_step(model.cfg.test_dataloader.dataset.pipeline))
    metadata = dict(classes=model.dataset_meta["classes"], predicates=[], box_thr=0, triplet_thr=0)
    folder.mkdir(exist_ok=True)
    write_onnx(graph, metadata, folder / "float32.onnx")
    quantise(folder / "float32.onnx", folder / "model.onnx", [R50_PHOTO[..., ::-1]])
