"""A table with one problem a row, such as AITER's untuned files, and CK's problems JSON."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from kernel_pipeline.common import limits
from kernel_pipeline.common.json_io import read_json
from kernel_pipeline.problems.kinds import op_type_in
from kernel_pipeline.problems.problem_list import COUNT_NAMES, ProblemList
from kernel_pipeline.runtime.column_names import plain
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.ops import CONV, GENERIC, OPS
from kernel_pipeline.runtime.values import value_text
from kernel_pipeline.timings import cells
from kernel_pipeline.timings.columns import known_names, locate, locate_first
from kernel_pipeline.timings.delimited import (
    HASHED,
    Header,
    check_header,
    commented_out,
    comments_in_words,
    split_rows,
    width_fault,
)

_AITER_KERNEL = ("libtype", "kernelId", "solidx", "splitK", "errRatio", "err_ratio")
# Not `sum` or `mean`, as in a file of timings: here they may name a layer or a reduction.
_TOTAL = re.compile(r"(?i)((grand|sub)[ -]?)?totals?:?")
_LABEL = re.compile(
    r"(.*_)?(name|layer|module|model|op|source|kernel|label|tag|id|notes?|comments?|version)"
)
_SEPARATED = re.compile(r"[0-9][.,'’_ \u00a0\u202f][0-9]")
_PLAIN = r"[+-]?[0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?"
_EXAMPLE = '{"M": …, "N": …, "K": …}'


def from_text(text: str, header: Header, fields: Collection[str] = ()) -> ProblemList:
    check_header(header)
    line, delimiter, names = header
    _check_width(names)
    found = ProblemList({}, [])
    rows = {}
    hashed = {}
    spelt = {name.lower(): name for name in names}
    order = names  # a repeated header may have another
    split = split_rows(text.split("\n"), line, delimiter, len(names), with_hashed=True)
    for index, given, fault in split:
        row = given
        if order != names and len(row) == len(names):
            row = [given[order.index(name)] if name else "" for name in names]
        place = f"line {index + 1}"
        if not any(row):
            continue
        named = [] if any(map(str.isdigit, row)) else [spelt.get(c.lower(), "") for c in given]
        if given == names or sorted(named) == sorted(names):
            order = given if given == names else named
            continue
        if not fault and sum(map(bool, named)) > 1:
            raise PipelineError(f"{place} opens another table: give each a file of its own")
        if fault == HASHED:
            if any(re.search("[0-9]", cell) for cell in row[1:] or row):
                hashed[index + 1], rows[index + 1] = row[0], row
        elif _TOTAL.fullmatch(next(filter(None, row))):
            found.notes.append(f"{place} is a total, and no problem")
        elif fault := fault or width_fault(row, names):
            found.broken.append(f"{place} {fault}")
        else:
            rows[index + 1] = row
    if comments := commented_out(hashed, (rows[n][0] for n in rows.keys() - hashed.keys())):
        found.notes.append(comments_in_words(comments))
        rows = {number: rows[number] for number in sorted(rows.keys() - set(comments))}
    columns = {name: [row[at] for row in rows.values()] for at, name in enumerate(names) if name}
    places = [f"line {number}: " for number in rows]
    columns = with_plain_numbers(columns, places, delimiter, fields)
    return replace(found, columns=columns, places=places)


def with_plain_numbers(
    columns: dict[str, list[str]], places: list[str], delimiter: str, fields: Collection[str]
) -> dict[str, list[str]]:
    """Spells each number as Python would, once it has been read as in a table of timings."""
    marked = {
        name: pd.Series(own, dtype="str")
        for name, own in columns.items()
        if _SEPARATED.search("\n".join(own)) and _may_be_number(name, fields)
    }
    if not marked:
        return columns
    op = OPS.get(op_type_in(columns), GENERIC)
    whole = {name for name in marked if locate(name, [*op.fields, *op.spellings])}
    if delimiter != ",":  # a file with commas between its cells has decimal points
        whole |= {name for name in marked if plain(name) in COUNT_NAMES and plain(name) != "weight"}
    decimal = cells.decimal_mark(
        [column for name, column in marked.items() if name not in whole],
        [marked[name] for name in marked if name in whole],
        places.__getitem__,
        "write it without one, or without its zeros",
        unclear="" if delimiter == "," else ".,",
    )
    spelt = dict(columns)
    for name, column in marked.items():
        values = cells.numbers(column, decimal)[0]
        is_changed = np.isfinite(values) & (decimal == "," or ~column.str.fullmatch(_PLAIN))
        if is_changed.any() and (name in whole or np.isfinite(values[column != ""]).mean() > 0.5):
            spelt[name] = column.mask(is_changed, pd.Series(map(value_text, values))).tolist()
    return spelt


def _may_be_number(name: str, fields: Collection[str]) -> bool:
    """Rules out a label such as 1.10, and a convolution's `stride` of 2,2."""
    is_pair = len(CONV.spellings.get(plain(name), ())) > 1
    return not is_pair and (bool(locate(name, fields)) or not _LABEL.fullmatch(plain(name)))


def _check_width(names: Collection[str]) -> None:
    if sum(map(bool, names)) > limits.MAX_PROBLEM_COLUMNS:
        raise PipelineError(f"it names more than {limits.MAX_PROBLEM_COLUMNS} columns")


def from_json(path: Path) -> ProblemList:
    document = read_json(path)
    listed = document.get("problems") if isinstance(document, dict) else document
    if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
        raise PipelineError(f'expected {{"problems": [{_EXAMPLE}, …]}}, or the list alone')
    names = dict.fromkeys(name for each in listed for name in each)
    _check_width(names)
    columns = {name: [str(each.get(name, "")) for each in listed] for name in names}
    return ProblemList(columns, [f"problem {number + 1}: " for number in range(len(listed))])


def with_roles(table: ProblemList, fields: Collection[str]) -> ProblemList:
    """Finds the count and today's picks, among the columns that are none of a model's `fields`."""
    names = list(table.columns)
    if {"rank", "kernel", "predicted_ms", "in_range"} <= set(names):
        return _as_select_was_asked(table, names, fields)
    free = [name for name in names if not locate(name, fields)]
    count = locate_first(COUNT_NAMES, free)
    kernel = next((name for name, ours in known_names(free).items() if ours == "kernel_name"), "")
    of_kernel = tuple(name for name in _AITER_KERNEL if kernel and name in free)
    picks = table.columns.get(kernel, [])
    return replace(table, count_column=count, picks=picks, kernel_columns=of_kernel)


def _as_select_was_asked(
    table: ProblemList, names: list[str], fields: Collection[str]
) -> ProblemList:
    """Undoes `select`, whose answers follow the given columns, and take their names from them."""
    start = min(names.index("rank"), names.index("kernel"))
    answers = {f"pick_{name}": table.columns[name] for name in names[start:]}
    renamed = {f"given_{name}": name for name in names[start:]}
    given = {renamed.get(name, name): table.columns[name] for name in names[:start]}
    asked = with_roles(replace(table, columns=given), fields)
    # A problem's runners-up are not more calls of it.
    problems = list(zip(*given.values(), strict=True))
    ranks = table.columns["rank"]
    won = {problem for problem, rank in zip(problems, ranks, strict=False) if rank == "1"}
    return replace(
        asked,
        columns=given | answers,
        picks=table.columns["kernel"],
        kernel_columns=(*asked.kernel_columns, *answers),
    ).take(n for n, own in enumerate(problems) if ranks[n] == "1" or own not in won)
