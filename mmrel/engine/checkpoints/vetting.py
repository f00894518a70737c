"""Makes the model and pipeline stored in a checkpoint safe to build.

Literals alone are not enough: registries import any dotted `type`, mmcv calls `eval` on an NMS's, and some components
run or fetch what their arguments name.
"""

from typing import Any

from mmdet.registry import MODELS, TASK_UTILS, TRANSFORMS
from mmengine.registry import Registry

from mmrel.errors import MMRelError

_DROPPED_KEYS = ("init_cfg", "pretrained", "_scope_", "backend_args", "file_client_args")
_TYPE_KEYS = ("type", "base", "resize_type")
_NMS_TYPES = ("nms", "soft_nms")
_ROI_LAYERS = ("RoIAlign", "RoIPool", "DeformRoIPoolPack", "ModulatedDeformRoIPoolPack", "SimpleRoIAlign")
# The modules of mmdet 3.3.0 whose constructors evaluate, open or download an argument.
_UNSAFE_MODULES = (
    "mmdet.datasets.transforms.text_transformers",
    "mmdet.models.dense_heads.atss_vlfusion_head",
    "mmdet.models.detectors.kd_one_stage",
    "mmdet.models.detectors.lad",
    "mmdet.models.language_models",
    "mmdet.models.task_modules.tracking",
)


def _component(name: str, registry: Registry | None) -> Any:
    """Without `Registry.get`, which imports what it does not find."""
    return None if registry is None else registry.module_dict.get(name) or _component(name, registry.parent)


def _check_type(name: str, key: str, source: str) -> None:
    found = [found for registry in (MODELS, TASK_UTILS, TRANSFORMS) if (found := _component(name, registry))]
    if not (name in _NMS_TYPES if "nms" in key.split("_") else found or name in _ROI_LAYERS):
        raise MMRelError(
            f"{source}: its config needs {name!r}, which is not a registered component. "
            "If it is yours and you trust it, add --import MODULE."
        )
    if any(component.__module__.startswith(_UNSAFE_MODULES) for component in found):
        raise MMRelError(
            f"{source}: its config needs {name!r}, which can run or fetch things. Pass a config you trust."
        )


def vetted(value: Any, source: str, key: str = "") -> Any:
    """`value` without the keys that reach outside the process. Refuses types that are not known to be harmless."""
    if isinstance(value, list | tuple):
        return type(value)(vetted(item, source, key) for item in value)
    if not isinstance(value, dict):
        return value
    result = {name: vetted(item, source, str(name)) for name, item in value.items() if name not in _DROPPED_KEYS}
    for name in result.keys() & _TYPE_KEYS:
        result[name] = str(result[name]).removeprefix("mmdet.")
        _check_type(result[name], key, source)
    return result
