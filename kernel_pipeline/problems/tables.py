"""Problems that a user wrote: a delimited table, CK's JSON, a DataFrame, or `--problem` flags."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kernel_pipeline.common import limits
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.streams import read_json
from kernel_pipeline.problems.kinds import op_type_in
from kernel_pipeline.problems.problem_set import COUNT_NAMES, Cell, ProblemSet, as_cell
from kernel_pipeline.runtime.column_names import plain
from kernel_pipeline.runtime.errors import NothingFits, PipelineError, WrongCall
from kernel_pipeline.runtime.ops import CONV, GENERIC, OPS
from kernel_pipeline.runtime.questions import ProblemReader
from kernel_pipeline.runtime.values import value_text
from kernel_pipeline.timings.columns import known_names, locate, locate_first

if TYPE_CHECKING:
    import pandas as pd

    from kernel_pipeline.timings.delimited import Header

_AITER_KERNEL_COLUMNS = ("libtype", "kernelId", "solidx", "splitK", "errRatio", "err_ratio")
# Not `sum` or `mean`, as in a file of timings: here they may name a layer or a reduction.
_TOTAL = re.compile(r"(?i)((grand|sub)[ -]?)?totals?:?")
_LABEL = re.compile(
    r"(.*_)?(name|layer|module|model|op|source|kernel|label|tag|id|notes?|comments?|version)"
)
_SEPARATED = re.compile(r"[0-9][.,'’_ \u00a0\u202f][0-9]")
_PLAIN = r"[+-]?[0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?"
_EXAMPLE = '{"M": …, "N": …, "K": …}'
_MNK = re.compile(r"\s*[xX×]\s*".join(["([0-9]+)"] * 3))


def from_text(text: str, header: "Header", fields: Collection[str] = ()) -> ProblemSet:
    """Reads a delimited table, without its totals, comments and repeated headers."""
    from kernel_pipeline.timings.delimited import (
        HASHED,
        check_header,
        commented_out,
        comments_in_words,
        split_rows,
        width_fault,
    )

    check_header(header)
    header_line, delimiter, names = header
    _check_width(names)
    errors, notes = [], []
    rows = {}
    hashed = {}
    spellings = {name.lower(): name for name in names}
    order = names  # a repeated header may have another
    lines = split_rows(text.split("\n"), header_line, delimiter, len(names), with_hashed=True)
    for index, written, fault in lines:
        row = written
        if order != names and len(row) == len(names):
            row = [written[order.index(name)] if name else "" for name in names]
        place = f"line {index + 1}"
        if not any(row):
            continue
        as_names = []
        if not any(map(str.isdigit, row)):
            as_names = [spellings.get(cell.lower(), "") for cell in written]
        if written == names or sorted(as_names) == sorted(names):
            order = written if written == names else as_names
            continue
        if not fault and sum(map(bool, as_names)) > 1:
            raise PipelineError(f"{place} opens another table: give each a file of its own")
        if fault == HASHED:
            if any(re.search("[0-9]", cell) for cell in row[1:] or row):
                hashed[index + 1], rows[index + 1] = row[0], row
        elif _TOTAL.fullmatch(next(filter(None, row))):
            notes.append(f"{place} is a total, and no problem")
        elif fault := fault or width_fault(row, names):
            errors.append(f"{place} {fault}")
        else:
            rows[index + 1] = row
    if comments := commented_out(hashed, (rows[n][0] for n in rows.keys() - hashed.keys())):
        notes.append(comments_in_words(comments))
        rows = {number: rows[number] for number in sorted(rows.keys() - set(comments))}
    columns = {name: [row[at] for row in rows.values()] for at, name in enumerate(names) if name}
    places = [f"line {number}: " for number in rows]
    plain_columns = _with_plain_numbers(columns, places, delimiter, fields)
    return ProblemSet(plain_columns, places, errors=errors, notes=notes)


def from_json(path: Path) -> ProblemSet:
    document = read_json(path)
    rows = document.get("problems") if isinstance(document, dict) else document
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise PipelineError(f'expected {{"problems": [{_EXAMPLE}, …]}}, or the list alone')
    names = dict.fromkeys(name for row in rows for name in row)
    _check_width(names)
    return ProblemSet(
        {name: [str(row.get(name, "")) for row in rows] for name in names},
        [f"problem {number + 1}: " for number in range(len(rows))],
    )


def from_frame(frame: "pd.DataFrame", fields: Collection[str] = (), origin: str = "") -> ProblemSet:
    columns = {str(name): list(map(as_cell, column.tolist())) for name, column in frame.items()}
    places = [f"row {label}: " for label in frame.index]
    return with_roles(ProblemSet(columns, places, origin), fields)


def read_problem_flags(reader: ProblemReader, texts: Sequence[str], warn: Warn) -> ProblemSet:
    """Reads the values of `--problem` for one model. An invalid value is a wrong call."""
    try:
        problems = parse_problems(texts, reader.needed)
        question = reader.read(problems.columns, len(problems))
        fields = question.checked_fields(problems.places)
    except PipelineError as error:
        error_type = NothingFits if isinstance(error, NothingFits) else WrongCall
        raise error_type(f"--problem: {error}") from None
    for note in question.notes:
        warn(f"--problem: {note}")
    return replace(problems, fields=fields, op=reader.op, positions=list(range(len(problems))))


def parse_problems(texts: Sequence[str], needed: Sequence[str] = ()) -> ProblemSet:
    """Splits the values of `--problem` into columns. `needed` are the model's required fields."""
    rows = [_parse_problem(text, needed) for text in texts]
    names = dict.fromkeys(name for row in rows for name in row)
    places = [f"{text}: " for text in texts] if len(texts) > 1 else [""]
    columns = {name: [row.get(name, "") for row in rows] for name in names}
    return ProblemSet(_with_plain_numbers(columns, places, ",", needed), places)


