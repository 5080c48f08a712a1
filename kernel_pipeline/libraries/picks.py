"""What all files of picks share: the ranking of a workload's problems, and the summary.

The JSON file, which is no library's, is written here too.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kernel_pipeline.common import streams
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.common.text import efficiency_text
from kernel_pipeline.exporting.results import Export
from kernel_pipeline.libraries.benchmark_files import read_raw
from kernel_pipeline.libraries.miopen.scratch import Scratch
from kernel_pipeline.problems.kinds import Kind, by_kind
from kernel_pipeline.problems.problem_set import ProblemSet
from kernel_pipeline.runtime.candidates import Candidates
from kernel_pipeline.runtime.columns import Columns, take
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.runtime.problems import ids_of
from kernel_pipeline.runtime.rules import WRONG_RESULTS
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.runtime.values import Value, digest
from kernel_pipeline.timings.columns import locate
from kernel_pipeline.timings.figures import is_rough
from kernel_pipeline.timings.predicted_time_marker import MARK, are_predicted
from kernel_pipeline.timings.raw import ReadRequest
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.timings.training_set import TrainingSet

KernelTest = Callable[[ModelKey, str, Mapping[str, Value]], bool]
"""Whether a library's file can name a kernel. It takes the model key, the name and parameters."""
_JSON_MARKER = re.compile(r'\{\s*"made_by": "kernel-pipeline"')


class HeldOutFigure(NamedTuple):
    problems: int
    efficiency: float | None
    at_most: bool


@dataclass(frozen=True)
class ModelProblems:
    """One version of a model, with the problems that it is to answer."""

    selector: Selector
    candidates: Candidates
    problems: ProblemSet
    toolchain: str
    """The newest that it was timed under, or ""."""
    held_out: HeldOutFigure
    load_companions: Callable[[], Sequence[str]]
    """Reads the files that came with its drops, such as MIOpen's perf-dbs, the oldest first."""
    load_timings: Callable[[], TrainingSet]
    load_scratch: Callable[[], Scratch | None]
    shortlists: Sequence[Sequence[str]] | None = None
    """The kernels to time on each problem. They take the place of its ranking."""

    @cached_property
    def timings(self) -> TrainingSet:
        return self.load_timings()

    def candidates_for(self, can_name: KernelTest | None) -> Candidates:
        """Narrows the candidates to those that the library's file can name."""
        candidates, key = self.candidates, self.selector.features.key
        if can_name is None:
            return candidates
        names = [n for n in candidates.names if can_name(key, n, candidates.parameters(n))]
        return candidates if len(names) == len(candidates.names) else candidates.only(names)

    def rank(
        self, fields: Columns, candidates: Candidates, top: int | None
    ) -> dict[int, "Ranking"]:
        """Ranks the kernels on each problem that one of them can run, by the problem's row."""
        if self.shortlists is not None:
            return {
                row: Ranking(
                    [RankedKernel(n, np.nan, np.nan, _parameters(candidates, n)) for n in names],
                    True,
                    {},
                )
                for row, names in enumerate(self.shortlists)
            }
        table = self.selector.rank_with_costs(fields, candidates, top)
        rows, kernels, ms, costs, in_range = (
            table[name].tolist()
            for name in ("problem", "kernel", "predicted_ms", "cost_ms", "in_range")
        )
        is_in_range = dict(zip(rows, in_range, strict=True))
        ranked = map(RankedKernel, kernels, ms, costs, map(candidates.parameters, kernels))
        measured = self._measured_ms(fields)
        return {
            row: Ranking([pick for _, pick in picks], is_in_range[row], measured[row])
            for row, picks in groupby(zip(rows, ranked, strict=True), lambda pick: pick[0])
        }

    def _measured_ms(self, fields: Columns) -> list[dict[int, float]]:
        timings = self.selector.model.timings
        places = timings.find(ids_of(fields, self.selector.features.op))
        spans = (slice(*timings.starts[at : at + 2]) if at >= 0 else slice(0) for at in places)
        return [
            dict(zip(timings.kernel[rows].tolist(), timings.ms[rows].tolist(), strict=True))
            for rows in spans
        ]


@dataclass(frozen=True)
class PicksRequest:
    """The input of a format that answers a list of problems."""

    models: Sequence[ModelProblems]
    settings: Settings
    top: int | None = None
    likes: Sequence[Path] = ()
    """Files that the target's build wrote."""
    folder: Path | None = None
    """The folder that the file goes to."""
    unanswered: int = 0
    """How many of the listed problems are in no model's share."""
    into: Path | None = None
    """The user's file, or a folder with it, that the picks are added to. It is among `likes`."""
    output: Path | None = None
    """Where commands go, which may have to name their own file."""


