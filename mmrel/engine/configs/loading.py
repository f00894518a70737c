"""Reads configs, and makes changed copies of them."""

import ast
import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmrel.compat.config_tree import nested_dicts
from mmrel.errors import MMRelError
from mmrel.packaged_configs import find_config


def load_config(name: str | Path, base: str | Path | None = None) -> Config:
    """A config file, or a packaged config by name. With `base`, as if that were what it inherits from."""
    path = find_config(name)
    try:
        if base is None:
            return Config.fromfile(path)
        rebased = Config.fromstring(_text_with_base(path, find_config(base)), ".py")
        return _without_delete_marks(rebased)
    except (OSError, SyntaxError, NameError, ImportError) as error:
        raise MMRelError(f"{path}: cannot be loaded as a config ({str(error).splitlines()[0]}).") from error


def _text_with_base(path: Path, base: Path) -> str:
    lines = [f"_base_ = {str(base.absolute())!a}"]
    for statement in ast.parse(path.read_bytes()).body:
        names_base = isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "_base_"
        if not names_base:
            lines.append(ast.unparse(statement))
    return "\n".join(lines)


def with_options(cfg: Config, options: Mapping) -> Config:
    """`cfg` with `options` merged in. Their keys may be dotted, as those of `--cfg-options` are."""
    merged = copy.deepcopy(cfg)
    merged.merge_from_dict(copy.deepcopy(options))  # Merging takes the `_delete_` marks out of what it is given.
    return _without_delete_marks(merged)


def replaced(cfg: Config, **settings: Any) -> Config:
    """`cfg` with these top-level keys replaced whole."""
    return Config(cfg.to_dict() | copy.deepcopy(settings))


def _without_delete_marks(cfg: Config) -> Config:
    """mmengine leaves `_delete_` in place where there was nothing to delete, and constructors refuse it.

    The marks inside a stage's settings stay, since those are yet to be merged.
    """
    settings = cfg.to_dict()
    for part in nested_dicts(settings, skip="stages"):
        part.pop("_delete_", None)
    if settings.get("stages"):
        settings["stages"].pop("_delete_", None)
    return Config(settings)


def dotted(settings: Mapping, prefix: str = "") -> dict[str, Any]:
    """Nested settings as `--cfg-options` would name them. A list is one value."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            flat |= dotted(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def as_list(value: Any) -> list:
    """For a setting that takes one name, several or none."""
    return [value] if isinstance(value, str | Path) else list(value or ())
