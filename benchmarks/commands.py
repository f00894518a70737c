"""The commands from the shell, on a usual input and on a large one. Long ones are timed once."""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.measuring import PHOTO, Row, interleaved, milliseconds, peak_memory
from mmrel.apis import SceneGraphs
from mmrel.datasets.generated import write_scenes
from mmrel.evaluation.protocols import TASKS
from mmrel.evaluation.scorer import Scorer
from mmrel.formats.annotations import Annotations, Scene
from mmrel.formats.coco import write_coco
from mmrel.formats.folder import open_folder
from mmrel.formats.images import read_image
from mmrel.structures import ImageBatch

_NAMES = [f"class {i}" for i in range(150)], [f"predicate {i}" for i in range(50)]


def _seconds(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "mmrel", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def _row(work: str, seconds: float, target: str = "") -> Row:
    return Row(work, "", f"{seconds:.{2 if seconds < 1 else 1}f} s", "", target)


def _random_scenes(count: int, boxes: int, triplets: int) -> Annotations:
    rng, scenes = np.random.default_rng(0), []
    for i in range(count):
        starts, relations = rng.integers(0, 400, (boxes, 2)), rng.integers(0, [boxes, 50, boxes], (triplets, 3))
        corners, labels = np.hstack([starts, starts + rng.integers(20, 200, (boxes, 2))]), rng.integers(150, size=boxes)
        scenes.append(
            Scene.of(f"{i}.jpg", (800, 600), corners, labels, relations, relation_scores=rng.random(triplets))
        )
    return Annotations("", scenes, *_NAMES)


def data_commands() -> Iterator[Row]:
    yield _row("`mmrel --help`", *interleaved(lambda: _seconds("--help")), "under 1 s")
    for count in (340, 3400):
        with tempfile.TemporaryDirectory() as name:
            write_scenes(folder := Path(name), count - 40)
            yield _row(f"`mmrel inspect`, {count:,} images", _seconds("inspect", folder), "under 1 s" * (count < 1000))
            yield _row(f"`mmrel convert`, {count:,} images", _seconds("convert", folder, folder / "converted"))
            train = "train", "drnet_boxes", "--data", folder, "--work-dir", folder / "run"
            yield _row(
                f"`mmrel train drnet_boxes`, one epoch of {count:,} images",
                _seconds(*train, "--cfg-options", "train_cfg.max_epochs=1"),
            )
            yield _row(
                f"`mmrel test` of that, {count:,} images",
                _seconds("test", folder / "run/final.pth", "--split", "train"),
            )
    with tempfile.TemporaryDirectory() as name:
        yield _row("`mmrel export default`", _seconds("export", "default", name))


def scoring() -> Iterator[Row]:
    predicted = _random_scenes(1000, 40, 1000)
    truth = replace(predicted, scenes=[scene.keep_relations(np.arange(20)) for scene in predicted.scenes])
    scorer = Scorer(TASKS["sgdet"], *_NAMES)
    (seconds,) = interleaved(
        lambda: scorer.metrics(list(map(scorer.score, truth.scenes, predicted.scenes)), False, True)
    )
    yield _row("Scoring 1,000 images × 1,000 triplets, once loaded", seconds, "under 3 s")
    for count in (100, 1000):
        with tempfile.TemporaryDirectory() as name:
            files = Path(name, "test.json"), Path(name, "predictions.json")
            for side, file in zip((truth, predicted), files):
                write_coco(replace(side, scenes=side.scenes[:count]), file, with_scores=True)
            yield _row(
                f"`mmrel evaluate`, {count:,} images × 1,000 triplets",
                _seconds("evaluate", "--gt", files[0], "--pred", files[1]),
            )


def _loading(folder: str) -> object:
    return lambda: open_folder(folder).split("train")


def large_file() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        some = _random_scenes(1000, 25, 20)
        write_coco(replace(some, scenes=some.scenes * 100), Path(name, "train.json"))
        seconds, (megabytes, _) = _seconds("inspect", name, "--json"), peak_memory(_loading, name)
    work = "`mmrel inspect`, 100,000 images with 2.5 million boxes and 2 million relations"
    yield Row(work, "", f"{seconds:.0f} s", f"{megabytes / 1e3:.1f} GB", "under 60 s and 4 GB")


def default_model() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        for count, options in ((1, ()), (10, ()), (10, ("--amp",))):
            for i in range(count):
                shutil.copy(PHOTO, Path(name, f"{i}.jpg"))
            seconds = _seconds("predict", *Path(name).glob("*.jpg"), "--out", Path(name, "out"), *options)
            yield _row(f"`{' '.join(['mmrel predict', *options])}`, {count} × 600 × 400, from a cold start", seconds)

    inferencer = SceneGraphs(device="cpu").inferencer
    model, ((_, batch),) = inferencer.model, inferencer.preprocess([read_image(PHOTO)])
    batch = model.data_preprocessor(batch)
    inputs, samples = batch["inputs"], batch["data_samples"]
    with torch.no_grad():
        found = model.detect(maps := model.extract_maps(inputs, samples), samples)
        images = ImageBatch.of(samples, inputs, maps[0], model.source.strides[0])
        for count in (20, 100):
            crowd = replace(found, scores=(torch.arange(len(found)) < count).float())
            detector, relations = interleaved(
                lambda: model.detect(model.extract_maps(inputs, samples), samples),
                lambda crowd=crowd: model.relater.predict(crowd, images),
            )
            cells = milliseconds(detector), milliseconds(relations), f"adds {relations / detector:.1%}"
            yield Row(f"The shipped relation model after DETR, on {count} boxes", *cells, "adds under 5%")
