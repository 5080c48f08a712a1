"""Tells each listed problem's op, direction, type and layout."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from kernel_pipeline.problems.problem_list import ProblemList
from kernel_pipeline.problems.workload import Kind
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.ops import OPS
from kernel_pipeline.runtime.ops.conv import canonical_direction
from kernel_pipeline.runtime.ops.dtypes import canonical_dtype
from kernel_pipeline.runtime.spellings import KEY_SPELLINGS, match_columns
from kernel_pipeline.timings.columns import locate, locate_first

# Columns that only AITER's files have. Its GEMMs are linear layers, and so rcr.
_AITER_TYPE = "q_dtype_w"
_AITER_MARKS = (_AITER_TYPE, "bpreshuffle", "scaleAB")


def op_type_in(names: Collection[str]) -> str:
    """Names the op whose fields these columns give, under any of their usual names."""
    for op_type in ("grouped_conv", "fmha", "gemm_universal"):
        op = OPS[op_type]
        if len(names) >= len(op.required):
            with suppress(PipelineError):
                if match_columns(list(names), op.required, op, []).fields.keys() >= {*op.required}:
                    return op_type
    return ""


def is_aiter(names: Collection[str]) -> bool:
    return any(locate(mark, names) for mark in _AITER_MARKS) and all(
        locate(x, names) for x in "MNK"
    )


def kind_columns(names: Collection[str]) -> dict[str, str]:
    """Finds the column that gives each part of a kind."""
    spellings = dict(KEY_SPELLINGS)
    if is_aiter(names):
        spellings["dtype"] = (_AITER_TYPE, *spellings["dtype"])
    found = {part: locate_first(words, names) for part, words in spellings.items()}
    return {part: column for part, column in found.items() if column}


def by_kind(given: ProblemList) -> Iterator[tuple[Kind, list[int], list[str]]]:
    """Yields each kind, with its rows and the problem columns that any of them fills."""
    columns = kind_columns(given.columns)
    blank = [""] * len(given.places)
    written: dict[tuple[str, ...], list[int]] = {}
    parts = (given.columns.get(columns.get(part, ""), blank) for part in Kind._fields)
    for row, words in enumerate(zip(*parts, strict=True)):
        written.setdefault(words, []).append(row)
    usual_layout = "rcr" if is_aiter(given.columns) else ""
    for (op_type, variant, dtype, layout), rows in written.items():
        kind = Kind(
            op_type.lower(),
            canonical_direction(variant.lower()),
            canonical_dtype(dtype.lower().removesuffix("_r")),
            layout.lower() or usual_layout,
        )
        filled = [n for n, cells in given.problem_columns.items() if any(cells[r] for r in rows)]
        yield kind, rows, filled
