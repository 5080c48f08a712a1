"""Reads benchmark files and folders, with what every library's `timings` module knows of them.

The first reader that recognises a file reads it: parquet, then each library's in the order of
`LIBRARIES`, and last the one for any table.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kernel_pipeline.common import limits, streams
from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.files import errors_naming, require_file
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.common.text import as_one_line
from kernel_pipeline.libraries import modules_for
from kernel_pipeline.libraries.benchmark_formats import (
    CELL_BORDER,
    USE_AS_PROBLEMS,
    BenchmarkFormats,
    BenchmarkReader,
    NoTimings,
)
from kernel_pipeline.libraries.file_names import (
    caches,
    companion_names,
    companion_of,
    is_cache_artifact,
    is_passed_over,
)
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.timings import any_table, parquet
from kernel_pipeline.timings.columns import locate
from kernel_pipeline.timings.measurements import Normalized
from kernel_pipeline.timings.normalize import normalize
from kernel_pipeline.timings.raw import RawTable, ReadRequest
from kernel_pipeline.timings.refusal import why_unknown
from kernel_pipeline.timings.sidecar import (
    Sidecar,
    is_sidecar,
    read_sidecars,
    sidecar_for,
    with_device_of_folders,
)
from kernel_pipeline.timings.workbooks import as_text_file, is_workbook

_ONE_PROBLEM = (
    "Put the timings of many problems in one CSV, with a column for each size and each parameter,"
    " and give that to `run`"
)
# The outputs of this program, and of tools that belong to no library.
_OTHER_FILES = BenchmarkFormats(
    without_timings=[
        NoTimings(
            r'"made_by": "kernel-pipeline"',
            "a list of picks from `export`, whose times are predicted and not measured",
            "To measure them, give the same problems to `sweep --shortlist`",
        ),
        NoTimings(
            rf"(?i)\bkernel{CELL_BORDER}predicted_tflops{CELL_BORDER}in_range",
            "the output of `select`, whose times are predicted and not measured",
            "Give it as --baseline to `evaluate`, or measure the picks with `sweep --shortlist`",
        ),
        NoTimings(
            rf"(?im)^\W*problem{CELL_BORDER}kernel{CELL_BORDER}predicted_tflops\W*$",
            "a ranking from `export`, whose speeds are predicted and not measured",
            "Give it to CK's adaptive search, and `run` what that measures",
            has_problems=False,
        ),
        NoTimings(
            r"(?im)^(?=.*Kernel_?Name)(?=.*(Start_Timestamp|BeginNs))",
            "a kernel trace of rocprof, which gives no problem's shape",
            "Log the shapes with HIPBLASLT_LOG_MASK=64 or PyTorch's profiler, and give that to"
            " `workload`",
            has_problems=False,
        ),
        NoTimings(
            r'"tune_params_keys"\s*:',
            "a Kernel Tuner cache, which holds one problem only",
            _ONE_PROBLEM,
            has_problems=False,
        ),
        NoTimings(
            r'(?s)"results"\s*:.*"invalidity"\s*:',
            "a tuner's results in the T4 format, which holds one problem only",
            _ONE_PROBLEM,
            has_problems=False,
        ),
    ]
)
_FORMATS: list[BenchmarkFormats] = [
    _OTHER_FILES,
    *(module.FORMATS for module in modules_for("timings")),
]
ANY_TABLE = "table"
_PARQUET = BenchmarkReader("parquet", parquet.recognises, parquet.read)
_READERS = [
    _PARQUET,
    *(reader for formats in _FORMATS for reader in formats.readers),
    BenchmarkReader(ANY_TABLE, any_table.recognises, any_table.read),
]
_FRAME_NAME = "table.parquet"  # for a refusal that names a sidecar
# Such a file is meant as timings, so its refusal must say what it lacks.
_TABLE = re.compile(r"(?i)\.(csv|tsv|parquet|xlsx)(\.gz|\.bz2)?$")


class RawFile(NamedTuple):
    format: str
    tables: list[RawTable]


class FolderMember(NamedTuple):
    path: Path
    name: str
    """The name that the file takes in the inbox."""
    sidecar: Sidecar


def normalize_file(
    path: Path,
    sidecar: Sidecar,
    settings: Settings,
    *,
    name: str | None = None,
    companion: Path | None = None,
    fallback_arch: str | None = None,
    catalog: Catalog | None = None,
    carried: str = "",
) -> Normalized:
    """Reads a benchmark file. A refusal gives the cause; the caller adds the file's name.

    `carried` names a column to keep with no role, even if a sidecar ignores it.
    """
    request = ReadRequest(
        path, name or path.name, sidecar, companion=companion or companion_of(path)
    )
    catalog = catalog or Catalog.load(settings)
    return _read_and_normalize(read_raw, request, settings, catalog, fallback_arch, carried)


def normalize_frame(
    frame: pd.DataFrame,
    roles: dict[str, Any],
    sidecar: Sidecar,
    settings: Settings,
    carried: str = "",
    catalog: Catalog | None = None,
) -> Normalized:
    """Normalizes a DataFrame. `roles` are its `Normalized.stored_roles`, or empty."""

    def read(request: ReadRequest) -> RawFile:
        return _read_with(
            _PARQUET._replace(read=partial(parquet.read_frame, frame, roles)), request
        )

    request = ReadRequest(Path(_FRAME_NAME), _FRAME_NAME, sidecar)
    catalog = catalog or Catalog.load(settings)
    return _read_and_normalize(read, request, settings, catalog, None, carried)


def read_raw(request: ReadRequest) -> RawFile:
    """Reads a file with the first reader that recognises it, and does not normalize it."""
    with _as_text_file(request.path, request.sidecar) as path:
        head = streams.head(path)
        request = replace(request, path=path)
        if reader := _reader_of(path, head, request.sidecar):
            return _read_with(reader, request)
        if kind := file_without_timings(head):
            raise PipelineError(kind.describe(request.name))
        problem_lists = {
            what: names for formats in _FORMATS for what, names in formats.problem_lists.items()
        }
        raise PipelineError(why_unknown(head, request, problem_lists, USE_AS_PROBLEMS))


def is_benchmark(path: Path, sidecar: Sidecar) -> bool:
    if is_workbook(path):
        with _as_text_file(path, sidecar) as sheet:
            return is_benchmark(sheet, sidecar)
    return _reader_of(path, streams.head(path), sidecar) is not None


def file_without_timings(head: str) -> NoTimings | None:
    """Identifies, by the start of its text, a tool's file that holds no timings."""
    kinds = (kind for formats in _FORMATS for kind in formats.without_timings)
    return next((kind for kind in kinds if re.search(kind.pattern, head)), None)


