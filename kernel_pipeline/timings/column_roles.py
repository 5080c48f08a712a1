"""Decides whether a column is a problem's field, a kernel's parameter or a note.

Where no sidecar declares the roles, the rows show them: a field's values have the same kernels
timed again, a parameter has one value for each kernel, and a note does neither.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from kernel_pipeline.common.progress import Warn
from kernel_pipeline.runtime.column_names import holds_sizes, is_not_problem, is_note, plain
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.geometry import SPLITS
from kernel_pipeline.runtime.model_key import KEY_COLUMNS
from kernel_pipeline.runtime.names.builtin import custom_name
from kernel_pipeline.runtime.ops import op_by_columns, op_type_of
from kernel_pipeline.runtime.values import value_text
from kernel_pipeline.timings import cells, columns
from kernel_pipeline.timings.faults import UNREADABLE
from kernel_pipeline.timings.frames import (
    first_rows,
    follows_kernel,
    group_codes,
    is_text,
    kernel_table,
)
from kernel_pipeline.timings.measurements import DROP, Normalized
from kernel_pipeline.timings.raw import RawTable
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.timings.training_set import NEARLY_ALL

Role = Literal["field", "parameter", "note"]
_FEW_ROWS = 20
# These say when, where or of which kernel a timing was taken, however much that changes it.
_NEVER_FIELD = re.compile(
    r"(.*_)?(run|rep|repeats?|trial|warmup|date|datetime|time|timestamp|host"
    r"|hostname|user|author|commit|job|node|gpu|device|card|worker|process|kernel|config|solution"
    r"|algo|best)(_(id|idx|index|rank|label|tag))?|row|no|unnamed_[0-9]+|hw_.*"
    r"|(local|global|world|tp|dp|mpi)_rank"
)
# These usually count repeats, of which the first is slower, so only a large effect counts.
_COUNTER = re.compile(r"(.*_)?(iterations?|iters)(_(id|idx|index))?|idx|index|id")
_MAX_VALUES = 64
_TIMED_AGAIN = 1.5
"""A field's further value has at least so many of the problem's kernels timed again."""
_MIN_EFFECT = 0.05  # in log time
_MIN_COUNTER_EFFECT = 0.25
_BEYOND_CHANCE = 3
# Where a problem of a known op came from.
_LABEL = re.compile(r"(layer|module|model|network)(_name)?")
_FEW_PROBLEMS = 8
# A kernel is often built for one value of such a field.
_OF_PROBLEM = re.compile(
    r"(.*_)?(stage[0-9]?|act|activation|d?type|quant|direction|pass|causal|bias|mask|dim|g1u1)"
    r"(_.*)?"
)


class ColumnSplit(NamedTuple):
    """How many problems and pairs a table has without one column, and with it as a field."""

    problems: int
    split_problems: int
    pairs: int
    split_pairs: int

    @property
    def times_kernels_again(self) -> bool:
        """Whether the column's values repeat a problem's kernels, rather than share them out."""
        added_problems = self.split_problems - self.problems
        return self.split_pairs - self.pairs >= _TIMED_AGAIN * added_problems


def split_by_column(problem: np.ndarray, value: np.ndarray, kernel: np.ndarray) -> ColumnSplit:
    """Counts what a column splits. `problem` has a code or hash a row, and the others a code."""
    problem, problems = pd.factorize(problem)
    split, split_problems = pd.factorize(problem * (value.max(initial=0) + 1) + value)
    width = kernel.max(initial=0) + 1
    pairs, split_pairs = (len(pd.unique(codes * width + kernel)) for codes in (problem, split))
    return ColumnSplit(len(problems), len(split_problems), pairs, split_pairs)


def disputed_columns(tables: Collection[Normalized]) -> list[str]:
    """Lists the declared parameters, and what is a field in some tables only. It reads no row.

    Each file is normalized alone, so several files may disagree on a column's role, or each have
    another setting under one kernel name.
    """
    fields = dict.fromkeys(name for table in tables for name in table.problem_columns)
    of_op = op_by_columns("", fields).fields
    disputed = [
        name
        for name in fields
        if name not in of_op
        and any(name in t.rows and name not in t.problem_columns for t in tables)
    ]
    declared = (name for table in tables for name in table.declared_parameters or ())
    return list(dict.fromkeys([*disputed, *declared]))


def settle_roles(names: Collection[str], tables: Iterable[Normalized]) -> dict[str, Role]:
    """Decides each role. A field tells problems apart in some table, and a parameter kernels."""
    roles: dict[str, Role] = {}
    fields, splitting = set(), set()
    settings: dict[str, set[tuple[str, str]]] = {}
    for table in tables:
        rows = table.rows
        for name in (name for name in names if name in rows and rows[name].notna().any()):
            if name in (declared := table.declared_parameters or ()):
                seen = rows[["kernel_name", name]].dropna().drop_duplicates().astype(object)
                bare = _without_settings(seen["kernel_name"].astype("str"), declared)
                values = seen[name].map(value_text)
                settings.setdefault(name, set()).update(zip(bare, values, strict=True))
            elif name in table.kernel_columns:
                roles[name] = "parameter"
            elif name not in table.problem_columns:
                roles.setdefault(name, "note")
            else:
                fields.add(name)
                others = [other for other in table.problem_columns if other != name]
                others += [DROP] * (DROP in rows)
                if group_codes(rows, [*others, name]).max() > group_codes(rows, others).max():
                    splitting.add(name)
    for name in filter(settings.__contains__, names):
        pairs = settings[name]
        if name in roles or name in fields or len(dict(pairs)) < len(pairs):
            roles[name] = "parameter"
    return {n: "field" if role == "note" and n in splitting else role for n, role in roles.items()}


def _without_settings(kernels: pd.Series, parameters: Iterable[str]) -> pd.Series:
    for name in parameters:
        kernels = kernels.str.replace(rf"\|{re.escape(name)}=[^|]*", "", regex=True)
    return kernels


def with_roles(table: Normalized, roles: Mapping[str, Role]) -> Normalized:
    rows = table.rows.copy(deep=False)
    present = {name: role for name, role in roles.items() if name in rows}
    if declared := [name for name in table.declared_parameters or () if name in present]:
        # They are named again below, so that every table has them in one order.
        rows["kernel_name"] = _without_settings(rows["kernel_name"].astype("str"), declared)
    for name, role in present.items():
        if role != "note":
            rows[name] = cells.inferred(rows[name], ".", kernels=0).column
        if role == "parameter":  # some table has several settings under one name
            setting = rows[name].astype(object).map(value_text).astype("str")
            names = rows["kernel_name"].astype("str")
            is_named = names.str.contains(f"|{name}=", regex=False) | rows[name].isna()
            rows["kernel_name"] = names.where(is_named, names + f"|{name}=" + setting)

    def listed(before: list[str], wanted: Role) -> list[str]:
        return [
            name
            for name in dict.fromkeys([*before, *present])
            if present.get(name, wanted) == wanted
        ]

    return replace(
        table,
        rows=rows,
        problem_columns=listed(table.problem_columns, "field"),
        kernel_columns=listed(table.kernel_columns, "parameter"),
    )


def with_settled_roles(tables: list[Normalized]) -> list[Normalized]:
    """Settles the disputed columns of tables that are all in memory."""
    roles = settle_roles(disputed_columns(tables), tables)
    return [with_roles(table, roles) for table in tables]


def naming_parameters(names: Collection[str], sidecar: Sidecar) -> list[str]:
    """Finds the columns that can stand in for a kernel's name. With any doubt, there are none."""
    if sidecar.kernel_column or sidecar.time_columns:
        return []
    if sidecar.kernel_parameters:
        return [
            column for name in sidecar.kernel_parameters if (column := columns.locate(name, names))
        ]
    declared = [
        *(sidecar.problem_columns or ()),
        *(sidecar.ignore or ()),
        sidecar.time_column or "",
    ]
    declared += sidecar.checked_columns
    settled = {columns.locate(name, names) for name in declared if name}
    settled |= {*columns.known_names(names), *columns.field_names(names)}
    rest = [name for name in names if name and name not in settled and not is_not_problem(name)]
    is_clear = sidecar.problem_columns or all(map(columns.looks_like_kernel_parameter, rest))
    return rest if is_clear else []


