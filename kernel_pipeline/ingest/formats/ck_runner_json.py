"""The JSON of tile_engine's benchmark runner."""

import re
from typing import Any

import msgspec

from kernel_pipeline.common.json_io import read_json
from kernel_pipeline.data.source import Source
from kernel_pipeline.ingest.formats.tile_engine import finish, flat_record, frame_of
from kernel_pipeline.ingest.raw import RawTable, Request


class _Report(msgspec.Struct):
    # best_kernels_by_problem repeats some of these, and is not read.
    kernel_results: list[dict[str, Any]]


def recognises(head: str, source: Source) -> bool:
    marks = r'"(kernel_results|benchmark_metadata|best_kernels_by_problem|config_id)"\s*:'
    return head.lstrip().startswith(("{", "[")) and bool(re.search(marks, head))


def read(request: Request) -> list[RawTable]:
    document = read_json(request.path, _Report | list[dict[str, Any]])
    records = document if isinstance(document, list) else document.kernel_results
    if not records:
        return []
    rows = frame_of([flat_record(record) for record in records])
    return [finish(RawTable(rows, latency_step_ms=0.01), request)]