def files_of(path: Path, flags: Sidecar, catalog: Catalog, warn: Warn) -> list[FolderMember]:
    """Returns a file as it is, or a folder's benchmark files with the settings that hold there."""
    if not path.is_dir():
        return [FolderMember(require_file(path), path.name, flags)]
    members = []
    others = []
    for file in _files_below(path):
        with errors_naming(file):
            sidecar = flags.over(read_sidecars(file, top=path))
        sidecar = with_device_of_folders(sidecar, file.relative_to(path).parts[:-1], catalog)
        sidecar = with_device_of_folders(sidecar, [path.name], catalog)
        sidecar = sidecar_for(path.resolve(), sidecar, catalog)
        if any(file.name.endswith(cache.suffix) for cache in caches()):
            # Every entry of one kernel has the same name, and only its folder tells them apart.
            members.append(FolderMember(file, f"{file.parent.name[:10]}.{file.name}", sidecar))
        elif file.is_file() and (_TABLE.search(file.name) or _may_be_benchmark(file, sidecar)):
            members.append(FolderMember(file, file.name, sidecar))
        else:
            others.append(as_one_line(str(file.relative_to(path))))
    if not members:
        lacking = "".join(f", and no *{cache.suffix}, which {cache.origin}" for cache in caches())
        raise PipelineError(f"{path}: the folder has no benchmark file{lacking}")
    if others:
        warn(f"{path}: passed over what is no benchmark file: {some_of(others)}")
    return members


