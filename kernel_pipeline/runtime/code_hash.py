"""Hashes of a user's kernel source, by which an edit or a second kernel of one name is detected.

A toolchain's name carries the hash. Triton's cache key is no substitute: it includes the kernel's
line number, so a new comment above the kernel would outdate a model.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .values import digest, plain_value

AUTOTUNE_FAMILY = "autotune"
FAMILY_FILES = "sources"
TRITON_KERNEL = "kernel"
_CODE_HASH = re.compile(rf"\b({FAMILY_FILES}|{TRITON_KERNEL}) [0-9a-f]{{16}}\b")
_TRITON_RELEASE = re.compile(r"\btriton[ =_-]*v?([0-9]+(\.[0-9]+)+)", re.IGNORECASE)
_PLAIN = (int, float, str, tuple, Enum, np.generic)


def code_hash(kind: str, *contents: object) -> str:
    return f"{kind} {digest(*contents)}"


def code_hash_in(toolchain: str | None) -> str | None:
    """Finds the code hash in a toolchain's name."""
    match = _CODE_HASH.search(toolchain or "")
    return match[0] if match else None


def revision_in(toolchain: str | None) -> str | None:
    """Finds what timings must share to be of one kernel: the code hash, and maybe more.

    Under `autotune` that includes Triton's release: a shape that is not timed again would keep its
    old winner for good.
    """
    source = code_hash_in(toolchain)
    if source and source.startswith(TRITON_KERNEL) and (release := triton_release(toolchain)):
        return f"{source}, triton {release}"
    return source


def triton_release(toolchain: str | None) -> str | None:
    match = _TRITON_RELEASE.search(toolchain or "")
    return match[1] if match else None


def newest_revision(toolchains: list[str]) -> str | None:
    """Finds the revision of the last toolchain that has one."""
    return next(filter(None, map(revision_in, reversed(toolchains))), None)


@dataclass(frozen=True)
class KernelOrigin:
    """Where a kernel is defined, and as what."""

    file: str
    module: str
    """Dotted path of the file in its package, the same for a script and for an import."""
    qualname: str
    code: str
    """A digest of the function alone."""
    variant: str
    """A digest of the key and the captured values, in which one factory's kernels differ."""
    code_hash: str
    """The `kernel_hash`."""

    @classmethod
    def of(cls, kernel: Any, key: Sequence[str]) -> "KernelOrigin":
        function = _layers(kernel)[-1]
        file = Path(function.__code__.co_filename).resolve()
        packages = takewhile(lambda folder: (folder / "__init__.py").exists(), file.parents)
        return cls(
            file=str(file),
            module=".".join([*reversed([folder.name for folder in packages]), file.stem]),
            qualname=function.__qualname__,
            code=digest(_parse_kernel(kernel).text),
            variant=digest(list(key), _captured(kernel)),
            code_hash=kernel_hash(kernel, key),
        )

    def exists(self) -> bool:
        """Returns whether the file still defines this very function."""
        try:
            module = ast.parse(Path(self.file).read_bytes())
        except (OSError, SyntaxError, ValueError):
            return False
        return any(
            qualname == self.qualname
            and digest(_text_of(ast.walk(_undecorated(tree)))) == self.code
            for qualname, tree in _functions(module)
        )


@dataclass(frozen=True)
class NameClaim:
    """The name in model keys of one of the kernels that share a function name."""

    op_type: str
    origin: KernelOrigin


def claimed_name(origin: KernelOrigin, claims: list[NameClaim]) -> str | None:
    """Finds the name that this kernel had before, wherever it lay and whatever its code was."""
    same_code = [
        claim
        for claim in claims
        if (claim.origin.code_hash, claim.origin.variant) == (origin.code_hash, origin.variant)
    ]
    place = (origin.module, origin.qualname)
    if earlier := (
        [claim for claim in same_code if claim.origin == origin]
        or [claim for claim in same_code if (claim.origin.module, claim.origin.qualname) == place]
        or [claim for claim in same_code if not claim.origin.exists()]
    ):
        return earlier[0].op_type
    for claim in claims:
        if is_edit(claim.origin, origin):
            # A copy that was not edited goes on using the old timings.
            copies = (
                other for other in claims if other.op_type == claim.op_type and other != claim
            )
            if not any(other.origin.exists() for other in copies):
                return claim.op_type
    return None


def is_edit(old: KernelOrigin, new: KernelOrigin) -> bool:
    """Returns whether the function or a callee was edited, and not defined a second time."""
    is_in_place = (old.file, old.qualname, old.variant) == (new.file, new.qualname, new.variant)
    return is_in_place and (old.code == new.code or not old.exists())


