"""Runs the model.onnx that `mmrel export` wrote, with numpy and onnxruntime alone."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Scene

INPUT = "image"
OUTPUTS = ("boxes", "scores", "labels", "triplets", "triplet_scores")
METADATA = ("classes", "predicates", "box_thr", "triplet_thr")  # Each is JSON, and an attribute of a model.
LOG_FATAL_ONLY = 4  # onnxruntime would otherwise print each error before it raises it.


class OnnxModel:
    """Calling it on an image gives a `Scene`, which also has what scores below the thresholds.

    Attributes:
        box_thr, triplet_thr: the least scores that are shown by default.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._session = _open_session(self.path)
        inputs = [one.name for one in self._session.get_inputs()]
        metadata = self._session.get_modelmeta().custom_metadata_map
        if inputs != [INPUT] or not metadata.keys() >= set(METADATA):
            raise MMRelError(f"{path}: is not a whole model from `mmrel export`. Use the model.onnx that it writes.")
        try:
            values = {name: json.loads(metadata[name]) for name in METADATA}
        except ValueError as error:
            raise MMRelError(f"{path}: its metadata is not JSON ({error}). Export it again.") from error
        self.classes: list[str] = values["classes"]
        self.predicates: list[str] = values["predicates"]
        self.box_thr: float = values["box_thr"]
        self.triplet_thr: float = values["triplet_thr"]

    def __call__(self, rgb: np.ndarray) -> Scene:
        """`rgb` is uint8 [H, W, 3]."""
        try:
            outputs = self._session.run(list(OUTPUTS), {INPUT: np.ascontiguousarray(rgb)})
        except Exception as error:  # onnxruntime's errors have no narrower class in common.
            raise MMRelError(f"{self.path.name} failed on an image of shape {rgb.shape}: {error}") from error
        boxes, scores, labels, triplets, triplet_scores = outputs
        size = rgb.shape[1], rgb.shape[0]
        return Scene.of("", size, boxes, labels, triplets, scores=scores, relation_scores=triplet_scores)


def _open_session(path: Path) -> Any:
    if not path.is_file():
        raise MMRelError(f"{path}: no such file. `mmrel export CHECKPOINT DIR` writes DIR/model.onnx.")
    try:
        import onnxruntime
    except ImportError as error:
        raise MMRelError(f"{path}: needs onnxruntime. Run: pip install onnxruntime") from error

    options = onnxruntime.SessionOptions()
    options.log_severity_level = LOG_FATAL_ONLY
    threads = os.environ.get("OMP_NUM_THREADS", "")  # torch follows it too. 0 takes every core.
    options.intra_op_num_threads = int(threads) if threads.isdigit() else 0
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Between images, the cores decode and draw.
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise MMRelError(f"{path}: onnxruntime cannot load it ({error}). Export or copy it again.") from error
