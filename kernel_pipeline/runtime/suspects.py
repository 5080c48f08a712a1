"""Kernels whose results cannot be trusted, and where each may still be proposed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from .expressions import parsed
from .kernels import KernelTable
from .names import parse_name
from .values import Value, value_text

Groups = dict[tuple[str, ...], np.ndarray]
"""By the conditions under which they are safe, a mask of the kernels."""


@dataclass(frozen=True)
class WrongValues:
    """Values of one kernel parameter that have only ever given wrong results."""

    parameter: str
    values: list[str]
    below: float | None = None
    above: float | None = None
    """Past the last number that worked, all are taken to be wrong, whether tried or not."""

    def holds(self, value: Value | None) -> bool:
        if value is None:
            return False
        if not isinstance(value, str):
            is_below = self.below is not None and value < self.below
            if is_below or (self.above is not None and value > self.above):
                return True
        return value_text(value) in self.values


@dataclass(frozen=True, eq=False)
class Suspects:
    """Kernels go by name, so that today's evidence also binds an older version."""

    safe_where: dict[str, list[str]] = field(default_factory=dict)
    """By kernel, the conditions that a problem must all meet. With none, no problem is safe."""
    checked: dict[str, list[int]] = field(default_factory=dict)
    """By kernel, the ids of further problems, on which its output was checked and right."""
    wrong_values: list[WrongValues] = field(default_factory=list)
    unchecked_leads: list[str] = field(default_factory=list)
    """Those that gave no wrong result, but are far ahead of their neighbours with no check."""

    def __bool__(self) -> bool:
        return bool(self.safe_where or self.wrong_values)

    def __or__(self, other: "Suspects") -> "Suspects":
        """Bars all that either bars."""
        safe_where = self.safe_where | other.safe_where
        checked = self.checked | other.checked
        for name in self.safe_where.keys() & other.safe_where.keys():
            ours, theirs = self.safe_where[name], other.safe_where[name]
            safe_where[name] = list(dict.fromkeys(ours + theirs)) if ours and theirs else []
            checked[name] = sorted({*self.checked.get(name, ())} & {*other.checked.get(name, ())})
        more = [values for values in other.wrong_values if values not in self.wrong_values]
        leads = sorted({*self.unchecked_leads, *other.unchecked_leads})
        return Suspects(safe_where, checked, self.wrong_values + more, leads)

    def groups(self, kernels: KernelTable) -> Groups:
        """Finds the suspects in a table of kernels, under any of their spellings."""
        groups: Groups = {}

        def add(conditions: Sequence[str], position: int) -> None:
            groups.setdefault(tuple(conditions), np.zeros(len(kernels), bool))[position] = True

        names = kernels.names if self.safe_where else ()
        positions = {parse_name(name).identity: place for place, name in enumerate(names)}
        for name, conditions in self.safe_where.items():
            if (position := positions.get(parse_name(name).identity)) is not None:
                add(conditions, position)
        for wrong in self.wrong_values:
            for position, value in enumerate(kernels.columns.get(wrong.parameter, ())):
                if wrong.holds(value):
                    add((), position)
        return groups


def is_unsafe(conditions: Sequence[str], problems: Mapping[str, Any]) -> Any:
    """Marks the problems that break a condition. All do if there is none that can be tested."""
    expressions = [parsed(text) for text in conditions]
    if not expressions or any(name not in problems for e in expressions for name in e.names):
        return True
    return reduce(np.logical_or, (expression(problems) == 0 for expression in expressions))


def barred_pairs(
    groups: Groups, problems: Mapping[str, np.ndarray], p: np.ndarray, k: np.ndarray
) -> np.ndarray:
    """Marks each pair of problem p[i] and kernel k[i] that no condition makes safe."""
    barred = np.zeros(len(p), bool)
    for conditions, kernels in groups.items():
        rows = np.flatnonzero(kernels[k])
        own = {name: values[p[rows]] for name, values in problems.items()}
        barred[rows] |= is_unsafe(conditions, own)
    return barred
