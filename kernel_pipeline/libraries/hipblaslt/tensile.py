"""Tensile's benchmark CSV: a row for each problem and a column for each kernel, in GFLOPS."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from kernel_pipeline.common import streams
from kernel_pipeline.libraries import benchmark_formats
from kernel_pipeline.libraries.benchmark_formats import ColumnRoles
from kernel_pipeline.runtime.dtypes import pair_type
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.names.hipblaslt import PROBLEM_TYPE
from kernel_pipeline.timings import any_table
from kernel_pipeline.timings.delimited import (
    SUMMARY_WORDS,
    Header,
    TextBlock,
    find_header,
    split_rows,
    width_fault,
)
from kernel_pipeline.timings.faults import NOT_MEASURED, WRONG_RESULT
from kernel_pipeline.timings.raw import RawTable, ReadRequest
from kernel_pipeline.timings.sidecar import Sidecar

_SIZES = {"sizei": "m", "sizej": "n", "sizek": "batch_count", "sizel": "k"}
_UNBATCHED = {"sizei": "m", "sizej": "n", "sizek": "k"}
_CARRIED = ("lda", "ldb", "ldc", "ldd")
# The inputs' type opens the name's type code, as H does in HHS.
_TYPES = {"4xi8": "int8", "I8": "int8", "F8B8": "fp8_bf8", "B8F8": "bf8_fp8", "F8": "fp8"}
_TYPES |= {"B8": "bf8", "H": "fp16", "B": "bf16", "S": "fp32", "D": "fp64", "C": "f32_c"}
_TYPES |= {"Z": "f64_c", "F4": "fp4", "F6": "fp6", "B6": "bf6", "I": "int32"}
_TYPE = re.compile(f"({'|'.join(sorted(_TYPES, key=len, reverse=True))})N?")
# These words of a problem type change the work, or how the operands are stored.
_OPTION = re.compile(r"ST[AB]|SP[AB]\w*|SABV?|SCD|AmaxD|GB|(Grad|Aux|BiasSrc|MX[AB])\w+")
NAME_FIELDS = ("out_dtype", "options")
"""The fields of a problem that only its kernels' names hold."""
_KERNEL = re.compile(rf"(Custom_)?{PROBLEM_TYPE.pattern}")


def recognises(head: str, sidecar: Sidecar) -> bool:
    # With thousands of kernels, the header is longer than the head.
    return (
        benchmark_formats.leaves_roles_to_reader(sidecar)
        and find_header(head + "\n", _is_header) is not None
    )


def read(request: ReadRequest) -> list[RawTable]:
    lines = streams.read_text(request.path).split("\n")
    starts = (i for i, line in enumerate(lines) if "sizei" in line.lower())
    headers = [(i, header) for i in starts if (header := find_header(lines[i], _is_header))]
    ends = [index for index, _ in headers[1:]] + [len(lines)]
    tables = []
    for (index, header), end in zip(headers, ends, strict=True):
        if any(name.lower() == "gflopspercu" for name in header.names):
            raise PipelineError(
                "its speeds are for one CU: run Tensile with PerformanceMetric: DeviceEfficiency"
            )
        if block := _lengthen(header, lines[:end], index + 1):
            is_open = end == len(lines) and block.lines[-1] == end
            tables.append(_interpret(block, request, is_open=is_open))
    return tables


def _is_header(names: Collection[str]) -> bool:
    return _UNBATCHED.keys() <= {name.lower() for name in names} and any(map(_KERNEL.match, names))


def _lengthen(header: Header, lines: list[str], start: int) -> TextBlock | None:
    """Returns one row for each cell of a kernel's column."""
    names = header.names
    wide, numbers, broken = [], [], {}
    for index, cells, fault in split_rows(lines, start, header.delimiter, len(names)):
        if sum(map(bool, cells)) > 1 and not re.fullmatch(SUMMARY_WORDS, cells[0]):
            if fault := fault or width_fault(cells, names):
                broken[index + 1] = fault
            wide.append((cells + [""] * len(names))[: len(names)])
            numbers.append(index + 1)
    if not wide:
        return None
    grid = np.array(wide, object)
    places = {name.lower(): place for place, name in enumerate(names)}
    if "sizem" in places and "sizel" in places:
        raise PipelineError("its problems have more than four sizes, and so are no GEMMs")
    kernels = [place for place, name in enumerate(names) if _KERNEL.match(name)]
    wanted = (_SIZES if "sizel" in places else _UNBATCHED) | {n: n for n in _CARRIED if n in places}
    named = np.tile(np.array(names, object)[kernels], (len(wide), 1))
    speeds = grid[:, kernels]
    is_row = np.ones(speeds.shape, bool)
    if {"winnername", "winnergflops"} <= places.keys():  # the winner's own column may be gone
        winners = grid[:, places["winnername"]]
        is_lone = [bool(_KERNEL.match(name)) and name not in names for name in winners]
        named = np.column_stack([winners, named])
        speeds = np.column_stack([grid[:, places["winnergflops"]], speeds])
        is_row = np.column_stack([is_lone, is_row])
    row_of = np.nonzero(is_row)[0]
    rows = {field: grid[row_of, places[name]] for name, field in wanted.items()}
    rows |= {"kernel_name": named[is_row], "gflops": speeds[is_row]}
    long = pd.DataFrame(rows, dtype="str")
    keys = {name: problem_type(name) for name in long["kernel_name"].unique()}
    long = long.join(pd.DataFrame.from_dict(keys, "index", "str").fillna(""), on="kernel_name")
    return TextBlock(long, np.array(numbers)[row_of], broken)


def _interpret(block: TextBlock, request: ReadRequest, *, is_open: bool) -> RawTable:
    speeds = block.cells["gflops"]
    reasons = {"-1": f"{WRONG_RESULT}: validation did not pass", "": f"{NOT_MEASURED}: no figure"}
    block.cells["error"] = speeds.str.replace(r"[.,]0*$", "", regex=True).map(reasons).astype("str")
    roles = ColumnRoles("tensile", "gflops", "gflops", (*_SIZES.values(), *NAME_FIELDS))
    table = benchmark_formats.interpret_by_roles(block, request, roles)
    if is_open:
        any_table.mark_cut_off(table, speeds)
    return table


def problem_type(name: str) -> dict[str, str]:
    """Reads what a kernel computes. Every tensor's first index is its contiguous one."""
    problem = PROBLEM_TYPE.search(name)
    assert problem
    a = "c" if problem["a"].startswith("i") else "r"
    b = "r" if problem["b"].startswith("j") else "c"
    words = name[problem.end() :].partition("_MT")[0].split("_")
    types = _types(problem["types"])
    dtype = types[0] if types else ""
    if len(types) < 3 and len(computed := _types("".join(words[1:2]))) == 3:
        # In F8H_HHS, A and B are stored in other types than they are multiplied in.
        dtype, types = pair_type(dtype, types[-1] if types else ""), computed
    out = types[1] if len(types) == 3 and types[1] != dtype else ""
    fields = {"out_dtype": out, "options": "+".join(filter(_OPTION.fullmatch, words)).lower()}
    key = {"dtype": "tf32" if dtype == "fp32" and "MX" in words else dtype, "layout": f"{a}{b}c"}
    return key | {field: value for field, value in fields.items() if value}


def _types(code: str) -> list[str]:
    """Splits a code such as F8HS into the types of the inputs, the output and the sums."""
    types = [_TYPES[letters] for letters in _TYPE.findall(code)] if _TYPE.match(code) else []
    # In the older HBH, the later letters stand for beta and for precise sums.
    return types[:1] if _TYPE.sub("", code) or code.endswith("BH") else types
