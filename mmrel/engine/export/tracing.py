"""From a module to an ONNX graph.

This is torch's tracing exporter. Its newer one, `torch.export`, cannot follow a number of boxes through mmdet's
`InstanceData`, and takes several times as long.
"""

import io
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from mmrel.compat.traceable_mmdet import traceable_mmdet
from mmrel.engine.export.translations import Translations
from mmrel.errors import MMRelError
from mmrel.ops.exporting import for_export
from mmrel.runtime import LOG_FATAL_ONLY

_OPSET = 18  # The first whose Resize can antialias.
# Of all graphs' inputs and outputs, the axes whose size varies.
_FREE_AXES = {
    **{name: {0: f"{name}_height", 1: f"{name}_width"} for name in ("image", "picture")},
    "pixels": {2: "height", 3: "width"},
    **{name: {0: "num_boxes"} for name in ("boxes", "scores", "labels", "feats")},
    **{name: {0: "num_kept"} for name in ("kept_boxes", "kept_scores", "kept_labels", "rows")},
    **{name: {0: "num_pairs"} for name in ("subjects", "objects", "predicate_scores")},
    **{name: {0: "num_triplets"} for name in ("triplets", "triplet_scores")},
}


class Graph(nn.Module):
    """A module from tensors to tensors, for one image. A subclass implements `compute`.

    Attributes:
        example: the inputs that it is traced on, by name.
    """

    outputs: tuple[str, ...]
    example: dict[str, Tensor]

    def compute(self, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        torch._C._jit_set_onnx_log_enabled(False)  # Or a failure prints thousands of lines, even without `verbose`.
        with for_export(), traceable_mmdet(), Translations():
            return self.compute(**dict(zip(self.example, inputs)))


def write_onnx(graph: Graph, metadata: Mapping[str, Any], file: Path) -> None:
    """With its constants folded, and each value of `metadata` as JSON."""
    try:
        model = _traced(graph)
    except torch.onnx.errors.OnnxExporterError as error:
        raise MMRelError(f"torch cannot export this model to ONNX: {str(error).splitlines()[0]}") from error
    _allow_empty_axes(model)
    onnx.helper.set_model_props(model, {name: json.dumps(value) for name, value in metadata.items()})

    options = onnxruntime.SessionOptions()
    options.log_severity_level = LOG_FATAL_ONLY
    # Higher levels use operators that only onnxruntime has, and that suit only this processor.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(file)
    onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _traced(graph: Graph) -> onnx.ModelProto:
    content = io.BytesIO()
    used = [*graph.example, *graph.outputs]
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # They come for every constant. The result is checked instead.
        torch.onnx.export(
            graph.eval().requires_grad_(False),
            tuple(graph.example.values()),
            content,  # type: ignore[arg-type]
            input_names=list(graph.example),
            output_names=list(graph.outputs),
            dynamic_axes={name: axes for name, axes in _FREE_AXES.items() if name in used},
            opset_version=_OPSET,
            dynamo=False,
        )
    return onnx.load_from_string(content.getvalue())


def _allow_empty_axes(model: onnx.ModelProto) -> None:
    """To Reshape, a 0 means "as in the input" unless told otherwise. Only in a constant shape is that what is meant."""
    constants = {node.output[0] for node in model.graph.node if node.op_type == "Constant"}
    constants |= {weight.name for weight in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Reshape" and node.input[1] not in constants:
            del node.attribute[:]
            node.attribute.append(onnx.helper.make_attribute("allowzero", 1))
