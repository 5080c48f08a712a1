"""Scores picks by a training set's timings. Every efficiency of a pick comes from `score_picks`.

Problems and kernels are given by their positions in the training set.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from kernel_pipeline.timings.training_set import TrainingSet

TOP = 10
"""How many of each problem's picks are kept."""
UNKNOWN = -1
"""The position of a problem or kernel that the training set lacks. Such a pick has no result."""
NO_PICK = -2
"""Stands for the kernel where a selector holds that none can run. That counts as a failure."""


@dataclass(frozen=True)
class PickScores:
    """The results of some picks. Each array has one entry for each pick."""

    efficiency: np.ndarray
    """The oracle's time over the pick's: 0 for a failure, and NaN with no result."""
    ms: np.ndarray
    """The time that the pick counts as: infinite for a failure, and NaN with no result."""
    recorded_ms: np.ndarray
    """The time in the pick's row: infinite for a failure, and NaN with no row."""
    oracle_ms: np.ndarray
    """The problem's best time: NaN if no kernel ran on it."""


def score_picks(
    data: TrainingSet, problems: np.ndarray, kernels: np.ndarray, *, assume_cut: bool = True
) -> PickScores:
    """Scores the pick of `kernels` on `problems`. The two arrays are broadcast together.

    A pick with no row fails if the table lists all that applies. If the table was cut to its
    fastest kernels, the pick counts as a little slower than those, or has no result without
    `assume_cut`.
    """
    recorded_ms = data.recorded_ms(problems, kernels)
    is_known = (problems >= 0) & (kernels >= 0)
    implied_ms = data.implied_ms(np.maximum(problems, 0), np.maximum(kernels, 0))
    is_implied = is_known & (assume_cut | np.isinf(implied_ms))
    has_no_pick = kernels == NO_PICK
    ms = np.select(
        [~np.isnan(recorded_ms), is_implied, has_no_pick], [recorded_ms, implied_ms, np.inf], np.nan
    )
    best_ms = data.best_ms()[problems]
    oracle_ms = np.where((problems >= 0) & np.isfinite(best_ms), best_ms, np.nan)
    efficiency = np.where(has_no_pick, 0, oracle_ms / ms)
    return PickScores(efficiency, ms, recorded_ms, np.broadcast_to(oracle_ms, ms.shape))


def kernel_positions(data: TrainingSet, names: np.ndarray | Sequence[str | None]) -> np.ndarray:
    """Turns picks by name into positions: NO_PICK for "", and UNKNOWN for None or a new name."""
    picks = np.asarray(names, object)
    codes, distinct = pd.factorize(picks)
    positions = np.append(data.find_kernels(distinct), UNKNOWN)[codes]
    return np.where(picks == "", NO_PICK, positions)


def first_pick_efficiency(data: TrainingSet, cost: np.ndarray) -> np.ndarray:
    """Scores each problem's pair of least finite cost. NaN for a problem that has none."""
    rows = np.flatnonzero(np.isfinite(cost))
    rows = rows[np.lexsort((cost[rows], data.problem[rows]))]
    firsts = rows[np.flatnonzero(np.diff(data.problem[rows], prepend=-1))]
    scores = score_picks(data, data.problem[firsts], data.kernel[firsts])
    efficiency = np.full(len(data.problems), np.nan)
    efficiency[data.problem[firsts]] = np.nan_to_num(scores.efficiency)  # 0 where all kernels fail
    return efficiency


def untried_counts(data: TrainingSet, kernel_count: int) -> np.ndarray:
    """Counts, for each problem, those of `kernel_count` kernels that might beat its oracle."""
    return np.where(data.absent_is_unknown(), kernel_count - data.tried_count, 0)


def folds_of(data: TrainingSet, count: int) -> np.ndarray:
    """Assigns each problem a fold, which it keeps whatever other data comes and goes."""
    return data.problems.index.to_numpy() % count


@dataclass(frozen=True)
class PairGrid:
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

    def scores(self) -> PickScores:
        """Scores every cell as a pick."""
        return score_picks(self.data, self.problems[:, None], np.arange(len(self.data.kernels)))

    def recorded_ms(self) -> np.ndarray:
        return self.data.recorded_ms(self.problems[:, None], np.arange(len(self.data.kernels)))


@dataclass(frozen=True)
class OutOfFold:
    """A version's held-out picks, and the problems that they were made for."""

    picks: pd.DataFrame
    problems: pd.DataFrame
    """Every training problem's fields, scored or not, indexed by id."""
    newest: pd.Index
    """The ids of the problems that this version's new drops added."""
    shortlisted: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The picks where only a shortlist was timed. They are in no figure."""

    @property
    def all_picks(self) -> pd.DataFrame:
        return pd.concat([self.picks, self.shortlisted]) if len(self.shortlisted) else self.picks
