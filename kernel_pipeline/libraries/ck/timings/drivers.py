"""What CK's benchmark drivers write: the sweep JSON, the failures CSV and the attention CSV.

Their other CSVs are ordinary tables.
"""

import re
from array import array
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from kernel_pipeline.common.streams import read_json
from kernel_pipeline.libraries.benchmark_formats import (
    BenchmarkReader,
    header_reader,
    with_settings,
)
from kernel_pipeline.runtime.column_names import plain
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.names import parse_name
from kernel_pipeline.runtime.names.ck.tile import (
    BUDGET,
    FMHA_FEATURES,
    FMHA_PADS,
    FMHA_TILES,
    FULL_BUDGET,
)
from kernel_pipeline.runtime.ops import ATTENTION
from kernel_pipeline.timings import any_table, cells, columns
from kernel_pipeline.timings.delimited import TextBlock
from kernel_pipeline.timings.faults import FAILED, NOT_MEASURED, WRONG_RESULT
from kernel_pipeline.timings.raw import RawTable, ReadRequest, table_of
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.timings.validity import read_added_checks

# These are about the run, or about no problem at all, and not about a kernel on a problem.
_OF_THE_RUN = (
    "build-failed",
    "missing",
    "worker-exit",
    "not-measured",
    "batch-error",
    "bad-output",
)
_FAILURE_KINDS = dict.fromkeys(_OF_THE_RUN, NOT_MEASURED) | {"mismatch": WRONG_RESULT}
# When a batch runs out of time the driver lists all its kernels, also those that had finished.
_BATCH_OF_SEVERAL = r"batch of (?:[2-9]|[0-9]{2})"


class _SweepRun(msgspec.Struct, gc=False):
    # Any, so that a bad value costs its row and not the file.
    m: Any = None
    n: Any = None
    k: Any = None
    avg_time_ms: Any = None
    tflops: Any = None
    is_valid: Any = None
    error: Any = None


_NUMBERS = ("m", "n", "k", "avg_time_ms", "tflops")


class _SweepKernel(msgspec.Struct):
    kernel_config: dict[str, Any]
    benchmarks: list[_SweepRun] | None = None


class _SweepDocument(msgspec.Struct):
    results: list[_SweepKernel]
    metadata: dict[str, Any] | None = None


def _recognises_sweep(head: str, sidecar: Sidecar) -> bool:
    marks = r'"(kernel_config|problem_sizes|benchmarks)"\s*:'
    return head.lstrip().startswith(("{", "[")) and bool(re.search(marks, head))


def _read_sweep(request: ReadRequest) -> list[RawTable]:
    """Reads a sweep's JSON, or the bare list that it checkpoints as `_partial`."""
    document = read_json(request.path, _SweepDocument | list[_SweepKernel])
    sweep = _SweepDocument(document) if isinstance(document, list) else document
    metadata = sweep.metadata or {}
    runs = [run for kernel in sweep.results for run in kernel.benchmarks or ()]
    if not runs:
        return []
    for index, kernel in enumerate(sweep.results):
        if not isinstance(kernel.kernel_config.get("name"), str):
            raise PipelineError(f"results[{index}].kernel_config has no name")

    rows = _columns(runs).rename(columns={"avg_time_ms": "latency_ms"})
    counts = [len(kernel.benchmarks or ()) for kernel in sweep.results]
    owner = np.repeat(np.arange(len(counts)), counts)
    configs = [kernel.kernel_config for kernel in sweep.results]
    del runs, sweep, document
    parameters = []
    for key in dict.fromkeys(key for config in configs for key in config):
        name = "kernel_name" if key == "name" else key
        if name in rows:
            continue
        values = cells.column_of([config.get(key) for config in configs])
        rows[name] = pd.Categorical(values).take(owner)
        if name not in ("kernel_name", "dtype", "layout"):
            parameters.append(name)

    defaults = {"op_type": "gemm_universal", "family": "ck", "dtype": "fp16", "layout": "rcr"}
    defaults |= {key: str(metadata[key]) for key in ("dtype", "layout") if metadata.get(key)}
    table = RawTable(
        rows,
        problem_columns=["m", "n", "k"],
        kernel_columns=parameters,
        key_defaults=defaults,
        latency_step_ms=0.01,
        takes_pad_fixup=True,
        measured_at=_timestamp(metadata.get("timestamp")),
    )
    any_table.read_metrics(table, request)
    read_added_checks(table, request.sidecar)
    return [table]