def kernel_hash(kernel: Any, key: Sequence[str]) -> str:
    """Hashes the kernel, the Triton functions and constants that it uses, and its key."""
    parts: dict[int, str] = {}
    _add_sources(kernel, parts)
    return code_hash(TRITON_KERNEL, list(parts.values()), list(key))


def _add_sources(kernel: Any, parts: dict[int, str]) -> None:
    function = _layers(kernel)[-1]
    if id(function) in parts or (function.__module__ or "").startswith("triton."):
        return
    parts[id(function)], names = _parse_kernel(kernel)
    scope = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
    for node in names:
        used = _resolve(node, scope)
        if type(used).__name__ == "constexpr":
            parts[id(function)] += f" {plain_value(used)}"
        elif _is_jitted(used):
            _add_sources(used, parts)


def _captured(kernel: Any, callers: tuple[Any, ...] = ()) -> list[Any]:
    """Lists the closure values and defaults of a kernel and of its `triton.heuristics`."""
    *wrappers, function = _layers(kernel)
    if function in callers:
        return []
    heuristics = (rule for wrapper in wrappers for rule in getattr(wrapper, "values", {}).values())
    values = [
        value
        for callee in (function, *filter(inspect.isfunction, heuristics))
        for value in (
            *inspect.getclosurevars(callee).nonlocals.values(),
            *(callee.__defaults__ or ()),
        )
    ]
    return [
        [kernel_hash(value, ()), _captured(value, (*callers, function))]
        if _is_jitted(value)
        else _constant(value)
        for value in values
    ]


def _constant(value: Any) -> Any:
    """Spells a captured value. Of an object whose state may differ between runs, only its type."""
    is_tritons = type(value).__module__.startswith("triton.")
    if is_tritons or isinstance(value, _PLAIN) or hasattr(value, "__name__"):
        return plain_value(value)
    return type(value).__name__


def _is_jitted(value: Any) -> bool:
    return type(value).__module__.startswith("triton.") and "fn" in getattr(value, "__dict__", ())


def _layers(kernel: Any) -> list[Any]:
    """Lists Triton's wrappers, outermost first, and then the Python function."""
    return [kernel] if inspect.isfunction(kernel) else [kernel, *_layers(kernel.fn)]


class _Parsed(NamedTuple):
    text: str
    names: list[ast.AST]
    """The nodes that may stand for a constant or another kernel."""


def _parse_kernel(kernel: Any) -> _Parsed:
    *wrappers, function = _layers(kernel)
    source = getattr(wrappers[-1], "src", None) if wrappers else None  # as it was when decorated
    return _parse(source or inspect.getsource(function))


@lru_cache(maxsize=256)
def _parse(source: str) -> _Parsed:
    definition: Any = ast.parse(textwrap.dedent(source)).body[0]
    nodes = list(ast.walk(_undecorated(definition)))
    names: list[ast.AST] = [node for node in nodes if isinstance(node, ast.Name | ast.Attribute)]
    return _Parsed(_text_of(nodes), names)


def _undecorated(tree: ast.FunctionDef) -> ast.FunctionDef:
    tree.decorator_list = []
    if ast.get_docstring(tree) is not None:
        del tree.body[0]
    return tree


def _functions(node: ast.AST, scope: str = "") -> Iterator[tuple[str, ast.FunctionDef]]:
    """Yields the functions below a node, each with its qualified name."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef):
            yield scope + child.name, child
        if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _functions(child, f"{scope}{child.name}.<locals>.")
        elif isinstance(child, ast.ClassDef):
            yield from _functions(child, f"{scope}{child.name}.")
        elif not isinstance(child, ast.expr):
            yield from _functions(child, scope)


def _text_of(nodes: Iterable[ast.AST]) -> str:
    # Pythons differ in where they print brackets around a tuple, but not in the nodes.
    return " ".join(map(_node_text, nodes))


def _node_text(node: ast.AST) -> str:
    """Spells a node with its scalar values, and the number of children in each of its lists."""
    values = (value for _, value in ast.iter_fields(node) if value is not None and value != [])
    leaves = (len(v) if isinstance(v, list) else v for v in values if not isinstance(v, ast.AST))
    return type(node).__name__ + "".join(f",{leaf!r}" for leaf in leaves)


def _resolve(node: ast.AST, scope: dict[str, Any]) -> Any:
    if isinstance(node, ast.Name):
        return scope.get(node.id)
    if isinstance(node, ast.Attribute) and inspect.ismodule(owner := _resolve(node.value, scope)):
        return vars(owner).get(node.attr)
    return None
