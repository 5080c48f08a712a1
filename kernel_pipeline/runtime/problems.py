"""The identity of a problem: the same in every file, process and release."""

import hashlib
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from .ops.base import Op
from .values import is_missing, value_text


def problem_id(problem: Mapping[str, object], op: Op) -> int:
    """Hashes a problem to 63 bits. A field that is absent, empty or at its default is left out."""
    names = _in_order(tuple(problem))
    return _hash_of("".join(_field_text(name, problem[name], op) for name in names))


def ids_of(fields: Mapping[str, np.ndarray], op: Op) -> np.ndarray:
    """Gives the `problem_id` of each problem in these columns."""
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
    """Gives a table's row as plain values, with whole numbers as integers and without its gaps."""
    values = {n: v.item() if isinstance(v, np.generic) else v for n, v in problem.items()}
    return {
        name: int(value) if isinstance(value, float) and value.is_integer() else value
        for name, value in values.items()
        if not is_missing(value) and value != ""
    }


def plain_rows(fields: Mapping[str, np.ndarray]) -> Iterator[dict[str, Any]]:
    """Gives the `plain_fields` of each problem in these columns."""
    rows = zip(*(values.tolist() for values in fields.values()), strict=True)
    return (plain_fields(dict(zip(fields, row, strict=True))) for row in rows)
