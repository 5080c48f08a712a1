"""Compares two sets of timings of one model key."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.timings.comparing.pair_changes import PairChanges, most_noise
from kernel_pipeline.timings.comparing.record import (
    BestTimes,
    Failing,
    KernelShift,
    ModelChanges,
    OneSide,
    ProblemChange,
    Shift,
)
from kernel_pipeline.timings.comparing.shifts import (
    LEAST_CHANGE,
    PRIOR_RATE,
    Found,
    Shifts,
    is_lopsided,
)
from kernel_pipeline.timings.frames import columns_of
from kernel_pipeline.timings.noise import NEVER_NOISE, chance_of, deviation_of, noise_limit
from kernel_pipeline.timings.training_set import TrainingSet

_DECISIVE_SHARE = 0.4
_LEAST_PROBLEMS = 5
_MOST_LISTED = 10
_CHANCE = 0.001


class Calls(NamedTuple):
    """A workload's calls to one model."""

    by_problem: np.ndarray
    """By the position of a problem in the new timings."""
    total: float


class _Winners(NamedTuple):
    """The problems that both sides have a time for, and the row of the fastest pair on each."""

    problem: np.ndarray
    """Positions in the new timings."""
    old: np.ndarray
    new: np.ndarray


@dataclass(frozen=True)
class Compared:
    old: TrainingSet
    new: TrainingSet
    calls: Calls | None = None
    limit: float | None = None
    """The slowdown that the caller will ask about."""
    rivals: tuple[np.ndarray, np.ndarray] | None = None
    """Marks each side's pairs that count toward its best times. By default, nearly all do."""

    @cached_property
    def changes(self) -> ModelChanges:
        pairs = self.pairs
        moved = [shift for shift, *_ in self._found if isinstance(shift, KernelShift)]
        moved.sort(key=lambda s: (not s.wins, -abs(np.log(s.ratio)) * s.problems, s.kernel))
        is_known = len(pairs) and pairs.noise.source
        is_matched = self.old_rows >= 0
        return ModelChanges(
            key=str(self.new.about.key),
            problems=len(self.winners.problem),
            best=self._best_times() if len(self.winners.problem) else None,
            slower=[shift for shift in moved if shift.ratio > 1],
            faster=[shift for shift in moved if shift.ratio < 1],
            now_failing=self._now_failing(),
            all_kernels=[found.shift for found in self._found if found.kernel < 0],
            pairs=len(pairs),
            kernels=len(np.unique(pairs.kernel)),
            now_working=int((is_matched & self.new.works & ~self.old.works[self.old_rows]).sum()),
            only_old=_only_in(self.old, self.new, self._new_rows),
            only_new=_only_in(self.new, self.old, self.old_rows),
            noise=float(np.median(pairs.noise.deviation)) if is_known else None,
            noise_from=pairs.noise.source if is_known else None,
            changed_problems=self._changed_problems(),
            notes=self._notes(),
        )

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row a problem: its fields, and each side's fastest kernel with its time."""
        problem, old, new = self.winners
        old_ms, new_ms = self.best_ms if self._has_times else (np.nan, np.nan)
        results = {
            "calls": self._calls,
            "old kernel": self.old.kernels.index[self.old.kernel[old]],
            "old ms": old_ms,
            "new kernel": self.new.kernels.index[self.new.kernel[new]],
            "new ms": new_ms,
            "ratio": np.exp(self.best_change),
        }
        fields = self.new.problems.iloc[problem].reset_index(drop=True)
        fields = fields.rename(columns={name: f"{name} (field)" for name in results})
        return fields.assign(
            **{name: cells for name, cells in results.items() if cells is not None}
        )

    # Matching

    @cached_property
    def old_rows(self) -> np.ndarray:
        """The old row of each new pair, or -1."""
        return self.old.same_pairs(self.new)

    @cached_property
    def _new_rows(self) -> np.ndarray:
        rows = np.full(len(self.old.pairs), -1)
        rows[self.old_rows[self.old_rows >= 0]] = np.flatnonzero(self.old_rows >= 0)
        return rows

    @cached_property
    def timed_rows(self) -> np.ndarray:
        """The new rows of the pairs that have a time on both sides."""
        return np.flatnonzero((self.old_rows >= 0) & self.new.works & self.old.works[self.old_rows])

    @cached_property
    def failing_rows(self) -> np.ndarray:
        """The new rows that fail where their kernel had a time, or their problem now has none."""
        had_time = (self.old_rows >= 0) & self.old.works[self.old_rows]
        return np.flatnonzero(~self.new.works & (had_time | self._is_unsolved[self.new.problem]))

    @cached_property
    def old_winners(self) -> np.ndarray:
        """The old row of each new problem's fastest pair, or -1."""
        return np.append(fastest_rows(self.old, self._rivals[0]), -1)[self._old_problem]

    @cached_property
    def _is_unsolved(self) -> np.ndarray:
        """Marks the problems that had a time, and now have only other kernels' failures."""
        has_match = np.bincount(self.new.problem, self.old_rows >= 0, len(self.new.problems)) > 0
        return (self.old_winners >= 0) & (self.new.timed_count == 0) & ~has_match

    @cached_property
    def pairs(self) -> PairChanges:
        rows = self.timed_rows
        return PairChanges(self.old.pairs.iloc[self.old_rows[rows]], self.new.pairs.iloc[rows])

    @cached_property
    def _old_problem(self) -> np.ndarray:
        return self.old.problems.index.get_indexer(self.new.problems.index)

    @cached_property
    def _rivals(self) -> tuple[np.ndarray, np.ndarray]:
        return self.rivals or (
            ~merely_skipped(self.old, self.new, self._new_rows),
            ~merely_skipped(self.new, self.old, self.old_rows),
        )

    @cached_property
    def winners(self) -> _Winners:
        old, new = self.old_winners, fastest_rows(self.new, self._rivals[1])
        problem = np.flatnonzero((old >= 0) & (new >= 0))
        return _Winners(problem, old[problem], new[problem])

    @cached_property
    def _wins(self) -> np.ndarray:
        """On how many problems each new kernel was the fastest in the old timings."""
        rows = fastest_rows(self.old, self.old.works)
        wins = np.bincount(self.old.kernel[rows[rows >= 0]], minlength=len(self.old.kernels))
        return np.append(wins, 0)[self.old.find_kernels(self.new.kernels.index)]

    # Kernels

    @cached_property
    def _shifts(self) -> Shifts:
        weights = np.ones(len(self.winners.old))
        if self._calls is not None:
            weights = self._calls * self.best_ms[0]
        decisive = self.winners.old[weights >= _DECISIVE_SHARE * weights.sum()]
        is_decisive = np.isin(self.old_rows[self.timed_rows], decisive)
        fields = columns_of(self.new.problems)
        return Shifts(self.pairs, fields, self._wins > 0, is_decisive, self.limit)

    @cached_property
    def _found(self) -> list[Found]:
        """The shifts of all kernels, and then those of single ones, with their names."""
        if not len(self.pairs):
            return []
        found = list(self._shifts.of_all)
        for shift, pairs, kernel in self._shifts.of_kernels:
            name, wins = self.new.kernels.index[kernel], self._wins[kernel]
            found.append(Found(KernelShift(kernel=name, wins=wins, **dict(shift)), pairs, kernel))
        return found

    def rows_of(self, shift: Shift) -> np.ndarray:
        """Returns the new rows of the pairs that one of its shifts covers."""
        return self.timed_rows[self._pairs_of[id(shift)]]

    @cached_property
    def _pairs_of(self) -> dict[int, np.ndarray]:
        return {id(found.shift): found.pairs for found in self._found}

    def _now_failing(self) -> list[Failing]:
        failed = self.new.pairs.iloc[self.failing_rows]
        counts = (
            failed.assign(unsolved=self._is_unsolved[failed["problem"]])
            .groupby("kernel")
            .agg(
                problems=("problem", "size"),
                wrong=("wrong", "sum"),
                unsolved=("unsolved", "sum"),
                first=("problem", "first"),
            )
        )
        failing = [
            Failing(
                kernel=self.new.kernels.index[kernel],
                problems=problems,
                wrong=wrong,
                unsolved=unsolved,
                wins=self._wins[kernel],
                example=self.new.describe(first),
            )
            for kernel, problems, wrong, unsolved, first in counts.itertuples()
        ]
        return sorted(failing, key=lambda kernel: (not kernel.is_loss, -kernel.problems))

    # Each problem's best time

    @property
    def _has_times(self) -> bool:
        return self.old.about.has_times and self.new.about.has_times

    @cached_property
    def _calls(self) -> np.ndarray | None:
        """Each compared problem's calls, if the workload has any of them."""
        calls = self.calls.by_problem[self.winners.problem] if self.calls else None
        return calls if calls is not None and calls.any() and self._has_times else None

    @cached_property
    def best_ms(self) -> tuple[np.ndarray, np.ndarray]:
        return _ms(self.old)[self.winners.old], _ms(self.new)[self.winners.new]

    @cached_property
    def best_change(self) -> np.ndarray:
        old_ms, new_ms = self.best_ms
        return np.log(new_ms / old_ms)

    @cached_property
    def _unconfirmed(self) -> np.ndarray:
        """The part of each best time's change that no other timing bears out."""
        change, problem = self.best_change, self.winners.problem
        expected = np.where(self._rivals[1], _ms(self.new), np.inf)
        if len(self.pairs):
            old_ms = self.pairs.old["latency_ms"].to_numpy()
            expected[self.timed_rows] = old_ms * np.exp(self._shifts.confirmed)
        best = np.full(len(self.new.problems), np.inf)
        np.minimum.at(best, self.new.problem, expected)
        # Where no kernel is the same, only the other problems can bear a change out.
        is_matched = np.isin(problem, self.new.problem[self.old_rows >= 0])
        by_others = (change - np.median(change)) * (len(change) >= _LEAST_PROBLEMS)
        lone = np.where(is_matched, np.log(self.best_ms[1] / best[problem]), by_others)
        return np.where(self._are_too_many_spikes(lone), 0, lone)

    def _are_too_many_spikes(self, lone: np.ndarray) -> np.ndarray:
        """Marks large lone changes of the best times, if there are more than spikes explain."""
        others = self.pairs.change[~np.isin(self.old_rows[self.timed_rows], self.winners.old)]
        rate = max(PRIOR_RATE, np.count_nonzero(np.abs(others) > NEVER_NOISE) / (len(others) + 100))
        too_many = np.zeros(len(lone), bool)
        for values in (lone, -lone):
            count, opposite = (values > NEVER_NOISE).sum(), (values < -NEVER_NOISE).sum()
            if chance_of(count, np.array(len(lone)), rate) < _CHANCE and is_lopsided(
                count, opposite
            ):
                too_many |= values > NEVER_NOISE
        return too_many

    @cached_property
    def _best_noise(self) -> tuple[np.ndarray, float] | None:
        """The deviation of each best time's change, and its degrees of freedom, if known."""
        pairs, change = self.pairs, self.best_change
        if len(pairs) and pairs.noise.source:
            by_row = np.full(len(self.new.pairs), np.median(pairs.noise.deviation))
            by_row[self.timed_rows] = pairs.noise.deviation
            noise = np.hypot(by_row[self.winners.new], self._shifts.problem_noise)
            return noise, pairs.noise.freedom
        if len(change) < _LEAST_PROBLEMS:
            return None
        scatter = min(deviation_of(change - np.median(change)), most_noise(change))
        return np.full(len(change), scatter), len(change) - 1

    @cached_property
    def _best_limit(self) -> np.ndarray:
        return noise_limit(self._best_noise[0] if self._best_noise else 0, LEAST_CHANGE)

    def _best_times(self) -> BestTimes:
        old_ms, new_ms = self.best_ms
        if self.calls and (calls := self._calls) is not None:
            old, new = float(calls @ old_ms), float(calls @ new_ms)
            shares, covered = calls * new_ms / new, calls.sum() / self.calls.total
        else:
            old, new = (float(np.exp(np.log(ms).mean())) for ms in (old_ms, new_ms))
            shares, covered = np.full(len(old_ms), 1 / len(old_ms)), None
        interval = None
        if self._best_noise:
            noise, freedom = self._best_noise
            # What may be a spike counts as noise in full.
            error = np.linalg.norm(shares * np.maximum(noise, np.abs(self._unconfirmed)))
            reach = np.exp(stdtrit(freedom, 0.975) * error)
            interval = (new / old / reach, new / old * reach)
        times = {"old_ms": old, "new_ms": new}
        shown = times if self._has_times else dict.fromkeys(times)
        return BestTimes(ratio=new / old, interval=interval, calls=covered, **shown)

    def _changed_problems(self) -> list[ProblemChange]:
        change, (problem, old, new) = self.best_change, self.winners
        if not len(change):
            return []
        old_ms, new_ms = self.best_ms
        cost = change if self._calls is None else self._calls * (new_ms - old_ms)
        moved = np.flatnonzero((np.abs(change) > 2 * self._best_limit) & (cost != 0))
        order = moved[np.argsort(-cost[moved], kind="stable")]
        slower, faster = order[cost[order] > 0], order[cost[order] < 0]
        return [
            ProblemChange(
                problem=self.new.describe(problem[place]),
                ratio=np.exp(change[place]),
                old_kernel=self.old.kernels.index[self.old.kernel[old[place]]],
                new_kernel=self.new.kernels.index[self.new.kernel[new[place]]],
                old_ms=old_ms[place] if self._has_times else None,
                new_ms=new_ms[place] if self._has_times else None,
                confirmed=bool(abs(self._unconfirmed[place]) < abs(change[place]) / 2),
            )
            for place in (*slower[:_MOST_LISTED], *faster[::-1][:_MOST_LISTED])
        ]

    def _notes(self) -> list[str]:
        notes = []
        problem, old, new = self.winners
        is_partial = _ms(self.old)[old] > self.old.best_ms()[self._old_problem[problem]]
        is_partial |= _ms(self.new)[new] > self.new.best_ms()[problem]
        if count := int(is_partial.sum()):
            notes.append(
                f"on {counted(count, 'problem')}, one side skipped the other's fastest kernel, so"
                " the best time there is that of the kernels which both timed"
            )
        if len(problem) and not self._best_noise:
            notes.append("too little was timed to tell a change from noise: repeat the timings")
        if len(problem) and self.calls and self._calls is None:
            cause = "none of its problems is compared" if self._has_times else "no time is given"
            notes.append(f"the workload is not used, since {cause}")
        return notes


