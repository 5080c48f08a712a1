"""Keeps a training set's timings in its model, with how far each problem's can be trusted."""

from dataclasses import replace
import numpy as np
from kernel_pipeline.runtime.timings import Timings
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.timings.figures import LEAST_NOISE

_LEAST_COMPANY = 3
_MOST_KEPT = 500_000
_LEAST_KEPT_EACH = 4


def timings_of(data: TrainingSet) -> Timings:
    """Gives each problem's timings, fastest first. Of a huge table it keeps only the first few."""
    latency = np.fmin(data.pairs["latency_ms"], data.pairs.get("checked_ms", np.inf))
    latency = latency.mask(data.pairs["estimated"], np.inf)
    data = replace(data, pairs=data.pairs.assign(latency_ms=latency))
    timed = data.with_pairs(data.works)
    ms = timed.pairs["latency_ms"].to_numpy()
    order = np.lexsort((ms, timed.problem))
    counts = data.timed_count
    firsts = np.cumsum(counts) - counts
    most = len(ms) if len(ms) <= _MOST_KEPT else max(_LEAST_KEPT_EACH, _MOST_KEPT // len(counts))
    kept = order[np.arange(len(order)) - np.repeat(firsts, counts) < most]
    rest_is_slower = (counts > most) | data.absent_means("slow") | data.absent_means("unlikely")
    if data.is_winners_only:
        rest_is_slower |= (counts == 1) | data.has_only_winners
    return Timings(
        problem_id=data.problems.index.to_numpy(),
        starts=np.append(0, np.cumsum(np.minimum(counts, most))),
        noise=np.log1p(_noise(timed)).astype(np.float32),
        rest_is_slower=rest_is_slower,
        later_kernels=np.flatnonzero(data.kernels.index.isin(data.about.later_kernels)),
        kernel=timed.kernel[kept].astype(np.min_scalar_type(len(data.kernels))),
        ms=ms[kept].astype(np.float32),
    )


def _noise(timed: TrainingSet) -> np.ndarray:
    """Gives each problem's noise, as a share: by its repeats, else by those of the others."""
    count = len(timed.problems)
    repeated = timed.pairs[timed.pairs["repeats"] > 1]
    if repeated.empty:
        return np.full(count, LEAST_NOISE)
    # A slower day moves all of a problem's kernels alike, and changes no winner.
    by_problem = repeated.groupby("problem")["spread"]
    has_company = by_problem.transform("size") >= _LEAST_COMPANY
    shared = by_problem.transform("median").where(has_company, repeated["spread"].median())
    own = repeated["spread"] - shared
    usual = own[has_company].abs().groupby(repeated["problem"]).median()
    noise = 3 * usual.reindex(range(count)).fillna(own.abs().median()).to_numpy(np.float64)
    # A winner whose own repeats disagree may owe its place to one of them.
    won = timed.efficiency()[repeated.index] == 1
    np.maximum.at(noise, repeated["problem"].to_numpy()[won], own.to_numpy()[won] / 2)
    return np.maximum(noise, LEAST_NOISE)


# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'LEAST_NOISE': ('kernel_pipeline.timings.figures', 'LEAST_NOISE')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.timings.figures import LEAST_NOISE as LEAST_NOISE  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
