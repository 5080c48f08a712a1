"""Finds kernels that slowed in a drop of new problems, by the most similar earlier problems."""

from dataclasses import replace

import numpy as np
from scipy import stats
from scipy.spatial.distance import cdist

from kernel_pipeline.timings.frames import columns_of
from kernel_pipeline.timings.training_set import TrainingSet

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
    """Gives each kernel's clear slowdown beside the other kernels, in log time, or 0."""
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
        own = change[:, kernel].compressed()
        chance = stats.binom.sf((own > 0).sum() - 1, len(own), 0.5)
        if np.quantile(own, 0.25) > _CLEAR_SHIFT[1] and chance < _SHIFT_CHANCE:
            slowdown[kernel] = np.median(own)
    return slowdown
