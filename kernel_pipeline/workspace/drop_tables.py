"""Reads the normalized tables of many drops. Small ones are joined, and kept in one pack.

Opening a table costs as much as a few thousand of its rows, so without the pack each further drop
would cost more than the last.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import BaseModel

from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.ops import op_by_columns
from kernel_pipeline.timings.drop_ref import DropRef
from kernel_pipeline.timings.frames import first_rows, group_codes, problem_ids
from kernel_pipeline.timings.measurements import DROP, Normalized, StoredTable
from kernel_pipeline.timings.merge import BARS_KERNEL
from kernel_pipeline.workspace.cache import CacheEntry
from kernel_pipeline.workspace.records import read_record, write_record
from kernel_pipeline.workspace.workspace import Workspace

FEW_ROWS = 1000
_SMALL_BYTES = 64_000
_WORTH_PACKING = 32
_MOST_JOINED = 2000
_INDEX = "index.json"


class _Index(BaseModel, defer_build=True):
    spans: dict[str, tuple[int, int, int]]
    """Each table's file in the pack, first row and length, by its drop and its digest."""


@dataclass(frozen=True)
class _Part:
    """One drop's table, or those of neighbours with one layout."""

    content: Path | StoredTable
    positions: list[int]
    lengths: list[int]


class DropTables:
    """The tables of some drops for one model key, in the order given."""

    def __init__(self, workspace: Workspace, key: str, drops: Sequence[DropRef]) -> None:
        self._drops = drops
        small = _small_tables(workspace, key, drops)
        self._parts: list[_Part] = []

        def layout(position: int) -> object:
            table = small.get(position)
            return (table.rows.schema, table.roles, position // _MOST_JOINED) if table else position

        for _, run in groupby(range(len(drops)), layout):
            if (positions := list(run))[0] in small:
                tables = [small[position] for position in positions]
                rows = pa.concat_tables(table.rows for table in tables).combine_chunks()
                lengths = [len(table.rows) for table in tables]
                self._parts.append(_Part(StoredTable(rows, tables[0].roles), positions, lengths))
            else:
                path = workspace.drops.intact_table(key, drops[positions[0]].id)
                self._parts.append(_Part(path, positions, []))

    def outlines(self) -> list[Normalized]:
        """Returns which columns the tables have, and their roles, but no row."""
        return [
            Normalized.outline(content)
            if isinstance(content := part.content, Path)
            else Normalized.of(pd.DataFrame(columns=content.rows.column_names), content.roles)
            for part in self._parts
        ]

    def read(self, also: Collection[str]) -> Iterator[Normalized]:
        """Yields the problem and kernel columns and those in `also`, with each row's `DROP`."""
        for part in self._parts:
            if isinstance(part.content, Path):
                table = Normalized.read(part.content, also)
            else:
                table = part.content.normalized(also)
            rows = table.rows
            rows[DROP] = np.repeat(np.array(part.positions, np.int32), part.lengths or len(rows))
            if "kernel_name" in rows and (barred := self._drops[part.positions[0]].barred_kernels):
                rows[BARS_KERNEL] = rows["kernel_name"].isin(barred)
            yield table

    def problems(self, op_type: str) -> dict[int, set[int]]:
        """Returns the ids of each drop's problems, by its position."""
        by_drop: dict[int, set[int]] = {}
        for table in self.read(()):
            rows, fields = table.rows, table.problem_columns
            rows = rows.iloc[first_rows(group_codes(rows, [DROP, *fields]))]
            ids = problem_ids(rows[fields], op_by_columns(op_type, fields))
            for position, problem in zip(rows[DROP].tolist(), ids.tolist(), strict=True):
                by_drop.setdefault(position, set()).add(problem)
        return by_drop


def _small_tables(
    workspace: Workspace, key: str, drops: Sequence[DropRef]
) -> dict[int, StoredTable]:
    """Reads the tables that may be joined, by position."""
    wanted = {
        position: drop.id
        for position, drop in enumerate(drops)
        if drop.valid_rows <= FEW_ROWS and not drop.barred_kernels
    }
    entry = workspace.cache.entry(f"packs/{key}", key)
    names, packed = dict(wanted), {}
    if len(wanted) >= _WORTH_PACKING:
        results = workspace.drops.ledger().drops
        current = {drop: f"{drop}:{result.tables_digest}" for drop, result in results.items()}
        names = {position: current.get(drop, drop) for position, drop in wanted.items()}
        packed = _read_pack(entry, set(current.values()))
    tables, known = {}, len(packed)
    for position, name in names.items():
        if name not in packed:
            path = workspace.drops.intact_table(key, wanted[position])
            if path.stat().st_size > _SMALL_BYTES:
                continue
            packed[name] = table = StoredTable.read(path)
            del table.roles["measured_at"]
        tables[position] = packed[name]
    if len(packed) - known >= _WORTH_PACKING:
        # The workspace may be read-only, and the pack only saves time.
        with suppress(OSError, PipelineError), workspace.lock(f"pack-{key}"):
            entry.rebuild(lambda draft: _write_pack(packed, draft))
    return tables


def _read_pack(entry: CacheEntry, current: set[str]) -> dict[str, StoredTable]:
    with suppress(OSError, PipelineError), entry.workspace.lock(f"pack-{Path(entry.name).name}"):
        if entry.is_current():
            spans = read_record(_Index, entry.folder / _INDEX).spans
            numbers = {number for number, _, _ in spans.values()}
            files = {n: StoredTable.read(entry.folder / f"{n}.parquet") for n in numbers}
            return {
                name: files[number]._replace(rows=files[number].rows.slice(start, length))
                for name, (number, start, length) in spans.items()
                if name in current
            }
    return {}


def _write_pack(tables: dict[str, StoredTable], folder: Path) -> None:
    by_layout: dict[object, dict[str, StoredTable]] = {}
    for name, table in tables.items():
        by_layout.setdefault((table.rows.schema, str(table.roles)), {})[name] = table
    spans = {}
    for number, alike in enumerate(by_layout.values()):
        start = 0
        for name, table in alike.items():
            spans[name] = number, start, len(table.rows)
            start += len(table.rows)
        rows = pa.concat_tables(table.rows for table in alike.values()).combine_chunks()
        StoredTable(rows, table.roles).write(folder / f"{number}.parquet")
    write_record(folder / _INDEX, _Index(spans=spans))