def fastest_rows(data: TrainingSet, among: np.ndarray) -> np.ndarray:
    """Finds the row of each problem's fastest pair among those marked, or -1."""
    ms = np.where(among, _ms(data), np.inf)
    best = np.full(len(data.problems), np.inf)
    np.minimum.at(best, data.problem, ms)
    rows = np.full(len(data.problems), -1)
    fastest = np.flatnonzero(np.isfinite(ms) & (ms == best[data.problem]))[::-1]
    rows[data.problem[fastest]] = fastest
    return rows


def merely_skipped(data: TrainingSet, other: TrainingSet, rows: np.ndarray) -> np.ndarray:
    """Marks the pairs that the other side could have timed and did not, as in a sweep cut short.

    A kernel that it lacks altogether was added or removed, and that does change the best time.
    """
    is_matched = rows >= 0
    is_shared = np.bincount(data.kernel, is_matched, len(data.kernels)) > 0
    has_match = np.bincount(data.problem, is_matched, len(data.problems)) > 0
    place = other.problems.index.get_indexer(data.problems.index)
    is_open = (other.absent_is_unknown() & (not other.is_winners_only))[place] & has_match
    is_shortlist = other.absent_means("unlikely")[place]
    return (
        ~is_matched & is_open[data.problem] & (is_shared[data.kernel] | is_shortlist[data.problem])
    )


def _only_in(data: TrainingSet, other: TrainingSet, rows: np.ndarray) -> OneSide:
    return OneSide(
        problems=int((~data.problems.index.isin(other.problems.index)).sum()),
        kernels=list(data.kernels.index[other.find_kernels(data.kernels.index) < 0]),
        pairs=int((rows < 0).sum()),
    )


def _ms(data: TrainingSet) -> np.ndarray:
    return data.pairs["latency_ms"].to_numpy()
