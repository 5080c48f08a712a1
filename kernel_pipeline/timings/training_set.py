"""All that was measured for one model key, with one row for each (problem, kernel)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from pydantic import BaseModel

from kernel_pipeline.common.devices import Device
from kernel_pipeline.runtime.constraints import Suspects
from kernel_pipeline.runtime.errors import some_of
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.names import is_bare_index, parse_name
from kernel_pipeline.runtime.ops import Op, op_by_columns
from kernel_pipeline.runtime.plurals import agreeing, counted
from kernel_pipeline.runtime.problems import describe
from kernel_pipeline.timings.drop_ref import DropRef
from kernel_pipeline.timings.sidecar import Absent

CUT_SLOWDOWN = 1.15
"""A pair that was cut for being slow is taken as this many times the slowest that was kept."""
NEARLY_ALL = 0.9


class Quality(BaseModel, defer_build=True):
    """What merging did to the rows, and what a person should look at."""

    rows: int = 0
    replaced_by_newer_toolchain: int = 0
    of_renumbered_kernels: int = 0
    of_edited_sources: int = 0
    of_other_fields: int = 0
    voided_by_wrong_result: int = 0
    voided_by_failure: int = 0
    broken_kernels: list[str] = []
    kernels_left_behind: list[str] = []
    restrictions: list[str] = []
    """What wrong results have barred, in words."""
    barred_oracles: int = 0
    """The problems whose fastest timing is of a kernel that may not be proposed on new ones."""
    changed_pairs: int = 0
    estimated_pairs: int = 0
    repeated_pairs: int = 0
    repeat_spread_median: float | None = None
    repeat_spread_p95: float | None = None
    spikes: int = 0
    spike_examples: list[str] = []
    alike_kernels: list[list[str]] = []
    replaced_drops: list[int] = []
    """Positions of the drops of which a newer toolchain left no row."""
    toolchains: list[str] = []
    """Oldest first."""

    def remarks(self) -> list[str]:
        left_out = {
            "replaced by a newer toolchain's": self.replaced_by_newer_toolchain,
            "left out: older toolchains name their kernels by bare indices, which mean other"
            " kernels in each build": self.of_renumbered_kernels,
            "left out: the sources or Triton have changed since": self.of_edited_sources,
            "left out: some drops name the key's arguments, and some do not. List the"
            " problem_columns in a source.yaml in Triton's cache": self.of_other_fields,
        }
        remarks = [f"{counted(rows, 'row', 'is')} {why}" for why, rows in left_out.items() if rows]
        if self.kernels_left_behind:
            remarks.append(
                "these kernels have no timing under the newest toolchain, and are no longer"
                f" proposed: {some_of(self.kernels_left_behind)}"
            )
        if self.voided_by_failure:
            remarks.append(
                f"{counted(self.voided_by_failure, 'pair')} that worked before failed in a later"
                f" drop, and {agreeing(self.voided_by_failure, 'is')} no longer proposed"
            )
        if self.broken_kernels:
            remarks.append(
                "these kernels failed throughout their newest drop, and are no longer proposed: "
                + some_of(self.broken_kernels)
            )
        if self.voided_by_wrong_result:
            remarks.append(
                f"{counted(self.voided_by_wrong_result, 'timing', 'is')} void: another result was"
                " wrong"
            )
        remarks += self.restrictions
        if self.changed_pairs:
            remarks.append(
                f"{counted(self.changed_pairs, 'pair')} changed speed in a newer drop, whose"
                " timings replace the earlier ones"
            )
        if self.estimated_pairs:
            remarks.append(
                f"the times of {counted(self.estimated_pairs, 'older pair')} are raised, since a"
                " newer drop shows a slowdown and did not time them. Time them again"
            )
        if self.repeated_pairs:
            remarks.append(
                f"{counted(self.repeated_pairs, 'pair', 'was')} timed more than once; the spread"
                f" is {self.repeat_spread_median:.1%} (median), {self.repeat_spread_p95:.1%} (P95)"
            )
        return remarks + self.oddities()

    def oddities(self) -> list[str]:
        oddities = []
        if self.spikes:
            what = "a lone spike:" if self.spikes == 1 else "lone spikes, such as"
            oddities.append(
                f"{counted(self.spikes, 'timing', 'is')} {what} {self.spike_examples[0]}. Spikes"
                " hardly move a model. To be rid of one, correct its file and `run --replace` it"
            )
        if groups := self.alike_kernels:
            more = f"; so do {counted(len(groups) - 1, 'more group')}" if len(groups) > 1 else ""
            oddities.append(
                "these kernels time exactly alike everywhere, and may be one build:"
                f" {some_of(groups[0])}{more}"
            )
        return oddities


class DatasetInfo(BaseModel, defer_build=True):
    key: ModelKey
    device: Device
    kernel_patterns: list[str] = []
    has_times: bool = True
    """False where only a speed was given, of unknown work. `latency_ms` then only ranks."""
    as_gemm: dict[str, str] | None = None
    conditions: list[str] = []
    """The conditions of the family's `where`."""
    lists_all_that_apply: bool = False
    later_kernels: list[str] = []
    """Kernels that came after every drop that says what a missing pair means."""
    has_only_winner_lists: bool = False
    """Each drop names one kernel a problem, though several drops may name the same problem."""
    suspects: Suspects = Suspects()
    quality: Quality = Quality()


