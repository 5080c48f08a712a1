"""Sends each problem of a mixed set to its model, and reads it in that model's terms.

`route` matches kinds of problem with models. `split_by_model`, `read_for_model` and
`part_for_model` go on to read the problems, and return sets that have `fields` and `ids`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from kernel_pipeline.common.files import errors_naming
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.problems.kinds import (
    BATCHED,
    CALL_COLUMNS,
    PLAIN_GEMMS,
    Kind,
    by_kind,
    is_aiter,
    kind_columns,
)
from kernel_pipeline.problems.problem_set import Cell, ProblemSet, concatenate
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.runtime.names.hipblaslt import CALL_FIELDS
from kernel_pipeline.runtime.ops import GEMM, LAYOUTS, OPS
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.runtime.questions import ProblemReader
from kernel_pipeline.timings.columns import locate

_BLAS_ONLY_COLUMNS = [
    CALL_COLUMNS[name] for name, spec in CALL_FIELDS.items() if not spec.is_other_work
]
# How well a model suits a kind of problem. A mirrored layout scores one less.
_NO_FIT, _SAME_FIELDS, _SAME_OP, _SAME_OP_TYPE = 0, 2, 4, 6


@dataclass(frozen=True)
class Share:
    """The problems of one kind, with the models that suit them best."""

    kind: Kind
    rows: list[int]
    filled_columns: list[str]
    calls: float
    """The fraction of the whole set's calls."""
    models: list[str]

    def __str__(self) -> str:
        calls = f"{self.calls:.1%}" if not 0 < self.calls < 0.0005 else "under 0.1%"
        return f"{self.kind} ({counted(len(self.rows), 'problem')}, {calls} of the calls)"


class ProblemsByModel(NamedTuple):
    by_model: dict[str, ProblemSet]
    errors: list[str]
    """The errors that belong to no model's set."""


@dataclass(frozen=True)
class Routing:
    problems: ProblemSet
    shares: list[Share]
    readers: Mapping[str, ProblemReader] = field(repr=False)

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(model for share in self.shares for model in share.models))

    @property
    def unserved(self) -> list[Share]:
        """The shares that no model suits, most called first."""
        shares = (share for share in self.shares if not share.models)
        return sorted(shares, key=lambda share: -share.calls)

    def check_is_unambiguous(self) -> None:
        for share in self.shares:
            if len(share.models) > 1:
                which = f" for {share.kind}" if any(share.kind) else ""
                models = some_of(share.models, 20)
                raise WrongCall(f"there are several models{which}; name one with --model: {models}")

    def mirroring_notes(self) -> list[str]:
        return [
            f"{share.kind} is taken as the same GEMM in column-major terms: call its kernel with A"
            " and B, and m and n, swapped"
            for share in self.shares
            for model in share.models
            if _is_mirrored(share.kind, self.readers[model])
        ]

    def read(self, model: str, warn: Warn, *, skips_unseen: bool) -> ProblemSet:
        """Reads one model's problems. See `_read_columns` for `skips_unseen`."""
        shares = [share for share in self.shares if model in share.models]
        reader = self.readers[model]
        rows = sorted(row for share in shares for row in share.rows)
        problems = replace(self.problems.take(rows), positions=rows)
        # A kind's columns have served their purpose, unless they are fields of the model.
        spare = [*kind_columns(problems.columns).values()]
        if reader.op is GEMM and not reader.is_blas:
            spare += _BLAS_ONLY_COLUMNS
        fields = {name.lower() for name in reader.domain.names(reader.op)}
        names = {name for share in shares for name in share.filled_columns}
        names -= {name for name in spare if name.lower() not in fields}
        columns = {name: list(cells) for name, cells in problems.columns.items() if name in names}
        if mirrored := [share.rows for share in shares if _is_mirrored(share.kind, reader)]:
            m, n = (columns[locate(name, columns) or name] for name in "mn")
            for row in np.searchsorted(rows, np.concatenate(mirrored)):
                m[row], n[row] = n[row], m[row]
        return _read_columns(reader, problems, columns, warn, skips_unseen=skips_unseen)


