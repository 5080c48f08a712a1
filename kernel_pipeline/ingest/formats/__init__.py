"""The readers. Each has `recognises(head, source)` and `read(request)`; the first match wins."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kernel_pipeline.common import streams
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
from kernel_pipeline.ingest.formats.refusal import why_unknown
from kernel_pipeline.ingest.raw import RawTable, Request
from kernel_pipeline.ingest.workbooks import as_text_file, is_workbook
from kernel_pipeline.runtime.errors import PipelineError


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
    if is_workbook(path):
        with _sheet(path, source) as sheet:
            return is_benchmark(sheet, source)
    head = streams.head(path)
    return any(reader.recognises(head, source) for reader in READERS.values())


def read_raw(request: Request) -> tuple[str, list[RawTable]]:
    with _sheet(request.path, request.source) as path:
        head = streams.head(path)
        request = replace(request, path=path)
        for name, reader in READERS.items():
            if reader.recognises(head, request.source):
                return name, reader.read(request)
        raise PipelineError(why_unknown(head, request))


def _sheet(path: Path, source: Source) -> AbstractContextManager[Path]:
    advice = "name one under `sheet:` in a sidecar, or save each as a file of its own"
    return as_text_file(path, lambda sheet: is_benchmark(sheet, source), advice, source.sheet)
