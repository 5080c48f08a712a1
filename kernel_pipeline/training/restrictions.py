"""Learns which values of a categorical field each kernel serves, such as one stage of an MoE."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from kernel_pipeline.runtime.constraints import Restriction
from kernel_pipeline.runtime.encoding import Columns
from kernel_pipeline.runtime.ops.base import Op

_MOST_CODES = 8  # a numeric field with more values is a size
_CHANCE = 0.001


def learn_restrictions(fields: Columns, op: Op, p: np.ndarray, k: np.ndarray) -> list[Restriction]:
    """Finds the restrictions, given that kernel k[i] worked on problem p[i]."""
    problems = np.unique(p)
    found: list[Restriction] = []
    for name, column in fields.items():
        if name in op.fields:
            continue
        codes, values = pd.factorize(column, use_na_sentinel=False)
        shares = np.bincount(codes[problems], minlength=len(values)) / len(problems)
        known, is_text = np.flatnonzero(shares), column.dtype == object
        if len(known) > 1 and (is_text or len(known) <= _MOST_CODES):
            for own, kernels in _specialists(codes[p], k, shares, is_text).items():
                others = values[np.setdiff1d(known, own)]
                if is_text:
                    found.append(
                        Restriction(field=name, kernels=kernels, only=list(values[list(own)]))
                    )
                elif never := others[np.isfinite(others)].tolist():
                    found.append(Restriction(field=name, kernels=kernels, never=never))
    return found


def _specialists(
    value: np.ndarray, k: np.ndarray, shares: np.ndarray, is_text: bool
) -> dict[tuple[int, ...], list[int]]:
    """Groups the restricted kernels by the values that they serve."""
    seen = list(_values_by_kernel(value, k, len(shares)))
    tries = np.bincount(k)
    # How likely a kernel that serves every value is to have met only these.
    beyond_chance = {
        kernel: shares[own].sum() ** tries[kernel] * len(seen) < _CHANCE for kernel, own in seen
    }
    groups: dict[tuple[int, ...], list[int]] = {}
    # Numbers count as categories only where the table shows that they divide the kernels.
    if is_text or any(beyond_chance.values()):
        for kernel, own in seen:
            if len(own) == 1 or beyond_chance[kernel]:
                groups.setdefault(tuple(own.tolist()), []).append(kernel)
    return groups


def _values_by_kernel(value: np.ndarray, k: np.ndarray, width: int) -> Iterator[tuple[int, Any]]:
    kernel, own = np.divmod(np.unique(k.astype(np.int64) * width + value), width)
    kernels, starts = np.unique(kernel, return_index=True)
    return zip(kernels.tolist(), np.split(own, starts[1:]), strict=True)
