"""Normalizes many small CSV files as one table, where each would give the same rows alone.

A file costs tens of milliseconds whatever its size, and tuners write one for each shape. Much is
decided from a whole file: what an unknown column is, or whether a complaint means that the other
rows were checked. So only files that agree in all such things are joined, and the first of them is
also read alone, as a check.
"""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.libraries.benchmark_files import ANY_TABLE, normalize_file, read_raw
from kernel_pipeline.runtime.column_names import plain
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_key import KEY_COLUMNS, ModelKey
from kernel_pipeline.runtime.names import parse_name
from kernel_pipeline.runtime.ops import op_by_columns
from kernel_pipeline.timings.faults import FAILED, NO_TIMING, kinds
from kernel_pipeline.timings.frames import first_rows, group_codes
from kernel_pipeline.timings.measurements import DROP, Normalized, StoredTable
from kernel_pipeline.timings.normalize import normalize_rows
from kernel_pipeline.timings.predicted_time_marker import may_be_predicted
from kernel_pipeline.timings.raw import RawTable, ReadRequest
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.timings.summarize import Summarizer, summarize
from kernel_pipeline.timings.summary import Summary

_RESULT_COLUMNS = ["kernel_name", "latency_ms", "tflops", "bandwidth_gb_s", "is_valid", "error"]
_RESULT_COLUMNS += ["verified", "is_retiming"]
_PLAIN_COLUMNS = [*KEY_COLUMNS, "arch", "toolchain", "problem_idx", *_RESULT_COLUMNS]
MOST_BYTES = 20_000
_FEW_PROBLEMS = 8  # from so many on, a table may prove to list only winners or the best few
# Whole lines, with no quotes, comments or other delimiters, and no 32.000 that may be thousands.
_PLAIN = re.compile(rb"(?:[A-Za-z0-9][^\x00-\x1f\x7f-\xff\";]*\r?\n){2,}")
_THOUSANDS = re.compile(rb"(?:^|,)[1-9][0-9]{0,2}\.000(?:,|\r?$)", re.MULTILINE)


class FileTables(NamedTuple):
    """All that is stored of a file."""

    tables: dict[ModelKey, StoredTable]
    summary: Summary
    measured_at: datetime | None

    @classmethod
    def of(cls, table: Normalized) -> "FileTables":
        tables = {key: part.stored() for key, part in table.by_key()}
        return cls(tables, summarize(table), table.measured_at)


def header_of(content: bytes) -> bytes | None:
    """Returns the first line of a file that is plain enough to be joined with others."""
    header, _, body = content.partition(b"\n")
    is_plain = _PLAIN.fullmatch(content) and not _THOUSANDS.search(body)
    return header if is_plain and header not in body else None


def normalize_together(
    paths: Sequence[Path], name: str, sidecar: Sidecar, settings: Settings, catalog: Catalog
) -> dict[int, FileTables]:
    """Reads files with one `header_of` and the same settings. Returns them by position.

    It may leave some out, or all. The caller adds each one's `measured_at`.
    """
    files = _Files(paths, name, sidecar, settings, catalog)
    tables: dict[int, FileTables] = {}
    with suppress(PipelineError):
        if _has_only_stated_roles(ReadRequest(paths[0], name, sidecar)):
            for alike in files.groups():
                with suppress(PipelineError):
                    tables |= files.normalized(alike)
    return tables


@dataclass
class _Files:
    paths: Sequence[Path]
    name: str
    sidecar: Sidecar
    settings: Settings
    catalog: Catalog

    def groups(self) -> list[list[int]]:
        """Sorts the files by all that their cells decide for a whole table."""
        if (raw := self._raw(range(len(self.paths)), lambda _: None)) is None:
            return []
        groups: dict[object, list[int]] = {}
        for position, traits in enumerate(zip(*_traits(raw, self.sidecar), strict=True)):
            groups.setdefault(traits, []).append(position)
        return [group for group in groups.values() if len(group) > 2]

    def normalized(self, alike: list[int]) -> dict[int, FileTables]:
        for _ in range(2):
            warnings: list[str] = []
            if len(alike) < 2 or (raw := self._raw(alike, warnings.append)) is None:
                return {}
            request = ReadRequest(self.paths[alike[0]], self.name, self.sidecar, warnings.append)
            table = normalize_rows([raw], request, self.settings, self.catalog, None)
            table.rows[DROP] = raw.file_of_row
            table.warnings = list(dict.fromkeys(warnings))
            if not (odd := _odd_files(table)):
                alone = normalize_file(
                    request.path, self.sidecar, self.settings, name=self.name, catalog=self.catalog
                )
                table.format = alone.format
                return _by_file(table) if _starts_alike(table, alone) else {}
            alike = [position for position in alike if position not in odd]
        return {}

    @cached_property
    def _lines(self) -> list[list[bytes]]:
        return [path.read_bytes().split(b"\n", 1) for path in self.paths]

    def _raw(self, positions: Sequence[int], warn: Warn) -> RawTable | None:
        bodies = [self._lines[position][1] for position in positions]
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "joined")).write_bytes(
                b"".join([self._lines[0][0], b"\n", *bodies])
            )
            raw = read_raw(ReadRequest(path, self.name, self.sidecar, warn)).tables
        file = np.repeat(positions, [body.count(b"\n") for body in bodies])
        if len(raw) != 1 or len(raw[0].rows) != len(file) or raw[0].error_columns:
            return None
        raw[0].file_of_row = file
        return raw[0]


