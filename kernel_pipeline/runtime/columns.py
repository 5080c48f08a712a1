"""Tables as mappings of numpy columns: selecting, chunking, and encoding as numbers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Columns = Mapping[str, np.ndarray]
"""Numbers are float arrays, with NaN for a gap. Text is an object array, with "" for a gap."""
_CHUNK_CELLS = 250_000
_SPARSE = 16


def take(columns: Columns, index: Any) -> dict[str, np.ndarray]:
    """Selects the same rows of each column."""
    return {name: values[index] for name, values in columns.items()}


def row_count(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def scalars_if_single(columns: Columns) -> Mapping[str, Any]:
    """Returns a single row as scalars, whose arithmetic is ten times as fast, or else columns."""
    if columns and row_count(columns) == 1:
        return {name: values[0] for name, values in columns.items()}
    return columns


def distinct(values: np.ndarray, end: int) -> tuple[np.ndarray, np.ndarray]:
    """Does `np.unique(values, return_inverse=True)`, but faster, for integers below `end`."""
    if end == 1:
        return values[:1], values
    if end > _SPARSE * len(values):
        return np.unique(values, return_inverse=True)
    is_there = np.zeros(end, bool)
    is_there[values] = True
    return is_there.nonzero()[0], is_there.cumsum()[values] - 1


def chunks(problems: int, kernels: int) -> list[slice]:
    """Cuts the problems into parts, so that a grid of one part against all kernels stays small."""
    step = max(1, _CHUNK_CELLS // max(kernels, 1))
    return [slice(start, min(start + step, problems)) for start in range(0, problems, step)]


@dataclass(frozen=True)
class Encoding:
    """The columns that vary. A level that was never seen sets none of its column's flags."""

    numbers: list[str]
    gappy: list[str]
    levels: dict[str, list[str]]

    def names(self) -> list[str]:
        """Lists the keys of the result of `apply`, in order."""
        flags = [f"{name}={level}" for name, levels in self.levels.items() for level in levels]
        return [*self.numbers, *(f"no {name}" for name in self.gappy), *flags]

    def apply(self, columns: Columns) -> dict[str, np.ndarray]:
        """Encodes the columns. Sizes act by their ratios, so numbers go in as logarithms."""
        encoded = {name: np.arcsinh(columns[name]) for name in self.numbers}
        encoded |= {f"no {name}": np.isnan(columns[name]) for name in self.gappy}
        for name, levels in self.levels.items():
            encoded |= {f"{name}={level}": columns[name] == level for level in levels}
        return encoded


def name_parts(names: Sequence[str]) -> dict[str, np.ndarray]:
    """Splits names into words and numbers by position, for kernels with no known parameters."""
    columns = {"name": np.array(names, object)}

    def column(title: str, gap: Any, kind: type) -> np.ndarray:
        if title not in columns:
            columns[title] = np.full(len(names), gap, kind)
        return columns[title]

    for row, name in enumerate(names):
        for place, word in enumerate(re.findall(r"[A-Za-z0-9]+", name)[:24]):
            column(f"name_word_{place}", "", object)[row] = re.sub(r"[0-9]+", "#", word)
            for order, number in enumerate(re.findall(r"[0-9]{1,9}", word)[:4]):
                column(f"name_number_{place}_{order}", np.nan, float)[row] = float(number)
    return columns


def as_matrix(features: Mapping[str, Any], names: Sequence[str], rows: int) -> np.ndarray:
    """Returns the named features as columns, in single precision."""
    columns = np.empty((len(names), rows))
    for place, name in enumerate(names):
        columns[place] = features[name]
    return columns.T.astype(np.float32, order="C")
