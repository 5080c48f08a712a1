"""Judges the recipe on whole problems that it never saw, beside two simple baselines."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.neighbors import NearestNeighbors

from kernel_pipeline.data.out_of_fold import TOP
from kernel_pipeline.data.training_set import TrainingSet
from kernel_pipeline.runtime.model import Assessment, Model
from kernel_pipeline.runtime.predictors import FixedRanking
from kernel_pipeline.training.fit import FITS, Trainer

NEAR_ORACLE = 0.99
METHODS = (*FITS, "nearest")
_CHUNK_ROWS = 500_000
_MOST_CELLS = 4_000_000


@dataclass(frozen=True)
class Grid:
    """Some problems, one a row, with every kernel of the training set, one a column."""

    data: TrainingSet
    problems: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.problems), len(self.data.kernels)

    @property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        rows, columns = self.shape
        return np.repeat(self.problems, columns), np.tile(np.arange(columns), rows)

    def recorded_ms(self) -> np.ndarray:
        """Gives each cell's time: infinite where the kernel failed, and NaN with no row."""
        rows = self.data.find_pairs(*self.pairs)
        latency = self.data.pairs["latency_ms"].to_numpy()
        return np.where(rows >= 0, latency[rows], np.nan).reshape(self.shape)


def folds_of(data: TrainingSet, count: int) -> np.ndarray:
    """Gives each problem a fold, which it keeps whatever other data comes and goes."""
    return data.problems.index.to_numpy() % count


def cross_validate(
    trainer: Trainer,
    folds: np.ndarray,
    progress: Callable[[int, int], None] = lambda *_: None,
    also: np.ndarray | bool = False,
) -> dict[str, pd.DataFrame]:
    """Gives each method's out-of-fold picks, as `picks_table` has them.

    `folds` has an entry for each problem; -1 keeps it in training. `also` marks problems that
    get picks although they cannot be scored.
    """
    data = trainer.data
    scorable = data.scorable(trainer.settings.min_candidates)
    scored = (scorable & (np.cumsum(scorable) <= most_problems(data))) | also
    parts: dict[str, list[pd.DataFrame]] = {name: [] for name in METHODS}
    numbers = np.unique(folds[folds >= 0])
    for done, number in enumerate(numbers, 1):
        held_out = folds == number
        learn = ~held_out[data.problem]
        if (held_out & scored).any() and (learn & data.works).any():
            own = trainer.seeing(learn)
            models = own.fit(learn)
            # As in `select`, the candidates are the kernels that the model measured.
            unknown = np.bincount(data.kernel[learn], minlength=len(data.kernels)) == 0
            for grid in grids(data, np.flatnonzero(held_out & scored)):
                pairs = own.pairs(*grid.pairs)
                assessed = {name: model.assess(pairs) for name, model in models.items()}
                assessed["nearest"] = _by_nearest_problem(
                    trainer, models["fixed"], ~held_out & scorable, grid
                )
                doubted = _barred_by_a_number_alone(models["model"], assessed["model"])
                doubted = doubted.reshape(grid.shape)
                for name, found in assessed.items():
                    excluded = found.excluded.reshape(grid.shape) | unknown
                    log_ms = found.log_ms.reshape(grid.shape)
                    parts[name].append(picks_table(grid, log_ms, excluded, doubted))
        progress(done, len(numbers))
    nothing = Grid(data, np.empty(0, int))
    empty = picks_table(nothing, np.empty(nothing.shape), np.empty(nothing.shape, bool))
    return {name: pd.concat(found or [empty]).sort_index() for name, found in parts.items()}


def most_problems(data: TrainingSet) -> int:
    """Caps how many problems are ranked among all kernels. It binds only a huge, sparse table.

    Problems lie in the order of their hashes, so the first ones are a fair sample.
    """
    return max(_MOST_CELLS, 2 * len(data.pairs)) // len(data.kernels)


