"""A kernel set that is too large to list, as a search sees it."""

from dataclasses import replace
from itertools import product as combinations
from typing import Any

import numpy as np
import pandas as pd

from kernel_pipeline.libraries.ck.kernel_sets.kernel_set import (
    KernelProduct,
    KernelSet,
    SetAxis,
    describe_ck_kernel,
    kernel_names,
    kernels_at,
)
from kernel_pipeline.libraries.ck.kernel_sets.rules import RuleTables, is_valid
from kernel_pipeline.measure.runner import Kernel
from kernel_pipeline.measure.spaces import Grid
from kernel_pipeline.runtime.errors import PipelineError

_DRAW = 250_000
_MAX_DRAWS = 32
_ENOUGH = 5000
_MAX_SIZE = 10**18
_KEY_AXES = ("dtype_a", "layout")


class KernelSetGrid(Grid):
    """The valid kernels of one product of axes. They are found, and counted, by sampling."""

    def __init__(self, product: KernelProduct, tables: RuleTables) -> None:
        self._product = product
        self._tables = tables
        self.axes = axes = {name: axis.listed for name, axis in product.axes.items()}
        lengths = [len(axis) for axis in axes.values()]
        random = np.random.default_rng(0)
        draws: list[np.ndarray] = []
        while len(draws) < _MAX_DRAWS and sum(map(len, draws)) < _ENOUGH:
            rows = np.zeros((_DRAW, len(axes)), np.int64, order="F")
            for column in np.flatnonzero(np.array(lengths) > 1):
                rows[:, column] = random.integers(lengths[column], size=_DRAW)
            draws.append(rows[self.allows(rows)])
        valid = np.vstack(draws)
        sample = random.permutation(np.unique(valid, axis=0))
        size = len(valid) / (len(draws) * _DRAW) * np.prod(lengths, dtype=float)
        super().__init__(axes, sample, max(len(sample), min(round(size), _MAX_SIZE)))

    def allows(self, rows: np.ndarray) -> np.ndarray:
        kernels = self._table(rows)
        allowed = is_valid(self._product, kernels, self._tables)
        for name, axis in self._product.axes.items():
            if axis.excluded:
                allowed &= ~kernels[name].isin(axis.excluded).to_numpy()
        return allowed

    def names(self, rows: np.ndarray) -> list[str]:
        return kernel_names(self._product, self._table(rows))

    def values(self, kernel: Kernel) -> dict[str, Any]:
        # A name leaves out some of what is the same throughout a set.
        fixed = {name: axis[0] for name, axis in self.axes.items() if len(axis) == 1}
        described = describe_ck_kernel(kernel.name)
        return described.parameters | fixed if described else {}

    def _table(self, rows: np.ndarray) -> pd.DataFrame:
        return kernels_at(self.axes, dict(zip(self.axes, rows.T, strict=True)))


def grids_of(kernel_set: KernelSet, tables: RuleTables) -> list[KernelSetGrid]:
    """Splits a set into grids, each of which has valid kernels, all of one model key."""
    grids = []
    for product in kernel_set.products:
        for values in combinations(*(product.axes[name].values() for name in _KEY_AXES)):
            fixed = {name: SetAxis([value]) for name, value in zip(_KEY_AXES, values, strict=True)}
            grids.append(KernelSetGrid(replace(product, axes=product.axes | fixed), tables))
    if not (grids := [grid for grid in grids if grid.size]):
        raise PipelineError(
            f"none of {_DRAW * _MAX_DRAWS:,} kernels that were drawn from it follows CK's rules:"
            " narrow its ranges"
        )
    return grids
