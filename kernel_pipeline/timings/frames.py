"""Groups the rows of a DataFrame, and types its columns."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from kernel_pipeline.runtime.kernels import KernelTable
from kernel_pipeline.runtime.ops import Op
from kernel_pipeline.runtime.problems import ids_of
from kernel_pipeline.runtime.values import Value, is_missing, typed, value_text

_CHUNK_ROWS = 500_000


def group_codes(frame: pd.DataFrame, columns: Iterable[str]) -> np.ndarray:
    """Numbers the distinct rows of `columns` by first appearance. Missing values are equal."""
    codes = np.zeros(len(frame), np.int64)
    span = 1
    for column in columns:
        part, low, high = _numbered(frame[column])
        if low == high:
            continue
        if span * (high - low + 1) >= 2**62:
            codes, seen = pd.factorize(codes)
            span = len(seen)
        codes *= high - low + 1
        codes += part
        codes -= low
        span *= high - low + 1
    return pd.factorize(codes)[0] if span > 1 else codes


def _numbered(column: pd.Series) -> tuple[np.ndarray, int, int]:
    """Returns integers that are equal where the values are, with their least and greatest."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        part = column.cat.codes.to_numpy()
    elif column.dtype in (np.int8, np.int16, np.int32):
        part = column.to_numpy()
    else:
        part = pd.factorize(column)[0]
    return (part, int(part.min()), int(part.max())) if len(part) else (part, 0, 0)


def first_rows(codes: np.ndarray) -> np.ndarray:
    """Finds the first row of each group, for codes from `group_codes`."""
    highest = np.maximum.accumulate(codes)
    return highest.searchsorted(np.arange(highest[-1] + 1 if len(codes) else 0))


def is_text(column: pd.Series) -> bool:
    return not (pd.api.types.is_numeric_dtype(column) or pd.api.types.is_bool_dtype(column))


def whole_numbers(values: np.ndarray) -> np.ndarray | pd.api.extensions.ExtensionArray:
    """Turns the values into integers if every one is whole. Gaps are kept."""
    gaps = np.isnan(values)
    known = np.where(gaps, 0, values) if gaps.any() else values
    if not len(known) or np.abs(known).max() >= 2**53:
        return values
    integers = known.astype(np.int32 if np.abs(known).max() < 2**31 else np.int64)
    if (integers != known).any():
        return values
    return pd.arrays.IntegerArray(integers, gaps) if gaps.any() else integers


def typed_parameters(parameters: pd.DataFrame) -> pd.DataFrame:
    """Types columns of Python values as flags, numbers or text."""
    columns = {}
    for name, column in parameters.items():
        known = column.dropna()
        if len(known) and all(isinstance(value, bool | np.bool_) for value in known):
            columns[name] = column.astype(bool if len(known) == len(column) else "boolean")
        elif not any(isinstance(value, str) for value in known):
            values = column.astype(object).where(column.notna(), np.nan).to_numpy(np.float64)
            columns[name] = pd.Series(whole_numbers(values), index=column.index)
        else:
            text = known.map(value_text).reindex(column.index)
            columns[name] = text.astype("str").astype("category")
    return pd.DataFrame(columns, index=parameters.index)


def columns_of(frame: pd.DataFrame, text: Collection[str] = ()) -> dict[str, np.ndarray]:
    columns = {}
    for name, column in frame.items():
        if name in text or is_text(column):
            codes, values = pd.factorize(column)
            columns[name] = np.array([*map(value_text, values), ""], object)[codes]
        else:
            columns[name] = column.to_numpy(np.float64, na_value=np.nan)
    return columns


def problem_ids(problems: pd.DataFrame, op: Op) -> np.ndarray:
    return ids_of({name: column.to_numpy(object) for name, column in problems.items()}, op)


def chunks(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[start : start + _CHUNK_ROWS] for start in range(0, len(rows), _CHUNK_ROWS))


def kernel_table(kernels: pd.DataFrame) -> KernelTable:
    """Turns parameters that are indexed by kernel name into the runtime's table."""
    columns = {
        str(name): [_parameter(value) for value in column.astype(object).tolist()]
        for name, column in kernels.items()
    }
    return KernelTable(list(kernels.index), columns)


def _parameter(value: Any) -> Value | None:
    if isinstance(value, str):
        # One word in a column makes text of its numbers.
        return typed(value) if value_text(typed(value)) == value else value
    if is_missing(value):
        return None
    return value.item() if isinstance(value, np.generic) else value


def follows_kernel(rows: pd.DataFrame, name: str) -> bool:
    """Whether a column has one value for each kernel."""
    kernels = group_codes(rows, ["kernel_name"])
    return group_codes(rows, ["kernel_name", name]).max() == kernels.max()
