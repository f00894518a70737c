"""Training, testing and prediction from Python.

Each name is imported when it is first used, so that predicting with an ONNX file needs no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mmrel.apis.ablation import ablate
    from mmrel.apis.explanation import explain
    from mmrel.apis.exporting import export
    from mmrel.apis.inferencer import SceneGraphInferencer
    from mmrel.apis.prediction import predict
    from mmrel.apis.scene_graphs import SceneGraph, SceneGraphs
    from mmrel.apis.suppression import load_learned_nms
    from mmrel.apis.training import test, train

_MODULES = {
    "SceneGraph": "scene_graphs",
    "SceneGraphInferencer": "inferencer",
    "SceneGraphs": "scene_graphs",
    "ablate": "ablation",
    "explain": "explanation",
    "export": "exporting",
    "load_learned_nms": "suppression",
    "predict": "prediction",
    "test": "training",
    "train": "training",
}
_WITHOUT_TORCH = ("scene_graphs", "prediction")

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _MODULES[name] not in _WITHOUT_TORCH:
        import_module("mmrel.components")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
