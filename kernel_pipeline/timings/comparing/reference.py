"""The times that each new drop is compared with, and how a drop changes them.

A pair keeps its first time, so that small slowdowns add up and a large one is not forgotten on the
next night. Only a clear speed-up, or a slowdown that a person accepts, takes its place.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from kernel_pipeline.timings.comparing.compare import Calls, Compared, fastest_rows
from kernel_pipeline.timings.comparing.record import BestTimes, Failing
from kernel_pipeline.timings.measurements import stack
from kernel_pipeline.timings.training_set import TrainingSet

SLOWED_IN = "slowed_in"
"""A column of a reference's pairs: the night that last timed the pair, if that was too slow."""
_COLUMNS = ["problem", "kernel", "latency_ms", "repeats", "spread", "deviation", "wrong"]
_NEARLY_AS_MANY = 0.8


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
                slowed[compared.winners.old[lost]] = True
            elif isinstance(cause, Failing):
                rows = compared.failing_rows
                is_its = self.night.kernels.index[self.night.kernel[rows]] == cause.kernel
                slowed[self._rows[rows[is_its]]] = True
            else:
                slowed[self._rows[compared.rows_of(cause)]] = True
        return slowed

    def next_reference(self, number: int, *, accepted: bool, trusted: bool) -> TrainingSet:
        """A night that is not `trusted` may show a slowdown, but ends none and leaves no time."""
        marks = self.reference.pairs[SLOWED_IN].to_numpy()
        marks = np.where(self._is_covered & trusted, -1, marks)
        marks = np.where(self.slowed, -1 if accepted else number, marks)
        reference = replace(self.reference, pairs=self.reference.pairs.assign(**{SLOWED_IN: marks}))
        if not trusted:
            return reference
        night, is_matched = self.night, self._rows >= 0
        if self.slowed.any() and not accepted:
            nowhere = np.zeros(len(night.problems), bool)
            return self._overlaid(reference, self._places[night.problem] < 0, nowhere)
        # One problem's pairs are of one build, since an index means another kernel in the next.
        fits = self._replaces | self._is_same_build | (self._places < 0)
        taken = ~is_matched & fits[night.problem]
        taken |= is_matched & (accepted | self._is_faster | ~reference.works[self._rows])
        return self._overlaid(reference, taken, self._replaces)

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
        is_full = night.tried_count >= _NEARLY_AS_MANY * tried_before
        is_new_build = ~self._is_same_build & is_full & ~night.absent_means("unlikely")
        is_new_winner = night.is_winners_only & (tried_before == 1)
        return (self._places >= 0) & (night.tried_count > 0) & (is_new_build | is_new_winner)

    @cached_property
    def _is_covered(self) -> np.ndarray:
        """Marks the reference's pairs of which the night says anything."""
        covered = np.isin(self.reference.problem, self._places[self._replaces])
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
        self, reference: TrainingSet, taken: np.ndarray, replaced: np.ndarray
    ) -> TrainingSet:
        """Takes these pairs of the night, and on the `replaced` problems drops those it lacks."""
        night, rows = first_reference(self.night), self._rows
        stays = ~np.isin(reference.problem, self._places[replaced])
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
