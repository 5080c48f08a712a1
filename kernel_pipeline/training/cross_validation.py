"""Scores the training procedure on problems that it never saw, beside two simple baselines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from kernel_pipeline.common.intervals import interval_of_mean
from kernel_pipeline.runtime.code_hash import AUTOTUNE_FAMILY
from kernel_pipeline.runtime.features import Pairs
from kernel_pipeline.runtime.model import Assessment, Model
from kernel_pipeline.runtime.predictors import FixedRanking
from kernel_pipeline.runtime.predictors.baselines import problem_points
from kernel_pipeline.timings.figures import Metrics, Slice, is_partial
from kernel_pipeline.timings.scoring import TOP, PairGrid
from kernel_pipeline.timings.training_set import NEARLY_ALL, TrainingSet
from kernel_pipeline.training.fit import FITS, Trainer, in_parallel

NEAR_ORACLE = 0.99
BASELINES = ("fixed", "nearest")
METHODS = ("model", *BASELINES)
AS_GOOD = 0.0005
"""A smaller difference in mean efficiency decides nothing."""
_CHUNK_ROWS = 500_000
_MOST_CELLS = 4_000_000
_LATEST_PROBLEMS = 10
TOP_K = (1, 3, 5, 10)
SHORTLIST_COVERAGE = 0.9


@dataclass(frozen=True)
class Fold:
    """The models that were fitted without some problems."""

    trainer: Trainer
    held_out: np.ndarray
    """A mask of the problems."""
    models: dict[str, Model]


def cross_validate(trainer: Trainer, folds: np.ndarray) -> dict[str, pd.DataFrame]:
    """Returns each method's out-of-fold picks, as `picks_table` has them.

    `folds` has an entry for each problem; -1 keeps it in training.
    """
    scored = scored_problems(trainer)
    fitted = list(fit_folds(trainer, held_out_masks(trainer.data, folds, scored)))
    return out_of_fold_picks(trainer.data, fitted, scored)


def scored_problems(trainer: Trainer) -> np.ndarray:
    scorable = trainer.data.scorable(trainer.settings.min_candidates)
    scorable = scorable & ~_lacks_current_configs(trainer.data, scorable)
    return scorable & (np.cumsum(scorable) <= most_problems(trainer.data))


def _is_autotuned(data: TrainingSet) -> np.ndarray:
    """Marks the problems that `autotune` tuned among the program's configurations of that day."""
    return data.absent_means("untried") & (data.about.key.family == AUTOTUNE_FAMILY)


def _lacks_current_configs(data: TrainingSet, scorable: np.ndarray) -> np.ndarray:
    """Marks the problems whose list was much shorter than that of the latest ones.

    The list has grown since, so their best is no oracle.
    """
    lacks = _is_autotuned(data) & scorable
    if not lacks.any():
        return lacks
    drop = np.zeros(len(data.problems), int)
    np.maximum.at(drop, data.problem, data.pairs["drop"].to_numpy())
    is_latest = lacks & (drop >= np.sort(drop[lacks])[-_LATEST_PROBLEMS:][0])
    current = np.unique(data.kernel[is_latest[data.problem]])
    tried = np.bincount(data.problem[np.isin(data.kernel, current)], minlength=len(lacks))
    return lacks & (tried < NEARLY_ALL * len(current))


def held_out_masks(data: TrainingSet, folds: np.ndarray, scored: np.ndarray) -> list[np.ndarray]:
    """Marks the problems of each fold that has one to score, and leaves one to learn from."""
    masks = (folds == number for number in np.unique(folds[folds >= 0]))
    return [mask for mask in masks if (mask & scored).any() and data.timed_count[~mask].any()]


def fit_folds(trainer: Trainer, masks: Sequence[np.ndarray]) -> Iterator[Fold]:
    """Fits without each mask's problems, several at a time, and yields the folds in order."""

    def fit(held_out: np.ndarray) -> Fold:
        if not held_out.any():
            return Fold(trainer, held_out, trainer.fit())
        learn = ~held_out[trainer.data.problem]
        blind = trainer.seeing(learn)
        return Fold(blind, held_out, blind.fit(learn))

    return in_parallel(trainer.data, fit, masks)


