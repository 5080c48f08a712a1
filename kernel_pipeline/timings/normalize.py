"""Turns the raw tables of any format into one normalized table."""

import re
from typing import Any

import numpy as np
import pandas as pd

from kernel_pipeline.common.as_gemm import complete_tiling
from kernel_pipeline.common.devices import Catalog, Device
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.runtime.dtypes import canonical_dtype, element_bytes, output_dtype
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.ops import CONV, GEMM, Op, op_by_columns, op_for
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.timings import cells, problem_fields, speeds
from kernel_pipeline.timings.best_few import keeps_best_few
from kernel_pipeline.timings.column_roles import set_notes_aside, warn_of_lone_rows
from kernel_pipeline.timings.device_resolution import resolve_devices
from kernel_pipeline.timings.error_columns import mark_large_errors
from kernel_pipeline.timings.faults import UNREADABLE
from kernel_pipeline.timings.frames import first_rows, group_codes, is_text, whole_numbers
from kernel_pipeline.timings.kernel_fields import KernelFields, apply_pad_fixup, describe_kernels
from kernel_pipeline.timings.measurements import Normalized, stack
from kernel_pipeline.timings.raw import RawTable, ReadRequest
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.timings.validity import complains_of_outputs, verified_column

# MIOpen's key has cxTF32. rocMLIR's knob is off only at 0: at -1 the compiler decides.
_AS_TF32 = re.compile(r"(?i)(?<![a-z0-9])(?<!no_)(cx)?[tx]f32(?!=(0|false))|bf16x3(?!ForF32=0)")


def normalize(
    tables: list[RawTable],
    request: ReadRequest,
    settings: Settings,
    catalog: Catalog,
    fallback_arch: str | None,
) -> Normalized:
    """Normalizes the tables of one file into one, with its rows in the file's order."""
    result = normalize_rows(tables, request, settings, catalog, fallback_arch)
    if result.absent is None and keeps_best_few(result):
        result.absent = "slow"
    doubtful = {name for table in tables for name in table.doubtful_columns}
    warn_of_lone_rows(result, doubtful, request.warn)
    result.measured_at = request.sidecar.measurement_time or tables[0].measured_at
    return result


def normalize_rows(
    tables: list[RawTable],
    request: ReadRequest,
    settings: Settings,
    catalog: Catalog,
    fallback_arch: str | None,
) -> Normalized:
    """Does all but judge what kind of list the file is."""
    if not tables:
        raise PipelineError("it holds no measurements")
    complains = any(map(complains_of_outputs, tables))
    parts = [
        _normalize_table(table, request, settings, catalog, fallback_arch, file_complains=complains)
        for table in tables
    ]
    result = combine(parts)
    if len(tables) > 1 and all(table.lines is not None for table in tables):
        order = np.argsort(np.concatenate([table.lines for table in tables]), kind="stable")
        result.rows = result.rows.take(order).reset_index(drop=True)
    if all(table.faults.of_kind(UNREADABLE).all() for table in tables):
        first = result.rows["error"].iloc[0].removeprefix(f"{UNREADABLE}: ")
        raise PipelineError(f"no row can be read; the first: {first}")
    return result


def combine(parts: list[Normalized]) -> Normalized:
    problem = list(dict.fromkeys(name for part in parts for name in part.problem_columns))
    kernel = dict.fromkeys(name for part in parts for name in part.kernel_columns)
    return Normalized(
        stack([part.rows for part in parts]),
        problem,
        [name for name in kernel if name not in problem],
        next((part.kernel_pattern for part in reversed(parts) if part.kernel_pattern), None),
        all(part.lists_all_that_apply for part in parts),
        pad_fixup_rows=sum(part.pad_fixup_rows for part in parts),
        absent=parts[0].absent if len({part.absent for part in parts}) == 1 else None,
        as_gemm=next((part.as_gemm for part in parts if part.as_gemm), None),
        declared_parameters=parts[0].declared_parameters,
    )


