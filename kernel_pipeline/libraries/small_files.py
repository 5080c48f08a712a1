"""Normalizes many small CSV files as one table, where each would give the same rows alone.

A file costs tens of milliseconds whatever its size, and tuners write one for each shape. Much is
decided from a whole file: what an unknown column is, or whether a complaint means that the other
rows were checked. A file on which any such decision bears is left to be read alone.
"""

import re
import tempfile
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.libraries.benchmark_files import ANY_TABLE, normalize_file, read_raw
from kernel_pipeline.runtime.column_names import plain
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_key import KEY_COLUMNS, ModelKey
from kernel_pipeline.runtime.ops import op_by_columns
from kernel_pipeline.timings.faults import FAILED, NO_TIMING, kinds
from kernel_pipeline.timings.frames import first_rows, group_codes
from kernel_pipeline.timings.measurements import DROP, Normalized, StoredTable
from kernel_pipeline.timings.normalize import normalize_rows
from kernel_pipeline.timings.raw import ReadRequest
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.timings.summarize import Summarizer, summarize
from kernel_pipeline.timings.summary import Summary

_PLAIN_COLUMNS = [*KEY_COLUMNS, "arch", "toolchain", "kernel_name", "latency_ms", "tflops"]
_PLAIN_COLUMNS += ["bandwidth_gb_s", "is_valid", "error", "verified", "is_retiming", "problem_idx"]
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
    contents = {position: path.read_bytes() for position, path in enumerate(paths)}
    try:
        if not _has_only_stated_roles(ReadRequest(paths[0], name, sidecar)):
            return {}
        for _ in range(2):
            table = _joined(contents, name, sidecar, settings, catalog)
            if table is None or not (odd := _odd_files(table)):
                break
            contents = {at: content for at, content in contents.items() if at not in odd}
        if table is None or odd:
            return {}
        alone = normalize_file(paths[min(contents)], sidecar, settings, name=name, catalog=catalog)
    except PipelineError:
        return {}
    table.format = alone.format
    return _by_file(table) if _starts_alike(table, alone) else {}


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


def _joined(
    contents: dict[int, bytes], name: str, sidecar: Sidecar, settings: Settings, catalog: Catalog
) -> Normalized | None:
    if len(contents) < 2:
        return None
    headers, bodies = zip(*(content.split(b"\n", 1) for content in contents.values()), strict=True)
    warnings: list[str] = []
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "joined")).write_bytes(b"".join([headers[0], b"\n", *bodies]))
        request = ReadRequest(path, name, sidecar, warnings.append)
        raw = read_raw(request).tables
    drop = np.repeat(list(contents), [body.count(b"\n") for body in bodies])
    if len(raw) != 1 or len(raw[0].rows) != len(drop) or raw[0].error_columns:
        return None
    table = normalize_rows(raw, request, settings, catalog, None)
    table.rows[DROP] = drop
    table.warnings = list(dict.fromkeys(warnings))
    return table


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
