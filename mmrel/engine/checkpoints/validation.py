"""Makes the model and pipeline stored in a checkpoint safe to build.

Literals alone are not enough: registries import any dotted `type`, mmcv calls `eval` on an NMS's, and some components
run or fetch what their arguments name.
"""

from typing import Any

from mmdet.registry import MODELS, TASK_UTILS, TRANSFORMS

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


def validate_stored_config(value: Any, source: str, key: str = "") -> Any:
    """`value` without the keys that reach outside the process. Refuses types that are not known to be harmless.

    Args:
        source: the checkpoint, for messages.
        key: the name under which `value` stands in its parent.
    """
    if isinstance(value, list | tuple):
        return type(value)(validate_stored_config(item, source, key) for item in value)
    if not isinstance(value, dict):
        return value
    result = {}
    for name, item in value.items():
        if name in _TYPE_KEYS:
            result[name] = str(item).removeprefix("mmdet.")
            _check_type(result[name], key, source)
        elif name not in _DROPPED_KEYS:
            result[name] = validate_stored_config(item, source, str(name))
    return result


def _check_type(name: str, key: str, source: str) -> None:
    components = _registered_as(name)
    names_an_nms = "nms" in key.split("_")
    is_known = name in _NMS_TYPES if names_an_nms else bool(components) or name in _ROI_LAYERS
    if not is_known:
        raise MMRelError(
            f"{source}: its config needs {name!r}, which is not a registered component. "
            "If it is yours and you trust it, add --import MODULE."
        )
    if any(component.__module__.startswith(_UNSAFE_MODULES) for component in components):
        raise MMRelError(
            f"{source}: its config needs {name!r}, which can run or fetch things. Pass a config you trust."
        )


def _registered_as(name: str) -> list[Any]:
    """What each registry would build for `name`. Found without `Registry.get`, which imports what it lacks."""
    components = []
    for registry in (MODELS, TASK_UTILS, TRANSFORMS):
        while registry.parent is not None and name not in registry.module_dict:
            registry = registry.parent
        if name in registry.module_dict:
            components.append(registry.module_dict[name])
    return components
