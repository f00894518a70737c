"""Runs a module of another library with some of its parts exchanged, without changing that module.

mmdet's modules call their parts with fixed arguments: a neck is not told the images' sizes, and a box head's layers
are not told the boxes. Copying mmdet's `forward` to add the argument would bypass a user's own subclass. So the
`forward` stays, and is run on a twin of the module whose part already knows the argument.
"""

import copy
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn


@contextmanager
def substituted(module: nn.Module, parts: Mapping[str, nn.Module | None]) -> Iterator[Any]:
    """A twin of `module` that has `parts` in place of its own, and shares all else with it.

    Args:
        parts: by the names that `named_modules` gives, such as "bbox_head.fc_cls".
    """
    if not parts:
        yield module
        return
    twin = copy.copy(module)
    twin._modules = dict(module._modules)
    before = dict(vars(twin))
    deeper: dict[str, dict[str, nn.Module | None]] = {}
    for path, part in parts.items():
        child, _, rest = path.partition(".")
        if rest:
            deeper.setdefault(child, {})[rest] = part
        else:
            twin.add_module(child, part)
    with ExitStack() as stack:
        for child, its_parts in deeper.items():
            twin.add_module(child, stack.enter_context(substituted(module.get_submodule(child), its_parts)))
        yield twin
    # A user's `forward` may note something on `self`, for its `loss` to read.
    notes = {name: value for name, value in vars(twin).items() if name not in before or value is not before[name]}
    vars(module).update(notes)


class StandIn(nn.Module):
    """Takes the place of `inner` in a twin. Whatever a subclass does not define is `inner`'s."""

    inner: Any

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def __getattr__(self, name: str) -> Any:
        if name in self._modules:
            return self._modules[name]
        return getattr(super().__getattr__("inner"), name)


class InputRecorder(StandIn):
    """Calls a layer, and keeps what it was given as `recorded`."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__(inner)
        self.recorded: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        self.recorded = x
        return self.inner(x)
