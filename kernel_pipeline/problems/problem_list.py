"""Problems as columns of text, before any model has read them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf, nan
from typing import TypeVar

from kernel_pipeline.runtime.values import parse_number

COUNT_NAMES = (
    *("call_count", "count", "counts", "calls", "num_calls", "n_calls", "ncalls"),
    *("trace_count", "occurrences", "weight"),
)
Cell = TypeVar("Cell")
Details = dict[str, str]
"""What is no part of a problem, but a library looks its pick up by: TunableOp's `signature`."""


@dataclass(frozen=True)
class ProblemList:
    columns: dict[str, list[str]]
    """A table's, as the user wrote them. For any other format, those that `workload` writes."""
    places: list[str]
    """Where each problem stands, to open an error with."""
    broken: list[str] = field(default_factory=list)
    """What is wrong with each line that is no problem at all."""
    notes: list[str] = field(default_factory=list)
    """What else in the file was not taken."""
    count_column: str | None = None
    picks: list[str] = field(default_factory=list)
    """The kernel that runs each problem today, or "". Empty if the file names none."""
    is_table: bool = True
    kernel_columns: tuple[str, ...] = ()
    """In a file of winners, those that tell more of the pick."""
    details: list[list[Details]] = field(default_factory=list)
    """For each problem, the distinct ways in which it was called. Empty if the file tells none."""

    @property
    def problem_columns(self) -> dict[str, list[str]]:
        others = (self.count_column, *self.kernel_columns)
        return {name: cells for name, cells in self.columns.items() if name not in others}

    @cached_property
    def counts(self) -> list[float]:
        """Gives each problem's calls: 1 with no such column, and NaN where its cell is no count."""
        if self.count_column is None:
            return [1.0] * len(self.places)
        return [count_in(cell) for cell in self.columns[self.count_column]]

    def count_faults(self) -> dict[int, str]:
        """Says, by position, which cells are no count."""
        cells = self.columns.get(self.count_column or "", [])
        return {
            row: f"{self.count_column} must be a number from 0, not {cells[row][:40]!r}"
            for row, count in enumerate(self.counts)
            if count != count
        }

    def take(self, rows: Iterable[int]) -> "ProblemList":
        kept = list(rows)
        return replace(
            self,
            columns={name: [cells[row] for row in kept] for name, cells in self.columns.items()},
            places=[self.places[row] for row in kept],
            picks=[self.picks[row] for row in kept] if self.picks else [],
            details=[self.details[row] for row in kept] if self.details else [],
        )

    @classmethod
    def joined(cls, lists: Sequence["ProblemList"]) -> "ProblemList":
        """Puts lists end to end. Columns go by the first one's spelling, and counts by one name."""
        count = next((each.count_column for each in lists if each.count_column), None)
        names: dict[str, None] = {}
        tables = []
        for each in lists:
            spelt = {name.lower(): name for name in names if name not in each.columns}
            table = {
                count if count and name == each.count_column else spelt.pop(name.lower(), name): own
                for name, own in each.columns.items()
            }
            names |= dict.fromkeys(table)
            tables.append(({count: ["1"] * len(each.places)} if count else {}) | table)

        def stacked(parts: Sequence[list[Cell] | None], blank: Cell) -> list[Cell]:
            sized = zip(parts, lists, strict=True)
            return [cell for own, each in sized for cell in own or [blank] * len(each.places)]

        picks, details = [each.picks for each in lists], [each.details for each in lists]
        return cls(
            {name: stacked([own.get(name) for own in tables], "") for name in names},
            [place for each in lists for place in each.places],
            count_column=count,
            picks=stacked(picks, "") if any(picks) else [],
            is_table=all(each.is_table for each in lists),
            kernel_columns=tuple(name for each in lists for name in each.kernel_columns),
            details=stacked(details, []) if any(details) else [],
        )


def count_in(cell: str) -> float:
    """Reads a count of calls, which may be a fraction. What is none reads as NaN."""
    try:
        count = parse_number(cell)
    except ValueError:
        return nan
    return count if 0 <= count < inf else nan