def out_of_fold_picks(
    data: TrainingSet, folds: Sequence[Fold], scored: np.ndarray
) -> dict[str, pd.DataFrame]:
    """Returns the picks of the model and the baselines, and of each mix of them that could win."""

    def picks(names: Sequence[str]) -> dict[str, pd.DataFrame]:
        no_problems = PairGrid(data, np.empty(0, int))
        empty = picks_table(
            no_problems, np.empty(no_problems.shape), np.empty(no_problems.shape, bool)
        )
        by_fold = in_parallel(data, lambda fold: list(_picks_of(fold, scored, names)), folds)
        parts = list(chain.from_iterable(by_fold))
        return {n: pd.concat([part[n] for part in parts] or [empty]).sort_index() for n in names}

    tables = picks(METHODS)
    means = {name: table["first_known_efficiency"].mean() for name, table in tables.items()}
    ahead = [name for name in BASELINES if means[name] > means["model"] + AS_GOOD]
    mixes = [f"{name}_first" for name in ahead if is_proven(tables[name])]
    return tables | (picks(mixes) if mixes else {})


def is_proven(picks: pd.DataFrame | None) -> bool:
    """Whether nearly all first picks have a result.

    Among a few well-chosen kernels any order looks good, though the first of all may be poor.
    """
    return picks is not None and bool(picks["best_of_1"].notna().mean() >= NEARLY_ALL)


def _picks_of(
    fold: Fold, scored: np.ndarray, names: Sequence[str]
) -> Iterator[dict[str, pd.DataFrame]]:
    data = fold.trainer.data
    models = fold.models
    # As in `select`, the candidates are the kernels that the model measured.
    measured = data.kernel[~fold.held_out[data.problem]]
    unknown = np.bincount(measured, minlength=len(data.kernels)) == 0
    for grid in grids(data, np.flatnonzero(fold.held_out & scored)):
        pairs = fold.trainer.pairs(*grid.pairs)
        assessed = {n: models[n].assess(pairs) for n in {"model", *names} if n in models}
        if "nearest" in names:
            assessed["nearest"] = _by_nearest_problem(fold, pairs, grid)
        doubted = _barred_by_a_number_alone(models["model"], assessed["model"])
        # The decorator chooses only among the configurations that the program lists.
        unlisted = (data.find_pairs(*grid.pairs) < 0) & _is_autotuned(data)[grid.pairs[0]]
        yield {
            name: picks_table(
                grid,
                assessed[name].log_ms.reshape(grid.shape),
                (assessed[name].excluded | unlisted).reshape(grid.shape) | unknown,
                (doubted & ~unlisted).reshape(grid.shape),
                np.resize(assessed[name].penalty, grid.shape),
            )
            for name in names
        }


def most_problems(data: TrainingSet) -> int:
    """Caps how many problems are ranked among all kernels. It binds only a huge, sparse table.

    Problems lie in the order of their hashes, so the first ones are a fair sample.
    """
    return max(_MOST_CELLS, 2 * len(data.pairs)) // len(data.kernels)


