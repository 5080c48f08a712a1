"""Finds lasting changes in a kernel's speed, as opposed to spikes.

A pair is followed night by night: a night is a drop, or one pass in a log that is appended to.
After a lasting change, the earlier timings no longer count. A drop of new problems is compared
with the most similar earlier problems instead.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from kernel_pipeline.timings.frames import columns_of
from kernel_pipeline.timings.noise import (
    NEVER_NOISE,
    beyond_chance,
    by_problem,
    centred,
    chance_of,
    deviation_of,
    direction,
    noise_limit,
)
from kernel_pipeline.timings.training_set import TrainingSet

_MIN_CHANGE = 0.05  # in log time
_SPIKE_RATES = (0.005, 0.25)
_CHANCE = 0.01
_THROUGHOUT = 0.8
_MIN_PROBLEMS = 5
_MIN_NEW = 10
_MIN_OLD = 20
_MAX_NEW = 100
_MAX_OLD = 1000
_NEIGHBOURS = 3
_MIN_SHIFT_KERNELS = 3
_WIDEST_LOAD = 16
_FEW_VALUES = 4
_ANOTHER_KIND = 100
# In log time: on the median problem, and on three problems in four.
_CLEAR_SHIFT = (0.3, 0.2)
_MIDDLE = (0.15, 0.85)
_SHIFT_CHANCE = 0.001


class SpeedChanges(NamedTuple):
    """Arrays with one entry a pair."""

    since: np.ndarray
    """The first night whose timings count."""
    slowdown: np.ndarray
    """Above 1 if a newer night did not time this pair, but shows that it must be slower."""


def passes_in(drop: np.ndarray, pair: np.ndarray, problem: np.ndarray) -> np.ndarray:
    """Numbers each row's night. The rows are in the order of their drops and files."""
    starts = np.diff(drop, prepend=drop[0]) > 0
    # Repeats that follow each other on one problem are of one pass.
    run = np.cumsum(starts | (np.diff(problem, prepend=problem[0]) != 0))
    order = np.argsort(pair, kind="stable")
    later, earlier = order[1:], order[:-1]
    again = (pair[later] == pair[earlier]) & (drop[later] == drop[earlier])
    again &= run[later] != run[earlier]
    previous = np.full(len(pair), -1)
    previous[later[again]] = earlier[again]
    for repeating_drop in np.unique(drop[later[again]]):
        first, end = np.searchsorted(drop, [repeating_drop, repeating_drop + 1])
        repeats = np.unique(pair[first:end][previous[first:end] >= 0], return_counts=True)[1]
        pass_starts = [first]
        # Shuffled repeats would fall into far more passes than any pair has, and have no order.
        while len(pass_starts) <= (most := 2 * repeats.max() + 1):
            if not (is_again := previous[pass_starts[-1] : end] >= pass_starts[-1]).any():
                break
            pass_starts.append(pass_starts[-1] + is_again.argmax())
        starts[pass_starts[1:]] = len(pass_starts) <= most
    return np.cumsum(starts)


def find_changes(visits: pd.DataFrame, problem: np.ndarray, kernel: np.ndarray) -> SpeedChanges:
    """Follows each pair through the nights. `problem` and `kernel` have one entry a pair.

    `visits` has a row for each `pair` in each `night`, with its `log_ms` and `repeats` there.
    """
    since = np.zeros(len(kernel), np.int32)
    slowdown = np.zeros(len(kernel))
    level = np.full(len(kernel), np.nan)
    unconfirmed = np.zeros(len(kernel))
    for night, night_visits in visits.groupby("night"):
        pair, log_ms = night_visits["pair"].to_numpy(), night_visits["log_ms"].to_numpy()
        change = log_ms - level[pair]
        level[pair] = np.fmin(level[pair], log_ms)
        if not (again := np.isfinite(change)).any():
            continue
        timed, pair, log_ms, change = pair, pair[again], log_ms[again], change[again]
        limit, spike_rate = _noise(change, problem[pair], kernel[pair])
        moved = direction(change, limit)
        if _is_disturbed(moved, limit):
            continue
        # It is no lone spike if it came twice, or if the kernel moved on other problems too.
        is_repeated = (night_visits["repeats"].to_numpy()[again] > 1) | (moved == unconfirmed[pair])
        lasts = (moved != 0) & is_repeated | (slowdown[pair] > 0)
        for sign in (1, -1):
            lasts |= (moved == sign) & _is_common(moved == sign, kernel[pair], spike_rate)
        since[pair[lasts]] = night
        level[pair[lasts]] = log_ms[lasts]
        slowdown[pair] = 0
        unconfirmed[pair] = np.where(lasts, 0, moved)
        shared = _shared_slowdown(change, problem[pair], kernel[pair], limit)
        beyond_others = change - np.maximum(by_problem(change, problem[pair], 0.25), shared)
        slowed = _slowed_throughout(beyond_others, kernel[pair], limit)
        if shared or slowed.size:
            added = slowed.reindex(kernel, fill_value=0).to_numpy()
            added = (added + shared * np.isin(problem, problem[pair])) * np.isfinite(level)
            added[timed] = 0
            slowdown += added
            level += added
    return SpeedChanges(since, np.exp(slowdown))


