"""The small model that a header holds, and its evaluation in Python."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from kernel_pipeline.export.cpp.features import HeaderEncoder, Numbers
from kernel_pipeline.runtime.candidates import Candidates
from kernel_pipeline.runtime.encoding import Columns, chunks, row_count, take
from kernel_pipeline.runtime.rules import Rule
from kernel_pipeline.runtime.selector import Selector

Branch = tuple[int, float, "Branch", "Branch"] | bool
"""A decision tree: (input, threshold, at most, above), or whether the kernel fails."""
_CHUNK = 512
MOST_WINNERS = 10_000


@dataclass(frozen=True)
class Student:
    """The networks score a shortlist. The other kernels are a reserve, in one fixed order."""

    encoder: HeaderEncoder
    names: list[str]
    """The shortlist, then the reserve."""
    shortlist: int
    kernels: dict[str, np.ndarray]
    waived: dict[Rule, np.ndarray]
    """By rule, a mask of the kernels that it does not bind."""
    failures: dict[int, Branch]
    """By kernel, over the problem's inputs and then the pair's."""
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
    """Further kernels, which it gives only where they are measured winners."""
    winners: Mapping[tuple[float, ...], int] = field(default_factory=dict)
    """By a problem's `lookup_keys`, a position in `all_names` that outranks the network."""

    @property
    def all_names(self) -> list[str]:
        return [*self.names, *self.spare]

    def lookup_keys(self, fields: Columns) -> list[tuple[float, ...]]:
        """Encodes each problem so that it can be sorted: a gap is the least of all numbers."""
        encoded = np.column_stack(list(self.encoder.encode(fields).values()))
        return list(map(tuple, np.where(np.isnan(encoded), -np.inf, encoded).tolist()))

    def picks(self, fields: Columns) -> list[str | None]:
        problem = self.encoder.encode(fields)
        found = []
        for start in range(0, row_count(problem), _CHUNK):
            cost = self.costs(take(problem, np.s_[start : start + _CHUNK, None]))
            found += [self.names[row.argmin()] if np.isfinite(row.min()) else None for row in cost]
        names = self.all_names
        for row, key in enumerate(self.lookup_keys(fields) if self.winners else ()):
            if key in self.winners:
                found[row] = names[self.winners[key]]
        return found

    def costs(self, problem: Numbers) -> np.ndarray:
        """Scores each kernel on columns of problems. Infinite where it cannot run."""
        inputs, prior = pair_inputs(self.encoder, problem, self.kernels, len(self.names))
        barred = np.zeros(inputs.shape[:2], bool) | self.encoder.is_impossible(problem)
        for rule, mask in self.encoder.rules(problem, self.kernels).items():
            barred |= mask & ~self.waived[rule]
        for kernel, branch in self.failures.items():
            barred[:, kernel] |= np.asarray(follow(branch, list(inputs[:, kernel].T)), bool)
        first = (
            np.clip(inputs[:, : self.shortlist], self.low, self.high) @ self.of_input
            + self.of_kernel
        )
        second = np.maximum(first[..., :-1], 0) @ self.second + self.second_bias
        cost = np.zeros(barred.shape) + RESERVE + np.arange(len(self.names))
        cost[:, : self.shortlist] = (
            np.maximum(second, 0) @ self.output + first[..., -1] + prior[:, : self.shortlist]
        )
        return np.where(barred, np.inf, cost)


RESERVE = 1e6
"""The cost of the reserve's first kernel, which is above any on the shortlist."""


def pair_inputs(
    encoder: HeaderEncoder, problem: Numbers, kernels: Numbers, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Gives the inputs by problem, kernel and input, and the prior by problem and kernel."""
    shape = (len(next(iter(problem.values()))), count)
    own, prior = encoder.of_pair(problem, kernels)
    columns = [np.broadcast_to(each, shape) for each in (*encoder.of_problem(problem), *own)]
    return np.stack(columns, axis=2, dtype=np.float64), np.broadcast_to(prior, shape)


def follow(branch: Branch, inputs: list[Any]) -> Any:
    if isinstance(branch, bool):
        return branch
    column, threshold, at_most, above = branch
    return np.where(inputs[column] <= threshold, follow(at_most, inputs), follow(above, inputs))


def with_winners(
    student: Student, selector: Selector, measured: Columns, candidates: Candidates
) -> tuple[Student, int]:
    """Adds a table of the winners that save most time. Also counts those that it leaves out."""
    count = row_count(measured) if len(selector.model.timings.ms) else 0
    found = []
    for rows in chunks(count, len(candidates.names)):
        found += _winners(student, selector, take(measured, rows), candidates)
    kept = sorted(found, reverse=True)[:MOST_WINNERS]
    spare = sorted({name for _, _, name in kept} - set(student.names))
    places = {name: place for place, name in enumerate([*student.names, *spare])}
    table = dict(sorted((key, places[name]) for _, key, name in kept))
    return replace(student, spare=spare, winners=table), len(found) - len(kept)


def _winners(
    student: Student, selector: Selector, fields: Columns, candidates: Candidates
) -> list[tuple[float, tuple[float, ...], str]]:
    """Lists the time saved, the problem's key and the kernel of each that the student misses."""
    grid = selector.grid(fields, candidates)
    columns = {name: column for column, name in enumerate(candidates.names)}
    picks = student.picks(fields)
    full = grid.log_ms.argmin(axis=1)
    own = np.array([columns[name] if name else full[row] for row, name in enumerate(picks)])
    beating = partial(selector.model.timings.winners, grid.ids, candidates.positions, grid.log_ms)
    winners = beating(full) | beating(own)
    keys = student.lookup_keys(fields)
    return [
        (np.exp(each.pick_log_ms) - np.exp(each.log_ms), keys[row], candidates.names[each.column])
        for row, each in winners.items()
        if candidates.names[each.column] != picks[row]
    ]