def _traits(table: RawTable, sidecar: Sidecar) -> Iterator[Sequence[object]]:
    """Yields lists with an entry a file. Where two files' entries differ, they may read apart."""
    assert table.file_of_row is not None
    rows, spans = table.rows, list(_spans(table.file_of_row).values())
    fields = op_by_columns(sidecar.op_type or "", table.problem_columns).fields
    yield [None] * len(spans)
    for name in {*rows} - {*fields, *_RESULT_COLUMNS}:
        # A column's type is told from its cells, unless they are all plain integers.
        cells = rows[name].astype("str").fillna("")
        is_integer = cells.str.fullmatch("0|[1-9][0-9]*").to_numpy(bool)
        texts = cells.tolist()
        yield [None if is_integer[span].all() else _one_or_all(texts[span]) for span in spans]
    names = rows["kernel_name"].astype("str").fillna("")
    if sidecar.kernel_parameters or any(parse_name(name).guessed for name in names.unique()):
        # Such kernels' names and op follow from their rivals.
        kernels = group_codes(rows, ["kernel_name", *table.kernel_columns]).tolist()
        problems = group_codes(rows, table.problem_columns).tolist()
        yield [_rivals(problems[span], kernels[span]) for span in spans]
    if "latency_ms" in rows:
        is_marked = may_be_predicted(rows["latency_ms"].to_numpy(np.float64))
        yield [span.start if is_marked[span].any() else None for span in spans]


def _one_or_all(texts: list[str]) -> str | tuple[str, ...]:
    """Lets files that hold one value throughout agree, whatever their lengths."""
    return texts[0] if len(set(texts)) == 1 else tuple(texts)


def _rivals(problems: list[int], kernels: list[int]) -> frozenset[frozenset[int]]:
    by_problem: dict[int, set[int]] = {}
    for problem, kernel in zip(problems, kernels, strict=True):
        by_problem.setdefault(problem, set()).add(kernel)
    return frozenset(map(frozenset, by_problem.values()))


def _by_file(table: Normalized) -> dict[int, FileTables]:
    summarizer, spans = Summarizer(table), _spans(table.rows[DROP].to_numpy())
    files = {}
    for key, part in table.by_key():
        its_spans = _spans(part.rows.pop(DROP).to_numpy())
        stored = part.stored().with_plain_text()
        for at, span in its_spans.items():
            tables = {key: stored._replace(rows=stored.rows[span])}
            files[at] = FileTables(tables, summarizer.summary(spans[at]), None)
    return files


def _spans(drop: np.ndarray) -> dict[int, slice]:
    files, starts = (values.tolist() for values in np.unique(drop, return_index=True))
    return dict(zip(files, map(slice, starts, [*starts[1:], len(drop)]), strict=True))


def _has_only_stated_roles(request: ReadRequest) -> bool:
    """Whether the header and the sidecar say what each column is, whatever its cells hold."""
    sidecar, (reader, tables) = request.sidecar, read_raw(request)
    if reader != ANY_TABLE or len(tables) != 1 or sidecar.time_columns:
        return False
    (table,) = tables
    declared = [*(sidecar.problem_columns or ()), *(sidecar.kernel_parameters or ())]
    fields = op_by_columns(sidecar.op_type or "", table.problem_columns).fields
    stated = {*map(plain, [*declared, *fields, *_PLAIN_COLUMNS])}
    # Whether a GEMM's further field counts a batch is told from the timings.
    may_be_batch = {*"mnk"} <= {*fields} and {*table.problem_columns} - {*fields}
    is_told = sidecar.batch_is or (sidecar.family and sidecar.problem_columns)
    return {*map(plain, table.rows)} <= stated and bool(is_told or not may_be_batch)


def _odd_files(table: Normalized) -> set[int]:
    """Finds the files with many problems, several models, or a fault that is no plain failure."""
    rows = table.rows
    drop = rows[DROP].to_numpy()

    def counts(names: list[str]) -> np.ndarray:
        return np.bincount(drop[first_rows(group_codes(rows, [DROP, *names]))])

    is_odd = (counts(table.problem_columns) >= _FEW_PROBLEMS) | (counts([*KEY_COLUMNS]) > 1)
    has_fault = ~rows["is_valid"].to_numpy(bool) & ~kinds(rows["error"]).isin([FAILED, NO_TIMING])
    return {*np.flatnonzero(is_odd).tolist(), *drop[has_fault].tolist()}


def _starts_alike(table: Normalized, alone: Normalized) -> bool:
    """Whether the first file has in company the roles, rows and warnings that it has alone."""
    shared = ["kernel_name", *KEY_COLUMNS, *alone.problem_columns, "latency_ms", "is_valid"]
    facts = ("problem_columns", "kernel_columns", "absent", "warnings", "pad_fixup_rows")
    if any(getattr(table, fact) != getattr(alone, fact) for fact in facts):
        return False
    first, own = (t.rows[shared].head(len(alone.rows)).astype(object) for t in (table, alone))
    return first.equals(own) and ("verified" in table.rows) == ("verified" in alone.rows)