def _normalize_table(
    table: RawTable,
    request: ReadRequest,
    settings: Settings,
    catalog: Catalog,
    fallback_arch: str | None,
    *,
    file_complains: bool,
) -> Normalized:
    sidecar = request.sidecar
    if not table.problem_columns:
        raise PipelineError("no column describes the problem: all are kernels, results or notes")
    op = op_by_columns(sidecar.op_type or "", table.problem_columns)
    problem_fields.type_problem_columns(table, op)
    rows = table.rows
    problem_fields.warn_of_misnamed_op(table, sidecar, request.warn)
    set_notes_aside(table, request.warn)
    device_of_row, devices = resolve_devices(table, sidecar, catalog, fallback_arch, request.warn)
    kernels = describe_kernels(table, request)
    takes_pad_fixup = table.takes_pad_fixup and settings.ingest.mem_pad_fixup
    fixed = apply_pad_fixup(kernels) if takes_pad_fixup else 0

    out = {name: _broadcast(column, kernels.of_row) for name, column in kernels.keys.items()}
    peak = _peaks(table, kernels, devices, device_of_row, sidecar)
    # An unknown op has no FLOP count, whatever its columns.
    if any(
        op_for(op_type, table.problem_columns) is GEMM
        for op_type in kernels.keys["op_type"].unique()
    ):
        keys = pd.DataFrame(out | {"device": device_of_row}).drop(columns="kernel_name")
        problem_fields.settle_batch(table, keys, peak, request)

    problem_of_row = group_codes(rows, table.problem_columns)
    firsts = first_rows(problem_of_row)
    fields = {
        name: rows[name].iloc[firsts].to_numpy(np.float64, na_value=np.nan)
        for name in op.fields
        if name in table.problem_columns
    }
    problem_fields.mark_impossible(table, op, fields, problem_of_row)
    flops, traffic = _flops_and_bytes(kernels, fields, problem_of_row)
    speeds.mark_predicted(table, request.warn)
    if table.error_columns:
        mark_large_errors(table, pd.DataFrame(out), request)
    if table.file_of_row is not None:  # rows are judged beside their own file's
        problem_of_row = pd.factorize(table.file_of_row * len(firsts) + problem_of_row)[0]
    latency, tflops = speeds.reconcile(table, flops, problem_of_row, request.warn)
    speeds.refine_by_bandwidth(table, latency, tflops, traffic)
    speeds.mark_above_peak(table, tflops, peak, settings.ingest.peak_margin)
    valid = table.faults.clean
    if (verified := verified_column(table, file_complains=file_complains)) is not None:
        rows["verified"] = verified
    with np.errstate(divide="ignore", invalid="ignore"):
        bandwidth = traffic / latency / 1e6
    bandwidth = np.where(np.isnan(traffic), rows.get("bandwidth_gb_s", np.nan), bandwidth)
    is_ck = (kernels.keys["family"] == "ck").any()
    if op is CONV and is_ck and "ndim_spatial" in kernels.parameters:
        _warn_of_ck_groups(rows, valid, request)

    profiles = pd.DataFrame([{"device": d.name, "arch": d.arch, **d.columns()} for d in devices])
    hardware = {name: _broadcast(column, device_of_row) for name, column in profiles.items()}
    out |= {name: hardware.pop(name) for name in ("device", "arch")}
    problem_columns = _add_default_fields(table, op, kernels)
    out |= {name: rows[name] for name in problem_columns}
    # As in CK's parquet, a row that is not valid has zeros, so no tool takes it for a result.
    out["latency_ms"] = np.where(valid, latency, 0.0)
    out["tflops"] = out["measured_tflops"] = np.where(valid, tflops, 0.0)
    out["bandwidth_gb_s"] = np.where(valid, bandwidth, 0.0)
    out |= {"is_valid": valid, "error": table.faults.column()}
    if not valid.all():
        out |= {f"reported_{n}": rows[n].mask(valid) for n in ("latency_ms", "tflops") if n in rows}
    if sidecar.toolchain or "toolchain" not in rows:
        toolchain = pd.Series([sidecar.toolchain], dtype="str")
        out["toolchain"] = _broadcast(toolchain, np.zeros(len(rows), int))
    else:
        toolchain = rows["toolchain"].astype("str").replace(["", "Unknown"], None)
        out["toolchain"] = toolchain.astype("category")
    kernel_columns = [n for n in kernels.parameters if n not in out and n not in hardware]
    out |= {name: _broadcast(kernels.parameters[name], kernels.of_row) for name in kernel_columns}
    out |= {name: _carried(rows[name], table) for name in rows if name not in out}
    out.setdefault("run_id", np.zeros(len(valid), np.int8))
    as_gemm = sidecar.as_gemm.formulas() if sidecar.as_gemm else table.as_gemm
    if as_gemm and valid.any():  # a list of failures need not have the parameters
        _check_as_gemm(as_gemm, {name: out[name] for name in (*problem_columns, *kernel_columns)})
    return Normalized(
        pd.DataFrame(out | hardware, copy=False),
        problem_columns,
        kernel_columns,
        sidecar.kernel_pattern or table.kernel_pattern,
        table.lists_all_that_apply and sidecar.absent in (None, "unsupported"),
        pad_fixup_rows=fixed,
        absent=sidecar.absent or table.absent,
        as_gemm=as_gemm,
        declared_parameters=list(table.kernel_columns) if sidecar.kernel_parameters else None,
    )