def _parse_problem(text: str, needed: Sequence[str]) -> dict[str, str]:
    """Parses m=1,n=2, or a GEMM's MxNxK. A comma that no `name=` follows belongs to the value."""
    if (sizes := _MNK.fullmatch(text.strip())) and set("mnk") <= {n.lower() for n in needed}:
        return dict(zip("mnk", sizes.groups(), strict=True))
    columns: dict[str, str] = {}
    for part in text.strip().strip(",").split(","):
        name, equals, value = (piece.strip() for piece in part.partition("="))
        if equals and name and name not in columns:
            columns[name] = value
        elif not equals and columns:
            columns[next(reversed(columns))] += f",{name}"
        elif name in columns:
            raise PipelineError(f"{name} is given twice")
        else:
            example = ",".join(f"{name}=…" for name in needed)
            raise PipelineError(f"expected name=value, not {text!r}. Write it as {example}")
    return columns


def with_roles(table: ProblemSet, fields: Collection[str]) -> ProblemSet:
    """Finds the columns of counts and of picks, among those that are not a model's `fields`."""
    names = list(table.columns)
    if {"rank", "kernel", "predicted_ms", "in_range"} <= set(names):
        return _from_select_output(table, fields)
    free = [name for name in names if not locate(name, fields)]
    table = replace(table, count_column=locate_first(COUNT_NAMES, free))
    kernel = next((name for name, role in known_names(free).items() if role == "kernel_name"), "")
    if not kernel:
        return table
    return replace(
        table,
        picks=list(map(str, table.columns[kernel])),
        kernel_columns=[name for name in _AITER_KERNEL_COLUMNS if name in free],
    )


def _from_select_output(table: ProblemSet, fields: Collection[str]) -> ProblemSet:
    """Recovers the problems from a table that `select` wrote and the user passed back."""
    names = list(table.columns)
    start = min(names.index("rank"), names.index("kernel"))
    answers = {f"pick_{name}": table.columns[name] for name in names[start:]}
    # `select` renames an input column that has the name of one of its answers.
    input_names = {f"given_{name}": name for name in names[start:]}
    inputs = {input_names.get(name, name): table.columns[name] for name in names[:start]}
    problems = with_roles(replace(table, columns=inputs), fields)
    # A problem's runners-up are not more calls of it.
    rows = list(zip(*inputs.values(), strict=True))
    is_first = [str(rank) == "1" for rank in table.columns["rank"]]
    with_first_pick = set(compress(rows, is_first))
    return replace(
        problems,
        columns=inputs | answers,
        picks=list(map(str, table.columns["kernel"])),
        kernel_columns=[*problems.kernel_columns, *answers],
    ).take(index for index, row in enumerate(rows) if is_first[index] or row not in with_first_pick)


def _with_plain_numbers(
    columns: dict[str, list[str]], places: list[str], delimiter: str, fields: Collection[str]
) -> dict[str, list[Cell]]:
    """Rewrites numbers with separators or decimal commas, by the rules for tables of timings."""
    plain_columns: dict[str, list[Cell]] = {name: list(texts) for name, texts in columns.items()}
    names = [
        name
        for name, texts in columns.items()
        if _SEPARATED.search("\n".join(texts)) and _may_be_number(name, fields)
    ]
    if not names:
        return plain_columns
    import pandas as pd

    from kernel_pipeline.timings import cells

    separated = {name: pd.Series(columns[name], dtype="str") for name in names}
    op = OPS.get(op_type_in(columns), GENERIC)
    integers = {name for name in separated if locate(name, [*op.fields, *op.spellings])}
    if delimiter != ",":  # a file with commas between its cells has decimal points
        integers |= {name for name in separated if plain(name) in set(COUNT_NAMES) - {"weight"}}
    decimal = cells.decimal_mark(
        [column for name, column in separated.items() if name not in integers],
        [column for name, column in separated.items() if name in integers],
        places.__getitem__,
        "write it without one, or without its zeros",
        unclear="" if delimiter == "," else ".,",
    )
    for name, column in separated.items():
        values = cells.numbers(column, decimal).values
        is_changed = np.isfinite(values) & (decimal == "," or ~column.str.fullmatch(_PLAIN))
        if is_changed.any() and (
            name in integers or np.isfinite(values[column != ""]).mean() > 0.5
        ):
            texts = pd.Series(map(value_text, values))
            plain_columns[name] = column.mask(is_changed, texts).tolist()
    return plain_columns


def _may_be_number(name: str, fields: Collection[str]) -> bool:
    """Rules out a label such as 1.10, and a convolution's `stride` of 2,2."""
    is_pair = len(CONV.spellings.get(plain(name), ())) > 1
    return not is_pair and (bool(locate(name, fields)) or not _LABEL.fullmatch(plain(name)))


def _check_width(names: Collection[str]) -> None:
    if sum(map(bool, names)) > limits.MAX_PROBLEM_COLUMNS:
        raise PipelineError(f"it names more than {limits.MAX_PROBLEM_COLUMNS} columns")
