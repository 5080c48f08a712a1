"""The one form of a list of problems, whether from a table, a trace, a log or flags."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf, nan
from typing import Any, TypeVar

import numpy as np

from kernel_pipeline.runtime.columns import Columns, row_count, take
from kernel_pipeline.runtime.ops import GENERIC, Op
from kernel_pipeline.runtime.problems import ids_of, plain_rows
from kernel_pipeline.runtime.values import is_missing, parse_number, value_text

COUNT_NAMES = (
    *("call_count", "count", "counts", "calls", "num_calls", "n_calls", "ncalls"),
    *("trace_count", "occurrences", "weight"),
)
GAIN_COLUMNS = ("predicted_total_ms", "predicted_saving_ms")
"""What `workload --rank` adds, which is no part of a problem."""
Cell = int | float | str
"""A text file's cells stay text, and a trace's numbers stay numbers. A gap is ""."""
Details = dict[str, str]
"""Lookup keys of a library that are no part of the problem, such as TunableOp's `signature`."""
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class ProblemSet:
    """Problems as columns. `problems.routing` fills in `fields`, `op` and `positions`."""

    columns: dict[str, list[Cell]]
    """A table's columns as the user wrote them; for other formats, those that `workload` writes."""
    places: list[str]
    """The opening of a message about each problem, such as "line 3: "."""
    origin: str = ""
    """The file or setting that the problems came from, unless `places` and `errors` name it."""
    errors: list[str] = field(default_factory=list)
    """One message for each entry that could not be read, and so is not in the set."""
    notes: list[str] = field(default_factory=list)
    """Remarks on what else the file holds."""
    count_column: str | None = None
    picks: list[str] = field(default_factory=list)
    """The kernel that runs each problem today, or "". Empty if the file names no kernels."""
    kernel_columns: Sequence[str] = ()
    """The columns that describe the pick rather than the problem."""
    details: list[list[Details]] = field(default_factory=list)
    """The distinct ways in which each problem was called. Empty if the file records none."""
    is_table: bool = True

    fields: dict[str, np.ndarray] = field(default_factory=dict)
    """The problems as one model has read them."""
    op: Op | None = None
    positions: list[int] = field(default_factory=list)
    """Each problem's position among all that were routed together."""

    @classmethod
    def of_fields(cls, fields: Columns, op: Op) -> "ProblemSet":
        """Wraps problems that are already in a model's terms. Each counts as one call."""
        return cls({}, [""] * row_count(fields), fields=dict(fields), op=op)

    def __len__(self) -> int:
        return len(self.places)

    @property
    def prefix(self) -> str:
        """The opening of a message about this set."""
        return f"{self.origin}: " if self.origin else ""

    @property
    def problem_columns(self) -> dict[str, list[Cell]]:
        others = (self.count_column, *self.kernel_columns, *GAIN_COLUMNS)
        return {name: cells for name, cells in self.columns.items() if name not in others}

    @cached_property
    def text_columns(self) -> dict[str, list[str]]:
        return {name: list(map(str, cells)) for name, cells in self.columns.items()}

    @cached_property
    def ids(self) -> np.ndarray:
        return ids_of(self.fields, self.op or GENERIC)

    @cached_property
    def counts(self) -> np.ndarray:
        """Each problem's calls: 1 without a count column, and NaN where the cell is invalid."""
        if self.count_column is None:
            return np.ones(len(self))
        return np.array([count_in(cell) for cell in self.columns[self.count_column]], float)

    def count_errors(self) -> dict[int, str]:
        """Returns a message for each invalid count, by row."""
        cells = self.columns.get(self.count_column or "", [])
        return {
            row: f"{self.count_column} must be a number from 0, not {str(cells[row])[:40]!r}"
            for row in np.flatnonzero(np.isnan(self.counts)).tolist()
        }

    def counts_of(self, ids: np.ndarray) -> np.ndarray:
        """Looks up calls by problem id in a `distinct` set. An absent problem has 0."""
        counts = dict(zip(self.ids.tolist(), self.counts.tolist(), strict=True))
        return np.array([counts.get(problem_id, 0.0) for problem_id in ids.tolist()])

    def field_rows(self) -> Iterator[dict[str, Any]]:
        """Yields each problem's fields as plain values."""
        return plain_rows(self.fields)

    def take(self, rows: Iterable[int]) -> "ProblemSet":
        indices = list(rows)

        def taken(items: list[_Item]) -> list[_Item]:
            return [items[row] for row in indices] if items else []

        return replace(
            self,
            columns={name: taken(cells) for name, cells in self.columns.items()},
            places=taken(self.places),
            picks=taken(self.picks),
            details=taken(self.details),
            fields=take(self.fields, np.array(indices, int)),
            positions=taken(self.positions),
        )

    def with_counts(self, counts: Iterable[float]) -> "ProblemSet":
        # An op that we do not know may have a field named `count`.
        name = self.count_column or ("call_count" if "count" in self.columns else "count")
        cells = [as_cell(count) for count in counts]
        return replace(self, columns=self.columns | {name: cells}, count_column=name)

    def distinct(self) -> "ProblemSet":
        """Adds up the calls of equal problems, most called first. Uncalled problems are dropped."""
        _, first, group = np.unique(self.ids, return_index=True, return_inverse=True)
        totals = np.bincount(group, self.counts, len(first))
        order = np.lexsort((first, -totals))[: np.count_nonzero(totals)]
        return self.take(first[order].tolist()).with_counts(totals[order].tolist())


