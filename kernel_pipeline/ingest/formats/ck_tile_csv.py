"""tile_engine's two CSVs: the benchmark binary's own, and the runner's."""

import ast
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from kernel_pipeline.data.faults import Faults
from kernel_pipeline.data.source import Source
from kernel_pipeline.ingest import columns
from kernel_pipeline.ingest.delimited import Block, find_header, read_blocks
from kernel_pipeline.ingest.formats.ck_sweep import column_of
from kernel_pipeline.ingest.formats.table import mark_broken
from kernel_pipeline.ingest.formats.tile_engine import finish
from kernel_pipeline.ingest.raw import RawTable, Request
from kernel_pipeline.runtime.column_names import plain

_MARKS = ({"name", "tflops_tflops", "m"}, {"name", "problem", "tflops"})
_LONGEST_CELL = 4096


def is_header(names: Collection[str]) -> bool:
    simple = set(map(plain, names))
    return any(marks <= simple for marks in _MARKS)


def recognises(head: str, source: Source) -> bool:
    return not source.describes_table and find_header(head, is_header) is not None


def read(request: Request) -> list[RawTable]:
    return [
        _interpret(block, request) for block in read_blocks(request.path, is_header, request.warn)
    ]


def _interpret(block: Block, request: Request) -> RawTable:
    rows = block.cells.rename(columns=plain)
    rows = rows.loc[:, ~rows.columns.duplicated()].rename(
        columns=columns.known_names(list(rows)) | {"name": "kernel_name"}
    )
    rows = rows.drop(
        columns=["config", "config_id", "executable", "perf_result", "metric"], errors="ignore"
    )
    table = RawTable(
        rows,
        [],
        Faults(len(rows)),
        block.lines,
        latency_step_ms=0.01 if "problem" in rows else 0.0001,
    )
    mark_broken(table, block)
    if "problem" in rows:
        text = rows.pop("problem")
        codes, distinct = pd.factorize(text)
        problems = [_dict_literal(cell) for cell in distinct]
        table.mark_bad_cells(
            np.array([not each for each in problems])[codes], "problem", text, "a Python dict"
        )
        for name in dict.fromkeys(name for each in problems for name in each):
            rows[name] = column_of([each.get(name) for each in problems]).array.take(codes)
    return finish(table, request)


def _dict_literal(cell: str) -> dict[str, Any]:
    """literal_eval builds constants, and runs nothing."""
    try:
        value = ast.literal_eval(cell[:_LONGEST_CELL])
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return {}
    return (
        {str(key).lower(): each for key, each in value.items()} if isinstance(value, dict) else {}
    )
