"""The times that each new drop is compared with, and how a drop changes them.

A pair keeps its first time, so that small slowdowns add up and a large one is not forgotten on the
next night. Only a clear speed-up, or a slowdown that a person accepts, takes its place.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from kernel_pipeline.runtime.names import is_bare_index
from kernel_pipeline.timings.comparing.compare import Calls, Compared, fastest_rows, merely_skipped
from kernel_pipeline.timings.comparing.record import BestTimes, Failing
from kernel_pipeline.timings.measurements import stack
from kernel_pipeline.timings.training_set import TrainingSet

SLOWED_IN = "slowed_in"
"""A column of a reference's pairs: the night that last timed the pair, if that was too slow."""
_COLUMNS = ["problem", "kernel", "latency_ms", "repeats", "spread", "deviation", "wrong"]
_SPOT_CHECK = 0.25  # at most this share of a problem's kernels


def first_reference(night: TrainingSet) -> TrainingSet:
    pairs = night.pairs[_COLUMNS].assign(**{SLOWED_IN: -1})
    return replace(night, kernels=night.kernels[[]], pairs=pairs)


@dataclass(frozen=True)
class NewNight:
    """One drop beside the reference. A drop adds to what is known, so what it lacks is no loss."""

    reference: TrainingSet
    night: TrainingSet
    calls: Calls | None
    limit: float

    @cached_property
    def compared(self) -> Compared | None:
        """None if the two have nothing in common."""
        reference, night = self.reference, self.night
        if not self._is_covered.any():
            return None
        winners = fastest_rows(reference, reference.works)
        has_winner = self._is_covered[winners] & (winners >= 0)
        is_new_rival = (self._rows >= 0) | self._replaces[night.problem]
        rivals = (self._is_covered & has_winner[reference.problem], is_new_rival)
        return Compared(reference, night, self.calls, self.limit, rivals)

    @cached_property
    def slowed(self) -> np.ndarray:
        """Marks the reference's pairs that show a slowdown past the limit."""
        slowed = np.zeros(len(self.reference.pairs), bool)
        if (compared := self.compared) is None:
            return slowed
        for cause in compared.changes.over(self.limit):
            if isinstance(cause, BestTimes):
                lost = compared.best_change > compared.best_change.max() / 10
                rows = compared.winners.old[lost]
            elif isinstance(cause, Failing):
                failed = compared.failing_rows
                failed = failed[self.night.kernels.index[self.night.kernel[failed]] == cause.kernel]
                instead = compared.old_winners[self.night.problem[failed]]
                rows = np.where(self._rows[failed] >= 0, self._rows[failed], instead)
            else:
                rows = self._rows[compared.rows_of(cause)]
                # It is over once the winners have recovered, whatever else is not timed again.
                rows = (
                    winning if len(winning := np.intersect1d(rows, compared.winners.old)) else rows
                )
            slowed[rows] = True
        return slowed

    def next_reference(self, number: int, *, accepted: bool, trusted: bool) -> TrainingSet:
        """A night that is not `trusted` may show a slowdown, but ends none and leaves no time."""
        marks = self.reference.pairs[SLOWED_IN].to_numpy()
        marks = np.where(self._is_covered & trusted, -1, marks)
        marks = np.where(self.slowed, -1 if accepted else number, marks)
        reference = replace(self.reference, pairs=self.reference.pairs.assign(**{SLOWED_IN: marks}))
        if not trusted:
            return reference
        night, is_matched = first_reference(self.night), self._rows >= 0
        replaced = self._replaces & (accepted or not self.slowed.any())
        # One problem's indices are of one build, since they mean other kernels in the next.
        is_index = np.array([is_bare_index(name) for name in night.kernels.index])[night.kernel]
        fits = (replaced | self._is_same_build | (self._places < 0))[night.problem] | ~is_index
        is_new = ~is_matched & fits & (replaced | ~self._is_all_new)[night.problem]
        taken = is_new | is_matched & (accepted | self._is_faster | ~reference.works[self._rows])
        if not accepted:
            night.pairs["latency_ms"] *= self._to_first_best()[night.problem]
        return self._overlaid(reference, night, taken, replaced)

    def _to_first_best(self) -> np.ndarray:
        """Returns, by problem, what keeps its first best time although all its kernels change."""
        factors = np.ones(len(self.night.problems))
        if (compared := self.compared) and (best := compared.changes.best):
            problems, ratios = compared.winners.problem, np.exp(compared.best_change)
            is_gain = (ratios * (1 + 2 * self.limit) < 1) | (best.ratio * (1 + self.limit) < 1)
            factors[problems] = np.where(self._is_all_new[problems] & ~is_gain, 1 / ratios, 1)
        return factors

    @cached_property
    def _is_all_new(self) -> np.ndarray:
        """Marks the problems on which other kernels have taken the place of all earlier ones."""
        matches = np.bincount(self.night.problem, self._rows >= 0, len(self.night.problems))
        return self._replaces & (matches == 0)

    @cached_property
    def _rows(self) -> np.ndarray:
        return self.reference.same_pairs(self.night)

    @cached_property
    def _places(self) -> np.ndarray:
        return self.reference.problems.index.get_indexer(self.night.problems.index)

    @cached_property
    def _is_same_build(self) -> np.ndarray:
        return self.reference.toolchain[self._places] == self.night.toolchain

    @cached_property
    def _replaces(self) -> np.ndarray:
        """Marks the night's problems on which its kernels stand for all that there now are."""
        night, tried_before = self.night, self.reference.tried_count[self._places]
        is_full = night.tried_count > _SPOT_CHECK * tried_before
        is_new_build = ~self._is_same_build & is_full & ~night.absent_means("unlikely")
        is_new_winner = night.is_winners_only & (tried_before == 1)
        return (self._places >= 0) & (night.tried_count > 0) & (is_new_build | is_new_winner)

    @cached_property
    def _is_lost(self) -> np.ndarray:
        """Marks the reference's pairs whose kernels are gone."""
        rows = np.full(len(self.reference.pairs), -1)
        rows[self._rows[self._rows >= 0]] = np.flatnonzero(self._rows >= 0)
        is_lost = np.isin(self.reference.problem, self._places[self._replaces]) & (rows < 0)
        return (
            is_lost & ~merely_skipped(self.reference, self.night, rows)
            if is_lost.any()
            else is_lost
        )

    @cached_property
    def _is_covered(self) -> np.ndarray:
        """Marks the reference's pairs of which the night says anything."""
        covered = self._is_lost.copy()
        covered[self._rows[self._rows >= 0]] = True
        return covered

    @cached_property
    def _is_faster(self) -> np.ndarray:
        faster = np.zeros(len(self.night.pairs), bool)
        if compared := self.compared:
            changes = compared.changes
            general = (shift for shift in changes.all_kernels if shift.is_systematic)
            for shift in (*general, *changes.faster):
                faster[compared.rows_of(shift)] |= shift.ratio * (1 + self.limit) < 1
            for shift in changes.slower:
                faster[compared.rows_of(shift)] = False
        return faster

    def _overlaid(
        self, reference: TrainingSet, night: TrainingSet, taken: np.ndarray, replaced: np.ndarray
    ) -> TrainingSet:
        """Takes these pairs of the night, and on the `replaced` problems drops the lost ones."""
        rows = self._rows
        stays = ~(self._is_lost & np.isin(reference.problem, self._places[replaced]))
        stays[rows[rows >= 0]] = ~taken[rows >= 0]

        ids = np.append(reference.problems.index, night.problems.index)
        is_used = np.append(np.ones(len(reference.problems), bool), replaced | (self._places < 0))
        used = np.flatnonzero(is_used)[::-1]
        distinct, last = np.unique(ids[used], return_index=True)
        frames = [data.problems.reset_index(drop=True) for data in (reference, night)]
        problems = stack(frames).iloc[used[last]].set_axis(pd.Index(distinct, name="problem_id"))
        origins = pd.concat([reference.origins, night.origins]).iloc[used[last]]

        known = reference.find_kernels(night.kernels.index)
        names = reference.kernels.index.append(night.kernels.index[known < 0])
        known[known < 0] = np.arange(len(reference.kernels), len(names))
        position = np.searchsorted(distinct, ids)
        kept, added = reference.pairs[stays], night.pairs[taken]
        kept = kept.assign(problem=position[kept["problem"]])
        added = added.assign(
            problem=position[len(reference.problems) + added["problem"].to_numpy()],
            kernel=known[added["kernel"]],
        )
        pairs = pd.concat([kept, added]).sort_values(["problem", "kernel"], ignore_index=True)
        kernels = pd.DataFrame(index=names)
        return TrainingSet(night.about, problems, kernels, pairs, origins.reset_index(drop=True))
