"""What a reader hands to the normalization."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd

from kernel_pipeline.common.progress import Warn
from kernel_pipeline.data.faults import UNREADABLE, Faults
from kernel_pipeline.data.source import Absent, Source
from kernel_pipeline.runtime.families.base import ParsedName


@dataclass(frozen=True)
class Request:
    path: Path
    name: str
    """The file's name as the user knows it. A stored drop lies under another."""
    source: Source
    warn: Warn
    companion: Path | None = None


@dataclass
class RawTable:
    """One row a measurement, with `kernel_name`, and `latency_ms` or `tflops` as floats.

    Columns named as in columns.KNOWN have that meaning. Those in none of the lists below are
    carried along. Problem and kernel columns may still be text.
    """

    rows: pd.DataFrame
    problem_columns: list[str]
    faults: Faults
    lines: np.ndarray | None = None
    kernel_columns: list[str] = field(default_factory=list)
    doubtful_columns: list[str] = field(default_factory=list)
    """Problem columns that nobody vouched for: one may be a note."""
    key_defaults: dict[str, str] = field(default_factory=dict)
    parse_name: Callable[[str], ParsedName] | None = None
    """For formats whose kernel names follow no general grammar."""
    decimal: str = "."
    latency_step_ms: float | None = None
    """What the format rounds latency to, where that is known."""
    takes_pad_fixup: bool = False
    lists_all_that_apply: bool = False
    """A kernel that is absent from a problem cannot run it, rather than was not tried."""
    absent: Absent | None = None
    """What a sidecar said of missing pairs when the file was converted."""
    measured_at: datetime | None = None
    kernel_pattern: str | None = None
    unit: str = "line"

    def where(self, row: int) -> str:
        return f"row {row + 1}" if self.lines is None else f"{self.unit} {self.lines[row]}"

    def mark_bad_cells(self, bad: np.ndarray, name: str, cells: pd.Series, expected: str) -> None:
        def detail(row: int) -> str:
            cell = "" if pd.isna(cells.iloc[row]) else str(cells.iloc[row])[:40]
            return f"{self.where(row)}, column {name}: {cell!r} is not {expected}"

        self.faults.mark(bad, UNREADABLE, detail)
