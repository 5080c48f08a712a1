"""The failures CSV that CK's GEMM driver writes beside its results."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from kernel_pipeline.runtime.column_names import plain
from kernel_pipeline.timings import columns
from kernel_pipeline.timings.delimited import Block
from kernel_pipeline.timings.faults import FAILED, NOT_MEASURED, WRONG_RESULT
from kernel_pipeline.timings.raw import RawTable, ReadRequest, table_of

# These tell of the run, or of no problem at all, and not of a kernel on a problem.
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


def _is_failures_header(names: Collection[str]) -> bool:
    simple = set(map(plain, names))
    return {"kernel", "kind", "error", "m"} <= simple and not {"latency_ms", "tflops"} & simple


def _interpret_failures(block: Block, request: ReadRequest) -> RawTable:
    fields = columns.field_names(block.cells)
    rows = block.cells.rename(columns=lambda name: fields.get(name) or plain(name))
    rows = rows.rename(columns={"kernel": "kernel_name"}).assign(latency_ms=np.nan)
    table = table_of(block, rows)
    table.problem_columns = list(fields.values())
    table.key_defaults = {"family": "ck"}
    kind = rows.pop("kind").str.lower()
    ours = pd.Series(kind.map(_FAILURE_KINDS), dtype="str").fillna(FAILED)
    ours = ours.mask(
        (kind == "timeout") & rows["error"].str.contains(_BATCH_OF_SEVERAL), NOT_MEASURED
    )
    table.faults.adopt((ours + ": " + kind + ": " + rows.pop("error")).str.removesuffix(": "))
    return table
