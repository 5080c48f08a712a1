"""Finds which parameter tiles which field, for an op that nobody described.

Each guess is a GEMM whose axes are products of fields. It is scored by how much of the differences
between a problem's kernels its geometry explains, in a linear fit that takes a millisecond.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations_with_replacement, product

import numpy as np

from kernel_pipeline.common.cores import one_blas_thread
from kernel_pipeline.runtime.columns import Columns
from kernel_pipeline.runtime.expressions import is_name
from kernel_pipeline.runtime.features import Features
from kernel_pipeline.runtime.geometry import AXES, Footprint, Geometry, usual_tiles
from kernel_pipeline.runtime.ops import GemmView
from kernel_pipeline.timings.frames import columns_of
from kernel_pipeline.timings.training_set import TrainingSet

_PROBLEMS = 100
_KERNELS = 24  # of each problem: its fastest, and some of the others
_LEAST_PROBLEMS = 12
_MOST_NAMES = 8
_MOST_STEPS = 12
_FOCUS = 0.5  # a kernel weighs e times less for each such step of log time behind
_LEAST_GAIN = 0.15  # of the error that is left without a tiling
_LEAST_STEP = 0.01
_STARTS = 3
_NO_TILES = ("num_warps", "num_waves", "num_stages", "num_ctas", "stages", "waves_per_eu")


@dataclass(frozen=True)
class _Guess:
    factors: frozenset[tuple[str, str, int]] = frozenset()
    """Triples of an axis, a field, and the power 1 or -1."""
    tiles: frozenset[tuple[str, str]] = frozenset()
    """Pairs of an axis and its parameter. One workgroup spans all of any other axis."""

    @property
    def is_sensible(self) -> bool:
        """Whether each tile has something to cover."""
        filled = {axis for axis, _, power in self.factors if power > 0}
        return all(axis in filled for axis, _ in self.tiles)

    def with_field(self, name: str, **powers: int) -> "_Guess":
        others = {factor for factor in self.factors if factor[1] != name}
        factors = others | {(axis, name, power) for axis, power in powers.items()}
        return _Guess(frozenset(factors), self.tiles)

    def with_tile(self, axis: str, name: str | None) -> "_Guess":
        others = {tile for tile in self.tiles if tile[0] != axis and tile[1] != name}
        return _Guess(self.factors, frozenset(others | ({(axis, name)} if name else set())))

    def expressions(self) -> dict[str, str]:
        parts = {}
        for axis in AXES:
            factors = sorted(
                (name, power) for factor_axis, name, power in self.factors if factor_axis == axis
            )
            above = " * ".join(name for name, power in factors if power > 0) or "1"
            parts[axis] = " / ".join([above, *(name for name, power in factors if power < 0)])
        tiles = dict(self.tiles)
        parts |= {f"tile_{axis}": tiles.get(axis, parts[axis]) for axis in "mnk"}
        if "n" in tiles and "m" not in tiles:  # the two are alike, and people tile m first
            swapped = {"m": "n", "n": "m", "tile_m": "tile_n", "tile_n": "tile_m"}
            return {part: parts[swapped.get(part, part)] for part in parts}
        return parts


def search_tiling(data: TrainingSet, features: Features) -> dict[str, str] | None:
    """Returns the expressions of the best guess. None if no guess explains enough."""
    fields = _sizes(columns_of(data.problems))
    parameters = columns_of(data.kernels)
    tiles = [name for name in _sizes(parameters) if name.lower() not in _NO_TILES]
    rows = _sample(data)
    if not fields or not tiles or len(np.unique(data.problem[rows])) < _LEAST_PROBLEMS:
        return None
    with one_blas_thread():
        fit = _Fit(data, rows, features, fields, parameters)
        singles = [
            _Guess().with_field(field, **{axis: 1}).with_tile(axis, tile)
            for axis, field, tile in product("mk", fields, tiles)
        ]
        starts = sorted(singles, key=fit.error)[:_STARTS]
        best = min((_descend(start, fit, list(fields), tiles) for start in starts), key=fit.error)
    return best.expressions() if best.tiles and fit.error(best) < 1 - _LEAST_GAIN else None


def _descend(guess: _Guess, fit: "_Fit", fields: list[str], tiles: list[str]) -> _Guess:
    for _ in range(_MOST_STEPS):
        near = (
            neighbour for neighbour in _neighbours(guess, fields, tiles) if neighbour.is_sensible
        )
        better = min(near, key=fit.error)
        if fit.error(better) > (1 - _LEAST_STEP) * fit.error(guess):
            break
        guess = better
    return guess


def _neighbours(guess: _Guess, fields: list[str], tiles: list[str]) -> Iterator[_Guess]:
    free = [tile for tile in tiles if tile not in dict(guess.tiles).values()]
    for axis, tile in product("mnk", [*tiles, None]):
        yield guess.with_tile(axis, tile)
    for field in fields:
        yield guess.with_field(field)
        # Rows may be shared out among groups, as tokens are among experts.
        yield guess.with_field(field, batch=1, m=-1)
        for axis in AXES:
            yield (moved := guess.with_field(field, **{axis: 1}))
            if axis != "batch" and axis not in dict(guess.tiles):
                yield from (moved.with_tile(axis, tile) for tile in free)


def _sizes(columns: Columns) -> dict[str, np.ndarray]:
    """Keeps the columns that may be sizes: integers from 1 up, which vary."""
    sizes = {
        name: values
        for name, values in columns.items()
        if values.dtype != object and is_name(name) and (values >= 1).all() and np.ptp(values) > 0
        if not (values % 1).any()
    }
    widest = sorted(sizes, key=lambda name: (-np.ptp(np.log(sizes[name])), name))
    return {name: sizes[name] for name in widest[:_MOST_NAMES]}


def _sample(data: TrainingSet) -> np.ndarray:
    """Chooses rows of a few problems. They lie in the order of their hashes, so the first do."""
    random = np.random.default_rng(0)
    ms = data.pairs["label_ms"].to_numpy()
    rows = [np.empty(0, int)]
    for problem in np.flatnonzero(data.timed_count >= 4)[:_PROBLEMS]:
        problem_rows = np.arange(*np.searchsorted(data.problem, [problem, problem + 1]))
        problem_rows = problem_rows[data.works[problem_rows]]
        turn = np.log(ms[problem_rows]) / _FOCUS - random.gumbel(size=len(problem_rows))
        rows.append(problem_rows[np.argsort(turn)[:_KERNELS]])
    return np.concatenate(rows)


class _Fit:
    """Regresses log times, less each problem's mean, on the parameters and a guess's geometry."""

    def __init__(
        self,
        data: TrainingSet,
        rows: np.ndarray,
        features: Features,
        fields: Mapping[str, np.ndarray],
        parameters: Columns,
    ) -> None:
        p = data.problem[rows]
        k = data.kernel[rows]
        self._features = features
        self._starts = np.flatnonzero(np.diff(p, prepend=-1))
        self._counts = np.diff(self._starts, append=len(p))
        self._values = {name: values[p] for name, values in fields.items()}
        self._values |= {name: values[k] for name, values in parameters.items()}
        self._usual = usual_tiles(parameters, len(data.kernels)).take(k)
        logs = [np.log(values[k]) for values in _sizes(parameters).values()]
        plain = [*logs, *(a * b for a, b in combinations_with_replacement(logs, 2))]
        basis, sizes, _ = np.linalg.svd(self._centred(np.array(plain)).T, full_matrices=False)
        self._basis = basis[:, sizes > 1e-8 * sizes[0]]
        self._target = self._left_over(np.log(data.pairs["label_ms"].to_numpy()[rows])[None])[0]
        self._errors: dict[_Guess, float] = {}

    def error(self, guess: _Guess) -> float:
        """Returns the share of the squared error that the guess leaves."""
        if guess not in self._errors:
            inputs = self._left_over(np.log(self._measures(guess)))
            moments = inputs @ self._target
            ridge = 1e-4 * inputs.shape[1] * np.eye(len(inputs))
            explained = moments @ np.linalg.solve(inputs @ inputs.T + ridge, moments)
            self._errors[guess] = 1 - explained / max(self._target @ self._target, 1e-12)
        return self._errors[guess]

    def _measures(self, guess: _Guess) -> np.ndarray:
        extents = dict.fromkeys(AXES, np.ones(len(self._target)))
        for axis, name, power in sorted(guess.factors):
            extents[axis] = extents[axis] * self._values[name] ** power
        view = GemmView(*(np.maximum(extents[axis], 1) for axis in AXES))
        tiled = {axis: self._values[name] for axis, name in guess.tiles}
        sizes = {axis: tiled.get(axis, getattr(view, axis)) for axis in "mnk"}
        features = self._features
        g = Geometry(
            view, Footprint(self._usual._replace(**sizes), features.device, features.element_bytes)
        )
        costs = features.cost_model.costs(g)
        fills = [np.minimum(g.per_cu, 1), np.minimum(g.per_cu, 4), g.per_cu / g.rounds]
        return np.array([*g.useful, *fills, g.steps, *costs.values()])

    def _centred(self, rows: np.ndarray) -> np.ndarray:
        means = np.add.reduceat(rows, self._starts, axis=1) / self._counts
        return rows - np.repeat(means, self._counts, axis=1)

    def _left_over(self, rows: np.ndarray) -> np.ndarray:
        rows = self._centred(rows)
        return rows - (rows @ self._basis) @ self._basis.T