def grids(data: TrainingSet, problems: np.ndarray) -> Iterator[PairGrid]:
    step = max(1, _CHUNK_ROWS // len(data.kernels))
    return (
        PairGrid(data, problems[start : start + step]) for start in range(0, len(problems), step)
    )


def picks_table(
    grid: PairGrid,
    log_ms: np.ndarray,
    excluded: np.ndarray,
    doubted: np.ndarray | bool = False,
    penalty: np.ndarray | float = 0,
) -> pd.DataFrame:
    """Ranks each problem's kernels and scores the picks. One row a problem, indexed by its id.

    Kernels are given by position. `best_of_N` is the efficiency of the best of the first N that
    have a result, and NaN if none has. A pick that failed counts 0, and so does having no pick.
    `first_known` is the first-ranked kernel that has a result, for comparing two rankings.
    `doubted` marks the excluded pairs that may apply all the same. `penalty` is the part of
    `log_ms` that is no time.
    """
    data = grid.data
    rows = np.arange(len(grid.problems))
    order = np.lexsort((log_ms, excluded), axis=1)
    scores = grid.scores()
    recorded, counted, efficiency = (
        np.take_along_axis(cells, order, axis=1)
        for cells in (scores.recorded_ms, scores.ms, scores.efficiency)
    )
    offered = ~np.take_along_axis(excluded, order, axis=1)
    oracle_ms = scores.oracle_ms[:, 0]
    efficiency = np.where(offered, efficiency, np.nan)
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
        "oracle": order[rows, (recorded == oracle_ms[:, None]).argmax(axis=1)],
        "oracle_ms": oracle_ms,
        "pick_ms": np.where(has_pick, recorded[:, 0], np.inf),
        "predicted_ms": np.exp((log_ms - penalty)[rows, order[:, 0]]),
        "tries_to_near_oracle": np.where(near.any(axis=1), near.argmax(axis=1) + 1, grid.shape[1]),
        "first_known": np.where(known.any(axis=1), order[rows, first_known], -1),
        "first_known_efficiency": np.nan_to_num(efficiency[rows, first_known]),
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


def _barred_by_a_number_alone(model: Model, assessment: Assessment) -> np.ndarray:
    """Marks the pairs that only a numeric field bars. It may be a size they were not tried at."""
    reasons = {
        restriction.rule for restriction in model.constraints.restrictions if restriction.never
    }
    others = {
        reason: mask for reason, mask in assessment.objections.items() if reason not in reasons
    }
    return assessment.excluded & ~Assessment(assessment.log_ms, others).excluded


def _by_nearest_problem(fold: Fold, pairs: Pairs, grid: PairGrid) -> Assessment:
    """Ranks as the most similar training problem did, by the logarithms of the fields."""
    fixed = fold.models["fixed"].predictor
    assert isinstance(fixed, FixedRanking)
    cost = np.tile(2 - fixed.mean_efficiency, (len(grid.problems), 1))
    scorable = grid.data.scorable(fold.trainer.settings.min_candidates)
    if len(known := np.flatnonzero(~fold.held_out & scorable)):
        # The runtime's own search compares every two problems, which is too slow for so many.
        _, nearest = KDTree(problem_points(pairs, known)).query(
            problem_points(pairs, grid.problems)
        )
        latency = PairGrid(grid.data, known[nearest]).recorded_ms()
        best = np.fmin.reduce(latency, axis=1, keepdims=True)
        cost = np.where(np.isfinite(latency), -best / latency, cost)
    return Assessment(cost.ravel(), {})


def metrics_of(held_out: pd.DataFrame, *, predicts_speed: bool = True) -> Metrics | None:
    """Sums up the picks that have a result. None if no pick has one."""
    scored = held_out[held_out["best_of_1"].notna()]
    if scored.empty:
        return None
    efficiency = scored["best_of_1"].to_numpy()
    partial = has_partial_oracles(held_out)
    ran = scored[np.isfinite(scored["pick_ms"])]
    errors = (ran["pick_ms"] / ran["predicted_ms"] - 1).abs().quantile([0.5, 0.9]).tolist()
    median, p90 = errors if predicts_speed and len(ran) else (None, None)
    return Metrics(
        problems=len(scored),
        unscored=len(held_out) - len(scored),
        candidates=int(held_out["candidates"].median()),
        mean=float(efficiency.mean()),
        interval=interval_of_mean(efficiency) if len(scored) > 1 else None,
        p10=float(np.quantile(efficiency, 0.1)),
        worst=float(efficiency.min()),
        hit_rate=float((efficiency == 1).mean()),
        failed_picks=int((efficiency == 0).sum()),
        top_k={k: float(scored[f"best_of_{k}"].mean()) for k in TOP_K},
        slices=_slices(scored),
        shortlist=None if partial else _shortlist(held_out),
        speed_error_median=median,
        speed_error_p90=p90,
    )


def has_partial_oracles(held_out: pd.DataFrame) -> bool:
    """Whether the oracles are the best of only some of the kernels that were offered."""
    return is_partial(held_out["untried"].sum(), held_out["offered"].sum())


def _shortlist(held_out: pd.DataFrame) -> int | None:
    """Sizes the shortlist by the conformal quantile, which also holds for a new problem."""
    tries = np.sort(held_out["tries_to_near_oracle"].to_numpy())
    place = int(np.ceil((len(tries) + 1) * SHORTLIST_COVERAGE))
    return int(tries[place - 1]) if place <= len(tries) else None


def _slices(held_out: pd.DataFrame) -> list[Slice]:
    column, unit = ("gflop", "GFLOP") if held_out["gflop"].notna().all() else ("oracle_ms", "ms")
    ordered = held_out.sort_values(column, kind="stable")
    parts = np.array_split(np.arange(len(ordered)), max(1, min(4, len(ordered) // 5)))
    return [
        Slice(
            unit=unit,
            low=part[column].min(),
            high=part[column].max(),
            problems=len(part),
            mean=part["best_of_1"].mean(),
        )
        for part in (ordered.iloc[rows] for rows in parts)
    ]


def method_to_serve(tables: dict[str, pd.DataFrame]) -> str:
    """Names the simplest predictor whose first pick, and then shortlist, are as good as any."""
    names = [name for name in FITS if name == "model" or is_proven(tables.get(name))]
    for merit in (
        lambda picks: picks["first_known_efficiency"].mean(),
        lambda picks: -picks["tries_to_near_oracle"].quantile(SHORTLIST_COVERAGE),
        lambda picks: picks["best_of_3"].mean(),
    ):
        merits = {name: np.nan_to_num(merit(tables[name])) for name in names}
        names = [name for name in names if merits[name] >= max(merits.values()) - AS_GOOD]
    return names[0]
