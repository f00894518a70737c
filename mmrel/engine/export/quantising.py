"""Turns a graph's large layers into 8-bit ones. Boxes, scores, attention and all small layers stay in float32."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from mmrel.runtime import INPUT

# Without VNNI, an x86 processor sums two 8-bit products in 16 bits, which overflows unless the weights have 7.
_WEIGHTS = dict(weight_type=quantization.QuantType.QInt8, per_channel=True, reduce_range=True)
_LEAST_WEIGHTS = 1 << 17  # A smaller linear layer gains less than converting its input costs.
_ON_THE_IMAGE = ("/backbone/", "/neck/", "/rpn_head/")  # A node's name starts with its module's.
_BETWEEN_CONVOLUTIONS = ("Relu", "Add", "MaxPool")


def quantise(source: Path, target: Path, images: Iterable[np.ndarray]) -> None:
    """Convolutions get fixed ranges, from the RGB `images`. Linear layers find theirs anew for each image."""
    model = onnx.load(source)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    with _without_advice():
        if convolutions := _convolution_nodes(model.graph):
            quantization.quantize_static(
                model,
                target,
                _Images(images),
                nodes_to_quantize=convolutions,
                op_types_to_quantize=["Conv", *_BETWEEN_CONVOLUTIONS],
                activation_type=quantization.QuantType.QUInt8,
                extra_options=dict(CalibMovingAverage=True),  # The images' mean extremes, which no one outlier sets.
                **_WEIGHTS,
            )
            model = onnx.load(target)
        if linear_layers := _linear_nodes(model.graph):
            quantization.quantize_dynamic(
                model, target, nodes_to_quantize=linear_layers, op_types_to_quantize=["MatMul"], **_WEIGHTS
            )
            model = onnx.load(target)
    onnx.helper.set_model_props(model, metadata)  # The quantiser adds notes of its own, which are not JSON.
    onnx.save(model, target)


class _Images(quantization.CalibrationDataReader):
    def __init__(self, images: Iterable[np.ndarray]) -> None:
        self._inputs = ({INPUT: np.ascontiguousarray(rgb)} for rgb in images)

    def get_next(self) -> dict | None:
        return next(self._inputs, None)


def _convolution_nodes(graph: onnx.GraphProto) -> list[str]:
    """The detector's convolutions on the whole image, and the steps between them, but not its logits and offsets."""
    readers = defaultdict(set)  # The kinds of node that read each tensor.
    for node in graph.node:
        for name in node.input:
            readers[name].add(node.op_type)

    names = []
    in_8_bits: set[str] = set()
    for node in graph.node:
        if not node.name.startswith(_ON_THE_IMAGE):
            continue
        is_inner_convolution = node.op_type == "Conv" and readers[node.output[0]] & {"Conv", *_BETWEEN_CONVOLUTIONS}
        is_between = node.op_type in _BETWEEN_CONVOLUTIONS and in_8_bits.issuperset(node.input)
        if is_inner_convolution or is_between:
            names.append(node.name)
            in_8_bits.update(node.output)
    return names


def _linear_nodes(graph: onnx.GraphProto) -> list[str]:
    """The large ones, by the names that the quantiser knows them by: it first turns each Gemm into a MatMul."""
    sizes = {weight.name: math.prod(weight.dims) for weight in graph.initializer}
    products = [node for node in graph.node if node.op_type in ("MatMul", "Gemm")]
    large = [node for node in products if sizes.get(node.input[1], 0) >= _LEAST_WEIGHTS]
    return [f"{node.name}_MatMul" if node.op_type == "Gemm" else node.name for node in large]


@contextmanager
def _without_advice() -> Iterator[None]:
    """The quantiser recommends simplifying the graph first, which is done, through the root logger."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
