"""What must happen before mmrel is imported, so that mmdet can be imported first.

`mmrel.pth` calls `install` when Python starts. The hook is idle until one of three modules is imported:

- `mmcv._ext`, the compiled ops: the stand-in is supplied if there is no compiled one.
- `mmengine.config.config`: it learns `_base_ = "mmrel::..."`, which is resolved before `custom_imports` runs,
  and a shorter way to mmdet's configs.
- `mmengine.utils.dl_utils.misc`: it calls `pkgutil.find_loader`, so on Python 3.14, which removed that, it is put back.

Every Python process of the environment loads this file, so it imports next to nothing.
"""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader

_OPS = "mmcv._ext"
_CONFIG = "mmengine.config.config"
_CALLS_FIND_LOADER = "mmengine.utils.dl_utils.misc"
_PREFIX = "mmrel::"
_MMDET_PREFIX = "mmdet::"


def _teach_inheritance(module: object) -> None:
    config_class = vars(module)["Config"]
    original = config_class._get_cfg_path

    def get_cfg_path(cfg_path: str, filename: str) -> tuple[str, str | None]:
        if cfg_path.startswith(_MMDET_PREFIX) and (path := _mmdet_config(cfg_path.removeprefix(_MMDET_PREFIX))):
            return path, "mmdet"
        if not cfg_path.startswith(_PREFIX):
            return original(cfg_path, filename)
        from mmrel.packaged_configs import find_config

        return str(find_config(cfg_path.removeprefix(_PREFIX))), None  # No scope: mmrel registers in mmdet's.

    config_class._get_cfg_path = staticmethod(get_cfg_path)


def _mmdet_config(name: str) -> str | None:
    """The file, where an installed mmdet has it. mmengine would first read a hundred YAML files of the model zoo."""
    from importlib.util import find_spec
    from pathlib import Path

    spec = find_spec("mmdet")
    path = Path(spec.origin).parent / ".mim" / "configs" / name if spec and spec.origin else None
    return str(path) if path and path.is_file() else None


def _restore_find_loader() -> None:
    import importlib.util
    import pkgutil

    def find_loader(name: str) -> object:
        spec = importlib.util.find_spec(name)
        return None if spec is None else spec.loader

    vars(pkgutil).setdefault("find_loader", find_loader)


class _ConfigLoader(SourceFileLoader):
    def exec_module(self, module: object) -> None:
        super().exec_module(module)  # type: ignore[arg-type]
        _teach_inheritance(module)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: list[str] | None = None, target: object = None) -> ModuleSpec | None:
        if name == _CALLS_FIND_LOADER:
            _restore_find_loader()
        if name not in (_OPS, _CONFIG):
            return None
        spec = PathFinder.find_spec(name, path)
        if name == _OPS and spec is None:
            stand_in = __file__.removesuffix("import_hook.py") + "mmcv_ext.py"
            return ModuleSpec(name, SourceFileLoader(name, stand_in), origin=stand_in)
        if name == _CONFIG and spec is not None and spec.origin is not None:
            spec.loader = _ConfigLoader(name, spec.origin)
        return spec


def install() -> None:
    """Put the hook in place, once."""
    if any(finder is _Finder for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, _Finder)  # type: ignore[arg-type]
    if _CONFIG in sys.modules:
        _teach_inheritance(sys.modules[_CONFIG])
    if _CALLS_FIND_LOADER in sys.modules:
        _restore_find_loader()
