"""Numbers that write C++ when they are computed with.

The header's geometry and rules come from running the product's own numpy code on these, so
there is no second copy of that code to keep in step.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

_INFIX = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "less": "<", "less_equal": "<=",
    "greater": ">", "greater_equal": ">=", "equal": "==", "not_equal": "!=",
}  # fmt: skip
_FORMS = {name: f"{{}} {sign} {{}}" for name, sign in _INFIX.items()} | {
    "ceil": "std::ceil({})",
    "floor": "std::floor({})",
    "log2": "std::log2({})",
    "arcsinh": "std::asinh({})",
    "isnan": "std::isnan({})",
    "maximum": "std::max<double>({}, {})",
    "minimum": "std::min<double>({}, {})",
    "fmax": "std::fmax({}, {})",
    "power": "std::pow({}, {})",
    "floor_divide": "std::floor({} / {})",
    "remainder": "{0} - std::floor({0} / {1}) * {1}",
    "gcd": "double(std::gcd(static_cast<long long>({}), static_cast<long long>({})))",
    "logical_or": "{} != 0 || {} != 0",
    "bitwise_or": "{} != 0 || {} != 0",
    "bitwise_and": "{} != 0 && {} != 0",
    "where": "{} != 0 ? {} : {}",
}


class CppValue(NDArrayOperatorsMixin):
    """A double in the generated code. Flags are 0 or 1."""

    def __init__(self, form: str, *operands: Any) -> None:
        self.form = form
        self.operands = operands

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **_: Any) -> "CppValue":
        return CppValue(_FORMS[ufunc.__name__], *operands)

    def __array_function__(
        self, function: Callable, types: Any, operands: Any, _: Any
    ) -> "CppValue":
        return CppValue(_FORMS[function.__name__], *operands)

    def __bool__(self) -> bool:
        raise TypeError("a value in generated code cannot decide a Python branch")


class CppText:
    """A text, which generated code holds as its place among `levels`. Only == and != work."""

    def __init__(self, place: Any, levels: list[str]) -> None:
        self._place = place
        self._levels = levels

    def __eq__(self, other: object) -> Any:
        if isinstance(other, CppText):
            return sum((1.0 * (self == level) * (other == level) for level in self._levels), 0.0)
        return self._place == self._levels.index(other) if other in self._levels else 0.0

    def __ne__(self, other: object) -> Any:
        return 1.0 - (self == other)


class CppBlock:
    """Statements that compute some values, each distinct step once."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._by_text: dict[str, str] = {}
        self._by_value: dict[int, tuple[CppValue, str]] = {}

    def name(self, value: Any) -> str:
        if not isinstance(value, CppValue):
            return literal(value)
        if id(value) not in self._by_value:
            text = value.form.format(*map(self.name, value.operands))
            if text not in self._by_text:
                self._by_text[text] = f"t{len(self._by_text)}"
                self.lines.append(f"const double {self._by_text[text]} = {text};")
            self._by_value[id(value)] = (value, self._by_text[text])
        return self._by_value[id(value)][1]

    def assign(self, target: str, value: Any) -> None:
        self.lines.append(f"{target} = {self.name(value)};")


def literal(value: Any) -> str:
    number = float(value)
    if np.isnan(number):
        return "unknown"
    return repr(number).replace("inf", "HUGE_VAL")
