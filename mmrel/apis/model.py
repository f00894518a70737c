"""What `SceneGraphs` needs of a model, and the choice between torch and onnxruntime."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from mmrel.errors import MMRelError
from mmrel.formats.annotations import Scene
from mmrel.runtime import OnnxModel


class Model(Protocol):
    """
    Attributes:
        box_thr, triplet_thr: the least scores that are shown, unless the user chooses others.
    """

    classes: list[str]
    predicates: list[str]
    box_thr: float
    triplet_thr: float

    def __call__(self, rgb: np.ndarray) -> Scene:
        """The boxes and triplets in `rgb` [H, W, 3], also those below the thresholds, which serve in a video."""


def is_onnx(model: str | Path | None) -> bool:
    return str(model).lower().endswith(".onnx")


def load_onnx(path: Path, **options: Any) -> Model:
    """`options` are those that only a checkpoint can follow. Each that is set is refused."""
    if options.get("size"):
        raise MMRelError(f"{path}: its size was fixed when it was made. Choose it with `mmrel export --size`.")
    for name, value in options.items():
        if value and (name, value) != ("device", "cpu"):
            option = "--" + name.replace("_", "-")
            raise MMRelError(f"{path}: runs as it was exported, on the CPU. Leave out {option}, or use the checkpoint.")
    return OnnxModel(path)


def load_checkpoint(checkpoint: str | Path | None, **options: Any) -> Model:
    """A `TorchModel`. Only now is torch imported, which takes seconds."""
    if not (find_spec("torch") and find_spec("mmdet")):
        raise MMRelError(
            f"{checkpoint or 'The default model'}: needs torch and mmdet, which are not installed. Install mmrel with "
            "all its dependencies, or pass a model.onnx from `mmrel export` as --model."
        )
    import mmrel.components  # noqa: F401
    from mmrel.apis.torch_model import TorchModel

    return TorchModel(checkpoint, **options)
