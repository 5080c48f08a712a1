"""CK's sweep JSON, and the bare list that it checkpoints as `_partial`."""

import re
from array import array
from contextlib import suppress
from datetime import datetime
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from kernel_pipeline.common.json_io import read_json
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.timings.any_table import read_metrics
from kernel_pipeline.timings.cells import column_of
from kernel_pipeline.timings.raw import RawTable, ReadRequest
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.timings.validity import read_added_checks


class _SweepRun(msgspec.Struct, gc=False):
    # Any, so that a bad value costs its row and not the file.
    m: Any = None
    n: Any = None
    k: Any = None
    avg_time_ms: Any = None
    tflops: Any = None
    is_valid: Any = None
    error: Any = None


class _SweepKernel(msgspec.Struct):
    kernel_config: dict[str, Any]
    benchmarks: list[_SweepRun] | None = None


class _SweepDocument(msgspec.Struct):
    results: list[_SweepKernel]
    metadata: dict[str, Any] | None = None


def _recognises_sweep(head: str, source: Sidecar) -> bool:
    marks = r'"(kernel_config|problem_sizes|benchmarks)"\s*:'
    return head.lstrip().startswith(("{", "[")) and bool(re.search(marks, head))


def _read_sweep(request: ReadRequest) -> list[RawTable]:
    document = read_json(request.path, _SweepDocument | list[_SweepKernel])
    sweep = _SweepDocument(document) if isinstance(document, list) else document
    metadata = sweep.metadata or {}
    runs = [run for kernel in sweep.results for run in kernel.benchmarks or ()]
    if not runs:
        return []
    for index, kernel in enumerate(sweep.results):
        if not isinstance(kernel.kernel_config.get("name"), str):
            raise PipelineError(f"results[{index}].kernel_config has no name")

    rows = pd.DataFrame({key: _field(runs, key) for key in _SweepRun.__struct_fields__}, copy=False)
    rows = rows.rename(columns={"avg_time_ms": "latency_ms"})
    counts = [len(kernel.benchmarks or ()) for kernel in sweep.results]
    owner = np.repeat(np.arange(len(counts)), counts)
    configs = [kernel.kernel_config for kernel in sweep.results]
    del runs, sweep, document
    parameters = []
    for key in dict.fromkeys(key for config in configs for key in config):
        name = "kernel_name" if key == "name" else key
        if name in rows:
            continue
        values = column_of([config.get(key) for config in configs])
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
    read_metrics(table, request)
    read_added_checks(table, request.source)
    return [table]


def _field(runs: list[_SweepRun], key: str) -> pd.Series:
    """Gives one key of all runs as a column, quickly unless text or a gap is among its numbers."""
    values = list(map(attrgetter(key), runs))
    with suppress(TypeError, ValueError, OverflowError):
        if key == "is_valid" and values.count(True) + values.count(False) == len(values):
            return pd.Series(np.frombuffer(bytes(values), bool))
        if key == "error":
            codes, texts = pd.factorize(np.fromiter(values, object, len(values)))
            return pd.Series(pd.Categorical(texts.astype(str)).take(codes, allow_fill=True))
        if key != "is_valid":
            return pd.Series(np.frombuffer(array("d", values)))
    return column_of(values)


def _timestamp(text: object) -> datetime | None:
    try:
        return datetime.fromisoformat(str(text))
    except ValueError:
        return None
