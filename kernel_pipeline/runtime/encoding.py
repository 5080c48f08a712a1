"""Turns the columns of problems and of kernels into numbers."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from kernel_pipeline.data.frames import columns_of

_MAX_LEVELS = 48
Columns = Mapping[str, np.ndarray]
"""Numbers are float arrays, with NaN for a gap. Text is an object array, with "" for a gap."""


def take(columns: Columns, index: Any) -> dict[str, np.ndarray]:
    return {name: values[index] for name, values in columns.items()}


class Encoding(BaseModel):
    """The columns that vary. A level that was never seen sets none of its column's flags."""

    numbers: list[str]
    gappy: list[str]
    levels: dict[str, list[str]]

    @classmethod
    def of(cls, columns: Columns) -> "Encoding":
        numbers, levels = [], {}
        for name, values in sorted(columns.items()):
            if values.dtype != object:
                numbers += [name] if len(np.unique(values)) > 1 else []
            elif len(counts := Counter(values.tolist())) > 1:
                commonest = sorted(counts, key=lambda level: (-counts[level], level))
                levels[name] = sorted(commonest[:_MAX_LEVELS])
        gappy = [name for name in numbers if np.isnan(columns[name]).any()]
        return cls(numbers=numbers, gappy=gappy, levels=levels)

    def apply(self, columns: Columns) -> dict[str, np.ndarray]:
        """Sizes act by their ratios, so numbers go in as logarithms."""
        encoded = {name: np.arcsinh(columns[name]) for name in self.numbers}
        encoded |= {f"no {name}": np.isnan(columns[name]) for name in self.gappy}
        for name, levels in self.levels.items():
            encoded |= {f"{name}={level}": columns[name] == level for level in levels}
        return encoded


def name_parts(names: Sequence[str]) -> dict[str, np.ndarray]:
    """For kernels with no known parameters: each name's words and numbers, by position."""
    parts: list[dict[str, str | float]] = []
    for name in names:
        found: dict[str, str | float] = {"name": name}
        for place, word in enumerate(re.findall(r"[A-Za-z0-9]+", name)[:24]):
            found[f"name_word_{place}"] = re.sub(r"[0-9]+", "#", word)
            for order, number in enumerate(re.findall(r"[0-9]{1,9}", word)[:4]):
                found[f"name_number_{place}_{order}"] = float(number)
        parts.append(found)
    return columns_of(pd.DataFrame(parts))
