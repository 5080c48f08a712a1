"""Digests a Triton kernel's source, so that a model of other code is known for what it is.

Triton's own key holds the kernel's line number, so a new comment above it would outdate a model.
"""

import ast
import inspect
import textwrap
from collections.abc import Sequence
from typing import Any

from ..sources import TRITON_KERNEL, source_stamp
from .terms import plain_value


def kernel_stamp(kernel: Any, key: Sequence[str]) -> str:
    """Covers the kernel, the Triton functions and constants that it uses, and its key."""
    parts: dict[int, str] = {}
    _add(kernel, parts)
    return source_stamp(TRITON_KERNEL, list(parts.values()), list(key))


def _add(kernel: Any, parts: dict[int, str]) -> None:
    source = None
    while not inspect.isfunction(kernel):
        source = getattr(kernel, "src", None)  # as it was when it was decorated
        kernel = kernel.fn
    if id(kernel) in parts or (kernel.__module__ or "").startswith("triton."):
        return
    tree: Any = ast.parse(textwrap.dedent(source or inspect.getsource(kernel))).body[0]
    tree.decorator_list = []
    if ast.get_docstring(tree) is not None:
        del tree.body[0]
    # Pythons differ in where they print brackets around a tuple, but not in the nodes.
    parts[id(kernel)] = " ".join(map(_word, ast.walk(tree)))
    scope = {**kernel.__globals__, **inspect.getclosurevars(kernel).nonlocals}
    for node in ast.walk(tree):
        used = _looked_up(node, scope)
        if type(used).__name__ == "constexpr":
            parts[id(kernel)] += f" {plain_value(used)}"
        elif type(used).__module__.startswith("triton.") and "fn" in getattr(used, "__dict__", ()):
            _add(used, parts)


def _word(node: ast.AST) -> str:
    """Spells a node with its own values, and with how many children each of its parts has."""
    values = (value for _, value in ast.iter_fields(node) if value is not None and value != [])
    own = (len(v) if isinstance(v, list) else v for v in values if not isinstance(v, ast.AST))
    return type(node).__name__ + "".join(f",{each!r}" for each in own)


def _looked_up(node: ast.AST, scope: dict[str, Any]) -> Any:
    if isinstance(node, ast.Name):
        return scope.get(node.id)
    if isinstance(node, ast.Attribute) and inspect.ismodule(owner := _looked_up(node.value, scope)):
        return vars(owner).get(node.attr)
    return None
