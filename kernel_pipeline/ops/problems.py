"""The identity of a problem: the same in every file, process and release."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from kernel_pipeline.ops.base import Op


def group_codes(frame: pd.DataFrame, columns: Iterable[str]) -> np.ndarray:
    """Number the distinct rows of `columns` by first appearance. Missing values are equal."""
    codes, span = np.zeros(len(frame), np.int64), 1
    for column in columns:
        part, values = pd.factorize(frame[column])
        if len(values) == 0 or (len(values) == 1 and part.min() == 0):
            continue
        if span * (len(values) + 1) >= 2**62:
            codes, seen = pd.factorize(codes)
            span = len(seen)
        codes = codes * (len(values) + 1) + part + 1
        span *= len(values) + 1
    return pd.factorize(codes)[0]


def first_rows(codes: np.ndarray) -> np.ndarray:
    """The first row of each group, for codes from `group_codes`."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def value_text(value: object) -> str:
    """One spelling for a field's value: 12, 12.0 and "12" are the same, as are True and 1."""
    if isinstance(value, bool | np.bool_):
        return str(int(value))
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def problem_ids(problems: pd.DataFrame, op: Op) -> np.ndarray:
    """A 64-bit hash of each row. A field that is absent, empty or at its default is left out."""
    text = pd.Series("", index=problems.index, dtype="str")
    for name in sorted(problems.columns, key=lambda name: (name.lower(), name)):
        codes, values = pd.factorize(problems[name])
        default = str(op.defaults.get(name, ""))
        spelt = [value_text(value) for value in values]
        parts = ["" if value == default else f"{name.lower()}={value};" for value in spelt]
        text += pd.array([*parts, ""], dtype="str").take(codes)
    return pd.util.hash_array(text.to_numpy(object), categorize=False)


def describe(problem: Mapping[str, object], op: Op) -> str:
    """The problem as `select --problem` takes it, without the fields at their defaults."""
    return ",".join(
        f"{name}={value_text(value)}"
        for name, value in problem.items()
        if not pd.isna(value) and value != op.defaults.get(name)
    )
