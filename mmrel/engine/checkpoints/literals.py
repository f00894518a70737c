"""Configs as Python text made only of literals: mmdet can execute it, and mmrel can read it without doing so."""

import ast
import math
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from mmrel.errors import MMRelError

_WIDTH = 110


def dump_literals(cfg: Mapping) -> str:
    return "".join(f"{name} = {_literal(value, 0)}\n" for name, value in cfg.items())


def _literal(value: Any, depth: int) -> str:
    if isinstance(value, Mapping):
        items = [f"{_literal(key, 0)}: {_literal(item, depth + 1)}" for key, item in value.items()]
        opening, closing = "{}"
    elif isinstance(value, list | tuple):
        items = [_literal(item, depth + 1) for item in value]
        opening, closing = "[]" if isinstance(value, list) else "()"
    else:
        return _scalar(value)
    line = ", ".join(items)
    if isinstance(value, tuple) and len(items) == 1:
        line += ","
    indent = "    " * depth
    if len(indent + line) <= _WIDTH and "\n" not in line:
        return opening + line + closing
    lines = "".join(f"{indent}    {item},\n" for item in items)
    return f"{opening}\n{lines}{indent}{closing}"


def _scalar(value: Any) -> str:
    if isinstance(value, str | PurePath):
        # mmengine substitutes {{ ... }} in a config's text before it runs it, also inside strings.
        return ascii(str(value)).replace("{", r"\x7b")
    if isinstance(value, float) and math.isinf(value):
        return "1e999" if value > 0 else "-1e999"
    if value is None or isinstance(value, int | float):
        return str(value)
    raise MMRelError(f"The config holds {value!r}, which a checkpoint cannot store. Use names and plain values.")


class _DictCalls(ast.NodeTransformer):
    """mmengine writes {"a": 1} as dict(a=1), or as dict({"a": 1})."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if not (isinstance(node.func, ast.Name) and node.func.id == "dict"):
            return node
        if len(node.args) == 1 and not node.keywords:
            return node.args[0]
        if node.args or any(keyword.arg is None for keyword in node.keywords):
            return node
        return ast.Dict([ast.Constant(k.arg) for k in node.keywords], [k.value for k in node.keywords])


def parse_literals(text: str) -> dict:
    """Raises `ValueError` if `text` is anything but assignments of literals."""
    try:
        statements = _DictCalls().visit(ast.parse(text)).body
        if all(isinstance(s, ast.Assign) and isinstance(s.targets[0], ast.Name) for s in statements):
            return {s.targets[0].id: ast.literal_eval(s.value) for s in statements}
    except (SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise ValueError(str(error)) from error
    raise ValueError("not made of literals alone")
