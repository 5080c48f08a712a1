"""A tuned table of AITER's: the rows that the target has, and an export's rows among them.

An export hides the tables that AITER ships, and so carries their rows over.
"""

import csv
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest

import numpy as np

from kernel_pipeline.common.text import csv_lines
from kernel_pipeline.exporting.results import Export
from kernel_pipeline.libraries.aiter import tables
from kernel_pipeline.libraries.aiter.keys import Row
from kernel_pipeline.libraries.aiter.tables import MOE, Table
from kernel_pipeline.libraries.picks import PicksRequest, RankedKernel, RankedProblem, Tally
from kernel_pipeline.libraries.target_build import TargetFile, shipped_files
from kernel_pipeline.libraries.users_file import Entry, UsersFile
from kernel_pipeline.problems.problem_set import count_in
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.names.aiter import ROWWISE
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.timings.delimited import find_header
from kernel_pipeline.timings.predicted_time_marker import is_guess

Key = tuple[str, ...]
ALREADY_SERVED = "a row that AITER has measured serves it"
_KEY_COLUMNS = {name for table in (*tables.UNBATCHED, *tables.BATCHED) for name in table.columns}
_KERNEL_COLUMNS = (
    *("kernelId", "solidx", "splitK", "kernelName"),
    *("block_m", "ksplit", "kernelName1", "kernelName2", "run_1stage", "xbf16", "flat"),
)
_SHARED_TABLES = "model_configs"
# AITER takes these for the rows of a table from before the column `gfx`.
_ARCH_BY_CUS = {"80": "gfx942", "304": "gfx942", "256": "gfx950"}
# What a row means by a column that its file lacks. AITER would stop at an empty cell.
_IMPLIED = {"libtype": "ck", "ksplit": "0", "run_1stage": "0", "xbf16": "0", "flat": "0"}
_SWITCH_VALUES = {"true": "1", "false": "0"}


@dataclass
class TunedTable:
    kind: Table
    header: list[str]
    rows: list[Row] = field(default_factory=list)
    """The target's rows, in order, with each cell as its file has it."""
    origins: list[str] = field(default_factory=list)
    elsewhere: list[Row] = field(default_factory=list)
    """Rows of the files that AITER merges with this one. It stops at a key that two files have."""

    def key(self, row: Mapping[str, object]) -> Key:
        names = ("cu_num", *self.kind.columns)
        arch = _arch(row) if "gfx" in self.header else ""
        return arch, *(plain_cell(row[name]) for name in names)

    @cached_property
    def looked_up(self) -> list[Row]:
        """The rows that AITER does not pass over."""
        return [row for row in (*self.rows, *self.elsewhere) if not _is_fallback(row)]

    @cached_property
    def _keys_elsewhere(self) -> set[Key]:
        return {self.key(row) for row in self.elsewhere if not _is_fallback(row)}

    def is_elsewhere(self, row: Row) -> bool:
        return self.key(row) in self._keys_elsewhere

    @cached_property
    def measured(self) -> list[Row]:
        return [row for row in self.looked_up if not is_guess(str(row.get("us", "")))]

    def can_hold(self, cells: Mapping[str, object]) -> bool:
        """Returns whether the header has a column for each choice that a kernel's row must make."""
        lacking = _IMPLIED.keys() & cells.keys() - {*self.header}
        return all(str(cells[name]) == _IMPLIED[name] for name in lacking)

    def export(self, new_rows: Sequence[Row], tally: Tally) -> Export:
        """Puts each new row in the place of the one with its key, or else at the end."""
        if self.kind is not MOE:  # of the MoE's rows, AITER takes the first
            _check_keys_differ(self)
        by_key = {self.key(row): row for row in new_rows}
        unplaced = dict(by_key)
        rows: list[Row] = []
        carried = 0
        for row in self.rows:
            if _is_fallback(row) or (key := self.key(row)) not in by_key:
                rows.append(row)
                carried += 1
            elif key in unplaced:
                rows.append(unplaced.pop(key))
        if carried:
            tally.remarks.append(f"{counted(carried, 'row')} kept from {some_of(self.origins, 1)}")
        elif not self.origins:
            tally.warnings.append(
                "an AITER_CONFIG variable hides all the rows that AITER ships, and this file lacks"
                " them: pass the target's folder aiter/configs as --like"
            )
        lines = ([row.get(name, "") for name in self.header] for row in (*rows, *unplaced.values()))
        return tally.export(csv_lines([[*map(str.strip, self.header)], *lines], guarded=False))


def outranks(
    shipped: Row, problem: RankedProblem, spell: Callable[[RankedKernel], Row], tally: Tally
) -> bool:
    """Whether a measured row stays against the first pick. `spell` gives a kernel's cells."""

    def name_of(cells: Row) -> str:
        names = (name for name in _KERNEL_COLUMNS if name in shipped)
        return ",".join(plain_cell(cells.get(name, "")) for name in names)

    file = UsersFile([Entry("", True, name_of(shipped), _us(shipped) / 1e3)])
    return file.keeps(True, problem, lambda pick: name_of(spell(pick)), tally)


def plain_cell(cell: object) -> str:
    """Spells alike the cells that pandas reads as equal, such as TRUE and 1, or 64.0 and 64."""
    text = str(cell).strip().lower().removesuffix(".0")
    return "" if text in ("null", "none", "nan") else _SWITCH_VALUES.get(text, text)