def grids(data: TrainingSet, problems: np.ndarray) -> Iterator[Grid]:
    step = max(1, _CHUNK_ROWS // len(data.kernels))
    return (Grid(data, problems[start : start + step]) for start in range(0, len(problems), step))


def picks_table(
    grid: Grid, log_ms: np.ndarray, excluded: np.ndarray, doubted: np.ndarray | bool = False
) -> pd.DataFrame:
    """Ranks each problem's kernels and scores the picks. One row a problem, indexed by its id.

    Kernels are given by position. `best_of_N` is the efficiency of the best of the first N that
    have a result, and NaN if none has. A pick that failed counts 0, and so does having no pick.
    `first_known` is the first-ranked kernel that has a result, for comparing two rankings.
    `doubted` marks the excluded pairs that may apply all the same.
    """
    data = grid.data
    each = np.arange(len(grid.problems))
    order = np.lexsort((log_ms, excluded), axis=1)
    recorded = np.take_along_axis(grid.recorded_ms(), order, axis=1)
    offered = ~np.take_along_axis(excluded, order, axis=1)
    counted = np.where(np.isnan(recorded), data.implied_ms(grid.problems[:, None], order), recorded)
    oracle_ms = np.fmin.reduce(recorded, axis=1)
    efficiency = np.where(offered, oracle_ms[:, None] / counted, np.nan)
    has_pick = offered[:, 0]
    known = ~np.isnan(efficiency)
    near = efficiency >= NEAR_ORACLE
    first_known = known.argmax(axis=1)
    may_apply = offered | np.take_along_axis(np.broadcast_to(doubted, grid.shape), order, axis=1)
    columns = {
        "candidates": (~np.isnan(recorded)).sum(axis=1),
        "offered": may_apply.sum(axis=1),
        "untried": (may_apply & np.isnan(counted)).sum(axis=1),
        "gflop": data.gflop[grid.problems],
        "oracle": order[each, (recorded == oracle_ms[:, None]).argmax(axis=1)],
        "oracle_ms": oracle_ms,
        "pick_ms": np.where(has_pick, recorded[:, 0], np.inf),
        "predicted_ms": np.exp(log_ms[each, order[:, 0]]),
        "tries_to_near_oracle": np.where(near.any(axis=1), near.argmax(axis=1) + 1, grid.shape[1]),
        "first_known": np.where(known.any(axis=1), order[each, first_known], -1),
        "first_known_efficiency": np.nan_to_num(efficiency[each, first_known]),
    }
    best_so_far = np.where(has_pick, np.nan, 0)
    for place in range(TOP):
        column = min(place, grid.shape[1] - 1)
        best_so_far = np.fmax(best_so_far, efficiency[:, column])
        columns |= {
            f"pick_{place + 1}": np.where(
                offered[:, column] & (place == column), order[:, column], -1
            ),
            f"best_of_{place + 1}": best_so_far,
        }
    return pd.DataFrame(columns, data.problems.index[grid.problems])


def _barred_by_a_number_alone(model: Model, found: Assessment) -> np.ndarray:
    """Marks the pairs that only a numeric field bars. It may be a size they were not tried at."""
    reasons = {each.rule for each in model.constraints.restrictions if each.never}
    others = {reason: mask for reason, mask in found.objections.items() if reason not in reasons}
    return found.excluded & ~Assessment(found.log_ms, others).excluded


def _by_nearest_problem(
    trainer: Trainer, fixed: Model, known: np.ndarray, grid: Grid
) -> Assessment:
    """Ranks as the most similar training problem did, by the logarithms of the fields."""
    assert isinstance(fixed.predictor, FixedRanking)
    cost = np.tile(2 - fixed.predictor.mean_efficiency, (len(grid.problems), 1))
    fields = list(trainer.features.problem_encoding.apply(trainer.problems.fields).values())
    if known.any() and fields:
        points = np.nan_to_num(np.column_stack(fields).astype(float))
        index = NearestNeighbors(n_neighbors=1).fit(points[known])
        found = index.kneighbors(points[grid.problems], return_distance=False)
        latency = Grid(grid.data, np.flatnonzero(known)[found[:, 0]]).recorded_ms()
        best = np.fmin.reduce(latency, axis=1, keepdims=True)
        cost = np.where(np.isfinite(latency), -best / latency, cost)
    return Assessment(cost.ravel(), {})
