"""The small model that a header holds, and its evaluation in Python."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kernel_pipeline.exporting.cpp.features import HeaderEncoder, Numbers
from kernel_pipeline.runtime.candidates import Candidates
from kernel_pipeline.runtime.columns import Columns, chunks, row_count, take
from kernel_pipeline.runtime.rules import FAILED_BEFORE, Rule
from kernel_pipeline.runtime.selector import Selector

RESERVE_COST = 1e6
"""The cost of the reserve's first kernel, which is above any on the shortlist."""
MOST_WINNERS = 10_000
_MAX_FAILED_PAIRS = 500
_CHUNK = 512


class TreeSplit(NamedTuple):
    column: int
    threshold: float
    at_most: "Branch"
    above: "Branch"


Branch = TreeSplit | bool
"""A decision tree. A leaf says whether the kernel fails."""


@dataclass(frozen=True)
class Student:
    """A network scores a shortlist. The other kernels are a reserve, in one fixed order."""

    encoder: HeaderEncoder
    names: list[str]
    """The shortlist, then the reserve."""
    shortlist: int
    kernels: dict[str, np.ndarray]
    waived: dict[Rule, np.ndarray]
    """A mask of the kernels that each rule does not bind."""
    failures: dict[int, Branch]
    """A tree for each kernel that may fail, over the problem's inputs and then the pair's."""
    low: np.ndarray
    high: np.ndarray
    """The range to which the network's inputs are clipped."""
    of_input: np.ndarray
    of_kernel: np.ndarray
    """The first layer's weights, with scaling and biases folded in. Their last column skips to the
    output.
    """
    second: np.ndarray
    second_bias: np.ndarray
    output: np.ndarray
    spare: Sequence[str] = ()
    """Further kernels, which are picked only where they are measured winners."""
    winners: Mapping[tuple[float, ...], int] = field(default_factory=dict)
    """The position in `all_names` that outranks the network, by a problem's lookup key."""

    @property
    def all_names(self) -> list[str]:
        return [*self.names, *self.spare]

    def lookup_keys(self, fields: Columns) -> list[tuple[float, ...]]:
        """Encodes each problem so that it can be sorted: a gap is the least of all numbers."""
        encoded = np.column_stack(list(self.encoder.encode(fields).values()))
        return list(map(tuple, np.where(np.isnan(encoded), -np.inf, encoded).tolist()))

    def picks(self, fields: Columns) -> list[str | None]:
        problem = self.encoder.encode(fields)
        picks = []
        for start in range(0, row_count(problem), _CHUNK):
            cost = self.costs(take(problem, np.s_[start : start + _CHUNK, None]))
            picks += [self.names[row.argmin()] if np.isfinite(row.min()) else None for row in cost]
        names = self.all_names
        for row, key in enumerate(self.lookup_keys(fields) if self.winners else ()):
            if key in self.winners:
                picks[row] = names[self.winners[key]]
        return picks

    def costs(self, problem: Numbers) -> np.ndarray:
        """Scores each kernel on columns of problems. Infinite where it cannot run."""
        inputs, prior = pair_inputs(self.encoder, problem, self.kernels, len(self.names))
        barred = np.zeros(inputs.shape[:2], bool) | self.encoder.is_impossible(problem)
        for rule, mask in self.encoder.rules(problem, self.kernels).items():
            barred |= mask & ~self.waived[rule]
        for kernel, branch in self.failures.items():
            barred[:, kernel] |= np.asarray(_follow(branch, list(inputs[:, kernel].T)), bool)
        first = (
            np.clip(inputs[:, : self.shortlist], self.low, self.high) @ self.of_input
            + self.of_kernel
        )
        second = np.maximum(first[..., :-1], 0) @ self.second + self.second_bias
        cost = np.zeros(barred.shape) + RESERVE_COST + np.arange(len(self.names))
        cost[:, : self.shortlist] = (
            np.maximum(second, 0) @ self.output + first[..., -1] + prior[:, : self.shortlist]
        )
        return np.where(barred, np.inf, cost)