def name_kernels(table: RawTable, sidecar: Sidecar) -> None:
    """Adds `kernel_name` to a table that has only its kernels' parameters."""
    rows = table.rows
    typed = {}
    for name in table.kernel_columns:
        # By way of text, a float32 of 0.1 does not become 0.10000000149.
        column = rows[name].astype("str") if rows[name].dtype == "float32" else rows[name]
        typed[name], bad = cells.inferred(column, table.decimal, kernels=0)
        table.mark_bad_cells(bad, name, rows[name], "a number")
    settings = pd.DataFrame(typed)
    codes = group_codes(settings, table.kernel_columns)
    distinct = kernel_table(settings.iloc[first_rows(codes)])
    if not sidecar.kernel_parameters and len(distinct) > max(_FEW_ROWS, 0.9 * len(rows)):
        raise PipelineError(
            f"with {some_of(table.kernel_columns, 20)} as its parameters, nearly every row is a"
            " kernel of its own: list the kernel_parameters in a sidecar"
        )
    op_type = sidecar.op_type or op_type_of(list(rows)) or "generic"
    parameters = map(distinct.parameters, range(len(distinct)))
    names = [custom_name(op_type, values) if values else "" for values in parameters]
    rows["kernel_name"] = pd.Categorical(pd.array(names, "str")).take(codes)


