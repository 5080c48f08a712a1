"""Arithmetic that users write in settings. It is parsed and walked, never run as Python."""

import ast
import keyword
import operator
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache, reduce
from itertools import pairwise
from typing import Any

import numpy as np

_LONGEST = 1000
_MOST_NODES = 400
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.remainder,
}
_COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "cdiv": lambda a, b: np.ceil(np.divide(a, b)),
    "min": np.minimum,
    "max": np.maximum,
}
_ALLOWED = "+ - * / ** // %, comparisons, and, or, not, cdiv, min and max"


class Expression:
    """A formula over named values: numbers, arrays, or the symbols of generated C++.

    All numbers are floats, so no power can take long. A comparison gives 1 or 0.
    """

    def __init__(self, text: str) -> None:
        """Parses the text. Raises ValueError, with the cause, for anything but arithmetic."""
        self.text = " ".join(text.split())
        if len(self.text) > _LONGEST:
            raise ValueError(f"an expression may have {_LONGEST} characters at most")
        try:
            self._tree = ast.parse(self.text, mode="eval").body
        except (SyntaxError, RecursionError, MemoryError) as error:
            cause = getattr(error, "msg", "it is nested too deeply")
            raise ValueError(f"{self.text!r} is no expression: {cause}") from None
        if sum(1 for _ in ast.walk(self._tree)) > _MOST_NODES:
            raise ValueError("the expression has too many terms")
        self.names = list(dict.fromkeys(_names_in(self._tree)))

    @property
    def words(self) -> list[str]:
        """Lists the texts that it compares with."""
        constants = (node.value for node in ast.walk(self._tree) if isinstance(node, ast.Constant))
        return [constant for constant in constants if isinstance(constant, str)]

    def __call__(self, values: Mapping[str, Any]) -> Any:
        with np.errstate(all="ignore"):
            return _value(self._tree, values)

    def conjuncts(self) -> list["Expression"]:
        """Splits `a and b` into its conditions."""
        tree = self._tree
        if isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And):
            parts = (parsed(ast.unparse(operand)) for operand in tree.values)
            return [conjunct for part in parts for conjunct in part.conjuncts()]
        return [self]

    def renamed(self, names: Mapping[str, str]) -> "Expression":
        tree = ast.parse(self.text, mode="eval")
        called = {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and id(node) not in called:
                node.id = names.get(node.id, node.id)
        return parsed(ast.unparse(tree))

    def check(self, numbers: Collection[str], texts: Collection[str] = ()) -> None:
        """Raises ValueError for an unknown name, or for text anywhere but in `==` and `!=`."""
        for name in self.names:
            if name not in numbers and name not in texts:
                known = ", ".join([*numbers, *texts][:40])
                raise ValueError(f"{name} is no problem field or parameter (there are {known})")
        _check_numeric(self._tree, texts)


@lru_cache(maxsize=4096)
def parsed(text: str) -> Expression:
    return Expression(text)


def is_name(text: str) -> bool:
    """Returns whether an expression can speak of a column of this name."""
    return text.isascii() and text.isidentifier() and not keyword.iskeyword(text)


def _names_in(node: ast.expr) -> list[str]:
    if isinstance(node, ast.Name):
        return [node.id]
    return [name for operand in _operands(node) for name in _names_in(operand)]


def _operands(node: ast.expr) -> list[ast.expr]:
    """Returns what a node works on. Raises ValueError for a node that is not allowed."""
    match node:
        case ast.Name() | ast.Constant(str() | float()):
            return []
        case ast.Constant(int() as number) if abs(number) < 2**63:
            return []
        case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
            return [left, right]
        case ast.UnaryOp(ast.USub() | ast.Not(), operand):
            return [operand]
        case ast.BoolOp(_, operands):
            return operands
        case ast.Compare(left, signs, rest) if all(
            type(comparison) in _COMPARISONS for comparison in signs
        ):
            return [left, *rest]
        case ast.Call(ast.Name("cdiv"), [_, _] as both, []):
            return both
        case ast.Call(ast.Name("min" | "max"), [_, _, *_] as several, []):
            return several
    raise ValueError(f"{ast.unparse(node)[:60]!r} is not allowed: use only {_ALLOWED}")


def _check_numeric(node: ast.expr, texts: Collection[str]) -> None:
    def is_text(term: ast.expr) -> bool:
        if isinstance(term, ast.Constant):
            return isinstance(term.value, str)
        return isinstance(term, ast.Name) and term.id in texts

    if is_text(node):
        raise ValueError(f"{ast.unparse(node)} is text, which can only be compared with text")
    operands = _operands(node)
    signs = node.ops if isinstance(node, ast.Compare) else [None]
    if not (all(map(is_text, operands)) and all(isinstance(s, ast.Eq | ast.NotEq) for s in signs)):
        for operand in operands:
            _check_numeric(operand, texts)


def _value(node: ast.expr, values: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.Name | ast.Constant):
        value = values[node.id] if isinstance(node, ast.Name) else node.value
        return float(value) if isinstance(value, int) else value
    operands = [_value(operand, values) for operand in _operands(node)]
    match node:
        case ast.BinOp(op=sign):
            return _ARITHMETIC[type(sign)](*operands)
        case ast.UnaryOp(ast.USub()):
            return 0.0 - operands[0]
        case ast.UnaryOp():
            return 1.0 * (operands[0] == 0)
        case ast.BoolOp(ast.And()):
            return reduce(lambda a, b: np.where(a != 0, b, a), operands)
        case ast.BoolOp():
            return reduce(lambda a, b: np.where(a != 0, a, b), operands)
        case ast.Compare(ops=signs):
            sides = zip(signs, pairwise(operands), strict=True)
            return reduce(np.multiply, (_COMPARISONS[type(s)](*both) for s, both in sides), 1.0)
    assert isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
    return reduce(_FUNCTIONS[node.func.id], operands)
