"""What a reader hands to the normalization."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd

from kernel_pipeline.common.progress import Warn
from kernel_pipeline.runtime.column_names import ErrorForm, ErrorMeasure
from kernel_pipeline.runtime.names.base import ParsedName
from kernel_pipeline.timings import cells
from kernel_pipeline.timings.delimited import TextBlock
from kernel_pipeline.timings.faults import UNREADABLE, Faults
from kernel_pipeline.timings.sidecar import Absent, Sidecar

FILE_ERROR = "file_error"
"""Where a file's `error` is kept if it holds numbers, since that name is for each row's fault."""


@dataclass(frozen=True)
class ReadRequest:
    path: Path
    name: str
    """The file's name as the user knows it. A stored drop lies under another."""
    sidecar: Sidecar
    warn: Warn = lambda _: None
    companion: Path | None = None
    exported_rows: Callable[[pd.DataFrame], np.ndarray] = lambda rows: np.zeros(len(rows), bool)
    """Masks the rows that `export` wrote, by the libraries' columns."""

    def with_roles(self, roles: Mapping[str, object]) -> "ReadRequest":
        """Returns the request as if its sidecar also declared these columns."""
        return replace(self, sidecar=self.sidecar.model_copy(update=roles))


@dataclass(frozen=True)
class ErrorColumn:
    """A column of the errors of kernels' outputs, as numbers."""

    key: str
    """The column's name in the table."""
    measure: ErrorMeasure
    values: np.ndarray
    """Magnitudes of errors, whatever the form, with a percentage as a fraction. Else NaN."""
    is_nan: np.ndarray
    """The cells that spell out NaN."""
    is_blank: np.ndarray
    """The empty cells. pandas writes NaN so."""
    form: ErrorForm
    scale: float
    """What a cell's number was multiplied by."""
    suffix: str
    limit: str | None = None
    """The limit as a sidecar or a library wrote it."""
    bound: float = np.nan
    """The same limit, on the scale of `values`."""

    @property
    def name(self) -> str:
        return "error" if self.key == FILE_ERROR else self.key

    def spell(self, value: float) -> str:
        """Writes a value as the file would."""
        if self.form == "decibels":
            return f"{-20 * np.log10(value) if value else np.inf:.3g}"
        if self.form == "similarity":
            return f"{(1 - value) / self.scale:.6g}{self.suffix}"
        return f"{value / self.scale:.3g}{self.suffix}"


@dataclass
class RawTable:
    """One row a measurement, with `kernel_name`, and `latency_ms` or `tflops` as floats.

    Columns named as in column_names.KNOWN have that meaning. Those in none of the lists below are
    carried along. Problem and kernel columns may still be text.
    """

    rows: pd.DataFrame
    lines: np.ndarray | None = None
    problem_columns: list[str] = field(default_factory=list)
    kernel_columns: list[str] = field(default_factory=list)
    doubtful_columns: list[str] = field(default_factory=list)
    """Problem columns that neither the op nor a sidecar declares: one may be a note."""
    key_defaults: dict[str, str] = field(default_factory=dict)
    parse_name: Callable[[str], ParsedName] | None = None
    """The parser of a format whose kernel names follow no general grammar."""
    decimal: str = "."
    latency_step_ms: float | None = None
    """What the format rounds latency to, where that is known."""
    file_of_row: np.ndarray | None = None
    """Where the table joins several small files, a rising number for each."""
    takes_pad_fixup: bool = False
    zero_is_skipped: bool = False
    """A time or speed of 0 is the writer's mark for a kernel that it did not time."""
    lists_all_that_apply: bool = False
    """A kernel that is absent from a problem cannot run it, rather than was not tried."""
    absent: Absent | None = None
    """The meaning of a missing pair, as stored when the file was converted."""
    as_gemm: dict[str, str] | None = None
    measured_at: datetime | None = None
    kernel_pattern: str | None = None
    unit: str = "line"
    has_final_fields: bool = False
    """The fields were named by this program, or are a tuned function's arguments."""
    error_columns: list[ErrorColumn] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.faults = Faults(len(self.rows))
        self.is_predicted = np.zeros(len(self.rows), bool)
        """The rows that an export wrote, as far as their other cells show it."""
        self.passed = np.zeros(len(self.rows), bool)
        """The rows whose output some check found right."""
        self.has_check = np.zeros(len(self.rows), bool)
        """The rows of which the file says whether they were checked, if only by a blank cell."""

    def note_check(self, passed: np.ndarray) -> None:
        """Records a column that checks outputs, by the rows that passed it."""
        self.passed |= passed
        self.has_check[:] = True

    def where(self, row: int) -> str:
        return f"row {row + 1}" if self.lines is None else f"{self.unit} {self.lines[row]}"

    def mark_bad_cells(self, bad: np.ndarray, name: str, column: pd.Series, expected: str) -> None:
        def detail(row: int) -> str:
            cell = "" if pd.isna(column.iloc[row]) else str(column.iloc[row])[:40]
            return f"{self.where(row)}, column {name}: {cell!r} is not {expected}"

        self.faults.mark(bad, UNREADABLE, detail)

    def mark_unreadable(self, rows: np.ndarray, cause: str) -> None:
        self.faults.mark(rows, UNREADABLE, lambda row: self.where(row) + cause)

    def numbers(self, name: str) -> np.ndarray:
        """Reads a column as floats, and marks the rows whose cell is no number."""
        values, bad = cells.numbers(self.rows[name], self.decimal)
        self.mark_bad_cells(bad, name, self.rows[name], "a number")
        return values

    def flags(self, name: str) -> cells.CellFlags:
        """Reads a column as yes and no, and marks the rows that say neither."""
        flags = cells.flags(self.rows[name])
        self.mark_bad_cells(flags.bad, name, self.rows[name], "True or False")
        return flags


def table_of(block: TextBlock, rows: pd.DataFrame) -> RawTable:
    """Starts a table from a block's rows, with the lines that could not be split marked."""
    table = RawTable(rows, block.lines)
    broken = np.isin(block.lines, list(block.broken))
    table.faults.mark(
        broken, UNREADABLE, lambda row: f"{table.where(row)} {block.broken[block.lines[row]]}"
    )
    return table
