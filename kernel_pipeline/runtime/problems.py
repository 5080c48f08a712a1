"""The identity of a problem: the same in every file, process and release."""

import hashlib
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from kernel_pipeline.runtime.ops.base import Op


def value_text(value: object) -> str:
    """One spelling for a field's value: 12, 12.0 and "12" are the same, as are True and 1."""
    if isinstance(value, bool | np.bool_):
        return str(int(value))
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def problem_id(problem: Mapping[str, object], op: Op) -> int:
    """A 63-bit hash. A field that is absent, empty or at its default is left out."""
    return _hash("".join(_part(name, problem[name], op) for name in _in_order(problem)))


def problem_ids(problems: pd.DataFrame, op: Op) -> np.ndarray:
    """`problem_id` of each row."""
    text = pd.Series("", index=problems.index, dtype="str")
    for name in _in_order(problems.columns):
        codes, values = pd.factorize(problems[name])
        text += pd.array([*(_part(name, value, op) for value in values), ""], "str").take(codes)
    return np.fromiter(map(_hash, text.tolist()), np.int64, len(text))


def _in_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (name.lower(), name))


def _part(name: str, value: object, op: Op) -> str:
    text = "" if pd.isna(value) else value_text(value)
    default = 0 if name in op.later_switches else op.defaults.get(name)
    return "" if text in ("", str(default)) else f"{name.lower()}={text};"


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> 1


def describe(problem: Mapping[str, object], op: Op) -> str:
    """The problem as `select --problem` takes it, without the fields at their defaults."""
    return ",".join(
        f"{name}={value_text(value)}"
        for name, value in problem.items()
        if not pd.isna(value) and value != op.defaults.get(name)
    )