def concatenate(parts: Sequence[ProblemSet]) -> ProblemSet:
    """Joins one model's sets. A column takes its first spelling, and the counts share one name."""
    if len(parts) == 1:
        return parts[0]
    count_column = next((part.count_column for part in parts if part.count_column), None)
    names: dict[str, None] = {}
    tables = []
    for part in parts:
        spellings = {name.lower(): name for name in names if name not in part.columns}
        table: dict[str, list[Cell]] = {}
        for name, cells in part.columns.items():
            if count_column and name == part.count_column:
                table[count_column] = cells
            else:
                table[spellings.pop(name.lower(), name)] = cells
        names |= dict.fromkeys(table)
        if count_column:
            table.setdefault(count_column, [1] * len(part))
        tables.append(table)

    def stacked(columns: Sequence[list[_Item] | None], gap: _Item) -> list[_Item]:
        pairs = zip(columns, parts, strict=True)
        return [cell for cells, part in pairs for cell in cells or [gap] * len(part)]

    picks = [part.picks for part in parts]
    details = [part.details for part in parts]
    return ProblemSet(
        {name: stacked([table.get(name) for table in tables], "") for name in names},
        [place for part in parts for place in part.places],
        errors=[error for part in parts for error in part.errors],
        count_column=count_column,
        picks=stacked(picks, "") if any(picks) else [],
        kernel_columns=[name for part in parts for name in part.kernel_columns],
        details=stacked(details, []) if any(details) else [],
        is_table=all(part.is_table for part in parts),
        fields={
            name: np.concatenate([part.fields[name] for part in parts]) for name in parts[0].fields
        },
        op=parts[0].op,
        positions=[position for part in parts for position in part.positions],
    )


def as_cell(value: object) -> Cell:
    """Normalizes a value so that it prints as `value_text` spells it. Numbers stay numbers."""
    if is_missing(value):
        return ""
    if isinstance(value, float):
        return int(value) if value.is_integer() else float(value)
    return int(value) if isinstance(value, int) else value_text(value)


def count_in(cell: Cell) -> float:
    """Reads a count of calls, which may be a fraction. An invalid count reads as NaN."""
    try:
        count = parse_number(cell) if isinstance(cell, str) else float(cell)
    except (ValueError, OverflowError):
        return nan
    return count if 0 <= count < inf else nan
