"""Answers which kernel to run."""

import os
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kernel_pipeline.data.versions import Version
from kernel_pipeline.runtime.candidates import Candidates, Roster
from kernel_pipeline.runtime.encoding import Columns, take
from kernel_pipeline.runtime.errors import NothingFits, PipelineError, some_of
from kernel_pipeline.runtime.features import ProblemBlock
from kernel_pipeline.runtime.problems import problem_id
from kernel_pipeline.runtime.questions import ProblemReader
from kernel_pipeline.runtime.spellings import KEY_COLUMNS
from kernel_pipeline.store.feedback import broken_on_device, failed_on_device
from kernel_pipeline.store.models import Model
from kernel_pipeline.store.registry import one_key
from kernel_pipeline.store.retired import retired_kernels
from kernel_pipeline.store.versions import chosen_version
from kernel_pipeline.store.workspace import Workspace

Problem = Mapping[str, Any]
_CHUNK_CELLS = 250_000
FAILED_BEFORE = "it failed on this very problem"
NOT_LISTED = "the data lists every kernel that applies to this very problem, and not this one"


@dataclass(frozen=True)
class Pick:
    kernel: str
    rank: int
    predicted_tflops: float | None
    """None for an op with no FLOP count."""
    predicted_ms: float
    in_range: bool
    """Whether the problem lies within what the model was trained on."""

    def __str__(self) -> str:
        return self.kernel


class Grid(NamedTuple):
    """One row a problem, and one column a candidate."""

    problems: ProblemBlock
    log_ms: np.ndarray
    """Infinite where the kernel cannot run."""
    objections: dict[str, np.ndarray]


