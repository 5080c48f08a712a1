"""The readers. Each has `recognises(head, source)` and `read(request)`; the first match wins."""

import re

from kernel_pipeline.common import streams
from kernel_pipeline.common.json_io import read_json
from kernel_pipeline.ingest.delimited import find_header
from kernel_pipeline.ingest.formats import (
    ck_failures,
    ck_fmha,
    ck_log,
    ck_runner_json,
    ck_sweep,
    ck_tile_csv,
    miopen,
    parquet,
    rocmlir,
    table,
)
from kernel_pipeline.ingest.raw import RawTable, Request
from kernel_pipeline.ingest.sidecars import SIDECAR_SUFFIX
from kernel_pipeline.runtime.errors import PipelineError, some_of

READERS = {
    "parquet": parquet,
    "CK sweep JSON": ck_sweep,
    "CK runner JSON": ck_runner_json,
    "CK tile_engine CSV": ck_tile_csv,
    "CK benchmark output": ck_log,
    "CK failures CSV": ck_failures,
    "CK FMHA CSV": ck_fmha,
    "rocMLIR tuning log": rocmlir,
    "MIOpen find-db": miopen,
    "table": table,
}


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
        return (
            f"a rocMLIR tuning database holds only the winners: put {request.name}.debug beside it"
        )
    if head.lstrip().startswith(("{", "[")):
        read_json(request.path)
        return "valid JSON, but not a benchmark file in any known format"
    header = find_header(head, lambda names: sum(map(bool, names)) > 2)
    header = header or find_header(head, lambda names: len(names) > 1 and all(names))
    if header is None:
        return "not a benchmark file in any known format"
    source = request.source
    kernel, time = source.kernel_column or "kernel", source.time_column or "latency_ms or tflops"
    needs = some_of(source.time_columns) if source.time_columns else f"{kernel} and {time}"
    return (
        f"line {header.line} has the columns {some_of((c[:40] for c in header.names), 30)}, but a "
        f"table needs {needs}. To use other columns, set kernel_column and time_column in "
        f"{request.name}{SIDECAR_SUFFIX}"
    )