def _check_as_gemm(as_gemm: dict[str, str], columns: dict[str, Any]) -> None:
    texts = [name for name, column in columns.items() if is_text(column)]
    try:
        complete_tiling(as_gemm, [name for name in columns if name not in texts], texts)
    except ValueError as error:
        raise PipelineError(f"the sidecar's {error}") from None


def _broadcast(
    column: pd.Series, codes: np.ndarray
) -> pd.api.extensions.ExtensionArray | np.ndarray:
    """Repeats a small table's column for each row, in about one byte a row."""
    if column.isna().all() and not isinstance(column.dtype, pd.StringDtype):
        column = column.astype("Int64")
    elif pd.api.types.is_float_dtype(column):
        column = pd.Series(whole_numbers(column.to_numpy()))
    if pd.api.types.is_bool_dtype(column):
        return column.array.take(codes) if column.hasnans else column.to_numpy(bool)[codes]
    if is_text(column):
        return pd.Categorical(column).take(codes)
    if pd.api.types.is_integer_dtype(column) and column.notna().any():
        column = pd.to_numeric(column, downcast="integer")
    return column.array.take(codes) if column.hasnans else column.to_numpy()[codes]


def _carried(column: pd.Series, table: RawTable) -> pd.Series:
    """Types a column that has no role: numbers if all are, else text."""
    if not is_text(column) or column.name == "run_id":
        return column
    values, bad = cells.numbers(column, table.decimal)
    return column if bad.any() else pd.Series(whole_numbers(values))


def _add_default_fields(table: RawTable, op: Op, kernels: KernelFields) -> list[str]:
    """Adds the fields that older files lack, and lists the problem's columns in the op's order."""
    known = [n for n in op.fields if n in table.problem_columns or n not in kernels.parameters]
    if op is GEMM and "batch_count" not in table.problem_columns:
        known = [name for name in known if name != "batch_count"]
    for name in known:
        if name not in table.problem_columns:
            table.rows[name] = np.full(len(table.rows), op.defaults[name], np.int8)
    return list(dict.fromkeys([*known, *table.problem_columns]))


def _flops_and_bytes(
    kernels: KernelFields, fields: dict[str, np.ndarray], problem_of_row: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Counts each row's FLOPs and bytes, NaN where the op or the dtype does not give them."""
    flops, traffic = np.full((2, len(problem_of_row)), np.nan)
    parts = kernels.keys[["op_type", "variant", "dtype"]].fillna("")
    for (op_type, variant, dtype), group in parts.groupby(list(parts)):
        op = op_for(op_type, fields)
        elements = op.elements(fields, variant)
        if elements is None:
            continue
        chosen = parts.index.isin(group.index)[kernels.of_row]
        problems = problem_of_row[chosen]
        flops[chosen] = op.flops(fields)[problems]
        if size := element_bytes(dtype):
            written = element_bytes(output_dtype(dtype)) or size
            traffic[chosen] = (elements[0] * size + elements[1] * written)[problems]
    return flops, traffic


def _peaks(
    table: RawTable,
    kernels: KernelFields,
    devices: list[Device],
    device_of_row: np.ndarray,
    sidecar: Sidecar,
) -> np.ndarray:
    """Returns each row's peak TFLOPS, by its device and compute type; NaN where unknown."""
    computed = canonical_dtype(sidecar.compute_dtype) if sidecar.compute_dtype else None
    dtypes = [computed or dtype for dtype in kernels.keys["dtype"]]
    peaks = np.array([[device.peak(dtype) or np.nan for dtype in dtypes] for device in devices])
    peak = peaks[device_of_row, kernels.of_row]
    is_fp32 = [dtype == "fp32" for dtype in dtypes]
    if not any(is_fp32):
        return peak
    of_kernel = [kernels.keys["kernel_name"], *dict(kernels.parameters).values()]
    as_tf32 = cells.mention(of_kernel, _AS_TF32)[kernels.of_row]
    as_tf32 |= cells.mention([table.rows[name] for name in table.problem_columns], _AS_TF32)
    tf32 = np.array([device.peak("tf32") or np.nan for device in devices])
    return np.where(as_tf32 & np.array(is_fp32)[kernels.of_row], tf32[device_of_row], peak)


def _warn_of_ck_groups(rows: pd.DataFrame, valid: np.ndarray, request: ReadRequest) -> None:
    if "G" in rows and (count := int((rows["G"][valid] > 1).sum())):
        request.warn(
            f"{counted(count, 'row', 'has')} G > 1. Some CK revisions pass total channel counts "
            "where the kernel expects one group's, and so time more work than they count"
        )
