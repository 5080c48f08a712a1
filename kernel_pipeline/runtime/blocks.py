"""Kernels, and problems, with the features that each has by itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .cache import cached_property
from .encoding import Columns
from .geometry import Tiles
from .kernels import KernelTable
from .ops.base import GemmView


@dataclass(frozen=True)
class KernelBlock:
    """Some kernels, with all that depends on no problem worked out."""

    table: KernelTable
    parameters: Columns
    tiles: Tiles | None
    features: dict[str, np.ndarray]
    used: list[str]
    told: list[str]
    """The names that the tiling and the conditions read."""
    own_tiles: list[list[float]]
    derived: dict[Any, Any] = field(default_factory=dict)
    """What the parts of a predictor worked out for these kernels, each under itself."""

    @cached_property
    def matrix(self) -> np.ndarray:
        return as_matrix(self.features, self.used, len(self.table))

    @cached_property
    def tiled_alike(self) -> np.ndarray:
        """Gives, for each kernel, the first that has the same features with every problem."""
        told = (self.parameters[name] for name in self.told if name in self.parameters)
        columns = [np.zeros(len(self.table)), *(self.tiles or ()), *told]
        first: dict[str, int] = {}
        rows = map(repr, zip(*(values.tolist() for values in columns), strict=True))
        return np.array([first.setdefault(row, place) for place, row in enumerate(rows)], int)

    @cached_property
    def own_tile(self) -> np.ndarray | None:
        """Gives each kernel's place among the model's own tiles. None unless all have one."""
        places = {tuple(tile): place for place, tile in enumerate(self.own_tiles)}
        rows = np.column_stack(self.tiles).tolist() if self.tiles else [[]]
        found = np.array([places.get(tuple(row), -1) for row in rows], int)
        return found if (found >= 0).all() else None

    @cached_property
    def shared_bytes(self) -> np.ndarray:
        """Estimates each kernel's shared memory, with every stage. NaN where it is not known."""
        return np.exp2(self.features.get("shared_memory", np.full(len(self.table), np.nan))).round()


@dataclass(frozen=True)
class ProblemBlock:
    """Some problems, with all that depends on no kernel worked out."""

    count: int
    fields: Columns
    view: GemmView | None
    features: dict[str, Any]
    """Columns, or scalars that hold for all."""
    used: list[str]
    find_least_costs: Callable[[], np.ndarray] | None
    prior: np.ndarray
    """A roofline's log time, for kernels whose tiles are not known."""

    @cached_property
    def matrix(self) -> np.ndarray:
        return as_matrix(self.features, self.used, self.count)

    @cached_property
    def least_costs(self) -> np.ndarray | None:
        """Gives each analytic cost at its best over the model's own kernels, whichever compete."""
        return self.find_least_costs() if self.find_least_costs else None


def as_matrix(features: Mapping[str, Any], names: Sequence[str], rows: int) -> np.ndarray:
    """Gives the named features as columns, in single precision."""
    columns = np.empty((len(names), rows))
    for place, name in enumerate(names):
        columns[place] = features[name]
    return columns.T.astype(np.float32, order="C")