def toolchain_slowdowns(older: pd.DataFrame, newest: pd.DataFrame) -> pd.Series:
    """Returns, by kernel, how many times slower the newest toolchain made it, where that is clear.

    Both tables have a `problem`, a `kernel` and a `latency_ms` for each timing.
    """
    before, after = (t.groupby(["problem", "kernel"])["latency_ms"].min() for t in (older, newest))
    change = np.log(after / before).dropna()
    problem, kernel = (change.index.get_level_values(n).to_numpy() for n in ("problem", "kernel"))
    # A toolchain moves all kernels a little, so the typical one is the mark.
    relative_change = change.to_numpy() - by_problem(change.to_numpy(), problem, 0.5)
    return np.exp(_slowed_throughout(relative_change, kernel, NEVER_NOISE))


def _noise(change: np.ndarray, problem: np.ndarray, kernel: np.ndarray) -> tuple[float, float]:
    """Returns the change that noise explains, and the share of pairs that exceed it by chance."""
    scatter = np.abs(centred(change - by_problem(change, problem, 0.5), kernel, "median"))
    limit = min(float(noise_limit(deviation_of(scatter), _MIN_CHANGE)), NEVER_NOISE)
    return limit, float(np.clip((scatter > limit).mean(), *_SPIKE_RATES))


def _is_disturbed(moved: np.ndarray, limit: float) -> bool:
    """Whether the machine was busy: most pairs are slower, by varying amounts, and none faster."""
    return limit >= NEVER_NOISE and (moved > 0).mean() > 0.5 and (moved < 0).mean() < _CHANCE


def _is_common(moved: np.ndarray, kernel: np.ndarray, rate: float) -> np.ndarray:
    """Masks the pairs of the kernels that moved more often than spikes explain."""
    tries, counts = np.bincount(kernel), np.bincount(kernel, moved)
    is_often = beyond_chance(counts, tries, rate, _CHANCE) | (counts == tries)
    return ((counts > 1) & is_often)[kernel]


def _shared_slowdown(
    change: np.ndarray, problem: np.ndarray, kernel: np.ndarray, limit: float
) -> float:
    """Returns the slowdown of a night that timed a few kernels a problem, all slower alike.

    The machine is then the cause, so the kernels that were not timed have not overtaken them.
    """
    by_kernel = pd.Series(change).groupby(kernel).median()
    if len(by_kernel) < max(_MIN_PROBLEMS, 2 * len(change) / len(np.unique(problem))):
        return 0.0
    return float(by_kernel.median()) if by_kernel.quantile(0.1) > limit else 0.0


def _slowed_throughout(change: np.ndarray, kernel: np.ndarray, limit: float) -> pd.Series:
    """Returns, by kernel, the slowdown that it shows on nearly every problem."""
    tries = np.bincount(kernel)
    slowed = (tries >= _MIN_PROBLEMS) & (np.bincount(kernel, change > limit) >= _THROUGHOUT * tries)
    return pd.Series(change[slowed[kernel]]).groupby(kernel[slowed[kernel]]).median()


