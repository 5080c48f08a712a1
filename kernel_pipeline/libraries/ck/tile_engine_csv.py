"""tile_engine's two CSVs: the benchmark binary's own, and the runner's."""

import ast
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from kernel_pipeline.libraries.ck.tile_engine import _with_roles
from kernel_pipeline.runtime.column_names import plain
from kernel_pipeline.timings import columns
from kernel_pipeline.timings.cells import column_of
from kernel_pipeline.timings.delimited import Block
from kernel_pipeline.timings.raw import RawTable, ReadRequest, table_of

_CSV_HEADERS = ({"name", "tflops_tflops", "m"}, {"name", "problem", "tflops"})
_NOT_READ = ["config", "config_id", "executable", "perf_result", "metric"]
_LONGEST_CELL = 4096


def _is_csv_header(names: Collection[str]) -> bool:
    simple = set(map(plain, names))
    return any(marks <= simple for marks in _CSV_HEADERS)


def _interpret_csv(block: Block, request: ReadRequest) -> RawTable:
    rows = block.cells.rename(columns=plain)
    renamed = columns.known_names(list(rows)) | {"name": "kernel_name"}
    rows = rows.loc[:, ~rows.columns.duplicated()].rename(columns=renamed)
    rows = rows.drop(columns=_NOT_READ, errors="ignore")
    table = table_of(block, rows)
    table.latency_step_ms = 0.01 if "problem" in rows else 0.0001
    if "problem" in rows:
        text = rows.pop("problem")
        codes, distinct = pd.factorize(text)
        problems = [_dict_literal(cell) for cell in distinct]
        bad = np.array([not each for each in problems])[codes]
        table.mark_bad_cells(bad, "problem", text, "a Python dict")
        for name in dict.fromkeys(name for each in problems for name in each):
            rows[name] = column_of([each.get(name) for each in problems]).array.take(codes)
    return _with_roles(table, request)


def _dict_literal(cell: str) -> dict[str, Any]:
    """Reads a cell that holds a Python dict. literal_eval builds constants, and runs nothing."""
    try:
        value = ast.literal_eval(cell[:_LONGEST_CELL])
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return {}
    return {str(key).lower(): value[key] for key in value} if isinstance(value, dict) else {}
