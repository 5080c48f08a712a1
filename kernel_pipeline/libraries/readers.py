"""The readers. Each has `recognises(head, source)` and `read(request)`; the first match wins."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kernel_pipeline.common import streams
from kernel_pipeline.libraries.aiter import timings
from kernel_pipeline.libraries.ck import (
    benchmark_log,
    failures_csv,
    fmha_csv,
    profiler,
    runner_json,
    sweep_json,
    tile_engine_csv,
)
from kernel_pipeline.libraries.cutlass import timings as cutlass
from kernel_pipeline.libraries.hipblaslt import tensile
from kernel_pipeline.libraries.hipblaslt import timings as hipblaslt
from kernel_pipeline.libraries.miopen import timings as miopen
from kernel_pipeline.libraries.rocmlir import timings as rocmlir
from kernel_pipeline.libraries.triton import timings as triton_cache
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.timings import any_table, parquet
from kernel_pipeline.timings.delimited import Block, IsHeader, find_header, read_blocks
from kernel_pipeline.timings.raw import RawTable, ReadRequest
from kernel_pipeline.timings.refusal import why_unknown
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.timings.workbooks import as_text_file, is_workbook


@dataclass(frozen=True)
class _ByHeader:
    """A delimited format that its header tells, and whose blocks are read one by one."""

    is_header: IsHeader
    interpret: Callable[[Block, ReadRequest], RawTable]

    def recognises(self, head: str, source: Sidecar) -> bool:
        return not source.describes_table and find_header(head, self.is_header) is not None

    def read(self, request: ReadRequest) -> list[RawTable]:
        blocks = read_blocks(request.path, self.is_header, request.warn)
        return [self.interpret(block, request) for block in blocks]


READERS: dict[str, Any] = {
    "parquet": parquet,
    "Triton autotune cache": triton_cache,
    "CK sweep JSON": sweep_json,
    "CK runner JSON": runner_json,
    "CK tile_engine CSV": _ByHeader(tile_engine_csv._is_csv_header, tile_engine_csv._interpret_csv),
    "CK benchmark output": benchmark_log,
    "CK failures CSV": _ByHeader(
        failures_csv._is_failures_header, failures_csv._interpret_failures
    ),
    "CK FMHA CSV": _ByHeader(fmha_csv._is_fmha_header, fmha_csv._interpret_fmha),
    "rocMLIR tuning log": rocmlir,
    "MIOpen find-db": miopen,
    "ckProfiler output": profiler,
    "AITER CSV": timings,
    "hipblaslt-bench output": hipblaslt,
    "Tensile CSV": tensile,
    "CUTLASS profiler CSV": cutlass,
    "table": any_table,
}


def is_benchmark(path: Path, source: Sidecar) -> bool:
    if is_workbook(path):
        with _sheet(path, source) as sheet:
            return is_benchmark(sheet, source)
    head = streams.head(path)
    return any(reader.recognises(head, source) for reader in READERS.values())


def read_raw(request: ReadRequest) -> tuple[str, list[RawTable]]:
    with _sheet(request.path, request.source) as path:
        head = streams.head(path)
        request = replace(request, path=path)
        for name, reader in READERS.items():
            if reader.recognises(head, request.source):
                return name, reader.read(request)
        raise PipelineError(why_unknown(head, request))


def _sheet(path: Path, source: Sidecar) -> AbstractContextManager[Path]:
    advice = "name one under `sheet:` in a sidecar, or save each as a file of its own"
    return as_text_file(path, lambda sheet: is_benchmark(sheet, source), advice, source.sheet)
