"""Finds kernels that are implausibly far ahead of their neighbours, and were never checked.

A kernel that skips its work is fast. With no earlier timing of it, only its neighbours show that:
the kernels with the nearest tile sizes, warps and so on.
"""

import numpy as np
import pandas as pd

from kernel_pipeline.runtime.encoding import name_parts
from kernel_pipeline.runtime.families import distinct_parameters
from kernel_pipeline.runtime.geometry import SPLITS
from kernel_pipeline.timings.frames import is_text
from kernel_pipeline.timings.training_set import TrainingSet

_MIN_PROBLEMS = 8
_MIN_KERNELS = 8
_MIN_WINS = 3
_NEIGHBOURS = 4
_TREND_KERNELS = 12
_MAX_VARIANTS = 3
_VARIANTS_FACTOR = 1.5
_MAX_EXAMINED = 200
_SOME_SHAPES = 0.2
_ALONE = 0.9
_GOOD_FIT = 0.05  # the share of the variance that is left


def unchecked_leads(data: TrainingSet, factor: float) -> list[str]:
    """Names the winners that beat all their neighbours by `factor`, against the trend."""
    checked = data.pairs["checked"].to_numpy(bool)
    wins = np.bincount(data.kernel, (data.efficiency() == 1) & ~checked, len(data.kernels))
    winners = np.argsort(-wins, kind="stable")[: np.count_nonzero(wins >= _MIN_WINS)]
    if not len(winners) or np.count_nonzero(data.timed_count) < _MIN_PROBLEMS:
        return []
    steps, kinds = _positions(data.kernels)
    timed = data.with_pairs(data.works)
    rows_of_kernel = timed.pairs.groupby("kernel").indices
    has_timings = np.bincount(timed.kernel, minlength=len(data.kernels)) > 0
    limit = np.log(factor)
    counts = {}
    for kernel in winners[:_MAX_EXAMINED].tolist():
        others = np.flatnonzero((kinds == kinds[kernel]) & has_timings)
        others = others[others != kernel]
        offsets = steps[others] - steps[kernel]
        # Along one parameter alone, a sharp optimum is nothing unusual.
        if len(others) < _MIN_KERNELS or np.count_nonzero(offsets.any(axis=0)) < 2:
            continue
        distance = np.abs(offsets).sum(axis=1)
        nearest = np.argsort(distance, kind="stable")[:_TREND_KERNELS]
        own = timed.pairs.iloc[rows_of_kernel[kernel]]
        behind = _log_ms(timed, own["problem"].to_numpy(), others[nearest])
        behind -= np.log(own["latency_ms"].to_numpy())[:, None]
        leads, judged = _leads(offsets[nearest], behind, limit)
        # A broken tile is fast in all its variants, which shield each other. That takes more proof.
        is_variant = pd.DataFrame(behind).median().to_numpy() < limit
        most_variants = min(_MAX_VARIANTS, len(nearest) - _MIN_KERNELS)
        if 0 < is_variant.sum() <= most_variants and 2 * leads.sum() < judged:
            rest = offsets[nearest][~is_variant], behind[:, ~is_variant]
            together, of = _leads(*rest, _VARIANTS_FACTOR * limit)
            leads, judged = (together, of) if 2 * together.sum() >= of > 0 else (leads, judged)
        if leads.any() and (leads & own["checked"].to_numpy(bool)).sum() < _MIN_WINS:
            counts[kernel] = (leads.sum(), judged)
    # If many kernels lead on a few shapes each, the op simply has sharp optima.
    total = sum(led for led, _ in counts.values())
    return sorted(
        data.kernels.index[kernel]
        for kernel, (led, judged) in counts.items()
        if led >= _MIN_PROBLEMS
        and (2 * led >= judged or (led >= _SOME_SHAPES * judged and led >= _ALONE * total))
    )


def _leads(offsets: np.ndarray, behind: np.ndarray, limit: float) -> tuple[np.ndarray, int]:
    """Marks the problems on which a kernel leads, and counts those on which it can be judged.

    `behind` has a column for each nearby kernel, nearest first, and `offsets` a row.
    """
    distance = np.abs(offsets).sum(axis=1)
    neighbours = behind[:, distance <= distance[_NEIGHBOURS - 1]]
    judged = np.isfinite(neighbours).sum(axis=1) >= _NEIGHBOURS - 1
    leads = judged & (np.fmin.reduce(neighbours, axis=1) > limit)
    return leads & (leads.any() and _over_trend(offsets, behind[leads]) > limit), int(judged.sum())


def _positions(kernels: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Places kernels by their numbers' ranks. Those of one kind share every word and flag."""
    table = kernels[distinct_parameters(list(kernels))]
    if table.duplicated().any() or table.empty:  # the names must tell the rest
        parts = pd.DataFrame(name_parts(list(kernels.index)), kernels.index).drop(columns="name")
        table = pd.concat([table, parts], axis=1) if table.nunique().gt(1).sum() < 2 else table
    is_word = [is_text(column) or pd.api.types.is_bool_dtype(column) for _, column in table.items()]
    words = table.loc[:, is_word].astype(str)
    numbers = table.loc[:, [not each for each in is_word]].astype(float)
    # To split k wins by far on skinny problems, so the only kernel that does has no neighbours.
    is_split = (numbers[[name for name in numbers if name.lower() in SPLITS]] > 1).any(axis=1)
    words["is_lone_split"] = is_split & (is_split.sum() == 1)
    kinds = words.groupby(list(words), dropna=False).ngroup().to_numpy()
    return numbers.rank(method="dense").fillna(0).to_numpy(), kinds


def _log_ms(timed: TrainingSet, problems: np.ndarray, kernels: np.ndarray) -> np.ndarray:
    """Gives a row for each problem and a column for each kernel, with NaN where none was timed."""
    rows = timed.find_pairs(problems[:, None], kernels[None])
    return np.where(rows >= 0, np.log(timed.pairs["latency_ms"].to_numpy()[rows]), np.nan)


def _over_trend(offsets: np.ndarray, behind: np.ndarray) -> float:
    """Measures a kernel's lead over a plane through the nearby kernels' times, or their logs."""
    usual = pd.DataFrame(behind).median().to_numpy()
    offsets, usual = offsets[np.isfinite(usual)], usual[np.isfinite(usual)]
    centre = offsets.mean(axis=0)
    times = np.column_stack([usual, np.exp(usual)])
    slopes = np.linalg.lstsq(offsets - centre, times - times.mean(axis=0))[0]
    by_logs, by_times = times.mean(axis=0) - centre @ slopes
    # On real timings the second plane is far off, so it counts only where it fits well.
    misfit = times[:, 1] - times[:, 1].mean() - (offsets - centre) @ slopes[:, 1]
    if (misfit**2).mean() < _GOOD_FIT * times[:, 1].var():
        return float(min(by_logs, np.log(max(by_times, 1))))
    return float(by_logs)