class Selector:
    """One version of one model. It holds no file open, and threads may share it."""

    def __init__(
        self,
        model: Model,
        version: Version,
        retired: Sequence[str] = (),
        failed: Collection[tuple[int, str]] = (),
    ) -> None:
        """`failed` has the problem id and kernel of pairs that failed since it was trained."""
        self.model, self.record = model, version
        self.features = model.policy.ranker.features
        key = {part: getattr(self.features.key, part) for part in KEY_COLUMNS}
        self.reader = ProblemReader(model.scope.domain, self.features.op, key)
        self._choose = lru_cache(maxsize=16)(Roster(model, retired).choose)
        self._exceptions: dict[int, dict[int, str | None]] = {}
        """By problem id and kernel: why the pair cannot run, or None if it was measured to."""
        table = model.exceptions.reindex(
            columns=["problem_id", "kernel", "works", "absent"], fill_value=False
        )
        for problem, kernel, works, absent in table.itertuples(index=False):
            reason = None if works else NOT_LISTED if absent else FAILED_BEFORE
            self._exceptions.setdefault(problem, {})[kernel] = reason
        for problem, name in failed:
            for kernel in self._choose((name,)).positions.tolist():
                if kernel < len(model.kernels):
                    self._exceptions.setdefault(problem, {})[kernel] = FAILED_BEFORE

    @classmethod
    def load(
        cls,
        model: str | None = None,
        workspace: str | os.PathLike[str] | None = None,
        version: int | None = None,
    ) -> "Selector":
        """`model` is any unambiguous part of a key. By default, the version in service."""
        place = Workspace.at(workspace)
        record = chosen_version(place, one_key(place, model), version)
        loaded = Model.load(place, record)
        key, known = loaded.policy.ranker.features.key, [drop.name for drop in record.drops]
        retired = [*retired_kernels(place), *broken_on_device(place, key, known)]
        return cls(loaded, record, retired, failed_on_device(place, key, known))

    @property
    def key(self) -> str:
        return self.record.key

    @property
    def version(self) -> int:
        return self.record.number

    @property
    def caveat(self) -> str | None:
        """Says so if the model learned from winners only, or its figures are partial."""
        return self.record.caveat()

    @property
    def kernels(self) -> list[str]:
        """The kernels that the model measured, less the retired ones."""
        return list(self._choose(None).names)

    @property
    def proven(self) -> list[str]:
        """The kernels that were measured to work on some problem."""
        shares = self.model.policy.terms.mean_efficiency
        return [name for name, share in zip(self.model.kernels.index, shares, strict=True) if share]

    @property
    def shortlist_size(self) -> int:
        """Timing this many reaches 99% of the oracle on 9 problems in 10.

        It is all of them where the data is too little or too sparse to promise that.
        """
        figures = self.record.figures
        return (figures and figures.shortlist) or self.record.kernels

    def rank(self, problem: Problem, candidates: Iterable[str] | None = None) -> list[Pick]:
        """The candidates that can run the problem, best first."""
        return self._picks(self.read_problem(problem), self._candidates(candidates), None)

    def best(self, problem: Problem, candidates: Iterable[str] | None = None) -> Pick:
        """Raises NothingFits if no candidate can run the problem."""
        fields, chosen = self.read_problem(problem), self._candidates(candidates)
        if picks := self._picks(fields, chosen, 1):
            return picks[0]
        raise NothingFits(self.why_nothing_fits(fields, chosen))

    def shortlist(self, problem: Problem, candidates: Iterable[str] | None = None) -> list[Pick]:
        return self._picks(
            self.read_problem(problem), self._candidates(candidates), self.shortlist_size
        )

    def rank_many(
        self,
        problems: pd.DataFrame | Sequence[Problem],
        candidates: Iterable[str] | None = None,
        top: int | None = 1,
    ) -> pd.DataFrame:
        """Columns `problem` (its position) and those of Pick. A problem that nothing fits has no
        row.
        """
        table = pd.DataFrame(problems)
        if table.empty:
            return pd.DataFrame(columns=["problem", *Pick.__dataclass_fields__])
        return self.rank_fields(self.read_problems(table), self._candidates(candidates), top)

    def read_problems(self, table: pd.DataFrame) -> dict[str, np.ndarray]:
        given = {str(name): column.to_numpy() for name, column in table.items()}
        return self._read(given, [f"problem {position}: " for position in range(len(table))])

    def choose(self, candidates: Iterable[str] | None) -> Candidates:
        if isinstance(candidates, str):
            candidates = [candidates]
        return self._choose(None if candidates is None else tuple(map(str, candidates)))

    def read_problem(self, problem: Problem) -> dict[str, np.ndarray]:
        if not hasattr(problem, "items"):
            example = ", ".join(f"{name!r}: …" for name in self.reader.words[:3])
            raise PipelineError(f"a problem is a mapping such as {{{example}}}, not {problem!r}")
        return self._read({str(name): [value] for name, value in problem.items()}, [""])

    def rank_fields(self, fields: Columns, candidates: Candidates, top: int | None) -> pd.DataFrame:
        count = len(next(iter(fields.values())))
        step, parts = max(1, _CHUNK_CELLS // max(len(candidates.names), 1)), []
        for start in range(0, count, step):
            part = self._ranked(take(fields, slice(start, start + step)), candidates, top)
            parts.append(pd.DataFrame(part | {"problem": part["problem"] + start}))
        if not parts:
            return pd.DataFrame(columns=["problem", *Pick.__dataclass_fields__]).astype(
                {"problem": int}
            )
        return pd.concat(parts, ignore_index=True)

    def grid(self, fields: Columns, candidates: Candidates) -> Grid:
        problems = self.features.problems(fields)
        shape = (problems.count, len(candidates.names))
        if not candidates.names:
            return Grid(problems, np.empty(shape), {})
        p, k = np.repeat(np.arange(shape[0]), shape[1]), np.tile(candidates.positions, shape[0])
        found = self.model.policy.assess(problems, candidates.block, p, k, listed=candidates.listed)
        objections = {reason: mask.reshape(shape) for reason, mask in found.objections.items()}
        if self._exceptions:
            self._overrule(fields, candidates, objections)
        excluded = np.logical_or.reduce(list(objections.values()))
        return Grid(problems, np.where(excluded, np.inf, found.log_ms.reshape(shape)), objections)

    def why_nothing_fits(self, fields: Columns, candidates: Candidates) -> str:
        counts = {
            reason: int(mask[0].sum())
            for reason, mask in self.grid(fields, candidates).objections.items()
        }
        counts |= {reason: len(names) for reason, names in candidates.passed_over.items()}
        reasons = "; ".join(f"{reason} ({count})" for reason, count in counts.items() if count)
        return f"no kernel can run this problem: {reasons or 'there are no candidates'}"

    def _overrule(
        self, fields: Columns, candidates: Candidates, objections: dict[str, np.ndarray]
    ) -> None:
        """What was measured on this very problem outranks any rule or guess."""
        guesses = list(objections.values())
        found = {reason: np.zeros_like(guesses[0]) for reason in (FAILED_BEFORE, NOT_LISTED)}
        for row, values in enumerate(
            zip(*(column.tolist() for column in fields.values()), strict=True)
        ):
            identity = problem_id(dict(zip(fields, values, strict=True)), self.features.op)
            for kernel, reason in self._exceptions.get(identity, {}).items():
                own = candidates.positions == kernel
                if reason:
                    found[reason][row, own] = True
                for mask in () if reason else guesses:
                    mask[row, own] = False
        if candidates.listed and self.model.policy.terms.lists_all_that_apply:
            del found[NOT_LISTED]
        objections |= found

    def _ranked(
        self, fields: Columns, candidates: Candidates, top: int | None
    ) -> dict[str, np.ndarray]:
        if top is not None and top < 1:
            raise PipelineError(f"top must be at least 1, not {top}")
        log_ms, scope, op = self.grid(fields, candidates).log_ms, self.model.scope, self.features.op
        order = np.argsort(log_ms, axis=1, kind="stable")[:, :top]
        ranked = np.take_along_axis(log_ms, order, axis=1)
        problem, place = np.nonzero(np.isfinite(ranked))
        ms = np.exp(ranked[problem, place])
        flops = op.flops(fields)[problem] if scope.counts_flops else np.nan
        return {
            "problem": problem,
            "kernel": np.array(candidates.names, object)[order[problem, place]],
            "rank": place + 1,
            "predicted_tflops": flops / ms / 1e9,
            "predicted_ms": ms,
            "in_range": scope.domain.contains(fields, op)[problem],
        }

    def _read(self, given: Mapping[str, Sequence[Any]], places: list[str]) -> dict[str, np.ndarray]:
        question = self.reader.read(given, len(places))
        for note in question.notes:
            warnings.warn(note, stacklevel=4)
        return question.whole(places)

    def _picks(self, fields: Columns, candidates: Candidates, top: int | None) -> list[Pick]:
        found = self._ranked(fields, candidates, top)
        rows = zip(*(found[name].tolist() for name in Pick.__dataclass_fields__), strict=True)
        counted = self.model.scope.counts_flops
        return [
            Pick(name, rank, tflops if counted else None, ms, inside)
            for name, rank, tflops, ms, inside in rows
        ]

    def _candidates(self, names: Iterable[str] | None) -> Candidates:
        candidates = self.choose(names)
        for reason, passed in candidates.passed_over.items():
            if reason != "retired":
                warnings.warn(f"not ranked ({reason}): {some_of(passed)}", stacklevel=3)
        return candidates
