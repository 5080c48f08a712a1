"""hipBLASLt and rocBLAS: bench commands, profile logs, and tables such as a tuning file."""

import re
from collections.abc import Iterable, Mapping
from math import isnan

from kernel_pipeline.problems.commands import flags_of, whole
from kernel_pipeline.problems.problem_list import COUNT_NAMES, count_in
from kernel_pipeline.problems.workload import (
    Call,
    Lines,
    NotRead,
    Workload,
    as_called,
    column_major_gemm,
)
from kernel_pipeline.runtime.blas_calls import is_call_column, paddings
from kernel_pipeline.runtime.ops.dtypes import blas_dtype

COMMAND = r"(?:hipblaslt|rocblas)-bench(?:\.exe)?\s+-"
PROFILE = r"-\s+\{?\s*[\"']?(?:rocblas_)?function[\"']?\s*:|-\s+\{?(?=.*\btransA\s*:)"
_PAIR = re.compile(r"(\w+)[\"']?\s*:\s*[\"']?([^\s,{}\"']*)")
_SPELLINGS = {"transposea": "transa", "transposeb": "transb", "trans_a": "transa"}
_SPELLINGS |= {"trans_b": "transb", "sizem": "m", "sizen": "n", "sizek": "k"}
_SPELLINGS |= {"r": "precision", "f": "function", "rocblas_function": "function"}
_SPELLINGS |= {"batch": "batch_count", "soulution_index": "solution_index"}
_SPELLINGS |= dict.fromkeys(COUNT_NAMES, "call_count")
_GEMM = re.compile(
    r"(?:rocblas_([hsdcz]?))?gemm(?:_strided)?(?:_batched)?(?:_ex3?)?(?:_64)?|matmul"
)


def from_command(command: str) -> list[Call]:
    flags = flags_of(command).items()
    given = _named(
        (flag.lstrip("-"), value or "1" * is_call_column(flag)) for flag, value in flags
    )  # a bare switch is on
    defaults = {"precision": "f32_r" if command.startswith("rocblas") else "f16_r"}
    return [_call(defaults | {"transa": "N", "transb": "N"} | given)]


def from_profile(entry: str) -> list[Call]:
    if entry.count("{") > entry.count("}"):
        raise ValueError("it is cut off")
    return [_call(_named(_PAIR.findall(entry)))]


def has_table(head: str) -> bool:
    return any(map(_is_header, head.split("\n")))


def take_tables(lines: Lines, workload: Workload) -> Lines:
    """Adds each row, by the header above it, and yields the other lines.

    A tuning file has a header before every row.
    """
    header = ""
    for number, line in lines:
        if _is_header(line):
            header = line
        elif header and {"N", "T", "C"} & {*_cells(line.upper())}:
            with workload.reading(f"line {number}"):
                if len(_cells(line)) != len(_cells(header)):
                    raise ValueError("it has not as many cells as its header")
                workload.add(*_call(_row(header, line)))
        else:
            yield number, line


def _is_header(line: str) -> bool:
    """Tells a tool's own header. In a user's table, transA need not mean column-major."""
    if "trans" not in line.lower():
        return False
    names = set(_row(line, line))
    return {"transa", "transb", "k"} <= names and bool({"lda", "a_type"} & names)


def _cells(line: str) -> list[str]:
    return [cell.strip(' "') for cell in re.split(r"[,;\t]", line.strip(" "))]


def _row(header: str, line: str) -> dict[str, str]:
    names = (re.sub(r"^\[[0-9]+\]:", "", name) for name in _cells(header))
    return _named(zip(names, _cells(line), strict=False))


def _named(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    return {_SPELLINGS.get(name.lower(), name.lower()): value for name, value in pairs}


def _call(given: Mapping[str, str]) -> Call:
    function = given.get("function", "matmul")
    if not (gemm := _GEMM.fullmatch(function)):
        raise NotRead(function[:40])
    if given.get("grouped_gemm", "0").lower() not in ("0", "false"):
        raise NotRead("a grouped GEMM")
    transposes = given.get("transa", "?") + given.get("transb", "?")
    if not re.fullmatch("(?i)[NTC]{2}", transposes):
        raise ValueError("transA and transB must each be N or T")
    usual = gemm[1] or given.get("precision") or given.get("dtype", "")
    a, b = (blas_dtype(given.get(name) or usual) for name in ("a_type", "b_type"))
    m, n, k = (whole(given, name) for name in "mnk")
    problem = column_major_gemm(m, n, k, whole(given, "batch_count", 1), (a, b), transposes)
    if isnan(count := count_in(given.get("call_count", "1"))):
        raise ValueError(f"call_count must be a number from 0, not {given['call_count'][:40]!r}")
    index = given.get("solution_index", "")
    # 0 and -1 stand for the library's own choice.
    pick = given.get("kernel_name") or ("" if index in ("0", "-1") else index)
    return Call(as_called(problem, {**given, **paddings(given)}), count, pick)
