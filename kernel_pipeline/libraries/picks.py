"""Ranks a workload's problems for the writers, and sums up what they wrote."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from kernel_pipeline.common.text import counted, efficiency_text
from kernel_pipeline.export.exporter import Exporter
from kernel_pipeline.export.results import Export
from kernel_pipeline.problems.kinds import by_kind
from kernel_pipeline.problems.workload import Kind
from kernel_pipeline.runtime.candidates import Candidates
from kernel_pipeline.runtime.encoding import Columns
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.problems import ids_of, plain_rows
from kernel_pipeline.runtime.values import Value
from kernel_pipeline.timings.columns import locate
from kernel_pipeline.timings.figures import FEW_PROBLEMS

IsOwn = Callable[[ModelKey, str, Mapping[str, Value]], bool]


class Ranked(NamedTuple):
    kernel: str
    ms: float
    parameters: dict[str, Value]


@dataclass(frozen=True)
class Wanted:
    """One problem of the workload, with its model's ranking."""

    exporter: Exporter
    row: int
    """Its position in the exporter's problems."""
    kind: Kind
    """The model's, and the list's where the model's key has a gap."""
    fields: dict[str, Any]
    ranked: list[Ranked]
    in_range: bool
    timed: Mapping[int, float]
    """By position, the time of each kernel that was timed on this problem."""

    @property
    def is_measured(self) -> bool:
        """Tells whether its first kernel was timed on this very problem."""
        return self.was_timed(self.ranked[0].kernel)

    def was_timed(self, kernel: str) -> bool:
        return self.exporter.candidates.position_of[kernel] in self.timed

    def with_own_times(self) -> "Wanted":
        """Puts each measured time in the place of its prediction."""
        positions = self.exporter.candidates.position_of
        times = (self.timed.get(positions[pick.kernel], pick.ms) for pick in self.ranked)
        picks = [pick._replace(ms=ms) for pick, ms in zip(self.ranked, times, strict=True)]
        return replace(self, ranked=picks)

    @property
    def place(self) -> str:
        return self.exporter.options.listed.places[self.row]

    @property
    def calls(self) -> float:
        return self.exporter.options.listed.counts[self.row]

    def given(self, *names: str) -> str:
        """Gives the list's own cell under the first of these names, field or not."""
        columns = self.exporter.options.listed.columns
        found = (columns[column][self.row] for name in names if (column := locate(name, columns)))
        return next(filter(None, found), "")


@dataclass
class Tally:
    """What went into a file, and what did not."""

    written: list[Wanted] = field(default_factory=list)
    left_out: dict[str, dict[str, None]] = field(default_factory=dict)
    """The problems' places, by the cause."""
    warnings: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    """For the summary: what else the file holds."""
    refusal: str | None = None
    unread: int = 0

    def leave_out(self, place: str, cause: str) -> None:
        self.left_out.setdefault(cause, {})[place.removesuffix(": ")] = None

    def export(self, content: str | dict[str, str], beside: dict[str, str] | None = None) -> Export:
        left_out = [
            f"left out {counted(len(places), 'problem')} ({cause}): {some_of(places, 2)}"
            for cause, places in self.left_out.items()
        ]
        if not self.written and not self.remarks:
            raise PipelineError("; ".join(["there is no pick to write", *left_out]))
        warnings = [*left_out, *dict.fromkeys(self.warnings)]
        return Export(content, self._summary(), warnings, self.refusal, beside or {})

    def _summary(self) -> str:
        """Counts the picks by what speaks for them, and gives a figure for those that it covers."""
        predicted = [each for each in self.written if not each.is_measured]
        proven = [each for each in predicted if each.exporter.version.scored >= FEW_PROBLEMS]
        covered = [each.exporter.version for each in proven if each.in_range]
        doubts = {
            "by an unproven model": len(predicted) - len(proven),
            "out of range": len(proven) - len(covered),
        }
        said = ", ".join(f"{count:,} {how}" for how, count in doubts.items() if count)
        left = self.unread + sum(map(len, self.left_out.values()))
        parts = [
            f"{counted(len(self.written), 'pick')}, {len(self.written) - len(predicted):,} measured"
            f" and {len(predicted):,} predicted" + f" ({said})" * bool(said),
            f"{counted(left, 'problem')} left to the library",
            *self.remarks,
        ]
        if covered:
            mean = np.mean([each.figures.mean for each in covered if each.figures])
            figure = efficiency_text(float(mean), any(each.at_most for each in covered))
            scored = counted(sum({each.key: each.scored for each in covered}.values()), "problem")
            picks = f"picks like {'the other' if said else 'those'} {len(covered):,} predicted"
            parts.append(f"held out, {picks} reached {figure} of the oracle on {scored}")
        return "; ".join(parts)


