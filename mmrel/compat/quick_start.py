"""Shortens a command's start. Importing torch, mmengine and mmdet takes longer than predicting on a photo does.

A program that imports mmrel is left as it is: only the command line calls `enable`.
"""

import gc
import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

# mmengine and mmdet do without these where they are not installed. They serve text prompts and sharded training.
_OPTIONAL = ("transformers", "torch.distributed.optim", "mmengine._strategy.fsdp")
# At import, only a few of their functions and classes are taken, to be called later or never.
_DEFERRED = ("torch._dynamo.utils", "mmengine.model.wrappers.fully_sharded_distributed")

_settings = dict(enabled=False, only_predicts=False)


def enable(only_predicts: bool) -> None:
    """With `only_predicts`, the process can no longer train in shards or build mmdet's language models."""
    _settings.update(enabled=True, only_predicts=only_predicts)


@contextmanager
def quick_imports() -> Iterator[None]:
    """For the imports that load mmdet. Afterwards, every library can be imported as usual."""
    if not _settings["enabled"]:
        yield
        return
    stand_ins: dict[str, Any] = {}
    if _settings["only_predicts"]:
        stand_ins = dict.fromkeys(_OPTIONAL) | {name: _DeferredModule(name) for name in _DEFERRED}
        stand_ins = {name: module for name, module in stand_ins.items() if name not in sys.modules}

    sys.modules.update(stand_ins)  # None makes an import fail.
    gc.disable()  # It would search the millions of new objects again and again, and they all stay.
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        for name in stand_ins:
            del sys.modules[name]


class _DeferredModule(ModuleType):
    """Each of its functions imports the real module when it is called."""

    def __getattr__(self, name: str) -> Callable:
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *args, **kwargs: getattr(importlib.import_module(self.__name__), name)(*args, **kwargs)
