"""Ranks a workload's problems for the writers, and sums up what they wrote."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from kernel_pipeline.common.text import counted
from kernel_pipeline.data.versions import Version
from kernel_pipeline.export.exporter import Export, Exporter
from kernel_pipeline.ingest.columns import locate
from kernel_pipeline.runtime.candidates import Candidates
from kernel_pipeline.runtime.encoding import Columns
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.problems import ids_of, plain_rows
from kernel_pipeline.runtime.values import Value
from kernel_pipeline.workloads.kinds import by_kind
from kernel_pipeline.workloads.workload import Kind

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
    is_measured: bool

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
    left_out: dict[str, list[str]] = field(default_factory=dict)
    """The problems' places, by the cause."""
    warnings: list[str] = field(default_factory=list)
    refusal: str | None = None

    def leave_out(self, place: str, cause: str) -> None:
        self.left_out.setdefault(cause, []).append(place.removesuffix(": "))

    def export(self, content: str | dict[str, str]) -> Export:
        left_out = [
            f"left out {counted(len(places), 'problem')}, as {cause}: {some_of(places, 3)}"
            for cause, places in self.left_out.items()
        ]
        if not self.written:
            raise PipelineError("; ".join(["there is no pick to write", *left_out]))
        summary = counted(len(self.written), "pick")
        if measured := sum(each.is_measured for each in self.written):
            summary += f", {measured:,} of them for problems that were measured"
        summary += _figure([each.exporter.version for each in self.written if not each.is_measured])
        warnings = [*left_out, *dict.fromkeys(self.warnings)]
        if outside := sum(not each.in_range for each in self.written):
            lie = counted(outside, "problem", "lies")
            warnings.append(f"{lie} outside the range that the model was trained on")
        return Export(content, summary, warnings, self.refusal)


def _figure(versions: list[Version]) -> str:
    """Says what to expect of the picks that these versions made, one for each, with no timing."""
    figures = [each.figures for each in versions if each.figures]
    if len(figures) < len(versions):
        return f"; {len(versions) - len(figures):,} of them from an unproven model"
    if not figures:
        return ""
    mean = sum(each.mean for each in figures) / len(figures)
    scored = sum({each.key: each.figures.problems for each in versions if each.figures}.values())
    return f"; held out, its picks reached {mean:.1%} of the oracle on {counted(scored, 'problem')}"


def wanted_of(
    exporters: Sequence[Exporter], tally: Tally, is_own: IsOwn | None, top: int | None = 1
) -> Iterator[Wanted]:
    """Yields each problem that one of the library's own kernels can run."""
    for exporter in exporters:
        selector, options = exporter.selector, exporter.options
        fields = options.problems
        rankings, in_range = rank(exporter, fields, own_candidates(exporter, is_own), top)
        is_measured = selector.model.timings.find(ids_of(fields, selector.features.op)) >= 0
        own = selector.reader.key
        kinds = {
            row: kind._replace(**{part: own[part] for part in Kind._fields if own.get(part)})
            for kind, rows, _ in by_kind(options.listed)
            if selector.reader.can_read(list(fields), {"dtype": kind.dtype})
            for row in rows
        }
        for row, problem in enumerate(plain_rows(fields)):
            if row not in kinds:
                tally.leave_out(options.listed.places[row], "no model is for its type")
            elif row in rankings:
                ranked = rankings[row]
                yield Wanted(
                    exporter, row, kinds[row], problem, ranked, in_range[row], is_measured[row]
                )
            else:
                tally.leave_out(options.listed.places[row], "no kernel can run it")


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
