"""A problem's kind: its op, direction, data type and layout."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from kernel_pipeline.problems.problem_set import Cell, ProblemSet
from kernel_pipeline.runtime.dtypes import canonical_dtype
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.names.hipblaslt import CALL_FIELDS
from kernel_pipeline.runtime.ops import OPS, canonical_direction
from kernel_pipeline.runtime.spellings import KEY_SPELLINGS, match_columns
from kernel_pipeline.timings.columns import locate, locate_first

BATCHED = "batched_gemm"
PLAIN_GEMMS = ("gemm", "gemm_universal")
CALL_COLUMNS = {name: name for name in CALL_FIELDS} | {"bias": "bias_vector"}
"""The column of each field of a BLAS call. A user's `bias` would ask any model for a fused one."""
# Columns that only AITER's files have. Its GEMMs are linear layers, and so rcr.
_AITER_DTYPE = "q_dtype_w"
_AITER_COLUMNS = (_AITER_DTYPE, "bpreshuffle", "scaleAB")


class Kind(NamedTuple):
    """The parts of a model key that a problem decides. An unknown part is empty."""

    op_type: str = ""
    variant: str = ""
    dtype: str = ""
    layout: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, self)) or "other"


class KindGroup(NamedTuple):
    kind: Kind
    rows: list[int]
    filled_columns: list[str]
    """The problem columns in which any of the rows has a value."""


def op_type_in(names: Collection[str]) -> str:
    """Returns the op whose required fields are among the column names, or ""."""
    for op_type in ("grouped_conv", "fmha", "gemm_universal"):
        op = OPS[op_type]
        if len(names) >= len(op.required):
            with suppress(PipelineError):
                if match_columns(list(names), op.required, op, []).fields.keys() >= {*op.required}:
                    return op_type
    return ""


def is_aiter(names: Collection[str]) -> bool:
    has_aiter_column = any(locate(name, names) for name in _AITER_COLUMNS)
    # In a workload that has MoE layers too, q_dtype_w is a field of theirs.
    has_layers = locate("model_dim", names)
    return has_aiter_column and not has_layers and all(locate(size, names) for size in "MNK")


def kind_columns(names: Collection[str]) -> dict[str, str]:
    """Finds the column that holds each part of a kind."""
    spellings = dict(KEY_SPELLINGS)
    if is_aiter(names):
        spellings["dtype"] = (_AITER_DTYPE, *spellings["dtype"])
    columns = {part: locate_first(words, names) for part, words in spellings.items()}
    return {part: column for part, column in columns.items() if column}


def by_kind(problems: ProblemSet) -> Iterator[KindGroup]:
    columns = kind_columns(problems.columns)
    blank: list[Cell] = [""] * len(problems)
    rows_by_cells: dict[tuple[Cell, ...], list[int]] = {}
    parts = (problems.columns.get(columns.get(part, ""), blank) for part in Kind._fields)
    for row, kind_cells in enumerate(zip(*parts, strict=True)):
        rows_by_cells.setdefault(kind_cells, []).append(row)
    default_layout = "rcr" if is_aiter(problems.columns) else ""
    for kind_cells, rows in rows_by_cells.items():
        op_type, variant, dtype, layout = (str(cell).lower() for cell in kind_cells)
        kind = Kind(
            op_type,
            canonical_direction(variant),
            canonical_dtype(dtype.removesuffix("_r")),
            layout or default_layout,
        )
        filled_columns = [
            name
            for name, cells in problems.problem_columns.items()
            if any(cells[row] != "" for row in rows)
        ]
        yield KindGroup(kind, rows, filled_columns)