def with_shifts(data: TrainingSet) -> TrainingSet:
    """Raises a kernel's earlier times, where a later drop shows it slower on similar problems."""
    drop_of = np.zeros(len(data.problems), int)
    np.maximum.at(drop_of, data.problem[data.works], data.pairs["drop"].to_numpy()[data.works])
    is_timed = data.timed_count >= _MIN_SHIFT_KERNELS
    sizes = np.bincount(drop_of[is_timed])
    drops = np.flatnonzero((sizes >= _MIN_NEW) & (np.cumsum(sizes) - sizes >= _MIN_OLD))
    if not len(drops):
        return data
    points = _points(data)
    log_ms = np.log(data.pairs["latency_ms"].to_numpy())
    raised = np.zeros(len(log_ms))
    for drop in drops:
        # Problems lie in the order of their hashes, so the first ones are a fair sample.
        new = np.flatnonzero(is_timed & (drop_of == drop))[:_MAX_NEW]
        old = np.flatnonzero(is_timed & (drop_of < drop))[:_MAX_OLD]
        if (slowdown := _shifts(data, log_ms, points, new, old)).any():
            more = slowdown[data.kernel] * (data.works & (drop_of[data.problem] < drop))
            raised += more
            log_ms += more
    if not raised.any():
        return data
    pairs = data.pairs.copy()
    pairs[["latency_ms", "label_ms"]] *= np.exp(raised)[:, None]
    pairs["estimated"] |= raised > 0
    data.about.quality.estimated_pairs = int(pairs["estimated"].sum())
    return replace(data, pairs=pairs)


def _points(data: TrainingSet) -> np.ndarray:
    """Places the problems. Another text, flag or alignment is far away, as it changes the order."""
    columns = []
    for values in columns_of(data.problems).values():
        if values.dtype != object:
            values = np.nan_to_num(values)
        distinct, codes = np.unique(values, return_inverse=True)
        if values.dtype == object or len(distinct) <= _FEW_VALUES:
            columns.append(_ANOTHER_KIND * codes)
        else:
            columns += [np.arcsinh(values), _ANOTHER_KIND * (values % _WIDEST_LOAD > 0)]
    return np.column_stack(columns)


def _shifts(
    data: TrainingSet, log_ms: np.ndarray, points: np.ndarray, new: np.ndarray, old: np.ndarray
) -> np.ndarray:
    """Returns each kernel's clear slowdown beside the other kernels, in log time, or 0."""
    from scipy.spatial.distance import cdist

    slowdown = np.zeros(len(data.kernels))
    distance = cdist(points[new], points[old])
    nearest = np.argsort(distance, axis=1)[:, :_NEIGHBOURS]
    # Only a new problem that lies among the old ones, as they do themselves, can be compared.
    among_old = np.sort(cdist(points[old[:_MAX_NEW]], points[old]), axis=1)[:, _NEIGHBOURS]
    reach = np.quantile(np.minimum(among_old, _ANOTHER_KIND / 2), 0.75)
    is_close = np.take_along_axis(distance, nearest, axis=1)[:, -1] <= reach
    # At the edge of the old problems, a kernel's usual change with size would pass for a slowdown.
    low, high = np.quantile(points[old], _MIDDLE, axis=0)
    centre = np.median(points[new[is_close]], axis=0) if is_close.any() else np.nan
    if is_close.sum() < _MIN_NEW or not ((low <= centre) & (centre <= high)).all():
        return slowdown

    def times(problems: np.ndarray) -> np.ma.MaskedArray:
        rows = data.find_pairs(problems[..., None], np.arange(len(data.kernels)))
        return np.ma.masked_invalid(np.where(rows >= 0, log_ms[rows], np.nan))

    change = times(new[is_close])[:, None] - times(old[nearest[is_close]])
    change = np.ma.median(change - np.ma.median(change, axis=2, keepdims=True), axis=1)
    for kernel in np.flatnonzero(np.ma.median(change, axis=0).filled(0) > _CLEAR_SHIFT[0]):
        changes = change[:, kernel].compressed()
        chance = chance_of((changes > 0).sum(), np.array(len(changes)), 0.5)
        if np.quantile(changes, 0.25) > _CLEAR_SHIFT[1] and chance < _SHIFT_CHANCE:
            slowdown[kernel] = np.median(changes)
    return slowdown
