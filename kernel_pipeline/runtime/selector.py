"""Answers which kernel to run."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .cache import BoundedCache
from .candidates import RETIRED, CandidateReader, Candidates
from .columns import Columns, chunks, row_count, take
from .errors import NothingFits, PipelineError, some_of, warn_caller
from .features import Pairs
from .files import Guard
from .model_file import ModelFile
from .names import Matcher
from .problems import ProblemBlock, ids_of
from .questions import Question
from .rules import FAILED_BEFORE, NOT_LISTED, WRONG_RESULTS, Rule
from .values import Value

Problem = Mapping[str, Any]
AnySelector = TypeVar("AnySelector", bound="Selector")
PICK_COLUMNS = {
    "kernel": object,
    "rank": int,
    "predicted_tflops": float,
    "predicted_ms": float,
    "in_range": bool,
}
# In fields, candidates and picks: about 10,000 answers of `best` for a GEMM, in a few megabytes.
_CACHE_CAPACITY = 40_000
_PLAIN = (bool, int, float, str, type(None))


@dataclass(frozen=True)
class Pick:
    kernel: str
    rank: int
    predicted_tflops: float | None
    """None for an op with no FLOP count."""
    predicted_ms: float
    in_range: bool
    """Whether the problem lies within what the model was trained on."""
    parameters: dict[str, Value] = field(default_factory=dict, repr=False, compare=False)
    """The kernel's parameters, typed. No two picks share the dict."""

    def __str__(self) -> str:
        return self.kernel


class PredictionGrid(NamedTuple):
    """Predictions with a row for each problem, and a column for each candidate."""

    problems: ProblemBlock
    log_ms: np.ndarray
    """What kernels are ranked by. Infinite where the kernel cannot run."""
    objections: dict[Rule, np.ndarray]
    ids: np.ndarray
    penalty: np.ndarray
    """The part of `log_ms` that stands for the chance of failure, and is no time."""

    def log_times(self) -> np.ndarray:
        """Returns the predicted log times, without the penalty."""
        return self.log_ms - self.penalty


class _Answer(NamedTuple):
    picks: list[tuple[Any, dict[str, Value]]]
    """Each pick's columns, and its parameters."""
    notes: list[str]
    why_no_pick: str