def _columns(runs: list[_SweepRun]) -> pd.DataFrame:
    """Turns the runs into columns. Plain numbers and flags take a fast path."""
    packed: dict[str, array[Any]] = {key: array("d") for key in _NUMBERS}
    packed["is_valid"] = array("b")
    errors: list[object] = []
    # A few runs at a time, so that they stay in the processor's cache for all their keys.
    for chunk in (runs[start : start + 1000] for start in range(0, len(runs), 1000)):
        errors += map(attrgetter("error"), chunk)
        for key, values in list(packed.items()):
            try:
                values.fromlist(list(map(attrgetter(key), chunk)))
            except (TypeError, OverflowError):
                del packed[key]
    columns = {key: pd.Series(np.asarray(values)) for key, values in packed.items()}
    if "is_valid" in columns and (flags := columns.pop("is_valid")).between(0, 1).all():
        columns["is_valid"] = flags.astype(bool)
    with suppress(TypeError):
        codes, texts = pd.factorize(np.fromiter(errors, object, len(errors)))
        columns["error"] = pd.Series(pd.Categorical(texts.astype(str)).take(codes, allow_fill=True))
    for key in set(_SweepRun.__struct_fields__) - columns.keys():
        columns[key] = cells.column_of(list(map(attrgetter(key), runs)))
    return pd.DataFrame({key: columns[key] for key in _SweepRun.__struct_fields__}, copy=False)


def _timestamp(text: object) -> datetime | None:
    try:
        return datetime.fromisoformat(str(text))
    except ValueError:
        return None


def _is_failures_header(names: Collection[str]) -> bool:
    simple = set(map(plain, names))
    return {"kernel", "kind", "error", "m"} <= simple and not {"latency_ms", "tflops"} & simple


def _interpret_failures(block: TextBlock, request: ReadRequest) -> RawTable:
    fields = columns.field_names(block.cells)
    rows = block.cells.rename(columns=lambda name: fields.get(name) or plain(name))
    rows = rows.rename(columns={"kernel": "kernel_name"}).assign(latency_ms=np.nan)
    table = table_of(block, rows)
    table.problem_columns = list(fields.values())
    table.key_defaults = {"family": "ck"}
    kind = rows.pop("kind").str.lower()
    fault_kind = pd.Series(kind.map(_FAILURE_KINDS), dtype="str").fillna(FAILED)
    fault_kind = fault_kind.mask(
        (kind == "timeout") & rows["error"].str.contains(_BATCH_OF_SEVERAL), NOT_MEASURED
    )
    table.faults.adopt((fault_kind + ": " + kind + ": " + rows.pop("error")).str.removesuffix(": "))
    return table


def _is_fmha_header(names: Collection[str]) -> bool:
    return {"kernel", "family", "latency_ms", *ATTENTION.required} <= set(map(plain, names))


def _interpret_fmha(block: TextBlock, request: ReadRequest) -> RawTable:
    """Reads attention timings. Kernels compete only where their compiled features agree."""
    # CK's "family" is the pass, such as fwd or bwd_dq_dk_dv.
    rows = block.cells = block.cells.rename(columns=plain).rename(columns={"family": "variant"})
    for name, default in FMHA_FEATURES.items():
        values = rows[name].str.lower() if name in rows else rows["kernel"].str[:0]
        if isinstance(default, bool):
            rows[name] = rows[f"for_{name}"] = cells.flags(values).yes
        else:
            rows[name] = rows[f"for_{name}"] = values.mask(values == "", default)
    parameters = ("pipeline", *FMHA_TILES, *FMHA_PADS, *(f"for_{name}" for name in FMHA_FEATURES))
    present = tuple(name for name in parameters if name in rows)
    roles = {"kernel_parameters": present, "problem_columns": (*ATTENTION.required, *FMHA_FEATURES)}
    table = any_table.interpret(block, request.with_roles(roles))
    table.key_defaults = {"op_type": "fmha", "family": "ck"}
    table.lists_all_that_apply = True
    return table


def move_budget_to_names(table: RawTable, sidecar: Sidecar) -> None:
    """Moves the column of a Stream-K kernel's workgroup budget into the kernel's name.

    The column stays where a sidecar makes it a field, or no kernel is Stream-K.
    """
    rows = table.rows
    column = columns.locate(BUDGET, list(rows))
    if column is None or columns.locate(BUDGET, sidecar.problem_columns or ()):
        return
    names = rows["kernel_name"].astype("str").fillna("")
    stream_k = [name for name in names.unique() if "stream_k" in parse_name(name).parameters]
    if not stream_k:
        return
    lacks_it = names.isin([name for name in stream_k if "|" not in name])
    budgets = rows.pop(column).astype("str").where(lacks_it).fillna("").to_frame(BUDGET)
    rows["kernel_name"] = with_settings(names, budgets, {BUDGET: str(FULL_BUDGET)})
    for role in (table.problem_columns, table.doubtful_columns, table.kernel_columns):
        role[:] = [name for name in role if name != column]


SWEEP_JSON = BenchmarkReader("CK sweep JSON", _recognises_sweep, _read_sweep)
FAILURES_CSV = header_reader("CK failures CSV", _is_failures_header, _interpret_failures)
FMHA_CSV = header_reader("CK FMHA CSV", _is_fmha_header, _interpret_fmha)