def swept_fields(
    rows: pd.DataFrame, names: list[str], fields: list[str], decimal: str
) -> list[str]:
    """Finds the fields among columns that are named like a counter or a sensor's reading.

    At such a field's values, the kernels were timed again and took other times.
    """
    swept: list[str] = []
    for name in names:
        if _NEVER_FIELD.fullmatch(plain(name)) or is_note(name):
            continue
        values = rows[name].drop_duplicates()
        if len(values) <= _MAX_VALUES and (
            holds_sizes(name, cells.numbers(values, decimal).values)
            or (len(values) > 1 and _changes_times(rows, name, [*fields, *swept]))
        ):
            swept.append(name)
    return swept


def _changes_times(rows: pd.DataFrame, name: str, fields: list[str]) -> bool:
    speed = rows["latency_ms" if "latency_ms" in rows else "tflops"].to_numpy(np.float64)
    is_timed = np.isfinite(speed) & (speed > 0)
    context = [
        column for column in (*KEY_COLUMNS, "arch", "num_cus", "toolchain") if column in rows
    ]
    table = pd.DataFrame(
        {
            "problem": group_codes(rows, [*context, *fields]),
            "kernel": group_codes(rows, ["kernel_name"]),
            "value": group_codes(rows, [name]),
        }
    )[is_timed]
    if table.empty:
        return False
    split = split_by_column(*(table[part].to_numpy() for part in ("problem", "value", "kernel")))
    if split.split_pairs == split.pairs or not split.times_kernels_again:
        return False
    log_ms = pd.Series(np.log(speed[is_timed]), table.index)
    by_pair = log_ms.groupby([table["problem"], table["kernel"]])
    scatter = (log_ms - by_pair.transform("mean"))[by_pair.transform("size") > 1]
    least = _MIN_COUNTER_EFFECT if _COUNTER.fullmatch(plain(name)) else _MIN_EFFECT
    # Noise scatters each timing alone. A field moves a problem's kernels, or a kernel's problems.
    for shared in ("problem", "kernel"):
        groups = scatter.groupby([table[shared], table["value"]])
        effect = (groups.transform("mean") ** 2).mean()
        if spare := len(scatter) - groups.ngroups:
            by_chance = ((scatter**2).mean() - effect) * groups.ngroups / spare
            if effect > max(least**2, _BEYOND_CHANCE * by_chance):
                return True
    return False