class RankedKernel(NamedTuple):
    kernel: str
    ms: float
    cost_ms: float
    """What a choice goes by: `ms`, raised if the kernel may fail."""
    parameters: dict[str, Value]


class Ranking(NamedTuple):
    kernels: list[RankedKernel]
    in_range: bool
    measured_ms: Mapping[int, float]
    """The time of each kernel that was timed on the problem, by its position in the model."""


@dataclass(frozen=True)
class RankedProblem:
    """One problem of the workload, with its model's ranking."""

    model: ModelProblems
    row: int
    """Its position in the model's problems."""
    kind: Kind
    """The model's kind, filled in from the list where the model's key has a gap."""
    fields: dict[str, Any]
    ranked: list[RankedKernel]
    in_range: bool
    measured_ms: Mapping[int, float]

    @property
    def is_measured(self) -> bool:
        """Whether its first kernel was timed on this very problem."""
        return self.was_timed(self.ranked[0].kernel)

    def was_timed(self, kernel: str) -> bool:
        return self.model.candidates.position_of[kernel] in self.measured_ms

    def suspects(self) -> list[RankedKernel]:
        """Lists the kernels that their wrong results bar here. Their times mean nothing."""
        selector = self.model.selector
        if not selector.model.suspects:
            return []
        every = selector.choose(selector.model.kernels.names)
        grid = selector.grid(take(self.model.problems.fields, [self.row]), every)
        names = every.name_column[grid.objections[WRONG_RESULTS][0]]
        return [RankedKernel(name, 1, 1, every.parameters(name)) for name in names]

    def with_measured_times(self) -> "RankedProblem":
        """Puts each measured time in the place of its prediction."""
        positions = self.model.candidates.position_of
        times = (self.measured_ms.get(positions[pick.kernel], pick.ms) for pick in self.ranked)
        picks = [pick._replace(ms=ms) for pick, ms in zip(self.ranked, times, strict=True)]
        return replace(self, ranked=picks)

    @property
    def place(self) -> str:
        return self.model.problems.places[self.row]

    @property
    def position(self) -> int:
        """Its place among the problems of all models."""
        return self.model.problems.positions[self.row]

    @property
    def calls(self) -> float:
        return float(self.model.problems.counts[self.row])

    def cell(self, *names: str) -> str:
        """Returns the list's first filled cell under these names, whether it is a field or not."""
        columns = self.model.problems.text_columns
        cells = (columns[column][self.row] for name in names if (column := locate(name, columns)))
        return next(filter(None, cells), "")


@dataclass
class Tally:
    """What went into a file, and what did not."""

    unanswered: int
    written: list[RankedProblem] = field(default_factory=list)
    left_out: dict[str, dict[str, None]] = field(default_factory=dict)
    """The places of the problems that were left out, by the cause."""
    warnings: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    """What else the file holds, for the summary."""
    refusal: str | None = None

    def leave_out(self, place: str, cause: str) -> None:
        self.left_out.setdefault(cause, {})[place.removesuffix(": ")] = None

    def export(self, content: str | dict[str, str], beside: dict[str, str] | None = None) -> Export:
        warnings = self._warnings("there is no pick to write")
        return Export(content, self._summary(), warnings, self.refusal, beside or {})

    def to_time(self, content: str | dict[str, str], *, each_kernel: bool = True) -> Export:
        """Returns commands. Without `each_kernel`, the library's tuner chooses what to time."""
        summary = counted(len(self.written), "problem")
        if each_kernel:
            summary = f"{counted(sum(len(p.ranked) for p in self.written), 'timing')} on {summary}"
        return Export(content, summary, self._warnings("there is nothing to time"))

    def _warnings(self, if_empty: str) -> list[str]:
        left_out = [
            f"left out {counted(len(places), 'problem')} ({cause}): {some_of(places, 2)}"
            for cause, places in self.left_out.items()
        ]
        if not self.written and not self.remarks:
            raise PipelineError("; ".join([if_empty, *left_out]))
        return [*left_out, *dict.fromkeys(self.warnings)]

    def _summary(self) -> str:
        """Counts the picks by what speaks for them, and gives a figure for those that it covers."""
        predicted = [problem for problem in self.written if not problem.is_measured]
        proven = [problem for problem in predicted if not is_rough(problem.model.held_out.problems)]
        covered = [problem.model for problem in proven if problem.in_range]
        doubtful = {
            "by an unproven model": len(predicted) - len(proven),
            "out of range": len(proven) - len(covered),
        }
        doubts = ", ".join(f"{count:,} {how}" for how, count in doubtful.items() if count)
        left = self.unanswered + sum(map(len, self.left_out.values()))
        parts = [
            f"{counted(len(self.written), 'pick')}, {len(self.written) - len(predicted):,} measured"
            f" and {len(predicted):,} predicted{f' ({doubts})' if doubts else ''}",
            f"{counted(left, 'problem')} left to the library",
            *self.remarks,
        ]
        if covered:
            figures = [model.held_out for model in covered]
            mean = np.mean([f.efficiency for f in figures if f.efficiency is not None])
            efficiency = efficiency_text(float(mean), any(figure.at_most for figure in figures))
            scored = {model.selector.key: model.held_out.problems for model in covered}
            picks = f"picks like {'the other' if doubts else 'those'} {len(covered):,} predicted"
            parts.append(
                f"held out, {picks} reached {efficiency} of the oracle on"
                f" {counted(sum(scored.values()), 'problem')}"
            )
        return "; ".join(parts)


