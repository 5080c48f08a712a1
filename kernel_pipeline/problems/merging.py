"""Merges sets of problems in any format into one workload, without a model."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from kernel_pipeline.common.files import errors_naming
from kernel_pipeline.problems.kinds import (
    BATCHED,
    CALL_COLUMNS,
    PLAIN_GEMMS,
    Kind,
    KindGroup,
    by_kind,
    kind_columns,
    op_type_in,
)
from kernel_pipeline.problems.problem_set import Cell, ProblemSet, count_in
from kernel_pipeline.problems.workload import Problem, ProblemSetBuilder
from kernel_pipeline.runtime.column_names import holds_sizes, is_not_problem, plain
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.ops import GEMM, GENERIC, OPS
from kernel_pipeline.runtime.problems import ANY_VALUES
from kernel_pipeline.runtime.questions import ProblemReader
from kernel_pipeline.runtime.spellings import match_columns
from kernel_pipeline.runtime.values import Value, typed
from kernel_pipeline.timings.columns import known_names

# Such a column says where a row came from, and would keep equal problems apart.
_LABELS = {"name", "layer", "module", "model", "op", "source"}


class _CanonicalRows(NamedTuple):
    problems: dict[int, Problem]
    errors: dict[int, str]
    label_columns: list[str]


def merge_problems(sets: Iterable[ProblemSet]) -> ProblemSet:
    """Adds up the calls of each distinct problem. Every error and note names its file."""
    builder = ProblemSetBuilder()
    for problems in sets:
        _add_set(builder, problems)
    return builder.build()


def _add_set(builder: ProblemSetBuilder, problems: ProblemSet) -> None:
    canonical: dict[int, Problem] = {}
    row_errors = problems.count_errors()
    unused_columns = list(problems.kernel_columns)
    for group in by_kind(problems):
        with errors_naming(problems.origin):
            rows = _canonical_rows(problems, group)
        canonical |= rows.problems
        row_errors |= rows.errors
        unused_columns += rows.label_columns
    counts = problems.counts.tolist()
    for row in sorted(canonical.keys() - row_errors.keys()):
        builder.add(canonical[row], counts[row], problems.picks[row] if problems.picks else "")
        for details in problems.details[row] if problems.details else ():
            builder.add(canonical[row], 0, details=details)
    errors = [*problems.errors, *(problems.places[r] + row_errors[r] for r in sorted(row_errors))]
    notes = list(problems.notes)
    if unused_columns:
        notes.append(f"no part of a problem: {some_of(dict.fromkeys(unused_columns), 20)}")
    builder.errors += [problems.prefix + error for error in errors]
    builder.notes += [problems.prefix + note for note in notes]


def _canonical_rows(problems: ProblemSet, group: KindGroup) -> _CanonicalRows:
    """Spells one kind's rows so that equal problems compare equal, whatever their file's format."""
    kind, rows, columns = group.kind, group.rows, problems.columns
    key_columns = kind_columns(columns).values()
    names = [name for name in group.filled_columns if name not in key_columns]
    if not kind.op_type and not op_type_in(names):
        # These rows may have left a field empty, which must not make them another op's.
        all_names = [name for name in problems.problem_columns if name not in key_columns]
        names = all_names if op_type_in(all_names) else names
    kind = kind._replace(op_type=kind.op_type or op_type_in(names))
    op = OPS.get(kind.op_type, GENERIC)
    op_columns = match_columns(names, op.fields, op, []).fields.values()
    labels = [name for name in names if name not in op_columns and _is_label(name, columns[name])]
    extras = [name for name in names if name not in op_columns and name not in labels]
    if not op_columns and not any(str(cell).isdigit() for name in extras for cell in columns[name]):
        raise PipelineError("no column gives a problem's size")
    cells = {name: [columns[name][row] for row in rows] for name in op_columns}
    question = ProblemReader(ANY_VALUES, op, {}).read(cells, len(rows))
    sizes = {name: values.astype(int).tolist() for name, values in question.fields.items()}
    canonical = {}
    for index, row in enumerate(rows[valid] for valid in question.rows):
        fields: dict[str, Value] = {name: values[index] for name, values in sizes.items()}
        for name in extras:
            if (cell := columns[name][row]) != "":
                fields[name] = typed(cell) if isinstance(cell, str) else cell
        canonical[row] = _gemm(kind, fields) if op is GEMM else Problem(kind, tuple(fields.items()))
    errors = {rows[index]: error for index, error in question.faults.items()}
    return _CanonicalRows(canonical, errors, labels)


def _is_label(name: str, cells: list[Cell]) -> bool:
    if holds_sizes(name, map(count_in, cells)):
        return False
    return is_not_problem(name) or plain(name) in _LABELS or bool(known_names([name]))


def _gemm(kind: Kind, fields: Mapping[str, Value]) -> Problem:
    """Spells a GEMM as the readers of logs and traces do."""
    if kind.op_type in (*PLAIN_GEMMS, BATCHED):
        kind = kind._replace(op_type="gemm_universal" if fields["batch_count"] == 1 else BATCHED)
    last = [name for name in CALL_COLUMNS.values() if name in fields]
    ordered = ((name, fields[name]) for name in (*(n for n in fields if n not in last), *last))
    return Problem(kind, tuple(field for field in ordered if field != ("split_k", 1)))


def problem_fields(workload: ProblemSet) -> list[dict[str, Cell]]:
    """Returns the fields of each problem of a merged workload, without its kind and its gaps."""
    columns = {n: cells for n, cells in workload.problem_columns.items() if n not in Kind._fields}
    return [
        {name: cells[row] for name, cells in columns.items() if cells[row] != ""}
        for row in range(len(workload))
    ]