def route(problems: ProblemSet, readers: Mapping[str, ProblemReader]) -> Routing:
    """Finds the models for each kind of problem. `readers` has a reader for each model key."""
    counts = np.nan_to_num(problems.counts)
    shares = []
    for kind, rows, filled_columns in by_kind(problems):
        fits = {key: _fit(kind, filled_columns, reader) for key, reader in readers.items()}
        best = [key for key, fit in fits.items() if _NO_FIT < fit == max(fits.values())]
        calls = counts[rows].sum() / (counts.sum() or 1)
        shares.append(Share(kind, rows, filled_columns, calls, best))
    return Routing(problems, shares, readers)


def split_by_model(
    readers: Mapping[str, ProblemReader],
    sets: Sequence[ProblemSet],
    warn: Warn,
    *,
    every_row: bool = False,
) -> ProblemsByModel:
    """Reads each model's problems out of the sets. Raises if no model has any.

    With `every_row`, only a set with a count column may have rows that no model suits.
    """
    parts: dict[str, list[ProblemSet]] = {}
    errors: list[str] = []
    unserved_workloads: list[str] = []
    start = 0
    for problems in sets:
        split = _split_set(readers, problems, warn, every_row)
        if split.by_model or not problems.count_column:
            errors += split.errors
        else:  # a program makes many calls that no model is for
            unserved_workloads += split.errors
        for key, part in split.by_model.items():
            positions = [start + position for position in part.positions]
            parts.setdefault(key, []).append(replace(part, positions=positions))
        start += len(problems)
    if not parts:
        raise PipelineError("; ".join([*errors, *unserved_workloads]))
    for message in unserved_workloads:
        warn(message)
    return ProblemsByModel({key: concatenate(parts[key]) for key in parts}, errors)


def read_for_model(reader: ProblemReader, sets: Sequence[ProblemSet], warn: Warn) -> ProblemSet:
    """Reads sets that are meant for one model. The result holds all their errors."""
    split = split_by_model({"": reader}, sets, warn)
    problems = split.by_model[""]
    return replace(problems, errors=[*split.errors, *problems.errors])


def part_for_model(reader: ProblemReader, problems: ProblemSet) -> ProblemSet | None:
    """Reads the problems of a mixed set that suit one model, without warning of the others.

    Returns None if the model has neither a problem nor an error in the set.
    """
    with errors_naming(problems.origin):
        routing = route(problems, {"": reader})
        if not routing.models:
            return None
        part = routing.read("", lambda _: None, skips_unseen=True)
    return part if part or part.errors else None


def _split_set(
    readers: Mapping[str, ProblemReader], problems: ProblemSet, warn: Warn, every_row: bool
) -> ProblemsByModel:
    prefix = problems.prefix
    for note in problems.notes:
        warn(prefix + note)
    for row, error in list(problems.count_errors().items())[:3]:
        warn(prefix + problems.places[row] + error)
    errors = [prefix + error for error in problems.errors]
    has_counts = problems.count_column is not None
    # A workload lists a program's calls, of which some may well have no model.
    is_workload = has_counts or (not every_row and is_aiter(problems.columns))
    with errors_naming(problems.origin):
        routing = route(problems, readers)
        if len(readers) == 1 and problems.is_table and not (is_workload and routing.models):
            ((key, reader),) = readers.items()
            return ProblemsByModel({key: _read_every_row(reader, routing, warn)}, errors)
        routing.check_is_unambiguous()
        unserved = some_of(routing.unserved, 20)
        if not routing.models:
            causes = [prefix + _why_no_model(readers, unserved), *problems.errors[:5]]
            return ProblemsByModel({}, ["; ".join(causes)])
        if unserved and is_workload:
            warn(f"{prefix}left out, with no model here: {unserved}")
        elif unserved:
            errors.append(f"{prefix}there is no model for {unserved}")
        for note in routing.mirroring_notes():
            warn(prefix + note)
        by_model = {key: routing.read(key, warn, skips_unseen=has_counts) for key in routing.models}
        return ProblemsByModel(by_model, errors)


