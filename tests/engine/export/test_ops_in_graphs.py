"""The ops that take another path when they are exported give what their usual path does, for any number of boxes."""

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from mmrel.ops.ranking import distinct_pairs
from mmrel.ops.suppression import suppress
from tests.helpers import random_boxes

onnxruntime = pytest.importorskip("onnxruntime")

from mmrel.engine.export.tracing import Graph, write_onnx  # noqa: E402


def candidates(count):
    return dict(boxes=random_boxes(count, size=40), scores=torch.rand(count), labels=torch.randint(3, (count,)))


def suppressing(**nms):
    return lambda boxes, scores, labels: suppress(boxes, scores, labels, nms, limit=12)


def distinct(boxes, scores, labels):
    rows = distinct_pairs(subjects=boxes[:, 0].long() % 6, objects=labels + 3, scores=scores, per_box=2)
    return rows, scores[rows]


OPS = dict(
    nms=suppressing(type="nms", iou_threshold=0.2),
    gaussian=suppressing(type="soft_nms", method="gaussian", sigma=0.1, min_score=0.2),
    linear=suppressing(type="soft_nms", method="linear", iou_threshold=0.1),
    distinct=distinct,
)


@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_it_matches(op, tmp_path):
    graph = Graph()
    graph.example, graph.outputs, graph.compute = candidates(5), ("rows", "kept_scores"), op
    write_onnx(graph, {}, tmp_path / "op.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "op.onnx")

    @given(st.integers(2, 60))
    @example(0)
    @example(1)
    def compare(count):
        inputs = candidates(count)
        outputs = session.run(None, {name: values.numpy() for name, values in inputs.items()})
        for found, expected in zip(outputs, op(**inputs), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-5)

    compare()
