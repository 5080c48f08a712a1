"""`NAME.autotune.json`, which Triton's `cache_results` writes: every timing on one problem."""

import re
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from kernel_pipeline.common.streams import read_json
from kernel_pipeline.libraries.benchmark_formats import (
    BenchmarkFormats,
    BenchmarkReader,
    NoTimings,
)
from kernel_pipeline.libraries.triton.files import SUFFIX
from kernel_pipeline.runtime.autotune import triton_config
from kernel_pipeline.runtime.code_hash import AUTOTUNE_FAMILY
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.names.builtin import custom_name
from kernel_pipeline.runtime.values import value_text
from kernel_pipeline.timings import columns
from kernel_pipeline.timings.faults import FAILED
from kernel_pipeline.timings.raw import RawTable, ReadRequest
from kernel_pipeline.timings.sidecar import FOLDER_SIDECAR, Sidecar

_FUNCTION = re.compile(r"(?i)(\w+)\.autotune\b")
_DTYPE = re.compile(r"(torch\.)?(bool|(b?float|u?int|complex|fp|bf)[0-9]\w*)")


class _AutotuneEntry(msgspec.Struct):
    key: list[Any]
    """The values of the `key` arguments, and then each tensor's dtype."""
    configs_timings: list[tuple[dict[str, Any], list[float | None] | float | None]]


def recognises(head: str, sidecar: Sidecar) -> bool:
    return head.lstrip().startswith("{") and '"configs_timings"' in head


def read(request: ReadRequest) -> list[RawTable]:
    entry = read_json(request.path, _AutotuneEntry)
    if not entry.configs_timings:
        return []
    if not all(isinstance(config.get("kwargs"), dict) for config, _ in entry.configs_timings):
        raise PipelineError("a configuration in configs_timings has no kwargs")
    function = _FUNCTION.search(request.name)
    if request.sidecar.op_type:
        op_type = request.sidecar.op_type
    elif function:
        op_type = function[1].lower()
    else:
        raise PipelineError(f"only its name, NAME{SUFFIX}, says which kernel it is of: set op_type")
    key, dtypes = _split_key(entry.key, request)
    problem = triton_config.problem_of(key, dtypes)
    renamed = columns.field_names(problem)
    fields = {renamed.get(name, name): value_text(value) for name, value in problem.items()}
    medians = [t[0] if isinstance(t, list) and t else t or None for _, t in entry.configs_timings]
    names = [
        custom_name(op_type, triton_config.parameters_of(config))
        for config, _ in entry.configs_timings
    ]
    rows = pd.DataFrame({"kernel_name": names, **fields}, dtype="str")
    rows["latency_ms"] = np.array(medians, float)
    table = RawTable(
        rows, problem_columns=list(fields), unit="configuration", has_final_fields=True
    )
    table.lines = np.arange(len(rows)) + 1
    table.key_defaults = {
        "family": AUTOTUNE_FAMILY,
        "dtype": triton_config.main_dtype(dtypes) or "",
    }
    table.faults.mark(np.isinf(rows["latency_ms"].to_numpy()), FAILED, triton_config.NOT_LAUNCHED)
    return [table]


def _split_key(values: list[Any], request: ReadRequest) -> tuple[dict[str, Any], list[str]]:
    count = len(values)
    while count and isinstance(values[count - 1], str) and _DTYPE.fullmatch(values[count - 1]):
        count -= 1
    names = request.sidecar.problem_columns
    if not names:
        names = tuple(map(triton_config.unnamed_key, range(count)))
        request.warn(
            "Triton stores no names for its key, so they are key_0, key_1 and so on. To name them,"
            f" list the problem_columns in a {FOLDER_SIDECAR} in the cache's folder"
        )
    elif not count <= len(names) <= len(values):
        raise PipelineError(
            f"the sidecar lists {len(names)} problem_columns, but the key is {values[:count]}"
        )
    return dict(zip(names, values, strict=False)), triton_config.dtypes_of(values[len(names) :])


FORMATS = BenchmarkFormats(
    readers=[BenchmarkReader("Triton autotune cache", recognises, read)],
    without_timings=[
        NoTimings(
            r"Triton autotuning for function \S|Autotuning kernel \w+ with config ",
            "Triton's printed log (TRITON_PRINT_AUTOTUNING), with only winners and no timings",
            "To keep every timing, set cache_results=True in `triton.autotune` and give Triton's"
            " cache folder to `run`, start the program with `kernel-pipeline exec`, or use the"
            " decorator `kernel_pipeline.autotune`",
            has_problems=False,
        )
    ],
)