class Selector:
    """A model version, ready to answer. It holds no file open, and threads may share it."""

    def __init__(self, file: ModelFile, matcher: Matcher = re.match) -> None:
        """`matcher` applies the model's kernel patterns to candidates that it never measured."""
        self.file = file
        self.matcher = matcher
        self.model = file.model
        self.features = file.model.features
        self.reader = file.model.reader()
        self._default_names = None if file.candidates is None else tuple(file.candidates)
        kernels = CandidateReader(file.model, file.retired, matcher)
        self._choose = lru_cache(maxsize=16)(kernels.read)
        self._answers: BoundedCache[_Answer] = BoundedCache(_CACHE_CAPACITY)
        self._failed: dict[int, dict[int, Rule | None]] = {}
        for problem, name in file.failed:
            if (kernel := kernels.position(name)) is not None:
                self._failed.setdefault(problem, {})[kernel] = FAILED_BEFORE
        self._checked: dict[int, list[int]] = {}
        for name, problems in file.model.suspects.checked.items():
            if (kernel := kernels.position(name)) is not None:
                for problem in problems:
                    self._checked.setdefault(problem, []).append(kernel)

    @classmethod
    def from_file(cls: type[AnySelector], path: str | os.PathLike[str]) -> AnySelector:
        """Loads a file that `save` or `export --format model` wrote."""
        return cls(ModelFile.read(path))

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Writes one file that gives the same picks, with no workspace.

        It replaces only a model file, unless `force` is set.
        """
        self.file.write(Path(path).expanduser(), Guard(force=force, way_out="force=True"))

    @property
    def key(self) -> str:
        return self.file.version.key

    @property
    def version(self) -> int:
        return self.file.version.number

    @property
    def figures(self) -> dict[str, Any] | None:
        """Returns the held-out figures, as `status --json` does. None with too little data."""
        figures = self.file.version.record["figures"]
        return None if figures is None else dict(figures)

    @property
    def caveat(self) -> str | None:
        """A sentence if the model learned from winners only, or its figures are partial."""
        return self.file.version.caveat

    @property
    def kernels(self) -> list[str]:
        """The candidates where a caller names none."""
        return list(self.choose(None).names)

    @property
    def proven(self) -> list[str]:
        """Lists the kernels that were measured to work on some problem."""
        return [self.model.kernels.names[position] for position in self.model.proven]

    @property
    def shortlist_size(self) -> int:
        """How many kernels to time so that 9 problems in 10 reach 99% of the oracle.

        That is all of them where the data is too little or too sparse to promise it.
        """
        return self.file.version.shortlist_size

    def best(self, problem: Problem, candidates: Iterable[str] | None = None) -> Pick:
        """Picks the fastest kernel. Raises NothingFits if no candidate can run the problem."""
        answer = self._answer(problem, candidates, 1)
        if not answer.picks:
            raise NothingFits(answer.why_no_pick)
        return _as_picks(answer)[0]

    def rank(self, problem: Problem, candidates: Iterable[str] | None = None) -> list[Pick]:
        """Ranks the candidates that can run the problem, best first."""
        return _as_picks(self._answer(problem, candidates, None))

    def shortlist(self, problem: Problem, candidates: Iterable[str] | None = None) -> list[Pick]:
        """Returns the first `shortlist_size` of the ranking: the few that are worth timing."""
        return _as_picks(self._answer(problem, candidates, self.shortlist_size))

    def rank_many(
        self, problems: Any, candidates: Iterable[str] | None = None, top: int | None = 1
    ) -> Any:
        """Ranks a list of problems, or columns of them, in one call.

        The result has the columns `problem`, a position, and PICK_COLUMNS. A problem that nothing
        fits has no row.
        """
        question = self._read_many(problems)
        question.check_is_readable(_places(question))
        chosen = self.choose(candidates)
        _warn(_passed_over(chosen))
        ranked = self.rank_fields(question.fields, chosen, top)
        ranked["problem"] = question.rows[ranked["problem"]]
        return ranked

    def choose(self, candidates: Iterable[str] | None) -> Candidates:
        """Reads a list of kernel names, for the methods that take `Candidates`."""
        return self._choose(self._default_names if candidates is None else _as_names(candidates))

    def read_problem(self, problem: Problem) -> dict[str, np.ndarray]:
        """Reads one problem into typed fields."""
        question = self.reader.read_one(problem)
        fields = question.checked_fields()
        _warn(question.notes)
        return fields

    def read_problems(self, table: Any) -> dict[str, np.ndarray]:
        """Reads a list of problems, or columns of them, into typed fields."""
        question = self._read_many(table)
        return question.checked_fields(_places(question))

    def rank_fields(self, fields: Columns, candidates: Candidates, top: int | None) -> Any:
        """Does the work of `rank_many`, on problems and candidates that are already read."""
        ranked = self.rank_with_costs(fields, candidates, top)
        del ranked["cost_ms"]
        return ranked

    def rank_with_costs(
        self, fields: Columns, candidates: Candidates, top: int | None
    ) -> dict[str, np.ndarray]:
        """Adds `cost_ms`, the time with the penalty for a chance of failure. Choices go by it."""
        parts = []
        for rows in chunks(row_count(fields), len(candidates.names)):
            part = self._ranked(take(fields, rows), candidates, top)
            parts.append(part | {"problem": part["problem"] + rows.start})
        return {
            name: np.concatenate([np.empty(0, kind), *(part[name] for part in parts)])
            for name, kind in {"problem": int, **PICK_COLUMNS, "cost_ms": float}.items()
        }

    def grid(self, fields: Columns, candidates: Candidates) -> PredictionGrid:
        """Predicts every candidate's time on every problem."""
        problems = self.features.problems(fields)
        ids = ids_of(fields, self.features.op)
        shape = (problems.count, len(candidates.names))
        if not candidates.names:
            return PredictionGrid(problems, np.empty(shape), {}, ids, np.empty(shape))
        p = np.arange(shape[0]).repeat(shape[1])
        k = candidates.positions[None].repeat(shape[0], axis=0).ravel()
        pairs = Pairs(self.features, problems, candidates.block, p, k)
        assessment = self.model.assess(pairs, listed=candidates.listed)
        objections = {rule: mask.reshape(shape) for rule, mask in assessment.objections.items()}
        if self._failed or self._checked or len(self.model.measured.kernel):
            self._overrule(ids, candidates, objections)
        excluded = np.logical_or.reduce(list(objections.values()))
        log_ms = np.where(excluded, np.inf, assessment.log_ms.reshape(shape))
        penalty = np.reshape(assessment.penalty, shape)
        return PredictionGrid(problems, log_ms, objections, ids, penalty)

    def why_nothing_fits(self, fields: Columns, candidates: Candidates) -> str:
        """Counts, for the first problem, the candidates that each reason bars."""
        objections = self.grid(fields, candidates).objections
        counts = {str(rule): int(mask[0].sum()) for rule, mask in objections.items()}
        counts |= {reason: len(names) for reason, names in candidates.passed_over.items()}
        reasons = "; ".join(f"{reason} ({count})" for reason, count in counts.items() if count)
        return f"no kernel can run this problem: {reasons or 'there are no candidates'}"

    def __reduce__(self) -> tuple[Any, ...]:
        """Lets a selector be copied, or sent to another process, as its model file."""
        return _from_bytes, (self.file.for_picks().to_bytes(), type(self), self.matcher)

    def _answer(
        self, problem: Problem, candidates: Iterable[str] | None, top: int | None
    ) -> _Answer:
        names = None if candidates is None else _as_names(candidates)
        try:
            question = (tuple(problem.items()), names, top)
            answer = self._answers.get(question)
        except (AttributeError, TypeError):  # not a mapping, or one with a list in it
            answer = None
        if answer is None:
            answer = self._compute(problem, self.choose(names), top)
            # A tensor is hashed by its identity, and could change under the cached answer.
            if all(_is_plain(value) for _, value in question[0]):
                size = len(question[0]) + len(names or ()) + len(answer.picks)
                self._answers.put(question, answer, size)
        _warn(answer.notes)
        return answer

    def _compute(self, problem: Problem, candidates: Candidates, top: int | None) -> _Answer:
        question = self.reader.read_one(problem)
        question.check_is_readable()
        if question.faults:
            return _Answer([], [], question.faults[0])
        fields, notes = question.fields, question.notes
        ranked = {n: values.tolist() for n, values in self._ranked(fields, candidates, top).items()}
        if not self.model.counts_flops:
            ranked["predicted_tflops"] = [None] * len(ranked["kernel"])
        rows = zip(*(ranked[name] for name in PICK_COLUMNS), strict=True)
        picks = [(row, candidates.parameters(row[0])) for row in rows]
        why_no_pick = "" if picks else self.why_nothing_fits(fields, candidates)
        return _Answer(picks, [*notes, *_passed_over(candidates)], why_no_pick)

    def _read_many(self, table: Any) -> Question:
        question = self.reader.read_many(table)
        _warn(question.notes)
        return question

    def _ranked(
        self, fields: Columns, candidates: Candidates, top: int | None
    ) -> dict[str, np.ndarray]:
        if top is not None and top < 1:
            raise PipelineError(f"top must be at least 1, not {top}")
        op = self.features.op
        grid = self.grid(fields, candidates)
        log_ms, log_times = grid.log_ms, grid.log_times()
        winners = self.model.timings.winners(grid.ids, candidates.positions, log_ms)
        for row, winner in winners.items():
            # The others follow in the model's order, from the time of the one that it picked.
            pick = log_ms[row].argmin()
            for values in (log_ms[row], log_times[row]):
                values += winner.pick_log_ms - values[pick]
                np.maximum(values, winner.log_ms, out=values)
                values[winner.column] = winner.log_ms
        if top == 1 and log_ms.size:
            order = log_ms.argmin(axis=1)[:, None]
        else:
            order = log_ms.argsort(axis=1, kind="stable")[:, :top]
        ranked = log_ms[np.arange(len(order))[:, None], order]
        problem, place = np.nonzero(np.isfinite(ranked))
        column = order[problem, place]
        ms = np.exp(log_times[problem, column])
        flops: Any = np.nan
        if self.model.counts_flops:
            flops = np.atleast_1d(op.flops(grid.problems.values))[problem]
        return {
            "problem": problem,
            "kernel": candidates.name_column[column],
            "rank": place + 1,
            "predicted_tflops": flops / ms / 1e9,
            "predicted_ms": ms,
            "cost_ms": np.exp(ranked[problem, place]),
            "in_range": self.model.domain.contains(fields, op)[problem],
        }

    def _overrule(
        self, ids: np.ndarray, candidates: Candidates, objections: dict[Rule, np.ndarray]
    ) -> None:
        """Lets what was measured on this very problem outrank any rule or guess."""
        # A timing shows that a kernel runs. Only a check of its output clears a suspect.
        suspect = objections[WRONG_RESULTS]
        guesses = [mask for mask in objections.values() if mask is not suspect]
        failures = {rule: np.zeros_like(suspect) for rule in (FAILED_BEFORE, NOT_LISTED)}
        for row, identity in enumerate(ids.tolist()):
            checked = self._checked.get(identity, ())
            measured = self.model.measured.of(identity) | dict.fromkeys(checked)
            for kernel, rule in (measured | self._failed.get(identity, {})).items():
                columns = candidates.positions == kernel
                if rule:
                    failures[rule][row, columns] = True
                else:
                    for mask in [*guesses, suspect] if kernel in checked else guesses:
                        mask[row, columns] = False
        if candidates.listed and self.model.constraints.lists_all_that_apply:
            del failures[NOT_LISTED]
        objections |= failures


def _from_bytes(content: bytes, cls: type[AnySelector], matcher: Matcher) -> AnySelector:
    return cls(ModelFile.from_bytes(content, "a copied selector"), matcher)


def _as_picks(answer: _Answer) -> list[Pick]:
    return [Pick(*row, parameters=parameters.copy()) for row, parameters in answer.picks]  # type: ignore[misc]


def _places(question: Question) -> list[str]:
    return [f"problem {position}: " for position in range(max(question.faults, default=-1) + 1)]


def _as_names(candidates: Iterable[str]) -> tuple[str, ...]:
    return (candidates,) if isinstance(candidates, str) else tuple(map(str, candidates))


def _is_plain(value: object) -> bool:
    """Returns whether a value cannot change, and reads as any value that equals it does."""
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return type(value) in _PLAIN or isinstance(value, np.generic | Enum)


def _passed_over(candidates: Candidates) -> list[str]:
    return [
        f"not ranked ({reason}): {some_of(names)}"
        for reason, names in candidates.passed_over.items()
        if reason != RETIRED
    ]


def _warn(notes: list[str]) -> None:
    for note in notes:
        warn_caller(note)
