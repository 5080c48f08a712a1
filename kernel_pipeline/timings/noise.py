"""Tells a change in speed from noise: for merging, the gate, a validation's drift and `compare`.

A change is the logarithm of a pair's new time over its old one.
"""

import numpy as np
import pandas as pd

NEVER_NOISE = 0.22
"""So large a change is a spike or real, however widely the others scatter."""
LEAST_COMPANY = 3
"""So many kernels must share a change for it to be their problem's, and not their own."""
_MAD_TO_DEVIATION = 1.48
_DEVIATIONS = 3


def deviation_of(scatter: np.ndarray) -> float:
    """Estimates the standard deviation of values around 0, unmoved by spikes."""
    return _MAD_TO_DEVIATION * float(np.median(np.abs(scatter))) if len(scatter) else 0.0


def noise_limit(deviation: float | np.ndarray, least: float) -> np.ndarray:
    """Returns the largest change that noise explains."""
    return np.maximum(_DEVIATIONS * deviation, least)


def direction(change: np.ndarray, limit: float | np.ndarray) -> np.ndarray:
    """Returns 1 where a pair is slower by more than the limit, -1 where faster, and else 0."""
    return np.sign(change) * (np.abs(change) > limit)


def chance_of(counts: np.ndarray, tries: np.ndarray, rate: float | np.ndarray) -> np.ndarray:
    """Returns the probability that a thing with this rate happens at least so many times."""
    from scipy.special import bdtrc

    return bdtrc(np.asarray(counts, np.int64) - 1, np.asarray(tries, np.int64), rate)


def beyond_chance(
    counts: np.ndarray, tries: np.ndarray, rate: float | np.ndarray, chance: float
) -> np.ndarray:
    """Marks the kernels to which something happened more often than its rate explains.

    `chance` is that of marking any kernel wrongly, however many there are.
    """
    return chance_of(counts, tries, rate) * np.count_nonzero(tries) < chance


def by_problem(change: np.ndarray, problem: np.ndarray, quantile: float) -> np.ndarray:
    """Returns for each pair a quantile of its problem's changes, or 0 where those are too few."""
    groups = pd.Series(change).groupby(problem)
    quantiles = groups.quantile(quantile, interpolation="lower")
    return quantiles.where(groups.size() >= LEAST_COMPANY).fillna(0).reindex(problem).to_numpy()


def centred(values: np.ndarray, groups: np.ndarray, centre: str) -> np.ndarray:
    """Takes its group's "mean" or "median" from each value."""
    return values - pd.Series(values).groupby(groups).transform(centre).to_numpy()