def ranked_problems(
    request: PicksRequest, tally: Tally, can_name: KernelTest | None, top: int | None = 1
) -> Iterator[RankedProblem]:
    """Yields each problem that a kernel of the library can run, and tallies the others.

    A library has a default that works, so it keeps the problems outside the model's range.
    """
    for model in request.models:
        problems, reader = model.problems, model.selector.reader
        rankings = model.rank(problems.fields, model.candidates_for(can_name), top)
        key_parts = {part: reader.key[part] for part in Kind._fields if reader.key.get(part)}
        kinds = {
            row: kind._replace(**key_parts)
            for kind, rows, _ in by_kind(problems)
            if reader.can_read(list(problems.fields), {"dtype": kind.dtype})
            for row in rows
        }
        first_places: dict[int, str] = {}
        for row, fields in enumerate(problems.field_rows()):
            place = first_places.setdefault(problems.ids[row], problems.places[row])
            if row not in kinds:
                tally.leave_out(problems.places[row], "no model is for its type")
            elif (ranking := rankings.get(row)) is None:
                tally.leave_out(place, "no kernel can run it")
            elif can_name and not (ranking.in_range or ranking.measured_ms):
                tally.leave_out(place, "out of the model's range")
            else:
                yield RankedProblem(model, row, kinds[row], fields, *ranking)


def in_order(problems: Iterable[RankedProblem]) -> list[RankedProblem]:
    return sorted(problems, key=lambda problem: problem.position)


def _parameters(candidates: Candidates, name: str) -> dict[str, Value]:
    """Today's kernel may be one that the model does not know."""
    return candidates.parameters(name) if name in candidates.position_of else {}


def loses_only_predictions(path: Path, content: str) -> bool:
    """Returns whether `content` carries over each line of a file that has no predicted time."""
    lost = set(streams.read_text(path).splitlines()) - set(content.splitlines())
    return all(MARK in line for line in lost)


def holds_only_predictions(path: Path, library: str) -> bool:
    """Returns whether a file is a table of that library's, to which it has added no timing."""
    # Not normalized, since that would refuse the timings of a device that is not listed.
    reader_name, tables = read_raw(ReadRequest(path, path.name, Sidecar()))
    times = (table.rows["latency_ms"].to_numpy(float) for table in tables)
    return library in reader_name.lower() and all(are_predicted(ms).all() for ms in times)


def has_only_lines(path: Path, pattern: str) -> bool:
    lines = streams.read_text(path).splitlines()
    return all(re.fullmatch(pattern, line) for line in lines if line)


def write_json(request: PicksRequest) -> Export:
    """Lists each distinct problem with its pick, or with `top`, once for each of its first few."""
    tally = Tally(request.unanswered)
    entries: dict[str, list[dict[str, object]]] = {}
    for problem in ranked_problems(request, tally, None, request.top or 1):
        key = problem.model.selector.key
        if (identity := digest(key, problem.fields)) in entries:
            continue
        tally.written.append(problem)
        kind = {part: word for part, word in problem.kind._asdict().items() if word}
        for rank, pick in enumerate(problem.ranked, 1):
            answer = {
                "rank": rank,
                "kernel": pick.kernel,
                "parameters": pick.parameters,
                "predicted_ms": float(f"{pick.ms:.6g}"),
                "in_range": problem.in_range,
                "model": key,
            }
            fields = {f"given_{n}" if n in answer else n: v for n, v in problem.fields.items()}
            entries.setdefault(identity, []).append(kind | fields | answer)
    document = {
        "made_by": "kernel-pipeline",
        "versions": {model.selector.key: model.selector.version for model in request.models},
        "problems": [entry for ranked in entries.values() for entry in ranked],
    }
    return tally.export(json.dumps(document, indent=1) + "\n")


def is_picks_json(path: Path, _content: str) -> bool:
    return bool(_JSON_MARKER.match(streams.head(path)))