def set_notes_aside(table: RawTable, warn: Warn) -> None:
    """Takes out of the problem each column that only scatters the kernels of one problem.

    A real field makes problems on which the same kernels were timed again. A note does not.
    """
    if not table.doubtful_columns:
        return
    readable = table.rows[~table.faults.of_kind(UNREADABLE)]
    # A row's hashes add up, so leaving a column out costs the same however many there are.
    weights = np.random.default_rng(0).integers(2**63, size=len(table.problem_columns), dtype="u8")
    weight_of = dict(zip(table.problem_columns, 2 * weights + 1, strict=True))

    def hashed(name: str, codes: np.ndarray) -> np.ndarray:
        return pd.util.hash_array(codes) * weight_of[name]

    hashes = (hashed(name, group_codes(readable, [name])) for name in table.problem_columns)
    problem_hash = sum(hashes, np.zeros(len(readable), np.uint64))
    kernel = group_codes(readable, ["kernel_name"])
    op_fields = op_by_columns("", table.problem_columns).required
    # Free text goes first: while it is in, it hides what the other columns do.
    for name in sorted(table.doubtful_columns, key=lambda name: -readable[name].nunique()):
        column, value = readable[name], group_codes(readable, [name])
        other_fields_hash = problem_hash - hashed(name, value)
        is_of_known_op = bool(op_fields) and name not in op_fields
        if column.isna().all() or (
            len(table.problem_columns) > 1
            and _is_note(column, split_by_column(other_fields_hash, value, kernel), is_of_known_op)
        ):
            table.problem_columns.remove(name)
            problem_hash = other_fields_hash
            if column.notna().any():
                warn(
                    f"column {name} is taken for a note, not for part of the problem; "
                    "if it is one, list the problem_columns in a sidecar"
                )


def _is_note(column: pd.Series, split: ColumnSplit, is_of_known_op: bool) -> bool:
    has_gaps = bool(column.isna().any())
    is_prose = is_text(column) and (has_gaps or column.cat.categories.str.contains(r"\s").any())
    if _LABEL.fullmatch(plain(str(column.name))) and is_of_known_op:
        return True
    if split.split_problems == split.problems:
        # It splits nothing here, but would set these problems apart from another file's.
        return bool(is_prose) and is_of_known_op
    scatters = split.split_pairs / split.split_problems < 2 <= split.pairs / split.problems
    return bool(scatters or (not split.times_kernels_again and (is_prose or has_gaps)))


def warn_of_lone_rows(table: Normalized, doubtful: Collection[str], warn: Warn) -> None:
    """Warns if nearly every problem has one row. `doubtful` are fields that nobody declared."""
    rows = table.rows
    if table.absent or table.lists_all_that_apply or not rows["is_valid"].any():
        return
    is_readable = ~rows["error"].str.startswith(UNREADABLE, na=False).to_numpy(bool)
    counts = np.bincount(group_codes(rows, [*KEY_COLUMNS, *table.problem_columns]), is_readable)
    problems, alone = np.count_nonzero(counts), np.count_nonzero(counts == 1)
    if problems < _FEW_PROBLEMS or alone < NEARLY_ALL * problems:
        _warn_of_parted_kernels(table, doubtful, warn)
        return
    rows = rows[is_readable]
    kernels = rows["kernel_name"].nunique()
    suspects = [n for n in table.problem_columns if n in doubtful and rows[n].nunique() > 1]
    if not op_type_of(table.problem_columns):  # the sizes are among them
        suspects = [
            name
            for name in suspects
            if columns.looks_like_kernel_parameter(name)
            or name.lower() in SPLITS
            or (kernels < problems and follows_kernel(rows, name))
        ]
    opening = f"{alone:,} of its {problems:,} problems have only one row"
    if suspects:
        warn(
            f"{opening}, with {some_of(suspects, 12)} taken as part of the problem. Those that"
            " describe the kernel belong under kernel_parameters in a sidecar, and results under"
            " ignore"
        )
    elif kernels > 1:
        warn(
            f"winners only: {opening}, so it cannot show how much slower another kernel is. Use"
            " the tuner's file of all results, if there is one"
        )


def _warn_of_parted_kernels(table: Normalized, doubtful: Collection[str], warn: Warn) -> None:
    """Warns of fields that have one value for each kernel, and alone keep some from meeting.

    They stay fields, since such kernels may as well compute different things.
    """
    rows, fields = table.rows, table.problem_columns
    unsure = [n for n in fields if n in doubtful and not _OF_PROBLEM.fullmatch(plain(n))]
    parting = [name for name in unsure if follows_kernel(rows, name) and rows[name].nunique() > 1]
    others = [name for name in fields if name not in parting]
    if not (parting and others):
        return
    joined, apart = (group_codes(rows, [*KEY_COLUMNS, *names]).max() for names in (others, fields))
    if joined < apart:
        warn(
            f"kernels that differ in {some_of(parting, 12)} are taken to solve different problems."
            " If they are rivals, list that under kernel_parameters in a sidecar"
        )
