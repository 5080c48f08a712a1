"""The readers. Each has `recognises(head, source)` and `read(request)`; the first match wins."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernel_pipeline.common import streams
from kernel_pipeline.common.json_io import read_json
from kernel_pipeline.data.source import Source
from kernel_pipeline.ingest.delimited import Block, IsHeader, find_header, read_blocks
from kernel_pipeline.ingest.formats import (
    aiter,
    ck_failures,
    ck_fmha,
    ck_log,
    ck_profiler,
    ck_runner_json,
    ck_sweep,
    ck_tile_csv,
    cutlass,
    hipblaslt,
    miopen,
    parquet,
    rocmlir,
    table,
    tensile,
    triton_cache,
)
from kernel_pipeline.ingest.raw import RawTable, Request
from kernel_pipeline.ingest.sidecars import SIDECAR_SUFFIX
from kernel_pipeline.runtime.errors import PipelineError, some_of


@dataclass(frozen=True)
class _ByHeader:
    """A delimited format that its header tells, and whose blocks are read one by one."""

    is_header: IsHeader
    interpret: Callable[[Block, Request], RawTable]

    def recognises(self, head: str, source: Source) -> bool:
        return not source.describes_table and find_header(head, self.is_header) is not None

    def read(self, request: Request) -> list[RawTable]:
        blocks = read_blocks(request.path, self.is_header, request.warn)
        return [self.interpret(block, request) for block in blocks]


READERS: dict[str, Any] = {
    "parquet": parquet,
    "Triton autotune cache": triton_cache,
    "CK sweep JSON": ck_sweep,
    "CK runner JSON": ck_runner_json,
    "CK tile_engine CSV": _ByHeader(ck_tile_csv.is_header, ck_tile_csv.interpret),
    "CK benchmark output": ck_log,
    "CK failures CSV": _ByHeader(ck_failures.is_header, ck_failures.interpret),
    "CK FMHA CSV": _ByHeader(ck_fmha.is_header, ck_fmha.interpret),
    "rocMLIR tuning log": rocmlir,
    "MIOpen find-db": miopen,
    "ckProfiler output": ck_profiler,
    "AITER CSV": aiter,
    "hipblaslt-bench output": hipblaslt,
    "Tensile CSV": tensile,
    "CUTLASS profiler CSV": cutlass,
    "table": table,
}


def is_benchmark(path: Path, source: Source) -> bool:
    head = streams.head(path)
    return any(reader.recognises(head, source) for reader in READERS.values())


def read_raw(request: Request) -> tuple[str, list[RawTable]]:
    head = streams.head(request.path)
    for name, reader in READERS.items():
        if reader.recognises(head, request.source):
            return name, reader.read(request)
    raise PipelineError(_why_unknown(head, request))


def _why_unknown(head: str, request: Request) -> str:
    if not head.strip():
        return "the file is empty"
    if "\0" in head:
        hint = "; save a spreadsheet as CSV, and unpack a zip" if head.startswith("PK") else ""
        return f"binary data in no known format{hint}"
    if re.search(r"testVector\t|\t(conv\w* -F |-t \w+ -)", head):
        advice = f"put {request.name}.debug beside it"
        return f"a rocMLIR tuning database holds only the winners: {advice}"
    if head.lstrip().startswith(("{", "[")):
        read_json(request.path)
        return "valid JSON, but not a benchmark file in any known format"
    header = find_header(head, lambda names: sum(map(bool, names)) > 2)
    header = header or find_header(head, lambda names: len(names) > 1 and all(names))
    if header is None:
        return "not a benchmark file in any known format"
    source = request.source
    kernel = source.kernel_column or "kernel"
    time = source.time_column or "latency_ms or tflops"
    needs = some_of(source.time_columns) if source.time_columns else f"{kernel} and {time}"
    return (
        f"line {header.line} has the columns {some_of((c[:40] for c in header.names), 30)}, but a "
        f"table needs {needs}. To use other columns, set kernel_column and time_column in "
        f"{request.name}{SIDECAR_SUFFIX}. Where no column names the kernel, list its"
        " kernel_parameters there"
    )