def target_files(request: PicksRequest, kind: Table) -> list[TargetFile]:
    """Reads the files of `--like` or of an installed AITER, in the order that AITER merges them."""

    def is_wanted(name: str) -> bool:
        return kind.is_in(name) and name.endswith(".csv")

    files = shipped_files(request, "aiter/configs", is_wanted, _SHARED_TABLES)
    return sorted(files, key=lambda file: file.path.parent.name == _SHARED_TABLES)


def is_table_of(file: TargetFile, kind: Table) -> bool:
    """Returns whether a file has this table's columns, and no kernels of another table."""
    if not (header := find_header(file.text + "\n", _header_test(kind))):
        return False
    if kind in (MOE, tables.BF16):
        return True
    kernels = file.text.split("\n", header.line)[-1]
    if (dtype := tables.dtype_in(kernels.strip() or file.path.name)) != "fp8":
        return dtype == kind.dtype
    scaling = tables.scaling_in(kernels, file.path.name)
    return (scaling or ROWWISE * (ROWWISE in kernels)) in ("", kind.variant)


def read_target(request: PicksRequest, kind: Table, usual: Sequence[str]) -> TunedTable:
    """Merges the target's tables of one kind. Without any, the header is the `usual` one."""
    if (into := request.into) and into.is_dir():
        raise PipelineError(f"--into {into}: name the table itself, such as {kind.name}.csv")
    files = target_files(request, kind)
    if request.likes and not files:
        raise PipelineError(f"--like {request.likes[0]}: it has no {kind.name}.csv")
    for file in files:
        if not is_table_of(file, kind):
            raise file.error(f"it is no tuned table of these kernels, which has {','.join(usual)}")
    shared = into.with_name(_SHARED_TABLES) if into else None
    siblings = [file for file in files if shared in file.path.parents]
    files = [file for file in files if file not in siblings]
    contents = [_read(file, kind) for file in files]
    header = list(dict.fromkeys(name for names, _ in contents for name in names))
    table = TunedTable(kind, header or list(usual), origins=[str(file.path) for file in files])
    table.rows = [row for _, rows in contents for row in rows]
    table.elsewhere = [row for file in siblings for row in _read(file, kind)[1]]
    if len(files) > 1:
        table.rows = _fastest_of_each_key(table)
    return table


def _header_test(kind: Table) -> Callable[[list[str]], bool]:
    if kind is MOE:
        needed = {"block_m", "ksplit", "kernelName1", "kernelName2"}
    else:
        needed = {"splitK", "kernelName", "solidx" if kind is tables.BF16 else "kernelId"}
    needed |= {"cu_num", "us", *kind.columns}
    # These mark the tables of the grouped MoE and of the one with a shared expert.
    foreign = {*_KEY_COLUMNS, "tile_m", "shared_expert_id"} - needed
    return lambda names: needed <= {*names} and foreign.isdisjoint(names)


def _read(file: TargetFile, kind: Table) -> tuple[list[str], list[Row]]:
    found = find_header(file.text + "\n", _header_test(kind))
    lines = _lines(file, found.delimiter if found else ",")
    number, names = next(lines)
    if not _header_test(kind)(names := [name.strip() for name in names]):
        raise file.error(f"line {number} is not its header, so AITER cannot load it")
    # Spaces keep apart the columns that have no name.
    header = [name or " " * place for place, name in enumerate(names)]
    if len({*header}) < len(header):
        raise file.error("its header names a column twice")
    rows: list[Row] = []
    for number, cells in lines:
        if any(cells[len(header) :]):
            raise file.error(
                f"line {number} has more cells than its header, so AITER cannot load it"
            )
        if [cell.strip() for cell in cells] != names:
            row: Row = dict(zip_longest(header, cells[: len(header)], fillvalue=""))
            rows.append(_implied(row) | row)
    return header, rows


def _lines(file: TargetFile, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(file.text), delimiter=delimiter, strict=True)
    try:
        yield from ((reader.line_num, cells) for cells in reader if "".join(cells).strip())
    except csv.Error as error:
        raise file.error(f"line {reader.line_num} is not valid CSV: {error}") from None


def _implied(row: Row) -> Row:
    """Returns the cells that a row needs under a wider header than its file's."""
    return {**_IMPLIED, "gfx": _arch(row), "xbf16": int(takes_bf16(str(row.get("kernelName1"))))}


def _arch(row: Mapping[str, object]) -> str:
    arch = plain_cell(row.get("gfx", ""))
    return arch if arch not in ("", "0") else _ARCH_BY_CUS.get(plain_cell(row["cu_num"]), "")


def takes_bf16(kernel: str) -> bool:
    """Returns what AITER assumes for `xbf16` in a MoE table without that column."""
    return "blockscaleBf16" in kernel


def _fastest_of_each_key(table: TunedTable) -> list[Row]:
    """Keeps the faster of the rows that share a key, as AITER does when it merges files."""
    kept: dict[tuple[Key, bool], Row] = {}
    for row in table.rows:
        key = table.key(row), _is_fallback(row)
        if _us(row) < _us(kept.setdefault(key, row)):
            kept[key] = row
    return list(kept.values())


def _check_keys_differ(table: TunedTable) -> None:
    first_rows: dict[Key, Row] = {}
    for row in table.rows:
        if first_rows.setdefault(table.key(row), row) != row:
            shape = ", ".join(f"{name}={row[name]}" for name in table.kind.columns)
            raise PipelineError(
                f"{table.origins[0]}: it has several rows for {shape}, so AITER cannot load it."
                " Keep one of them, or name the tuned table if this is a file of all results"
            )


def _is_fallback(row: Row) -> bool:
    return row.get("_tag") == "flydsl_fallback"


def _us(row: Row) -> float:
    return count_in(str(row.get("us", "")).strip()) or np.nan
