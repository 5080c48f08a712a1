"""Finds which changes are more than noise: those of all kernels, and those of single ones.

Real timings have spikes, so no bell curve is trusted. A kernel has moved if more of its pairs pass
some level than chance allows, at the rate that the other kernels' pairs pass it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtrit

from kernel_pipeline.runtime.columns import Columns, take
from kernel_pipeline.timings.comparing.pair_changes import MEDIAN_ERROR, PairChanges
from kernel_pipeline.timings.comparing.record import Shift
from kernel_pipeline.timings.comparing.regions import region_of
from kernel_pipeline.timings.noise import (
    NEVER_NOISE,
    beyond_chance,
    chance_of,
    deviation_of,
    noise_limit,
)

LEAST_CHANGE = 0.02
"""Two passes over one table differ by up to 0.4% in a kernel, and builds by more."""
_FINEST_CHANGE = 0.005
_LEVELS = 0.75 * 2.0 ** np.arange(6)  # times the least change
_CHANCE = 0.01
PRIOR_RATE, _PRIOR_PAIRS = 0.005, 100
_LEAST_RATE = 0.0005
_FEW = 0.1
_LEAST_PROBLEMS = 5
_LEAST_LONE_CHANGE = 0.05
_SIGNS = (1, -1)


class Found(NamedTuple):
    shift: Shift
    pairs: np.ndarray
    """The positions of the pairs that it covers."""
    kernel: int = -1


class _Extent(NamedTuple):
    moved: np.ndarray
    where: str | None = None


@dataclass(frozen=True)
class Shifts:
    pairs: PairChanges
    fields: Columns
    """By the position of a problem."""
    has_won: np.ndarray
    """By the position of a kernel."""
    decisive: np.ndarray
    """Marks the few pairs on which the result rests. A spike would hardly hit just one of those."""
    limit: float | None = None
    """A slowdown that must be told apart, however small."""

    @cached_property
    def least(self) -> float:
        """The least change of a kernel that is named."""
        left = np.inf if self.limit is None else np.log1p(self.limit) - max(self.pairs.common, 0)
        return float(np.clip(left, _FINEST_CHANGE, LEAST_CHANGE)) if left >= 0 else LEAST_CHANGE

    @cached_property
    def confirmed(self) -> np.ndarray:
        """Each pair's change, as far as other timings bear it out."""
        pairs = self.pairs
        change = np.where(self._is_problem_confirmed[pairs.problem], pairs.shared, pairs.common)
        for found in self.of_kernels:
            change[found.pairs] = pairs.change[found.pairs]
        return change

    # Changes of all kernels

    @cached_property
    def _by_problem(self) -> pd.Series:
        """The change that each problem's kernels share."""
        return pd.Series(self.pairs.shared).groupby(self.pairs.problem).first()

    @cached_property
    def problem_noise(self) -> float:
        """The deviation of what a problem's kernels share by chance, such as a busy moment."""
        scatter = self.pairs.shared.copy()
        for found in self.of_all:
            scatter[found.pairs] -= np.median(scatter[found.pairs])
        by_problem = pd.Series(scatter).groupby(self.pairs.problem).first()
        return deviation_of((by_problem - by_problem.median()).to_numpy())

    @cached_property
    def of_all(self) -> list[Found]:
        pairs, problems = self.pairs, self._by_problem.index.to_numpy()
        shared = self._by_problem.to_numpy()
        noise = deviation_of(np.diff(shared)) / np.sqrt(2)
        # That part is relative to other problems, so one that only slowed less would look faster.
        actual = pd.Series(pairs.change).groupby(pairs.problem).median().to_numpy()
        shared = np.clip(shared, np.minimum(actual, 0), np.maximum(actual, 0))
        error = np.hypot(noise / np.sqrt(len(shared)), self._typical_noise / np.sqrt(len(pairs)))
        found = []
        for sign in _SIGNS:
            values = sign * shared
            start = np.sort(values)[-_LEAST_PROBLEMS:][0] / 2
            least = float(noise_limit(MEDIAN_ERROR * error, self.least))
            if not (extent := self._extent(values, problems, start, noise, least)):
                continue
            moved, where = extent
            opposite = np.count_nonzero(-values > np.median(values[moved]) / 2)
            is_many = moved.sum() >= min(max(_FEW * len(moved), _LEAST_PROBLEMS), len(moved))
            if where or (is_many and is_lopsided(moved.sum(), opposite)):
                shift = _shift(actual, extent)
                found.append(Found(shift, np.flatnonzero(np.isin(pairs.problem, problems[moved]))))
        return found

    @cached_property
    def _is_problem_confirmed(self) -> np.ndarray:
        """Marks the problems whose kernels moved together, unless others moved the other way."""
        confirmed = np.zeros(self.pairs.problem.max() + 1, bool)
        own = self._by_problem - self.pairs.common
        limit = noise_limit(2 * self.problem_noise, _LEAST_LONE_CHANGE)
        for sign in _SIGNS:
            moved = sign * own > limit
            if moved.any():
                opposite = (-sign * own > max(limit, own[moved].abs().median() / 2)).sum()
                confirmed[own.index[moved]] = is_lopsided(moved.sum(), opposite)
        for found in self.of_all:
            confirmed[self.pairs.problem[found.pairs]] = True
        return confirmed

    @cached_property
    def _typical_noise(self) -> float:
        return float(np.median(self.pairs.noise.deviation))

    # Changes of single kernels

    @cached_property
    def of_kernels(self) -> list[Found]:
        pairs = self.pairs
        suspects = self._beyond_chance(np.zeros(len(pairs), bool))
        if named := [kernel for kernel, _ in suspects]:  # which made the others' rate too high
            suspects = self._beyond_chance(np.isin(pairs.kernel, named))
        suspects = self._shown_by_one_pair(np.isin(pairs.kernel, named)) | suspects
        rows_of = pd.Series(pairs.kernel).groupby(pairs.kernel).indices if suspects else {}
        found = []
        for (kernel, sign), level in suspects.items():
            rows = rows_of[kernel]
            values = self._own[sign][rows]
            noise = float(np.median(pairs.noise.deviation[rows]))
            if not (extent := self._extent(values, pairs.problem[rows], level, noise, self.least)):
                continue
            # A kernel that is only noisier than the others moves both ways, and by no rule.
            size = np.median(values[extent.moved])
            opposite = np.count_nonzero(self._own[-sign][rows] > size / 2)
            if extent.where or is_lopsided(np.count_nonzero(values > size / 2), opposite):
                found.append(Found(_shift(pairs.change[rows], extent), rows[extent.moved], kernel))
        return found

    @cached_property
    def _own(self) -> dict[int, np.ndarray]:
        """By sign, how far each pair moved both in itself and beyond the other kernels.

        So a kernel that holds while the others slow down is not called faster.
        """
        pairs = self.pairs
        # What others share counts in full only if it is more than their noise.
        is_clear = np.abs(pairs.shared) > noise_limit(pairs.noise.deviation, self.least)
        own = pairs.change - pairs.shared
        return {
            sign: np.where(is_clear, np.minimum(sign * own, sign * pairs.change), sign * own)
            for sign in _SIGNS
        }

    def _beyond_chance(self, is_known: np.ndarray) -> dict[tuple[int, int], float]:
        """Maps each kernel and sign that stands out to the level at which it does so most."""
        kernel = self.pairs.kernel
        tries = np.bincount(kernel)
        has_won = self.has_won[: len(tries)]
        levels = self.least * _LEVELS
        rates = [self._usual_rate(level, is_known) for level in levels]
        suspects: dict[tuple[int, int], float] = {}
        for sign in _SIGNS:
            counts = np.array([np.bincount(kernel, self._own[sign] > level) for level in levels])
            chances = np.where(counts > 1, chance_of(counts, tries, np.array(rates)), 1)
            # Of equal chances, the highest level has the least noise in it.
            best = len(levels) - 1 - chances[::-1].argmin(axis=0)
            count, rate = (np.array(a)[best, np.arange(len(tries))] for a in (counts, rates))
            stands_out = np.zeros(len(tries), bool)
            # The few winners matter most, so they have as much of the chance as all the rest.
            for group in (has_won, ~has_won):
                chance = _CHANCE / 2 / len(levels)
                stands_out[group] = beyond_chance(count[group], tries[group], rate[group], chance)
            stands_out &= count > 1
            suspects |= {(k, sign): levels[best[k]] for k in np.flatnonzero(stands_out).tolist()}
        return suspects

    def _usual_rate(self, level: float, is_known: np.ndarray) -> np.ndarray:
        """Returns, by kernel, at most how often noise alone takes a pair beyond a level."""
        pairs, steps = self.pairs, self.pairs.steps
        tries = np.bincount(pairs.kernel)
        shape = (len(tries), pairs.band.max() + 1)
        cell = np.ravel_multi_index((pairs.kernel, pairs.band), shape)

        def by_cell(rows: np.ndarray | slice) -> np.ndarray:
            return np.bincount(cell[rows], minlength=np.prod(shape)).reshape(shape)

        is_used = ~is_known[steps.pair]
        seen, beyond = (by_cell(steps.pair[is_used & mask]) for mask in (True, steps.size > level))
        others_beyond = beyond.sum(axis=0) - beyond + PRIOR_RATE * _PRIOR_PAIRS
        rate = others_beyond / (seen.sum(axis=0) - seen + _PRIOR_PAIRS)
        of_others = (rate * by_cell(slice(None))).sum(axis=1) / np.maximum(tries, 1)
        with np.errstate(divide="ignore"):
            of_itself = ndtr(-level / self._kernel_noise)
        return np.clip(np.maximum(of_others, of_itself), _LEAST_RATE, 0.5)

    @cached_property
    def _kernel_noise(self) -> np.ndarray:
        """Each kernel's deviation: that of its own pairs, if they scatter more than is usual."""
        pairs, steps = self.pairs, self.pairs.steps
        tries = np.maximum(np.bincount(pairs.kernel), 1)
        usual = np.sqrt(np.bincount(pairs.kernel, pairs.noise.deviation**2) / tries)
        if not steps.is_within_kernels:
            return usual
        # From the small steps, as a change on some problems makes half of them large.
        small = pd.Series(steps.size).groupby(pairs.kernel[steps.pair]).quantile(0.3)
        own = small.reindex(range(len(tries)), fill_value=0).to_numpy() / (0.385 * np.sqrt(2))
        return np.maximum(usual, np.minimum(own, NEVER_NOISE / 3))

    def _shown_by_one_pair(self, is_known: np.ndarray) -> dict[tuple[int, int], float]:
        """Finds the kernels with a pair that is no lone spike: it was repeated, or is decisive."""
        pairs, noise = self.pairs, self.pairs.noise
        deviations = stdtrit(max(noise.freedom, 1), 1 - _CHANCE / 2 / len(pairs))
        limit = np.maximum(deviations * noise.deviation, self.least)
        beyond = {sign: (self._own[sign] > limit) & ~is_known for sign in _SIGNS}
        is_two_sided = all(mask.sum() > 1 for mask in beyond.values())
        suspects = {}
        # A spike only ever slows, so it is the slower side that must have been timed again.
        for sign, slower in zip(_SIGNS, (pairs.new, pairs.old), strict=True):
            own = self._own[sign]
            shown = beyond[sign] & self._is_borne_out(slower, own, beyond[sign])
            if is_two_sided:  # the runs differ in ways that their repeats do not show
                shown &= own > 2 * self._own[-sign][beyond[-sign]].max()
            for row in np.flatnonzero(self.decisive & beyond[sign] & (own > _LEAST_LONE_CHANGE)):
                alike = np.count_nonzero(np.abs(own[~is_known]) > own[row] / 2) - 1
                shown[row] |= alike <= _CHANCE * len(pairs)
            for row in np.flatnonzero(shown):
                suspects[int(pairs.kernel[row]), sign] = own[row] / 2
        return suspects

    def _is_borne_out(self, side: pd.DataFrame, own: np.ndarray, asked: np.ndarray) -> np.ndarray:
        """Marks the pairs of which more repeats moved than spikes explain."""
        repeats, spread = (side[name].to_numpy() for name in ("repeats", "spread"))
        asked = asked & (spread > 0)
        spreads = np.sort(spread[repeats > 1])
        spiked = len(spreads) - np.searchsorted(spreads, own[asked] / 2)
        rate = (spiked + PRIOR_RATE * _PRIOR_PAIRS) / (repeats.sum() + _PRIOR_PAIRS)
        tries = repeats[asked]
        moved = np.where(spread[asked] < own[asked] / 2, tries, tries // 2 + 1)
        borne_out = np.zeros(len(own), bool)
        borne_out[asked] = chance_of(moved, tries, rate) * len(own) < _CHANCE
        return borne_out

    def _extent(
        self, values: np.ndarray, problems: np.ndarray, start: float, noise: float, least: float
    ) -> _Extent | None:
        """Finds the values that rose: some that stand apart from the rest, or all, or none."""
        moved = values > max(start, self.least / 2)
        if not moved.any():
            return None
        for _ in range(3):
            size = np.median(values[moved])
            moved = values > size / 2
        if size > self.least and moved.mean() < 1 - _FEW:
            rest = np.median(values[~moved])
            if rest < max(self.least, noise):
                where = region_of(take(self.fields, problems), moved)
                if where or size - rest > noise_limit(noise, self.least):
                    return _Extent(moved, where)
        return _Extent(np.ones(len(values), bool)) if np.median(values) > least else None


def _shift(change: np.ndarray, extent: _Extent) -> Shift:
    ratio = np.exp(np.median(change[extent.moved]))
    count = int(extent.moved.sum())
    return Shift(ratio=ratio, problems=count, of_problems=len(change), where=extent.where)


def is_lopsided(count: int | np.integer, opposite: int | np.integer) -> bool:
    """Whether things moved one way, and hardly the other."""
    chance = chance_of(np.array(count), np.array(count + opposite), 0.5)
    return bool(opposite <= _FEW * count or chance < _CHANCE**3)
