"""Writes model.onnx: traces it, checks it, and perhaps quantises it."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.datasets.transforms import Resize

from mmrel.engine.export.checking import Comparison, compare, least_agreement, with_empty_and_crowded
from mmrel.engine.export.coverage import check_exportable, resize_step
from mmrel.engine.export.quantising import quantise
from mmrel.engine.export.samples import Samples, accuracy, read_array
from mmrel.engine.export.tracing import write_onnx
from mmrel.engine.export.whole_graph import WholeGraph
from mmrel.errors import MMRelError
from mmrel.formats.annotations import Annotations
from mmrel.runtime import METADATA, OnnxModel
from mmrel.tables import heading, markdown_table

Report = Callable[[str], None]

_LEAST_AGREEMENT = 0.9


def write_whole(reference: Any, samples: Samples, int8: bool, file: Path, report: Report) -> None:
    """`reference` is a `TorchModel`. `file` is a draft, which may be left behind if a check fails."""
    model = reference.inferencer.model
    pipeline = reference.inferencer.cfg.test_dataloader.dataset.pipeline
    check_exportable(model, pipeline)
    if int8 and not set(reference.classes) & set(samples.held_out.classes):
        raise MMRelError(f"{samples.held_out.source}: has none of the model's classes, so it cannot measure --int8.")

    resize = resize_step(pipeline)
    float_file = file.with_suffix(".float.onnx") if int8 else file
    write_onnx(WholeGraph(model, resize), {name: getattr(reference, name) for name in METADATA}, float_file)
    _check(reference, OnnxModel(float_file), resize, samples, report)
    if int8:
        quantise(float_file, file, map(read_array, samples.calibrated))
        table = _accuracy_table(dict(float32=float_file, int8=file), samples.held_out)
        report(f"Accuracy on {len(samples.held_out.scenes)} images of {samples.held_out.source}:\n\n{table}")


def _check(reference: Any, exported: OnnxModel, resize: Resize, samples: Samples, report: Report) -> None:
    def to_own_size(rgb: np.ndarray) -> np.ndarray:
        return resize(dict(img=rgb))["img"]

    images = with_empty_and_crowded({path.name: read_array(path) for path in samples.checked}, to_own_size)
    comparisons = compare(reference, exported, images)
    report(f"In float32, against torch:\n\n{_comparison_table(comparisons)}")
    if least_agreement(comparisons) >= _LEAST_AGREEMENT:
        return

    # The graph's resizing rounds some pixels the other way. That is enough to reorder the boxes of a poor model.
    agreement = least_agreement(compare(reference, exported, {name: to_own_size(rgb) for name, rgb in images.items()}))
    if agreement < _LEAST_AGREEMENT:
        raise MMRelError(
            f"The exported model agrees with torch on only {agreement:.0%} of its results, so nothing was written. "
            "If it has components of your own, see docs/deploying.md for what they must avoid."
        )
    report(f"On images that need no resizing, they agree on {agreement:.0%}.\n")


def _accuracy_table(files: Mapping[str, Path], truth: Annotations) -> str:
    rows = []
    for name, file in files.items():
        metrics, seconds = accuracy(OnnxModel(file), truth)
        shown = [f"{100 * value:.1f}" for value in metrics.values()]
        rows.append([name, *shown, _milliseconds(seconds), f"{file.stat().st_size / 1e6:,.0f}"])
    return markdown_table([["", *map(heading, metrics), "ms", "MB"], *rows])


def _comparison_table(comparisons: Sequence[Comparison]) -> str:
    rows = [["image", "same boxes", "same triplets", "torch, ms", "ONNX, ms"]]
    for one in comparisons:
        counts = [f"{agreement.shared} of {agreement.total}" for agreement in (one.boxes, one.triplets)]
        rows.append([one.name, *counts, _milliseconds(one.torch_seconds), _milliseconds(one.onnx_seconds)])
    return markdown_table(rows)


def _milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:,.0f}"