def _read_and_normalize(
    read: Callable[[ReadRequest], RawFile],
    request: ReadRequest,
    settings: Settings,
    catalog: Catalog,
    fallback_arch: str | None,
    carried: str,
) -> Normalized:
    def without_carried(names: Iterable[str]) -> list[str]:
        return [name for name in names if not (carried and locate(carried, [name]))]

    warnings: list[str] = []
    request = replace(request, warn=warnings.append)
    if carried and request.sidecar.ignore:
        request = request.with_roles({"ignore": tuple(without_carried(request.sidecar.ignore))})
    if request.sidecar.device:
        catalog.named(request.sidecar.device)  # refuses an unknown device before the slow part
    raw = read(request)
    for table in raw.tables:
        table.problem_columns = without_carried(table.problem_columns)
        table.doubtful_columns = without_carried(table.doubtful_columns)
    normalized = normalize(raw.tables, request, settings, catalog, fallback_arch)
    normalized.format = raw.format
    normalized.warnings = list(dict.fromkeys(warnings))
    return normalized


def _reader_of(path: Path, head: str, sidecar: Sidecar) -> BenchmarkReader | None:
    """Finds a file's reader by its head, or else by a line further down, as a log needs."""
    for reader in _READERS:
        if reader.recognises(head, sidecar):
            return reader
    if "\0" in head.lstrip("\0"):  # binary data, unlike a log that was emptied while in use
        return None
    searched = 0
    for chunk in streams.line_chunks(path):
        for reader in _READERS:
            if reader.mark and (place := chunk.find(reader.mark)) >= 0:
                start = chunk.rfind(b"\n", 0, place) + 1
                if reader.recognises(chunk[start:].decode(), sidecar):
                    return reader
        if (searched := searched + len(chunk)) >= limits.MAX_PREAMBLE_BYTES:
            break
    return None


def _read_with(reader: BenchmarkReader, request: ReadRequest) -> RawFile:
    """Reads with every library's conventions, since any format may hold a library's rows."""
    tables = reader.read(replace(request, exported_rows=_exported_rows))
    for adjust_table in filter(None, (formats.adjust_table for formats in _FORMATS)):
        for table in tables:
            adjust_table(table, request.sidecar)
    return RawFile(reader.name, tables)


def _exported_rows(rows: pd.DataFrame) -> np.ndarray:
    is_exported = np.zeros(len(rows), bool)
    for formats in _FORMATS:
        if formats.exported_rows:
            is_exported |= formats.exported_rows(rows)
    return is_exported


def _as_text_file(path: Path, sidecar: Sidecar) -> AbstractContextManager[Path]:
    advice = "name one under `sheet:` in a sidecar, or save each as a file of its own"
    return as_text_file(path, lambda sheet: is_benchmark(sheet, sidecar), advice, sidecar.sheet)


def _files_below(folder: Path) -> Iterator[Path]:
    """Yields what may be a drop. A workspace holds only copies, and a link may lead in a circle."""
    paths = sorted(path for path in folder.iterdir() if not is_passed_over(path.name))
    companions = {name for path in paths for name in companion_names(path.name)}
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            if not (path / "workspace.json").exists():
                yield from _files_below(path)
        elif not (
            is_sidecar(path.name)
            or path.name in companions
            or is_cache_artifact(folder.name, path.name)
        ):
            yield path


def _may_be_benchmark(path: Path, sidecar: Sidecar) -> bool:
    try:
        return is_benchmark(path, sidecar)
    except PipelineError:  # reading it will give the cause
        return True
