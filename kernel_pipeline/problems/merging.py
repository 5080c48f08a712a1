"""Makes one workload of problem lists in any format."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from kernel_pipeline.common.files import errors_name
from kernel_pipeline.problems.files import read_problems
from kernel_pipeline.problems.kinds import by_kind, kind_columns, op_type_in
from kernel_pipeline.problems.problem_list import ProblemList, count_in
from kernel_pipeline.problems.workload import BATCHED, CALL_COLUMNS, Kind, Problem, Workload
from kernel_pipeline.runtime.column_names import holds_sizes, is_not_problem, plain
from kernel_pipeline.runtime.domain import ANY_VALUES
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.ops import GEMM, GENERIC, OPS
from kernel_pipeline.runtime.questions import ProblemReader
from kernel_pipeline.runtime.spellings import match_columns
from kernel_pipeline.runtime.values import Value, typed
from kernel_pipeline.timings.columns import known_names

# Such a column tells of a row's origin, and would keep equal problems apart.
_LABELS = {"name", "layer", "module", "model", "op", "source"}


def read_workload(paths: Sequence[Path]) -> Workload:
    """Adds up the calls of each problem. Every fault and note names its file."""
    workload = Workload()
    for path in paths:
        given = read_problems(path)
        faults = given.count_faults()
        unused = list(given.kernel_columns)
        problems: dict[int, Problem] = {}
        for kind, rows, filled in by_kind(given):
            with errors_name(path):
                problems |= _problems(given, kind, rows, filled, faults, unused)
        for row in sorted(problems.keys() - faults.keys()):
            workload.add(problems[row], given.counts[row])
            for details in given.details[row] if given.details else ():
                workload.add(problems[row], 0, details=details)
        broken = [*given.broken, *(given.places[row] + why for row, why in sorted(faults.items()))]
        workload.broken += [f"{path}: {each}" for each in broken]
        workload.notes += [f"{path}: {note}" for note in given.notes]
        if unused:
            workload.notes.append(
                f"{path}: no part of a problem: {some_of(dict.fromkeys(unused), 20)}"
            )
    return workload


def _problems(
    given: ProblemList,
    kind: Kind,
    rows: list[int],
    filled: list[str],
    faults: dict[int, str],
    unused: list[str],
) -> dict[int, Problem]:
    """Reads one kind's rows. It adds to `faults`, by row, and to the `unused` columns."""
    parts = kind_columns(given.columns).values()
    names = [name for name in filled if name not in parts]
    if not kind.op_type and not op_type_in(names):
        # These rows may have left a field empty, which must not make them another op's.
        every = [name for name in given.problem_columns if name not in parts]
        names = every if op_type_in(every) else names
    kind = kind._replace(op_type=kind.op_type or op_type_in(names))
    op = OPS.get(kind.op_type, GENERIC)
    own = match_columns(names, op.fields, op, []).fields.values()
    others = [name for name in names if name not in own]
    further = [name for name in others if not _is_label(name, given.columns[name])]
    unused += [name for name in others if name not in further]
    if not own and not any(cell.isdigit() for name in further for cell in given.columns[name]):
        raise PipelineError("no column gives a problem's size")
    cells = {name: [given.columns[name][row] for row in rows] for name in own}
    question = ProblemReader(ANY_VALUES, op, {}).read(cells, len(rows))
    faults |= {rows[place]: why for place, why in question.faults.items()}
    sizes = {name: values.astype(int).tolist() for name, values in question.fields.items()}
    found = {}
    for place, row in enumerate(rows[each] for each in question.rows):
        fields: dict[str, Value] = {name: values[place] for name, values in sizes.items()}
        fields |= {n: typed(given.columns[n][row]) for n in further if given.columns[n][row]}
        found[row] = _gemm(kind, fields) if op is GEMM else Problem(kind, tuple(fields.items()))
    return found


def _is_label(name: str, cells: list[str]) -> bool:
    if holds_sizes(name, map(count_in, cells)):
        return False
    return is_not_problem(name) or plain(name) in _LABELS or bool(known_names([name]))


def _gemm(kind: Kind, fields: Mapping[str, Value]) -> Problem:
    """Spells a GEMM as the readers of logs and traces do."""
    if kind.op_type in ("gemm", "gemm_universal", BATCHED):
        kind = kind._replace(op_type="gemm_universal" if fields["batch_count"] == 1 else BATCHED)
    last = [name for name in CALL_COLUMNS.values() if name in fields]
    ordered = ((name, fields[name]) for name in (*(n for n in fields if n not in last), *last))
    return Problem(kind, tuple(each for each in ordered if each != ("split_k", 1)))
