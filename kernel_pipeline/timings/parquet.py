"""Reads parquet files and DataFrames: normalized ones, those of CK's converters, or any table."""

import json
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from kernel_pipeline.common import limits, streams
from kernel_pipeline.runtime.column_names import is_not_problem
from kernel_pipeline.runtime.errors import PipelineError, Unreadable, some_of
from kernel_pipeline.runtime.names import parse_name, without_guesses
from kernel_pipeline.runtime.names.ck.tile import CK_ALIASES
from kernel_pipeline.runtime.ops import OPS, op_by_columns, op_type_of
from kernel_pipeline.timings import cells, columns
from kernel_pipeline.timings.any_table import interpret, is_header
from kernel_pipeline.timings.delimited import TextBlock
from kernel_pipeline.timings.frames import group_codes
from kernel_pipeline.timings.measurements import METADATA_KEY, narrow_column, read_columns
from kernel_pipeline.timings.raw import RawTable, ReadRequest
from kernel_pipeline.timings.sidecar import Sidecar

_CK_PARAMETERS = (*CK_ALIASES, "ndim_spatial", "has_dsb", "has_si")


def recognises(head: str, sidecar: Sidecar) -> bool:
    return head.startswith("PAR1")


def read(request: ReadRequest) -> list[RawTable]:
    return _tables(*_load(request.path), request)


def read_frame(frame: pd.DataFrame, roles: dict[str, Any], request: ReadRequest) -> list[RawTable]:
    """Reads a DataFrame as its parquet would be read. `roles` is that parquet's metadata."""
    table = pa.Table.from_pandas(frame, preserve_index=False)
    _check_size(table.num_rows, table.num_columns)
    rows = pd.DataFrame({name: narrow_column(table[name]) for name in _wanted(table.schema)})
    return _tables(rows, roles, request)


def _tables(rows: pd.DataFrame, roles: dict[str, Any], request: ReadRequest) -> list[RawTable]:
    if not is_header(list(rows), request.sidecar):
        raise PipelineError(
            f"it has the columns {some_of(rows.columns, 30)}, but a table needs kernel_name or"
            " kernel_parameters, and latency_ms or tflops"
        )
    if {"tflops", "measured_tflops"} <= set(rows):
        rows["measured_tflops"] = rows["measured_tflops"].astype(float).fillna(rows.pop("tflops"))
    if not roles:
        _repair_ck_columns(rows)
    codes = group_codes(rows, [name for name in ("op_type", "family") if name in rows])
    parts = (np.flatnonzero(codes == code) for code in np.unique(codes))
    return [_interpret(rows, chosen, roles, request) for chosen in parts]


def _load(path: Path) -> tuple[pd.DataFrame, dict[str, Any]]:
    with path.open("rb") as file:
        is_plain = file.read(4) == b"PAR1"
    stored = path if is_plain else pa.py_buffer(streams.read_whole(path, as_text=False))
    try:
        metadata = pq.read_metadata(stored)
        _check_size(metadata.num_rows, metadata.num_columns)
        names = _wanted(metadata.schema.to_arrow_schema())
        roles = json.loads((metadata.metadata or {}).get(METADATA_KEY, "{}"))
        return read_columns(stored, names), roles
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        if isinstance(error, OSError) and error.errno:  # Arrow gives bad content no number
            raise Unreadable(f"cannot be read: {error.strerror}") from None
        raise PipelineError(f"damaged or cut-off parquet: {str(error)[:200]}") from None


def _check_size(rows: int, width: int) -> None:
    if rows > limits.MAX_ROWS or width > limits.MAX_COLUMNS:
        raise PipelineError(f"more than {limits.MAX_ROWS:,} rows or {limits.MAX_COLUMNS:,} columns")


def _wanted(schema: pa.Schema) -> list[str]:
    # Profiles are joined afresh. CK's are of an assumed part, and say nothing of the real one.
    return [
        field.name
        for field in schema
        if not field.name.startswith(("hw_", "__")) and not _is_nested(field.type)
    ]


def _is_nested(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return _is_nested(kind.value_type)
    return pa.types.is_nested(kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind)


def _repair_ck_columns(rows: pd.DataFrame) -> None:
    """Clears what CK's converter guessed for a name that it missed, such as the op "grouped"."""
    if not {"op_type", "kernel_name"} <= set(rows):
        return
    codes, names = cells.distinct_text(rows["kernel_name"])
    known = np.array([not parse_name(name).guessed for name in names])[codes]
    guessed = ~rows["op_type"].isin(list(OPS)) | (rows["op_type"] == "gemm")
    for name in (name for name in ("op_type", "variant", "dtype", "layout") if name in rows):
        rows[name] = rows[name].mask(rows[name] == "unknown")
    rows["op_type"] = rows["op_type"].mask(known & guessed)
    if known.all():
        for name in set(_CK_PARAMETERS) & set(rows):
            del rows[name]


def _interpret(
    all_rows: pd.DataFrame, chosen: np.ndarray, roles: dict[str, Any], request: ReadRequest
) -> RawTable:
    rows = (
        all_rows if len(chosen) == len(all_rows) else all_rows.take(chosen).reset_index(drop=True)
    )
    if roles and rows["measured_tflops"].gt(0).any() and not rows["latency_ms"].gt(0).any():
        rows = rows.drop(columns="latency_ms")  # an op with no FLOP count, timed in TFLOPS alone
    is_predicted = request.exported_rows(rows)  # before its empty columns are dropped
    needed = ("latency_ms", "tflops", "kernel_name", "verified")
    known = columns.known_names(list(rows))
    rows = rows[[name for name in rows if rows[name].notna().any() or known.get(name) in needed]]
    stored = {
        "problem_columns": roles.get("problem_columns", ()),
        "kernel_parameters": roles["kernel_columns"] if roles else _parameters(rows),
    }
    declared = {
        key: getattr(request.sidecar, key) or tuple(name for name in names if name in rows)
        for key, names in stored.items()
    }
    table = interpret(TextBlock(rows, chosen + 1), request.with_roles(declared))
    table.unit = "row"
    if not request.sidecar.time_columns:
        table.is_predicted |= is_predicted
    if roles:
        table.kernel_pattern = roles["kernel_pattern"]
        # Normalized parquet has the key and the parameters, so nothing need be guessed.
        table.parse_name = lambda name: without_guesses(parse_name(name))
        table.has_final_fields = True
        table.lists_all_that_apply = roles["lists_all_that_apply"]
        table.absent = roles.get("absent")
        table.as_gemm = roles.get("as_gemm")
        if roles["measured_at"]:
            table.measured_at = datetime.fromisoformat(roles["measured_at"])
    return table


def _parameters(rows: pd.DataFrame) -> list[str]:
    """Finds the columns of a converter's output that follow from the kernel's name."""
    if not {"kernel_name", "op_type"} <= set(rows):
        return []
    fields = op_by_columns(op_type_of(list(rows)) or "", list(rows)).fields
    settled = {*columns.known_names(list(rows)), *fields}
    kernels = rows["kernel_name"].nunique()
    parameters = []
    for name in (name for name in rows if name not in settled and not is_not_problem(name)):
        is_known = name in _CK_PARAMETERS or columns.looks_like_kernel_parameter(name)
        follows_name = group_codes(rows, ["kernel_name", name]).max() < kernels
        if follows_name and (is_known or rows[name].nunique() > 1):
            parameters.append(name)
    return parameters
