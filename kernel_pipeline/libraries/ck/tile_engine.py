"""What all of tile_engine's outputs share: a kernel's name, a GEMM problem and three figures."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.names import parse_name
from kernel_pipeline.runtime.ops import GEMM
from kernel_pipeline.runtime.ops.dtypes import canonical_dtype
from kernel_pipeline.timings import cells, columns
from kernel_pipeline.timings.any_table import read_metrics
from kernel_pipeline.timings.frames import first_rows, group_codes, whole_numbers
from kernel_pipeline.timings.raw import RawTable, ReadRequest
from kernel_pipeline.timings.validity import read_added_checks

_SPELT_OUT = [f"{what}_{operand}" for what in ("dtype", "layout") for operand in "abc"]
_EDGES = {"a": ("m", "k"), "b": ("k", "n"), "c": ("m", "n")}


def _flat_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """Flattens `{name, problem, perf_result}`, or the runner's record around it, to one row."""
    figures = record["perf_result"] if isinstance(record.get("perf_result"), dict) else {}
    problem = record["problem"] if isinstance(record.get("problem"), dict) else {}
    outer = {name: record[name] for name in ("tflops", "bandwidth_gb_s") if name in record}
    outer |= {"latency_ms": record["time_ms"]} if "time_ms" in record else {}
    inner = {ours: figures[theirs] for theirs, ours in columns.known_names(figures).items()}
    fields = {str(key).lower(): value for key, value in problem.items()}
    return fields | outer | inner | {"kernel_name": record.get("name")}


def _frame_of(records: list[dict[str, Any]]) -> pd.DataFrame:
    names = dict.fromkeys(chain(["kernel_name", "latency_ms", "tflops"], *records))
    return pd.DataFrame({n: cells.column_of([each.get(n) for each in records]) for n in names})


def _with_roles(table: RawTable, request: ReadRequest) -> RawTable:
    """Sets the roles, less what the sizes imply, so that a problem is as in CK's other files."""
    rows = table.rows
    if lacking := [name for name in GEMM.required if name not in rows]:
        raise PipelineError(f"its problems lack {', '.join(lacking)}")
    rows["kernel_name"] = rows["kernel_name"].astype("str").str.removeprefix("benchmark_")
    read_metrics(table, request)
    read_added_checks(table, request.source)
    table.key_defaults = {"op_type": "gemm_universal", "family": "ck"}
    _dtype_and_layout(rows)
    table.problem_columns = [name for name in GEMM.fields if name in rows]
    sizes = {name: cells.numbers(rows[name], table.decimal)[0] for name in "mnk"}
    for index, (operand, (outer, inner)) in enumerate(_EDGES.items()):
        if (name := f"stride_{operand}") in rows:
            stride = cells.numbers(rows.pop(name), table.decimal)[0]
            by_column = (rows["layout"].str[index] == "c").to_numpy(bool)
            packed = (stride <= 0) | (stride == np.where(by_column, sizes[outer], sizes[inner]))
            _keep_if_unusual(table, name, np.where(packed, np.nan, stride))
    if "structured_sparsity" in rows:
        is_sparse = cells.flags(rows.pop("structured_sparsity"))[0]
        _keep_if_unusual(table, "structured_sparsity", np.where(is_sparse, 1, np.nan))
    return table


def _keep_if_unusual(table: RawTable, name: str, values: np.ndarray) -> None:
    if not np.isnan(values).all():
        table.rows[name] = whole_numbers(values)
        table.problem_columns.append(name)


def _dtype_and_layout(rows: pd.DataFrame) -> None:
    given = [name for name in (*_SPELT_OUT, "dtype", "layout") if name in rows]
    codes = group_codes(rows, ["kernel_name", *given])
    found = []
    distinct = rows[["kernel_name", *given]].iloc[first_rows(codes)].astype("str").fillna("")
    for row in distinct.to_dict("records"):
        named = parse_name(row["kernel_name"]).key
        inputs = dict.fromkeys(canonical_dtype(row.get(f"dtype_{x}", "")) for x in "ab")
        words = [row.get(f"layout_{operand}", "").lower() for operand in "abc"]
        layout = "".join("r" if "row" in word else "c" if "col" in word else "" for word in words)
        in_name = named.get("layout", "")
        # A name's fourth letter is the layout of its D operands.
        layout = layout if len(layout) == 3 and not in_name.startswith(layout) else in_name
        dtype = "_".join(filter(None, inputs)) or named.get("dtype") or row.get("dtype")
        found.append((dtype, layout or row.get("layout", "")))
    for name in {*given, "dtype_acc"} & set(rows):
        del rows[name]
    for name, values in zip(("dtype", "layout"), zip(*found, strict=True), strict=True):
        rows[name] = pd.array(values, "str").take(codes)
