"""Fits XGBoost's trees, on the caller's thread alone."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xgboost

_QUANTILES_PER_BIN = 4


def boost(
    matrix: np.ndarray,
    target: np.ndarray,
    rounds: int,
    options: Mapping[str, Any],
    weights: np.ndarray | None = None,
    objective: Callable[..., tuple[np.ndarray, np.ndarray]] | None = None,
) -> xgboost.Booster:
    """Fits one tree a round. `options` are XGBoost's, and must give `max_bin`."""
    bins = options["max_bin"]
    # Some steps ignore their own `nthread`, and the threads that they wake then spin.
    with xgboost.config_context(nthread=1):
        summary = np.column_stack([_summary(column, bins) for column in matrix.T])
        cuts = xgboost.QuantileDMatrix(summary, max_bin=bins)
        rows = xgboost.QuantileDMatrix(matrix, target, weight=weights, ref=cuts, max_bin=bins)
        return xgboost.train({**options, "nthread": 1}, rows, rounds, obj=objective)


def _summary(column: np.ndarray, bins: int) -> np.ndarray:
    """Returns a few values to find a column's bins in. XGBoost is slow to sketch them all."""
    size = _QUANTILES_PER_BIN * bins
    known = np.sort(column[~np.isnan(column)])
    levels = known[np.diff(known, prepend=-np.inf) > 0]
    if len(levels) <= bins:  # each gets a bin, however rare it is
        return np.resize(levels, size)
    return known[np.linspace(0, len(known) - 1, size).astype(int)]
