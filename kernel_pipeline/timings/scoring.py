"""A version's out-of-fold picks, and the problems that they were made for."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from kernel_pipeline.timings.training_set import TrainingSet

TOP = 10
"""How many of each problem's picks are kept."""


@dataclass(frozen=True)
class OutOfFold:
    picks: pd.DataFrame
    problems: pd.DataFrame
    """Every training problem's fields, scored or not, indexed by id."""
    newest: pd.Index
    """The ids of the problems that this version's new drops added."""
    shortlisted: pd.DataFrame = field(default_factory=pd.DataFrame)
    """As `picks`, for the problems on which only a shortlist was timed. They are in no figure."""

    @property
    def all_picks(self) -> pd.DataFrame:
        return pd.concat([self.picks, self.shortlisted]) if len(self.shortlisted) else self.picks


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

    def recorded_ms(self) -> np.ndarray:
        """Gives each cell's time: infinite where the kernel failed, and NaN with no row."""
        rows = self.data.find_pairs(*self.pairs)
        latency = self.data.pairs["latency_ms"].to_numpy()
        return np.where(rows >= 0, latency[rows], np.nan).reshape(self.shape)


def folds_of(data: TrainingSet, count: int) -> np.ndarray:
    """Gives each problem a fold, which it keeps whatever other data comes and goes."""
    return data.problems.index.to_numpy() % count


def first_pick_efficiency(data: TrainingSet, cost: np.ndarray) -> np.ndarray:
    """Scores each problem's pair of least finite cost. NaN for a problem that has none."""
    rows = np.flatnonzero(np.isfinite(cost))
    rows = rows[np.lexsort((cost[rows], data.problem[rows]))]
    firsts = rows[np.flatnonzero(np.diff(data.problem[rows], prepend=-1))]
    efficiency = np.full(len(data.problems), np.nan)
    efficiency[data.problem[firsts]] = data.efficiency()[firsts]
    return efficiency
