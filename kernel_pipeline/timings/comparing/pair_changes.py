"""The pairs that both sides timed: each one's change, what it shares with others, and its noise."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from kernel_pipeline.timings.noise import LEAST_COMPANY, NEVER_NOISE, deviation_of, noise_limit

_BANDS = 8
_PAIRS_A_BAND = 500
_LEAST_STEPS = 4
_ENOUGH_STEPS = 20
MEDIAN_ERROR = 1.25  # over that of a mean
_MOST_HELD = 0.15
# A few timings may agree by luck, so they are joined by as many that have a usual noise.
_PRIOR_NOISE, _PRIOR_FREEDOM = 0.02, 4


class Noise(NamedTuple):
    deviation: np.ndarray
    """That of each pair's change, or 0 if it is not known."""
    source: Literal["repeats", "scatter"] | None
    freedom: float
    """The degrees of freedom of the estimate."""


class Steps(NamedTuple):
    """Differences between one pair's change and the next. A kernel's own shift cancels in them."""

    size: np.ndarray
    pair: np.ndarray
    is_within_kernels: bool


@dataclass(frozen=True)
class PairChanges:
    old: pd.DataFrame
    new: pd.DataFrame
    """Rows of two training sets' `pairs`, side by side. Positions are those of `new`."""

    def __len__(self) -> int:
        return len(self.new)

    @cached_property
    def problem(self) -> np.ndarray:
        return self.new["problem"].to_numpy()

    @cached_property
    def kernel(self) -> np.ndarray:
        return self.new["kernel"].to_numpy()

    @cached_property
    def change(self) -> np.ndarray:
        return np.log(self.new["latency_ms"].to_numpy() / self.old["latency_ms"].to_numpy())

    @cached_property
    def of_problem(self) -> np.ndarray:
        """The part of each change that its problem's kernels share, beyond the typical problem's.

        This is Tukey's median polish. It starts from means, which hold still where half have moved.
        """
        part = np.zeros(len(self))
        company = np.bincount(self.problem)[self.problem]
        for centre in ("mean", "median", "median"):
            rest = self.change - _of_group(self.change - part, self.kernel, centre)
            part = _of_group(rest, self.problem, "median") * (company > 1)
            if (is_couple := company < LEAST_COMPANY).any():  # two share what both show
                low, high = (_of_group(rest, self.problem, end) for end in ("min", "max"))
                part = np.where(is_couple & (company > 1), np.clip(0, low, high), part)
            if (company > 1).any():
                part -= np.median(part[company > 1]) * (company > 1)
        return part

    @cached_property
    def common(self) -> float:
        """The change of all kernels, or 0 if more than a few have clearly held."""
        by_kernel = pd.DataFrame({"shift": self.change - self.of_problem})
        groups = by_kernel.assign(noise=self.noise.deviation).groupby(self.kernel)
        shift, noise = groups.median().to_numpy().T
        if len(shift) < LEAST_COMPANY:
            return 0.0
        middle = float(np.median(shift))
        error = MEDIAN_ERROR * noise / np.sqrt(groups.size().to_numpy())
        short_by = (middle - shift) * np.sign(middle)
        has_held = short_by > noise_limit(error, abs(middle) / 2)
        return middle if has_held.mean() <= _MOST_HELD else 0.0

    @cached_property
    def shared(self) -> np.ndarray:
        return self.common + self.of_problem

    @cached_property
    def band(self) -> np.ndarray:
        """Groups the pairs by their time, since short ones are far noisier."""
        count = int(np.clip(len(self) // _PAIRS_A_BAND, 1, _BANDS))
        old_ms = self.old["latency_ms"].to_numpy()
        return np.searchsorted(np.quantile(old_ms, np.arange(1, count) / count), old_ms)

    @cached_property
    def steps(self) -> Steps:
        # Problems lie in the order of their hashes, so a neighbour is a fair draw.
        order = np.argsort(self.kernel.astype(np.int64) * _BANDS + self.band, kind="stable")
        size = np.abs(np.diff((self.change - self.of_problem)[order]))
        is_within = np.diff(self.kernel[order]) == 0
        if 4 * is_within.sum() < len(self):
            return Steps(size, order[1:], is_within_kernels=False)
        return Steps(size[is_within], order[1:][is_within], is_within_kernels=True)

    @cached_property
    def noise(self) -> Noise:
        deviation, source, freedom = self._measured_noise()
        if source:
            freedom += _PRIOR_FREEDOM
            deviation = np.maximum(deviation, _PRIOR_NOISE * np.sqrt(_PRIOR_FREEDOM / freedom))
        return Noise(deviation, source, freedom)

    def _measured_noise(self) -> Noise:
        """Takes the repeats' noise, or the pairs' scatter where that is known to be wider.

        Repeats within one run miss what differs from run to run.
        """
        steps = self.steps
        scatter = self._by_band(steps.size, steps.pair) / np.sqrt(2)
        scatter = np.minimum(scatter, most_noise(self.change))
        if (repeats := self._noise_of_repeats()) is None:
            if len(steps.size) < _LEAST_STEPS:
                return Noise(np.zeros(len(self)), None, 0)
            return Noise(scatter, "scatter", len(steps.size) / 2)
        if len(steps.size) < _ENOUGH_STEPS:
            return repeats
        return repeats._replace(deviation=np.maximum(repeats.deviation, scatter))

    def _noise_of_repeats(self) -> Noise | None:
        repeats, deviation = (
            np.array([self.old[name], self.new[name]], float) for name in ("repeats", "deviation")
        )
        # Rows that are the same to the last digit are copies, or were rounded.
        if not (is_repeated := deviation > 0).any():
            return None
        side, pair = np.nonzero(is_repeated)
        typical = self._by_band(deviation[side, pair], pair) / deviation_of(np.ones(1))
        variance = np.maximum(deviation, typical) ** 2 / np.where(is_repeated, repeats, 1)
        freedom = (repeats[side, pair] - 1).sum() / 2
        return Noise(MEDIAN_ERROR * np.sqrt(variance.sum(axis=0)), "repeats", max(freedom, 1))

    def _by_band(self, scatter: np.ndarray, pair: np.ndarray) -> np.ndarray:
        """Returns for each pair the deviation of its band, from the scatter of some pairs."""
        parts = (scatter[self.band[pair] == band] for band in range(self.band.max() + 1))
        deviations = [deviation_of(part if len(part) else scatter) for part in parts]
        return np.array(deviations)[self.band]


def most_noise(change: np.ndarray) -> float:
    """Bounds a deviation. Noise goes both ways, so wide changes in one direction are real."""
    one_way = min(np.mean(np.maximum(sign * change, 0) ** 2) for sign in (1, -1))
    return max(NEVER_NOISE / 3, 2 * float(np.sqrt(one_way)))


def _of_group(values: np.ndarray, groups: np.ndarray, statistic: str) -> np.ndarray:
    return pd.Series(values).groupby(groups).transform(statistic).to_numpy()
