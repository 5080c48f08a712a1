"""Problems: their ids, their text, their features, and the range that a model was trained on.

A problem's id is the same in every file, process and release.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from .cache import cached_property
from .columns import Columns, as_matrix, row_count, scalars_if_single
from .ops import OPS, GemmView, Op
from .values import MISSING, is_missing, value_text

BATCH = "batch_count"
_WIDEST_LOAD = 8  # elements of two bytes
_FEW_VALUES = 4


def problem_id(problem: Mapping[str, object], op: Op) -> int:
    """Hashes a problem to 63 bits. A field that is absent, empty or at its default is left out."""
    names = _in_order(tuple(problem))
    return _hash_of("".join(_field_text(name, problem[name], op) for name in names))


def ids_of(fields: Mapping[str, np.ndarray], op: Op) -> np.ndarray:
    """Returns the `problem_id` of each problem in these columns."""
    columns = []
    for name in _in_order(tuple(fields)):
        values = fields[name].tolist()
        columns.append([_known_text(name, value, op) for value in values])
    return np.array([_hash_of("".join(row)) for row in zip(*columns, strict=True)], np.int64)


@lru_cache(maxsize=64)
def _in_order(names: tuple[str, ...]) -> list[str]:
    return sorted(names, key=lambda name: (name.lower(), name))


def _field_text(name: str, value: object, op: Op) -> str:
    text = "" if is_missing(value) else value_text(value)
    default = 0 if name in op.later_switches else op.defaults.get(name)
    return "" if text in ("", str(default)) else f"{name.lower()}={text};"


_known_text = lru_cache(maxsize=4096)(_field_text)


def _hash_of(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "big") >> 1


def describe(problem: Mapping[str, object], op: Op) -> str:
    """Spells the problem as `select --problem` takes it, without the fields at their defaults."""
    return ",".join(
        f"{name}={value_text(value)}"
        for name, value in problem.items()
        if not is_missing(value) and value != op.defaults.get(name)
    )


def plain_fields(problem: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a table's row as plain values, with integers as `int` and without its gaps."""
    values = {n: v.item() if isinstance(v, np.generic) else v for n, v in problem.items()}
    return {
        name: int(value) if isinstance(value, float) and value.is_integer() else value
        for name, value in values.items()
        if not is_missing(value) and value != ""
    }


def plain_rows(fields: Mapping[str, np.ndarray]) -> Iterator[dict[str, Any]]:
    """Returns the `plain_fields` of each problem in these columns."""
    rows = zip(*(values.tolist() for values in fields.values()), strict=True)
    return (plain_fields(dict(zip(fields, row, strict=True))) for row in rows)


@dataclass(frozen=True)
class ProblemBlock:
    """Some problems, with all that depends on no kernel precomputed."""

    count: int
    fields: Columns
    view: GemmView | None
    features: dict[str, Any]
    """Columns, or scalars that hold for all."""
    used: list[str]
    find_least_costs: Callable[[], np.ndarray] | None
    prior: np.ndarray
    """A roofline's log time, for kernels whose tiles are not known."""

    @cached_property
    def values(self) -> Mapping[str, Any]:
        return scalars_if_single(self.fields)

    @cached_property
    def matrix(self) -> np.ndarray:
        return as_matrix(self.features, self.used, self.count)

    @cached_property
    def least_costs(self) -> np.ndarray | None:
        """Returns each analytic cost's minimum over the model's kernels, whichever compete."""
        return self.find_least_costs() if self.find_least_costs else None


@dataclass(frozen=True)
class Domain:
    """What a model was trained on: the range and the values of each field."""

    bounds: dict[str, tuple[float, float]]
    levels: dict[str, list[str]]
    optional: list[str]
    """Fields that some training problems lack."""
    flops: tuple[float, float] | None
    alignment: dict[str, int] = field(default_factory=dict)
    """Maps a field to the number that every training problem was a multiple of."""
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    """The problems that have each value of a text field, or of a number with few values."""

    @classmethod
    def of(cls, fields: Columns, op: Op) -> "Domain":
        """Measures the range of these problems."""
        bounds = {}
        levels = {}
        optional = []
        counts = {}
        for name, values in fields.items():
            gaps = values == "" if values.dtype == object else ~np.isfinite(values)
            if gaps.any():
                optional.append(name)
            if values.dtype == object:
                levels[name] = sorted(set(values[~gaps]))
            else:
                known = values[~gaps] if not gaps.all() else np.zeros(1)
                bounds[name] = (float(known.min()), float(known.max()))
            distinct, times = np.unique(values, return_counts=True)
            if values.dtype == object or len(distinct) <= _FEW_VALUES:
                counts[name] = dict(zip(map(str, distinct.tolist()), times.tolist(), strict=True))
        flops = op.flops(fields)
        span = None if flops is None else (float(flops.min()), float(flops.max()))
        alignment = {
            name: unit
            for name in op.aligned
            if (unit := int(np.gcd.reduce(fields[name].astype(int), initial=_WIDEST_LOAD))) > 1
        }
        return cls(bounds, levels, optional, span, alignment, counts)

    def names(self, op: Op) -> list[str]:
        """Lists the op's fields, then the others."""
        return list(dict.fromkeys([*op.fields, *self.bounds, *self.levels]))

    def contains(self, fields: Columns, op: Op) -> np.ndarray:
        """Marks the problems whose fields, alignment and FLOP count are like those measured."""
        plain = scalars_if_single(fields)
        outside: Any = False
        for name, values in plain.items():
            if name in self.levels:
                outside |= ~np.isin(fields[name], ["", *self.levels[name]])
            else:
                low, high = self.bounds.get(name) or (op.defaults[name],) * 2
                outside |= (values < low) | (values > high)
        for name, unit in self.alignment.items():
            outside |= plain[name] % unit > 0
        if self.flops:
            flops = op.flops(plain)
            outside |= ~((flops >= self.flops[0]) & (flops <= self.flops[1]))
        return np.ones(row_count(fields), bool) ^ outside

    def unseen_switches(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """Marks, by numeric field, the problems that ask for another kind of computation.

        That is a batch where none was measured, or the other value of a flag that never varied.
        """
        unseen = {name: fields[name] == other for name, other in self._constant_flags.items()}
        if BATCH in fields and self.bounds.get(BATCH, (1, 1))[1] == 1:
            unseen[BATCH] = fields[BATCH] > 1
        return unseen

    @cached_property
    def _constant_flags(self) -> dict[str, float]:
        """Returns the value that each such flag never had."""
        sizes = {name for op in OPS.values() for name in op.fields}
        return {
            name: 1 - low
            for name, (low, high) in self.bounds.items()
            if low == high and low in (0, 1) and name not in sizes
        }

    def usual(self, name: str, op: Op) -> float | str | None:
        """Returns a field's value where the caller leaves it out. None if it must be given."""
        if name in op.fields:
            return op.defaults.get(name)
        if name in self.optional:
            return "" if name in self.levels else np.nan
        values: Sequence[float | str] = self.levels.get(name) or sorted({*self.bounds[name]})
        return values[0] if len(values) == 1 else None

    def level(self, name: str, value: Any) -> str:
        """Returns a text field's value as the training data spells it."""
        text = "" if is_missing(value) else value_text(value).strip()
        if text in self.levels[name]:
            return text
        if text.lower() in MISSING and name in self.optional:  # a table's reader took it for a gap
            return ""
        return next((level for level in self.levels[name] if level.lower() == text.lower()), text)


ANY_VALUES = Domain(bounds={}, levels={}, optional=[], flops=None)
"""The domain in which to read an op's fields where there is no model."""
