"""Judges the recipe on whole problems that it never saw, beside two simple baselines."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.model_selection import PredefinedSplit
from sklearn.neighbors import NearestNeighbors

from kernel_pipeline.model.fitting import Trainer
from kernel_pipeline.model.policy import Assessment, Policy
from kernel_pipeline.model.training_set import TrainingSet

TOP = 10
NEAR_ORACLE = 0.99
_CHUNK_ROWS = 500_000


@dataclass(frozen=True)
class Ranking:
    """One method's out-of-fold opinion of each pair. NaN where the problem was not held out."""

    cost: np.ndarray
    excluded: np.ndarray

    @classmethod
    def empty(cls, pairs: int) -> "Ranking":
        return cls(np.full(pairs, np.nan), np.zeros(pairs, bool))

    def set(self, rows: np.ndarray, assessment: Assessment) -> None:
        self.cost[rows], self.excluded[rows] = assessment.log_ms, assessment.excluded


def folds_of(data: TrainingSet, count: int) -> np.ndarray:
    """A problem keeps its fold whatever other data comes and goes."""
    return data.problems.index.to_numpy() % count


def cross_validate(
    trainer: Trainer, folds: np.ndarray, progress: Callable[[int, int], None] = lambda *_: None
) -> dict[str, Ranking]:
    """`folds` has an entry for each problem; -1 keeps it in training."""
    data = trainer.data
    rankings = {name: Ranking.empty(len(data.pairs)) for name in ("model", "fixed", "nearest")}
    scorable = data.scorable(trainer.settings.min_candidates)
    splitter = PredefinedSplit(folds)
    for number, (_, held) in enumerate(splitter.split(), 1):
        held_out = np.isin(np.arange(len(folds)), held)
        learn = ~held_out[data.problem]
        if (held_out & scorable).any() and (learn & data.works).any():
            policy = trainer.fit(learn)
            for rows in chunks(np.flatnonzero((held_out & scorable)[data.problem])):
                rankings["model"].set(rows, assess(trainer, policy, rows))
                rankings["fixed"].set(rows, assess(trainer, policy.as_fixed(), rows))
            _by_nearest_problem(
                trainer, policy, ~held_out & scorable, held_out & scorable, rankings["nearest"]
            )
        progress(number, splitter.get_n_splits())
    return rankings


def assess(trainer: Trainer, policy: Policy, rows: np.ndarray) -> Assessment:
    p, k = trainer.data.problem[rows], trainer.data.kernel[rows]
    return policy.assess(trainer.problems, trainer.kernels, p, k, listed=True)


def chunks(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[start : start + _CHUNK_ROWS] for start in range(0, len(rows), _CHUNK_ROWS))


def best_first(data: TrainingSet, ranking: Ranking) -> tuple[np.ndarray, np.ndarray]:
    """The judged rows, by problem and then by rank, and where each problem's rows start."""
    rows = np.flatnonzero(~np.isnan(ranking.cost))
    rows = rows[np.lexsort((ranking.cost[rows], ranking.excluded[rows], data.problem[rows]))]
    return rows, np.flatnonzero(np.diff(data.problem[rows], prepend=-1))


def first_pick_efficiency(data: TrainingSet, ranking: Ranking) -> np.ndarray:
    """For each judged problem. A pick that failed counts 0, and so does having no pick."""
    rows, starts = best_first(data, ranking)
    return (data.efficiency() * ~ranking.excluded)[rows[starts]]


def held_out_table(data: TrainingSet, ranking: Ranking) -> pd.DataFrame:
    """One row a judged problem, indexed by its id. Kernels are given by position."""
    rows, starts = best_first(data, ranking)
    counts = np.diff(starts, append=len(rows))
    efficiency, latency = data.efficiency()[rows], data.pairs["latency_ms"].to_numpy()[rows]
    offered = ~ranking.excluded[rows]
    rank = np.arange(len(rows)) - np.repeat(starts, counts)
    problem, kernel = data.problem[rows[starts]], data.kernel[rows]

    def first_rank(mask: np.ndarray) -> np.ndarray:
        return np.minimum.reduceat(np.where(mask, rank, len(data.kernels)), starts)

    oracle = starts + first_rank(efficiency == 1)
    columns = {
        "candidates": counts,
        "gflop": data.gflop[problem],
        "oracle": kernel[oracle],
        "oracle_ms": latency[oracle],
        "pick_ms": latency[starts],
        "predicted_ms": np.exp(ranking.cost[rows[starts]]),
        "tries_to_near_oracle": first_rank(offered & (efficiency >= NEAR_ORACLE)) + 1,
    }
    best_so_far = np.zeros(len(starts))
    for place in range(TOP):
        row = np.minimum(starts + place, len(rows) - 1)
        there = (place < counts) & offered[row]
        best_so_far = np.maximum(best_so_far, efficiency[row] * there)
        columns |= {
            f"pick_{place + 1}": np.where(there, kernel[row], -1),
            f"best_of_{place + 1}": best_so_far,
        }
    return pd.DataFrame(columns, data.problems.index[problem])


def _by_nearest_problem(
    trainer: Trainer, policy: Policy, known: np.ndarray, asked: np.ndarray, ranking: Ranking
) -> None:
    """Rank as the most similar training problem did, by the logarithms of the fields."""
    data = trainer.data
    rows = np.flatnonzero(asked[data.problem])
    ranking.cost[rows] = 2 - np.array(policy.terms.mean_efficiency)[data.kernel[rows]]
    fields = list(trainer.features.problem_encoding.apply(trainer.problems.fields).values())
    if not known.any() or not fields:
        return
    points = np.nan_to_num(np.column_stack(fields).astype(float))
    nearest = np.full(len(points), -1)
    found = (
        NearestNeighbors(n_neighbors=1)
        .fit(points[known])
        .kneighbors(points[asked], return_distance=False)
    )
    nearest[asked] = np.flatnonzero(known)[found[:, 0]]
    twins = data.find_pairs(nearest[data.problem[rows]], data.kernel[rows])
    ran = (twins >= 0) & data.works[twins]
    ranking.cost[rows[ran]] = -data.efficiency()[twins[ran]]
