"""A transformers config as literals, which are safe to store in a checkpoint and to build from.

A config can make transformers fetch and run things: `auto_map` names remote code, `attn_implementation` a kernel on the
hub, `backbone` another repository. None of these is among the fields that a model's own config class declares, which
are sizes and switches. So only those fields are kept, and a key that a later transformers adds cannot slip through.
"""

import dataclasses
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from mmengine.config import ConfigDict
from packaging.version import Version

from mmrel.errors import MMRelError

_OLDEST_TRANSFORMERS = "5.27"
_UNDECLARED_KEYS = {"model_type", "num_labels", "out_indices", "out_features"}  # Constructors take these too.
_TIMM_ARCHITECTURE = re.compile(r"[\w.]+")  # With a prefix such as "hf-hub:" or "local-dir:", timm would fetch it.


def import_transformers() -> ModuleType:
    """It is optional: most models do without it."""
    advice = f'pip install "transformers>={_OLDEST_TRANSFORMERS}" timm'
    try:
        import transformers
    except ImportError as error:
        raise MMRelError(f"Models from Hugging Face need transformers: {advice}") from error
    if Version(transformers.__version__) < Version(_OLDEST_TRANSFORMERS):
        raise MMRelError(f"transformers {transformers.__version__} is too old: {advice}")
    return transformers


@contextmanager
def reporting(what: str) -> Iterator[None]:
    """Turns transformers' errors into messages. On wrong settings it can raise nearly anything."""
    try:
        yield
    except MMRelError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())
        raise MMRelError(f"{what}: transformers cannot build it ({type(error).__name__}: {cause})") from error


def backbone_types() -> Collection[str]:
    """The `model_type` of every model that `AutoBackbone` builds."""
    import_transformers()
    from transformers.models.auto.modeling_auto import MODEL_FOR_BACKBONE_MAPPING_NAMES

    return MODEL_FOR_BACKBONE_MAPPING_NAMES.keys()


def check_model_type(settings: Mapping, known_types: Collection[str], what: str) -> str:
    """Returns the `model_type`. `what` names the settings in the message."""
    model_type = settings.get("model_type")
    if not isinstance(model_type, str) or model_type not in known_types:
        raise MMRelError(f"{what}: has the model_type {model_type!r}, which is none of {', '.join(known_types)}.")
    return model_type


def settings_from_file(saved: Mapping, known_types: Collection[str], source: str) -> dict:
    """The settings of the config.json `saved`, which an older transformers may have written."""
    model_type = check_model_type(saved, known_types, source)
    config_class = import_transformers().CONFIG_MAPPING[model_type]
    with reporting(source):
        config = config_class.from_dict(_with_timm_backbone_config(saved))
        return _declared_fields(config.to_dict() | dict(num_labels=config.num_labels), known_types, source)


def build_config(settings: Mapping, known_types: Collection[str], what: str) -> Any:
    """The `PreTrainedConfig`. `settings` need not be trusted."""
    safe = _declared_fields(ConfigDict(settings).to_dict(), known_types, what)
    config_class = import_transformers().CONFIG_MAPPING[safe["model_type"]]
    with reporting(what):
        return config_class.from_dict(safe)


def _with_timm_backbone_config(saved: Mapping) -> dict:
    """Older files name timm's backbone and its arguments, and transformers would first look for that name online."""
    if saved.get("backbone_config") or not (saved.get("use_timm_backbone", True) and saved.get("backbone_kwargs")):
        return dict(saved)
    backbone = dict(saved["backbone_kwargs"], model_type="timm_backbone", backbone=saved.get("backbone"))
    return dict(saved, backbone_config=backbone)


def _declared_fields(settings: Mapping, known_types: Collection[str], what: str) -> dict:
    transformers = import_transformers()
    model_type = check_model_type(settings, known_types, what)
    config_class = transformers.CONFIG_MAPPING[model_type]
    kept_keys = (_field_names(config_class) - _field_names(transformers.PreTrainedConfig)) | _UNDECLARED_KEYS
    kept = {key: value for key, value in settings.items() if key in kept_keys}

    if model_type == "timm_backbone" and not _TIMM_ARCHITECTURE.fullmatch(str(kept.get("backbone"))):
        raise MMRelError(f"{what}: its backbone {kept.get('backbone')!r} is not one of timm's own architectures.")
    for key in kept.keys() & config_class.sub_configs.keys():
        if kept[key] is not None:
            kept[key] = _declared_fields(kept[key], backbone_types(), f"{what}, {key}")
    return kept


def _field_names(config_class: Any) -> set[str]:
    return {field.name for field in dataclasses.fields(config_class) if not field.name.startswith("_")}
