"""Kernels with their parameters, and the features that depend on no problem."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .cache import cached_property
from .columns import Columns, as_matrix
from .geometry import Tiles
from .names import distinct_parameters
from .values import Value


@dataclass(frozen=True)
class KernelTable:
    names: list[str]
    columns: dict[str, list[Value | None]]
    """Each parameter's value for each kernel, or None."""

    def __len__(self) -> int:
        return len(self.names)

    def head(self, count: int) -> "KernelTable":
        """Returns the first few kernels."""
        columns = {name: values[:count] for name, values in self.columns.items()}
        return KernelTable(self.names[:count], columns)

    def extended(self, more: Mapping[str, Mapping[str, Value]]) -> "KernelTable":
        """Adds kernels at the end. `more` has their parameters, by kernel name."""
        names = dict.fromkeys(
            [*self.columns, *(name for parameters in more.values() for name in parameters)]
        )
        gaps: list[Value | None] = [None] * len(self)
        columns = {
            name: [
                *self.columns.get(name, gaps),
                *(parameters.get(name) for parameters in more.values()),
            ]
            for name in names
        }
        return KernelTable([*self.names, *more], columns)

    @cached_property
    def parameter_names(self) -> dict[str, str]:
        """Maps each parameter, under the user's name, to the column of its value as built."""
        unbuilt = {name: name.removeprefix("built_") for name in distinct_parameters(self.columns)}
        return {
            user_name if user_name in self.columns else name: name
            for name, user_name in unbuilt.items()
        }

    def parameters(self, position: int) -> dict[str, Value]:
        """Returns the parameters that a kernel has."""
        values = {
            user_name: self.columns[name][position]
            for user_name, name in self.parameter_names.items()
        }
        return {name: value for name, value in values.items() if value is not None}


@dataclass(frozen=True)
class KernelBlock:
    """Some kernels, with all that depends on no problem precomputed."""

    table: KernelTable
    parameters: Columns
    tiles: Tiles | None
    features: dict[str, np.ndarray]
    used: list[str]
    formula_names: list[str]
    """The names that the tiling and the conditions read."""
    model_tiles: list[list[float]]
    derived: dict[Any, Any] = field(default_factory=dict)
    """What the parts of a predictor computed for these kernels, keyed by the part."""

    @cached_property
    def matrix(self) -> np.ndarray:
        return as_matrix(self.features, self.used, len(self.table))

    @cached_property
    def tiled_alike(self) -> np.ndarray:
        """Returns, for each kernel, the first that has the same features with every problem."""
        inputs = (self.parameters[name] for name in self.formula_names if name in self.parameters)
        columns = [np.zeros(len(self.table)), *(self.tiles or ()), *inputs]
        first: dict[str, int] = {}
        rows = map(repr, zip(*(values.tolist() for values in columns), strict=True))
        return np.array([first.setdefault(row, place) for place, row in enumerate(rows)], int)

    @cached_property
    def model_tile_index(self) -> np.ndarray | None:
        """Returns each kernel's position in `model_tiles`, or None unless all have one."""
        places = {tuple(tile): place for place, tile in enumerate(self.model_tiles)}
        rows = np.column_stack(self.tiles).tolist() if self.tiles else [[]]
        indices = np.array([places.get(tuple(row), -1) for row in rows], int)
        return indices if (indices >= 0).all() else None

    @cached_property
    def shared_bytes(self) -> np.ndarray:
        """Estimates each kernel's shared memory, with every stage. NaN where it is not known."""
        return np.exp2(self.features.get("shared_memory", np.full(len(self.table), np.nan))).round()
