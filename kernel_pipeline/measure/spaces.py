"""The configurations among which a search chooses. A space may be far too large to list."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

import numpy as np

from kernel_pipeline.measure.runner import Kernel
from kernel_pipeline.runtime.values import Value

_SHORT_AXIS = 16  # values. Along a longer axis, a step is a power of two.
_NEAREST = 12
_MAX_COMPARED = 50_000
_DOUBLE_STEPS = 24


class Grid(ABC):
    """The combinations of some axes' values that a rule allows.

    A combination is a row of places: for each axis, the position of its value.
    """

    def __init__(self, axes: Mapping[str, Sequence[Value]], sample: np.ndarray, size: int) -> None:
        self.axes = axes
        self.sample = sample
        """Distinct allowed rows: all of them, or else a random part."""
        self.size = size
        """How many rows are allowed. It may be an estimate."""
        self._kernels: dict[tuple[int, ...], Kernel] = {}

    @abstractmethod
    def allows(self, rows: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def names(self, rows: np.ndarray) -> list[str]: ...

    @abstractmethod
    def values(self, kernel: Kernel) -> Mapping[str, Value | None]:
        """Returns a kernel's value on each axis. The kernel may be of no grid at all."""

    def kernels(self, rows: np.ndarray) -> list[Kernel]:
        keys = list(map(tuple, rows.tolist()))
        if new := [key for key in dict.fromkeys(keys) if key not in self._kernels]:
            self._kernels.update(
                zip(new, map(Kernel.named, self.names(np.array(new))), strict=True)
            )
        return [self._kernels[key] for key in keys]

    @property
    def example(self) -> Kernel:
        return self.kernels(self.sample[:1])[0]

    def row_of(self, kernel: Kernel) -> np.ndarray | None:
        """Finds a kernel's row, if it is one of this grid's."""
        values = self.values(kernel)
        if any(
            values.get(name) is None or values[name] not in axis for name, axis in self.axes.items()
        ):
            return None
        rows = np.array([[axis.index(values[name]) for name, axis in self.axes.items()]])
        is_member = self.allows(rows)[0] and self.kernels(rows)[0].identity == kernel.identity
        return rows[0] if is_member else None

    def neighbours(self, row: np.ndarray, random: np.random.Generator) -> list[Kernel]:
        """Lists allowed rows that differ on one axis, and some that differ on a few.

        Where a rule ties two axes together, no step along one of them is allowed.
        """
        steps = [
            (column, place)
            for column, axis in enumerate(self.axes.values())
            for place in _places_near(int(row[column]), len(axis))
        ]
        if not steps:
            return []
        columns, places = np.array(steps).T
        second = random.integers(len(steps), size=_DOUBLE_STEPS)
        first = np.append(np.arange(len(steps)), random.integers(len(steps), size=_DOUBLE_STEPS))
        rows = np.tile(row, (len(first), 1))
        rows[np.arange(len(first)), columns[first]] = places[first]
        rows[np.arange(len(steps), len(first)), columns[second]] = places[second]
        sampled = self.sample[_nearest(self.sample[:_MAX_COMPARED], row, _NEAREST, random)]
        return self.kernels(np.vstack([rows[self.allows(rows)], sampled]))


@dataclass(frozen=True)
class Space:
    """Kernels that someone has listed, and any grids. A grid may hold listed kernels too."""

    listed: Sequence[Kernel] = ()
    grids: Sequence[Grid] = ()
    retired: frozenset[str] = field(default_factory=frozenset)
    """The identities of kernels that must not be tried."""

    @cached_property
    def size(self) -> int:
        outside = sum(all(g.row_of(k) is None for g in self.grids) for k in self.listed)
        return outside + sum(grid.size for grid in self.grids)

    def draw(self, count: int, random: np.random.Generator) -> list[Kernel]:
        """Draws about so many kernels. A space that has no more than that is drawn whole."""
        share = count // (len(self.grids) or 1)
        drawn = [self.listed[place] for place in random.permutation(len(self.listed))[:count]]
        for grid in self.grids:
            size = min(share, len(grid.sample))
            drawn += grid.kernels(grid.sample[random.choice(len(grid.sample), size, False)])
        return self._distinct(drawn)

    def neighbours(self, kernels: Iterable[Kernel], random: np.random.Generator) -> list[Kernel]:
        near: list[Kernel] = []
        for kernel in kernels:
            for grid in self.grids:
                if (row := grid.row_of(kernel)) is not None:
                    near += grid.neighbours(row, random)
            if (place := self._places.get(kernel.identity)) is not None:
                places = _nearest(self._codes, self._codes[place], 4 * _NEAREST, random)
                near += [self.listed[place] for place in places]
        return self._distinct(near)

    def member(self, kernel: Kernel) -> Kernel | None:
        """Returns a kernel as this space spells it, or None if the space lacks it."""
        if kernel.identity in self.retired:
            return None
        if (place := self._places.get(kernel.identity)) is not None:
            return self.listed[place]
        for grid in self.grids:
            if (row := grid.row_of(kernel)) is not None:
                return grid.kernels(row[None])[0]
        return None

    @cached_property
    def _places(self) -> dict[str, int]:
        return {kernel.identity: place for place, kernel in enumerate(self.listed)}

    @cached_property
    def _codes(self) -> np.ndarray:
        return parameter_codes(self.listed)

    def _distinct(self, kernels: Iterable[Kernel]) -> list[Kernel]:
        by_identity: dict[str, Kernel] = {}
        for kernel in kernels:
            by_identity.setdefault(kernel.identity, kernel)
        return [kernel for kernel in by_identity.values() if kernel.identity not in self.retired]


def parameter_codes(kernels: Sequence[Kernel]) -> np.ndarray:
    """Numbers each parameter's values. There is a row a kernel, and a column a parameter."""
    names = dict.fromkeys(chain.from_iterable(kernel.parameters for kernel in kernels))
    codes = np.zeros((len(kernels), len(names)), np.int32)
    for column, name in enumerate(names):
        numbers: dict[Value | None, int] = {}
        codes[:, column] = [
            numbers.setdefault(kernel.parameters.get(name), len(numbers)) for kernel in kernels
        ]
    return codes


def _places_near(place: int, length: int) -> list[int]:
    if length <= _SHORT_AXIS:
        return [other for other in range(length) if other != place]
    steps = (sign * 2**power for power in range(length.bit_length()) for sign in (-1, 1))
    return [place + step for step in steps if 0 <= place + step < length]


def _nearest(
    rows: np.ndarray, row: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """Finds the rows that differ from `row` in the fewest columns. Ties fall at random."""
    distance = (rows != row).sum(axis=1) + random.random(len(rows))
    return np.argpartition(distance, min(count, len(rows) - 1))[: count + 1]