def _read_every_row(reader: ProblemReader, routing: Routing, warn: Warn) -> ProblemSet:
    """Reads a table that is meant for one model, whose reader says what is wrong with each row."""
    table = replace(routing.problems, positions=list(range(len(routing.problems))))
    problems = _read_columns(reader, table, table.problem_columns, warn, skips_unseen=False)
    unserved_kinds = {row: share.kind for share in routing.unserved for row in share.rows}
    errors = {
        row: f"{problems.places[row]}there is no model for {unserved_kinds[position]}"
        for row, position in enumerate(problems.positions)
        if position in unserved_kinds
    }
    if not errors:
        return problems
    served = problems.take(row for row in range(len(problems)) if row not in errors)
    return replace(served, errors=[*problems.errors, *errors.values()])


def _read_columns(
    reader: ProblemReader,
    problems: ProblemSet,
    columns: Mapping[str, Sequence[Cell]],
    warn: Warn,
    *,
    skips_unseen: bool,
) -> ProblemSet:
    """Types the problems from `columns`, and turns the invalid ones into errors.

    With `skips_unseen`, a computation that the model never saw is left out, and is no error.
    """
    prefix = problems.prefix
    question = reader.read(columns, len(problems))
    for note in question.notes:
        warn(prefix + note)
    errors = {row: problems.places[row] + question.faults[row] for row in sorted(question.faults)}
    if skips_unseen and question.foreign:
        unseen = [errors.pop(row) for row in sorted(question.foreign)]
        count = counted(len(unseen), "problem")
        warn(f"{prefix}left out {count} with no model, such as {unseen[0]}")
    valid = problems.take(question.rows.tolist()) if question.faults else problems
    return replace(
        valid,
        places=[prefix + place for place in valid.places],
        origin="",
        errors=[prefix + error for error in errors.values()],
        notes=[],
        fields=question.fields,
        op=reader.op,
    )


def _why_no_model(readers: Mapping[str, ProblemReader], unserved: str) -> str:
    if not unserved:
        return "no problem can be read"
    kinds = dict.fromkeys(str(Kind(**reader.key)) for reader in readers.values())
    return f"none of its problems is of {some_of(kinds)}. It has {unserved}"


def _fit(kind: Kind, names: list[str], reader: ProblemReader) -> int:
    op_type = reader.key.get("op_type", "")
    takes_batches = op_type == BATCHED or reader.domain.bounds.get("batch_count", (1, 1))[1] > 1
    if kind.op_type == BATCHED and not takes_batches:
        return _NO_FIT
    if op_type == kind.op_type or {op_type, kind.op_type} <= {*PLAIN_GEMMS}:
        fit = _SAME_OP_TYPE
    elif OPS.get(kind.op_type) is reader.op and op_type in OPS:
        fit = _SAME_OP
    else:
        fit = _SAME_FIELDS
    is_mirrored = _is_mirrored(kind, reader)
    parts = (kind._replace(layout="") if is_mirrored else kind)._asdict()
    try:
        return fit - is_mirrored if reader.can_read(names, parts) else _NO_FIT
    except PipelineError:
        if fit > _SAME_FIELDS or not kind.op_type:
            raise
        return _NO_FIT  # another op's field that resembles one of the model's is no typo


def _is_mirrored(kind: Kind, reader: ProblemReader) -> bool:
    """Whether the model has this GEMM in column-major terms, where m and n change places."""
    if reader.op is not GEMM or kind.layout not in LAYOUTS:
        return False
    transposed = kind.layout.translate(str.maketrans("rc", "cr"))
    return reader.key.get("layout") == transposed[1] + transposed[0] + transposed[2]
