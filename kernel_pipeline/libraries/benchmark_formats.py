"""How a library describes its benchmark files, and the helpers that the readers share.

A library's `timings` module defines `FORMATS`, a `BenchmarkFormats`. `benchmark_files` gathers
them, so no other code names a library.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from kernel_pipeline.runtime.column_names import letters
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.names import PREBUILT_FAMILIES
from kernel_pipeline.runtime.names.base import ParsedName, PrebuiltFamily
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.runtime.values import MISSING, parse_number, value_text
from kernel_pipeline.timings import any_table, cells, columns
from kernel_pipeline.timings.delimited import IsHeader, TextBlock, find_header, read_blocks
from kernel_pipeline.timings.raw import RawTable, ReadRequest
from kernel_pipeline.timings.sidecar import Sidecar, TimeUnit, WrongResult

USE_AS_PROBLEMS = "Give it to `workload`, or as --problems to `select`, `sweep` or `export`"
USE_AS_BASELINE = f"{USE_AS_PROBLEMS}, or as --baseline to `evaluate`"
CELL_BORDER = r"[\"' ]*[,;\t][\"' ]*"
"""The pattern of what lies between two cells of a delimited line."""


class BenchmarkReader(NamedTuple):
    name: str
    """The format's name, as summaries show it."""
    recognises: Callable[[str, Sidecar], bool]
    """Decides from the start of a file's text."""
    read: Callable[[ReadRequest], list[RawTable]]
    mark: bytes = b""
    """For a log, whose timings may follow much other output: text in the line to recognise."""


class NoTimings(NamedTuple):
    """A file that a tuner or profiler writes, with no timings to learn from."""

    pattern: str
    """Searched for in the start of the file."""
    what: str
    advice: str
    """Which command takes the file. `{name}` stands for the file's name."""
    has_problems: bool = True

    def describe(self, name: str) -> str:
        return f"it is {self.what}. {self.advice.format(name=name)}"


@dataclass(frozen=True)
class BenchmarkFormats:
    """All that the pipeline knows of one library's benchmark files."""

    readers: Sequence[BenchmarkReader] = ()
    """Tried in order."""
    without_timings: Sequence[NoTimings] = ()
    """Tried in order on a file that no reader takes, to explain the refusal."""
    problem_lists: Mapping[str, Collection[str]] = field(default_factory=dict)
    """The columns, of which any one identifies a list of untimed problems, by its description."""
    exported_rows: Callable[[pd.DataFrame], np.ndarray] | None = None
    """Masks the rows that `export` wrote, in a table of any format."""
    adjust_table: Callable[[RawTable, Sidecar], None] | None = None
    """Applies the library's conventions to a table of any format, before it is normalized."""


def header_reader(
    name: str, is_header: IsHeader, interpret: Callable[[TextBlock, ReadRequest], RawTable]
) -> BenchmarkReader:
    """Makes the reader of a delimited format that is known by its header."""

    def recognises(head: str, sidecar: Sidecar) -> bool:
        return not sidecar.describes_table and find_header(head, is_header) is not None

    def read(request: ReadRequest) -> list[RawTable]:
        blocks = read_blocks(request.path, is_header, request.warn)
        return [interpret(block, request) for block in blocks]

    return BenchmarkReader(name, recognises, read)


@dataclass(frozen=True)
class ColumnRoles:
    """The columns of a table that names its kernels in `kernel_name`. Absent ones are skipped."""

    library: str
    time: str
    unit: TimeUnit
    problem: Collection[str]
    parameters: Collection[str] = ()
    checks: tuple[WrongResult, ...] = ()
    key: Mapping[str, str] = field(default_factory=dict)


def leaves_roles_to_reader(sidecar: Sidecar, reader_columns: Collection[str] = ()) -> bool:
    """Whether a sidecar leaves the columns' roles to the reader, or only repeats them."""
    if sidecar.time_columns or sidecar.problem_columns or sidecar.kernel_parameters:
        return False
    named = filter(None, (sidecar.kernel_column, sidecar.time_column))
    return all(columns.locate(name, reader_columns) for name in named)


def with_spelling(rows: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
    """Renames columns to the library's spelling, however they were capitalised or spaced."""
    spelling = {letters(name): name for name in reversed([*names]) if name not in rows}
    return rows.rename(columns={n: spelling.pop(letters(n), n) for n in rows if n not in names})


def canonical_text(column: pd.Series) -> pd.Series:
    """Spells each cell one way: 2.0 is 2, and a gap such as `Null` is empty."""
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


def interpret_by_roles(block: TextBlock, request: ReadRequest, roles: ColumnRoles) -> RawTable:
    """Reads a table by the reader's roles. A sidecar's `ignore` and `wrong_result` still count."""
    rows = block.cells
    sidecar = request.sidecar
    ignored = [
        name for wanted in sidecar.ignore or () if (name := columns.locate(wanted, list(rows)))
    ]
    names = [name for name in rows if name not in ignored or name in ("kernel_name", roles.time)]
    # These are worked out from the time, often by another FLOP count than ours.
    rates = {name: f"file_{name}" for name in names if name.lower() == "tflops"}
    rows = rows[names].rename(columns=rates)
    checked = [columns.locate(name, list(rows)) for name in sidecar.checked_columns]
    checks = [c for c in roles.checks if c.column in rows and c.column not in checked]
    declared = {
        "kernel_column": "kernel_name",
        "time_column": roles.time,
        "time_unit": sidecar.time_unit or roles.unit,
        "problem_columns": tuple(n for n in roles.problem if n in rows and (rows[n] != "").any()),
        "kernel_parameters": tuple(name for name in roles.parameters if name in rows),
        "wrong_result": (*sidecar.wrong_results, *checks),
        "ignore": None,
    }
    table = any_table.interpret(replace(block, cells=rows), request.with_roles(declared))
    table.key_defaults = {"family": roles.library, "op_type": "gemm_universal", **roles.key}
    table.zero_is_skipped = True
    table.parse_name = lambda name: _read_name(roles.library, name)
    return table


def block_of(records: list[dict[str, str]], lines: list[int], broken: dict[int, str]) -> TextBlock:
    """Makes a block of the records that a log's reader has gathered."""
    return TextBlock(pd.DataFrame(records, dtype="str").fillna(""), np.array(lines), broken)


def report_left_out(
    request: ReadRequest, noun: str, lines: Mapping[str, Sequence[int]], *, is_all: bool
) -> None:
    """Warns once of what a log's reader left out, by cause. Refuses the log if that is all."""
    causes = "; ".join(
        f"{counted(len(numbers), noun)} {cause} (line {some_of(numbers, 3)})"
        for cause, numbers in lines.items()
    )
    if causes and is_all:
        raise PipelineError(f"nothing in it can be read: it has {causes}")
    if causes:
        request.warn(f"left out {causes}")


def _read_name(library: str, name: str) -> ParsedName:
    parsed = PREBUILT_FAMILIES[library].read(name)
    return replace(parsed, parameters=PrebuiltFamily.usual | parsed.parameters)


def _canonical_cell(cell: str) -> str:
    if cell.lower() in MISSING:
        return ""
    try:
        return value_text(parse_number(cell))
    except ValueError:
        return cell
