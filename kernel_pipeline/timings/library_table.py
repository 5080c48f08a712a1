"""What the readers of the libraries' own files share. Each lays out a table, which is read here."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from kernel_pipeline.runtime.column_names import letters
from kernel_pipeline.runtime.families import LIBRARIES
from kernel_pipeline.runtime.families.base import ParsedName
from kernel_pipeline.runtime.families.library import Library
from kernel_pipeline.runtime.values import MISSING, parse_number, value_text
from kernel_pipeline.timings import any_table, cells, columns
from kernel_pipeline.timings.delimited import Block
from kernel_pipeline.timings.raw import RawTable, ReadRequest
from kernel_pipeline.timings.sidecar import Sidecar, TimeUnit, WrongResult


@dataclass(frozen=True)
class ColumnRoles:
    """The columns of a table that names its kernels in `kernel_name`. A list may name more."""

    library: str
    time: str
    unit: TimeUnit
    problem: Collection[str]
    parameters: Collection[str] = ()
    checks: tuple[WrongResult, ...] = ()
    key: Mapping[str, str] = field(default_factory=dict)


def leaves_roles_to_reader(source: Sidecar, own_columns: Collection[str] = ()) -> bool:
    """Tells whether a sidecar leaves the columns' roles to the reader, or only repeats them."""
    if source.time_columns or source.problem_columns or source.kernel_parameters:
        return False
    named = filter(None, (source.kernel_column, source.time_column))
    return all(columns.locate(name, own_columns) for name in named)


def spelt_as(rows: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
    """Gives columns the library's own spelling, however they were capitalised or spaced."""
    own = {letters(name): name for name in reversed([*names]) if name not in rows}
    return rows.rename(columns={n: own.pop(letters(n), n) for n in rows if n not in names})


def canonical_text(column: pd.Series) -> pd.Series:
    """Gives each cell one spelling: 2.0 is 2, and a gap such as `Null` is empty."""
    return cells.map_text(column, _canonical_cell)


def with_settings(names: pd.Series, rows: pd.DataFrame, usual: Mapping[str, str]) -> pd.Series:
    """Adds each run-time choice to the names of the rows that do not have the usual value."""
    for name in (name for name in usual if name in rows):
        value = canonical_text(rows[name])
        is_usual = value.str.lower().isin(["", usual[name]]) | (names == "")
        names = names.where(is_usual, names + f"|{name}=" + value)
    return names


def without_defaults(column: pd.Series, *usual: str) -> pd.Series:
    """Empties the cells that hold a usual value, so that a question need not name the field."""
    words = canonical_text(column)
    return words.mask(words.str.lower().isin(usual), "")


def interpret_by_roles(block: Block, request: ReadRequest, roles: ColumnRoles) -> RawTable:
    """Reads a table by the reader's roles. A sidecar's `ignore` and `wrong_result` still count."""
    rows = block.cells
    source = request.source
    ignored = [name for each in source.ignore or () if (name := columns.locate(each, list(rows)))]
    kept = [name for name in rows if name not in ignored or name in ("kernel_name", roles.time)]
    # These are worked out from the time, often by another FLOP count than ours.
    rates = {name: f"file_{name}" for name in kept if name.lower() == "tflops"}
    rows = rows[kept].rename(columns=rates)
    checked = [columns.locate(name, list(rows)) for name in source.checked_columns]
    checks = [c for c in roles.checks if c.column in rows and c.column not in checked]
    given = {
        "kernel_column": "kernel_name",
        "time_column": roles.time,
        "time_unit": source.time_unit or roles.unit,
        "problem_columns": tuple(n for n in roles.problem if n in rows and (rows[n] != "").any()),
        "kernel_parameters": tuple(name for name in roles.parameters if name in rows),
        "wrong_result": (*source.wrong_results, *checks),
        "ignore": None,
    }
    found = any_table.interpret(replace(block, cells=rows), request.with_roles(given))
    found.key_defaults = {"family": roles.library, "op_type": "gemm_universal", **roles.key}
    found.zero_is_skipped = True
    found.parse_name = lambda name: _read_name(roles.library, name)
    return found


def block_of(records: list[dict[str, str]], lines: list[int], broken: dict[int, str]) -> Block:
    """Makes a block of the records that a log's reader has gathered."""
    return Block(pd.DataFrame(records, dtype="str").fillna(""), np.array(lines), broken)


def _read_name(library: str, name: str) -> ParsedName:
    parsed = LIBRARIES[library].read(name)
    return replace(parsed, parameters=Library.usual | parsed.parameters)


def _canonical_cell(cell: str) -> str:
    if cell.lower() in MISSING:
        return ""
    try:
        return value_text(parse_number(cell))
    except ValueError:
        return cell
