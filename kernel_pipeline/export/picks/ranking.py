"""Ranks a workload's problems for the writers, and sums up what they wrote."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from kernel_pipeline.common.text import counted, efficiency_text
from kernel_pipeline.data.versions import FEW_PROBLEMS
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
    timed: np.ndarray
    """The positions of the kernels that were timed on this problem."""

    @property
    def is_measured(self) -> bool:
        """Tells whether its first kernel was timed on this very problem."""
        return self.exporter.candidates.position_of[self.ranked[0].kernel] in self.timed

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
        warnings = [*left_out, *dict.fromkeys(self.warnings)]
        if outside := sum(not each.in_range for each in self.written):
            lie = counted(outside, "problem", "lies")
            warnings.append(f"{lie} outside the range that the model was trained on")
        return Export(content, _summary(self.written), warnings, self.refusal)


def _summary(written: list[Wanted]) -> str:
    """Counts the picks by what speaks for them, and gives a figure for those that one covers."""
    predicted = [each for each in written if not each.is_measured]
    proven = [each for each in predicted if each.exporter.version.scored >= FEW_PROBLEMS]
    covered = [each.exporter.version for each in proven if each.in_range]
    counts = {
        "for problems that were measured": len(written) - len(predicted),
        "from an unproven model": len(predicted) - len(proven),
        "out of range, where no figure applies": len(proven) - len(covered),
    }
    parts = [counted(len(written), "pick")]
    parts += [f"{count:,} of them {how}" for how, count in counts.items() if count]
    summary = ", ".join(parts)
    if not covered:
        return summary
    mean = np.mean([each.figures.mean for each in covered if each.figures])
    figure = efficiency_text(float(mean), any(each.at_most for each in covered))
    scored = counted(sum({each.key: each.scored for each in covered}.values()), "problem")
    picks = (
        "its picks" if len(covered) == len(written) else f"picks like the other {len(covered):,}"
    )
    return f"{summary}; held out, {picks} reached {figure} of the oracle on {scored}"


def wanted_of(
    exporters: Sequence[Exporter], tally: Tally, is_own: IsOwn | None, top: int | None = 1
) -> Iterator[Wanted]:
    """Yields each problem that one of the library's own kernels can run."""
    for exporter in exporters:
        selector, options = exporter.selector, exporter.options
        fields = options.problems
        rankings, in_range = rank(exporter, fields, own_candidates(exporter, is_own), top)
        timings = selector.model.timings
        places = timings.find(ids_of(fields, selector.features.op))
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
                at = places[row]
                timed = timings.kernel[slice(*timings.starts[at : at + 2]) if at >= 0 else slice(0)]
                yield Wanted(
                    exporter, row, kinds[row], problem, rankings[row], in_range[row], timed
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