def wanted_of(
    exporters: Sequence[Exporter], tally: Tally, is_own: IsOwn | None, top: int | None = 1
) -> Iterator[Wanted]:
    """Yields each problem that one of the library's own kernels can run.

    A library has a default that works, so it keeps the problems outside the model's range.
    """
    for exporter in exporters:
        selector, options = exporter.selector, exporter.options
        fields = options.problems
        tally.unread = options.unread
        rankings, in_range = rank(exporter, fields, own_candidates(exporter, is_own), top)
        ids = ids_of(fields, selector.features.op)
        timed = timed_on(exporter, fields)
        firsts: dict[int, str] = {}
        own = selector.reader.key
        kinds = {
            row: kind._replace(**{part: own[part] for part in Kind._fields if own.get(part)})
            for kind, rows, _ in by_kind(options.listed)
            if selector.reader.can_read(list(fields), {"dtype": kind.dtype})
            for row in rows
        }
        for row, problem in enumerate(plain_rows(fields)):
            place = firsts.setdefault(ids[row], options.listed.places[row])
            if row not in kinds:
                tally.leave_out(options.listed.places[row], "no model is for its type")
            elif row not in rankings:
                tally.leave_out(place, "no kernel can run it")
            elif is_own and not (in_range[row] or timed[row]):
                tally.leave_out(place, "out of the model's range")
            else:
                yield Wanted(
                    exporter, row, kinds[row], problem, rankings[row], in_range[row], timed[row]
                )


def timed_on(exporter: Exporter, fields: Columns) -> list[dict[int, float]]:
    """Gives each problem's measured times, by the kernel's position."""
    timings = exporter.selector.model.timings
    places = timings.find(ids_of(fields, exporter.selector.features.op))
    spans = (slice(*timings.starts[at : at + 2]) if at >= 0 else slice(0) for at in places)
    return [
        dict(zip(timings.kernel[rows].tolist(), timings.ms[rows].tolist(), strict=True))
        for rows in spans
    ]


def own_candidates(exporter: Exporter, is_own: IsOwn | None) -> Candidates:
    """Narrows the candidates to those that the library's file can name."""
    chosen = exporter.candidates
    key = exporter.selector.features.key
    own = [n for n in chosen.names if is_own is None or is_own(key, n, chosen.parameters(n))]
    return chosen if len(own) == len(chosen.names) else chosen.only(own)


def rank(
    exporter: Exporter, fields: Columns, candidates: Candidates, top: int | None
) -> tuple[dict[int, list[Ranked]], dict[int, bool]]:
    """Gives, by position, each problem's kernels and whether it is in the model's range."""
    found = exporter.selector.rank_fields(fields, candidates, top)
    rows = zip(
        *(found[name].tolist() for name in ("problem", "kernel", "predicted_ms")), strict=True
    )
    rankings = {
        row: [Ranked(kernel, ms, candidates.parameters(kernel)) for _, kernel, ms in picks]
        for row, picks in groupby(rows, key=lambda pick: pick[0])
    }
    return rankings, dict(zip(found["problem"].tolist(), found["in_range"].tolist(), strict=True))
