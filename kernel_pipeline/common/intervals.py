"""The 95% intervals of a mean efficiency, and of a speed-up."""

import numpy as np

RESAMPLES = 1000
_LEAST_UNSEEN_LOSS = 0.2
_MOST_GROUPS = 2000
_CELLS_AT_ONCE = 100_000


def interval_of_mean(
    efficiency: np.ndarray, redrawn: np.ndarray | None = None, poor: float = 1.0
) -> tuple[float, float]:
    """Returns the range that holds the mean over all problems like these, 95 times in 100.

    It is a Bayesian bootstrap over the problems. Losses are rare and large, so a small sample
    often lacks them, and a plain bootstrap is then far too narrow. The lower end therefore allows
    for one more problem as bad as the worst, and the upper end for one more that is perfect.

    `redrawn` has RESAMPLES rows of efficiencies that timing the same problems again might give.
    `poor` is a low efficiency that other such problems are known to have.
    """
    count = len(efficiency)
    random = np.random.default_rng(0)
    unseen = min(efficiency.min(), poor, 1 - max(_LEAST_UNSEEN_LOSS, 1 / count))
    seen, share_unseen = np.empty((2, RESAMPLES))
    step = max(1, _CELLS_AT_ONCE // count)
    for draws in (slice(start, start + step) for start in range(0, RESAMPLES, step)):
        weights = random.standard_exponential((len(seen[draws]), count + 1))
        weights /= weights.sum(axis=1, keepdims=True)
        drawn = efficiency if redrawn is None else redrawn[draws]
        seen[draws] = (weights[:, 1:] * drawn).sum(axis=1)
        share_unseen[draws] = weights[:, 0]
    lows = seen + share_unseen * unseen
    highs = seen + share_unseen
    low = min(np.quantile(lows, 0.025), efficiency.mean())
    return float(low), float(np.clip(np.quantile(highs, 0.975), efficiency.mean(), 1))


def interval_of_ratio(above: np.ndarray, below: np.ndarray, noise: float) -> tuple[float, float]:
    """Returns the 95% range of one total over another, by a Bayesian bootstrap over the problems.

    `noise` is that of one problem's ratio, as a share.
    """
    from scipy.special import ndtri, stdtrit  # `status` and `select` do without it

    log_ratios = np.log(above / below)
    if len(above) > _MOST_GROUPS:  # sums over groups scatter as those over their members do
        groups = np.arange(len(above)) % _MOST_GROUPS
        above, below = np.bincount(groups, above), np.bincount(groups, below)
    weights = np.random.default_rng(0).standard_exponential((RESAMPLES, len(above)))
    ratios = np.log((weights @ above) / (weights @ below))
    # A bootstrap is too narrow among a few problems, or where a few take most of the time.
    count = max(below.sum() ** 2 / (below**2).sum(), 2)
    widening = stdtrit(count - 1, 0.975) / ndtri(0.975) * np.sqrt((count + 1) / (count - 1))
    middle = np.log(above.sum() / below.sum())
    spread = widening * (np.quantile(ratios, [0.025, 0.975]) - middle)
    # No choice among such problems lies beyond the most extreme of them.
    reach = np.abs(np.clip(middle + spread, log_ratios.min(), log_ratios.max()) - middle)
    below_by, above_by = np.hypot(reach, 2 * noise / np.sqrt(count))
    return float(np.exp(middle - below_by)), float(np.exp(middle + above_by))