@dataclass(frozen=True)
class TrainingSet:
    about: DatasetInfo
    problems: pd.DataFrame
    """The fields, indexed by problem id, in the order of the ids."""
    kernels: pd.DataFrame
    """The parameters, indexed by name."""
    pairs: pd.DataFrame
    """`problem` and `kernel` (positions), `latency_ms` (infinite for a failure), `label_ms`,
    `gflop`, `repeats`, `spread`, `drop` (the newest one's position), `wrong` (a wrong result
    stands) and `checked` (its output was found right), sorted by the first two.

    `label_ms` leaves out re-timings of the fastest kernels, which only judge. `fastest_ms` is the
    least of all its drops. An `estimated` time is an old one, raised by its kernel's slowdown.
    `spread` is the range of the repeats, and `deviation` their standard deviation, as shares."""
    origins: pd.DataFrame
    """Each problem's `toolchain`, or "", and what an `absent` pair means there."""

    @property
    def op(self) -> Op:
        return op_by_columns(self.about.key.op_type, list(self.problems))

    @cached_property
    def problem(self) -> np.ndarray:
        return self.pairs["problem"].to_numpy()

    @cached_property
    def kernel(self) -> np.ndarray:
        return self.pairs["kernel"].to_numpy()

    @cached_property
    def works(self) -> np.ndarray:
        return np.isfinite(self.pairs["latency_ms"].to_numpy())

    @cached_property
    def toolchain(self) -> np.ndarray:
        return self.origins["toolchain"].to_numpy(object)

    @cached_property
    def tried_count(self) -> np.ndarray:
        return np.bincount(self.problem, minlength=len(self.problems))

    @cached_property
    def timed_count(self) -> np.ndarray:
        return np.bincount(self.problem, self.works, len(self.problems)).astype(int)

    @cached_property
    def gflop(self) -> np.ndarray:
        """Each problem's work; NaN where the op has no FLOP count."""
        by_problem = self.pairs["gflop"].groupby(self.problem).median()
        return by_problem.reindex(range(len(self.problems))).to_numpy()

    @cached_property
    def is_winners_only(self) -> bool:
        """Whether nearly every problem has only winners, although several kernels compete."""
        timed = (self.timed_count > 0) & ~self.absent_means("unlikely")
        several = bool(timed.any()) and len(np.unique(self.kernel[self.works])) > 1
        alone = self.has_only_winners & ~self.absent_means("unsupported")
        return several and bool(alone[timed].mean() >= NEARLY_ALL)

    @cached_property
    def has_only_winners(self) -> np.ndarray:
        """Marks the problems with one tried kernel, or with one from each list of winners."""
        is_listed = self.about.has_only_winner_lists & (self.tried_count < len(self.kernels))
        return (self.tried_count == 1) | is_listed

    def describe(self, problem: int) -> str:
        """Spells the problem at a position as `select --problem` takes it."""
        (fields,) = self.problems.iloc[[problem]].to_dict("records")
        return describe(fields, self.op)

    def replaced(self, drops: Sequence[DropRef]) -> list[DropRef]:
        """Returns those of the merged drops of which newer toolchains leave nothing."""
        return [drops[place] for place in self.about.quality.replaced_drops]

    def absent_means(self, meaning: Absent) -> np.ndarray:
        """Marks the problems on which a missing pair has this meaning."""
        return (self.origins["absent"] == meaning).to_numpy(bool)

    def absent_is_unknown(self) -> np.ndarray:
        """Marks the problems on which a missing pair was never tried, and so might be the best."""
        return self.absent_means("untried") | self.absent_means("unlikely")

    def implied_ms(self, problem: np.ndarray, kernel: np.ndarray) -> np.ndarray:
        """Returns the time that pairs count as if they are missing.

        It is NaN if untried, infinite if unsupported, and if cut, CUT_SLOWDOWN times the slowest.
        """
        by_problem, is_later = self._implied
        return np.where(is_later[kernel], np.nan, by_problem[problem])

    @cached_property
    def _implied(self) -> tuple[np.ndarray, np.ndarray]:
        slowest = np.full(len(self.problems), np.nan)
        np.fmax.at(
            slowest, self.problem[self.works], self.pairs["latency_ms"].to_numpy()[self.works]
        )
        meanings = [self.absent_means("slow"), self.absent_means("unsupported")]
        return (
            np.select(meanings, [CUT_SLOWDOWN * slowest, np.inf], np.nan),
            self.kernels.index.isin(self.about.later_kernels),
        )

    def best_ms(self, column: str = "latency_ms") -> np.ndarray:
        best = np.full(len(self.problems), np.inf)
        np.minimum.at(best, self.problem, self.pairs[column].to_numpy())
        return best

    def efficiency(self, column: str = "latency_ms") -> np.ndarray:
        """Scores each pair against its problem's oracle. A failure is 0."""
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(self.best_ms(column)[self.problem] / self.pairs[column].to_numpy())

    def scorable(self, min_candidates: int) -> np.ndarray:
        """Marks the problems on which enough kernels were timed, or all that apply were tried."""
        all_tried = self.tried_count >= len(np.unique(self.kernel))
        all_tried |= self.absent_means("unsupported")
        # A cut table has the true oracle. With nothing beside it, no other pick can be scored.
        all_tried |= self.absent_means("slow") & (self.timed_count > 1)
        # The best of a model's shortlist is no oracle to judge that model by.
        enough = (self.timed_count >= min_candidates) & ~self.absent_means("unlikely")
        return enough | (all_tried & (self.timed_count > 0))

    def shortlisted(self, min_candidates: int) -> np.ndarray:
        """Marks the problems that are not scored because only a shortlist was timed on them."""
        return (
            self.absent_means("unlikely") & (self.timed_count > 0) & ~self.scorable(min_candidates)
        )

    def find_pairs(self, problem: np.ndarray, kernel: np.ndarray) -> np.ndarray:
        """Finds the row of each pair of positions, or -1 if it was not tried."""
        width = np.int64(len(self.kernels))
        present = self.problem * width + self.kernel
        wanted = problem * width + kernel
        rows = np.minimum(np.searchsorted(present, wanted), len(present) - 1)
        return np.where((present[rows] == wanted) & (problem >= 0) & (kernel >= 0), rows, -1)

    def recorded_ms(self, problem: np.ndarray, kernel: np.ndarray) -> np.ndarray:
        """Returns each pair's time: infinite where the kernel failed, and NaN with no row."""
        rows = self.find_pairs(problem, kernel)
        return np.where(rows >= 0, self.pairs["latency_ms"].to_numpy()[rows], np.nan)

    def find_kernels(self, names: Iterable[str]) -> np.ndarray:
        """Finds the position of each kernel, under any of its spellings, or -1."""
        known = {parse_name(name).identity: place for place, name in enumerate(self.kernels.index)}
        return np.array([known.get(parse_name(name).identity, -1) for name in names], np.int64)

    def rows_of(self, other: "TrainingSet") -> np.ndarray:
        """Finds each of the other set's pairs here, as a row or -1."""
        problems = self.problems.index.get_indexer(other.problems.index)
        return self.find_pairs(
            problems[other.problem], self.find_kernels(other.kernels.index)[other.kernel]
        )

    def same_pairs(self, other: "TrainingSet") -> np.ndarray:
        """Like `rows_of`, but a bare index is the same kernel only under the same toolchain."""
        rows = self.rows_of(other)
        is_index = np.array([is_bare_index(name) for name in other.kernels.index], bool)
        if is_index.any():
            is_renumbered = self.toolchain[self.problem[rows]] != other.toolchain[other.problem]
            rows[is_index[other.kernel] & is_renumbered] = -1
        return rows

    def without_kernels(self, names: Iterable[str]) -> "TrainingSet":
        stays = ~np.isin(np.arange(len(self.kernels)), self.find_kernels(names))
        if stays.all():
            return self
        pairs = self.pairs[stays[self.kernel]].reset_index(drop=True)
        pairs["kernel"] = (np.cumsum(stays) - 1).astype(np.int32)[pairs["kernel"]]
        return replace(self, kernels=self.kernels[stays], pairs=pairs)

    def with_pairs(self, keep: np.ndarray) -> "TrainingSet":
        """Keeps only these pairs. Problems and kernels keep their positions."""
        return replace(self, pairs=self.pairs[keep].reset_index(drop=True))