def pair_inputs(
    encoder: HeaderEncoder, problem: Numbers, kernels: Numbers, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the inputs by problem, kernel and input, and the prior by problem and kernel."""
    shape = (len(next(iter(problem.values()))), count)
    of_pair, prior = encoder.of_pair(problem, kernels)
    inputs = (*encoder.of_problem(problem), *of_pair)
    columns = [np.broadcast_to(values, shape) for values in inputs]
    return np.stack(columns, axis=2, dtype=np.float64), np.broadcast_to(prior, shape)


def _follow(branch: Branch, inputs: list[Any]) -> Any:
    if isinstance(branch, bool):
        return branch
    column, threshold, at_most, above = branch
    return np.where(inputs[column] <= threshold, _follow(at_most, inputs), _follow(above, inputs))


def without_failed_pairs(
    student: Student, fields: Columns, failed: Sequence[Collection[str]]
) -> Student:
    """Bars each pair that the student would pick although it was measured to fail.

    `failed` has the names of those kernels for each problem of `fields`.
    """
    pairs: list[tuple[int, Numbers]] = []
    rows = np.arange(len(failed))
    encoded = student.encoder.encode(fields)
    while len(rows) and len(pairs) < _MAX_FAILED_PAIRS:
        picks = zip(rows.tolist(), student.picks(take(fields, rows)), strict=True)
        wrong = {row: name for row, name in picks if name and name in failed[row]}
        rows = np.array(list(wrong)[: _MAX_FAILED_PAIRS - len(pairs)], int)
        pairs += [
            (int(student.kernels["position"][student.names.index(wrong[row])]), take(encoded, row))
            for row in rows.tolist()
        ]
        if pairs:
            student = replace(
                student,
                encoder=replace(student.encoder, failed_pairs=tuple(pairs)),
                waived=student.waived | {FAILED_BEFORE: np.zeros(len(student.names), bool)},
            )
    return student


class _MissedWinner(NamedTuple):
    saved_ms: float
    lookup_key: tuple[float, ...]
    kernel: str


def with_winners(
    student: Student, selector: Selector, measured: Columns, candidates: Candidates
) -> tuple[Student, int]:
    """Adds a table of the measured winners that save most time, and counts those left out."""
    count = row_count(measured) if len(selector.model.timings.ms) else 0
    missed = []
    for rows in chunks(count, len(candidates.names)):
        missed += _missed_winners(student, selector, take(measured, rows), candidates)
    listed = sorted(missed, reverse=True)[:MOST_WINNERS]
    spare = sorted({winner.kernel for winner in listed} - set(student.names))
    places = {name: place for place, name in enumerate([*student.names, *spare])}
    table = dict(sorted((winner.lookup_key, places[winner.kernel]) for winner in listed))
    return replace(student, spare=spare, winners=table), len(missed) - len(listed)


def _missed_winners(
    student: Student, selector: Selector, fields: Columns, candidates: Candidates
) -> list[_MissedWinner]:
    """Lists the winners that `select` gives, and those that beat the student's picks."""
    grid = selector.grid(fields, candidates)
    columns = {name: column for column, name in enumerate(candidates.names)}
    picks = student.picks(fields)
    full_picks = grid.log_ms.argmin(axis=1)
    picked = [columns[name] if name else full_picks[row] for row, name in enumerate(picks)]
    beating = partial(selector.model.timings.winners, grid.ids, candidates.positions, grid.log_ms)
    winners = beating(full_picks) | beating(np.array(picked))
    keys = student.lookup_keys(fields)
    return [
        _MissedWinner(np.exp(winner.pick_log_ms) - np.exp(winner.log_ms), keys[row], kernel)
        for row, winner in winners.items()
        if (kernel := candidates.names[winner.column]) != picks[row]
    ]
