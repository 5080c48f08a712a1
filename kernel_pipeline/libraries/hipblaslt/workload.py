"""Calls of hipBLASLt and rocBLAS: bench commands, profile logs, tuning files and TunableOp lists.

TunableOp writes one list of untuned problems, and one of results, which also names kernels.
"""

import re
from collections.abc import Iterable, Mapping
from math import isnan

from kernel_pipeline.problems.files import Lines, LogEntryReader, LogSectionReader, WorkloadReaders
from kernel_pipeline.problems.problem_set import COUNT_NAMES, count_in
from kernel_pipeline.problems.workload import (
    LoggedCall,
    ProblemSetBuilder,
    UnsupportedCall,
    as_called,
    column_major_gemm,
    flags_of,
    integer_in,
)
from kernel_pipeline.runtime.dtypes import blas_dtype, canonical_dtype
from kernel_pipeline.runtime.names.hipblaslt import is_call_column, paddings

_COMMAND = r"(?:hipblaslt|rocblas)-bench(?:\.exe)?\s+-"
_PROFILE = r"-\s+\{?\s*[\"']?(?:rocblas_)?function[\"']?\s*:|-\s+\{?(?=.*\btransA\s*:)"
_PAIR = re.compile(r"(\w+)[\"']?\s*:\s*[\"']?([^\s,{}\"']*)")
_SPELLINGS = {"transposea": "transa", "transposeb": "transb", "trans_a": "transa"}
_SPELLINGS |= {"trans_b": "transb", "sizem": "m", "sizen": "n", "sizek": "k"}
_SPELLINGS |= {"r": "precision", "f": "function", "rocblas_function": "function"}
_SPELLINGS |= {"batch": "batch_count", "soulution_index": "solution_index"}
_SPELLINGS |= dict.fromkeys(COUNT_NAMES, "call_count")
_GEMM = re.compile(
    r"(?:rocblas_([hsdcz]?))?gemm(?:_strided)?(?:_batched)?(?:_ex3?)?(?:_64)?|matmul"
)
_TUNABLEOP_ENTRY = r"\b\w*TunableOp_\w+[\"\s]*[,;\t]"
_TUNABLEOP_NAME = re.compile(
    r"(?P<scaled>Scaled)?Gemm(?:AndBias|StridedBatched)?TunableOp_(?P<types>\w+)_[NT]{2}"
)
_TUNABLEOP_SIZES = re.compile(
    r"(?P<transa>[nt])(?P<transb>[nt])_(?P<m>[0-9]+)_(?P<n>[0-9]+)_(?P<k>[0-9]+)"
    r"(?:_B_(?P<batch>[0-9]+))?(?:_ld_(?P<lda>[0-9]+)_(?P<ldb>[0-9]+)_(?P<ldc>[0-9]+))?"
    r"(?:_rw_(?P<rowwise>[01]))?(?:_bias_(?P<bias_type>\w+)|_\w+)?"
)
# A type's name may hold an underscore, as Float8_e4m3fn does.
_TUNABLEOP_TYPE = re.compile(r"[A-Za-z0-9]+(?:_e[0-9]m[0-9][a-z]*(?:_x2)?)?")


def _from_command(command: str) -> list[LoggedCall]:
    flags = flags_of(command).items()
    # A bare switch is on.
    pairs = ((flag.lstrip("-"), value or "1" * is_call_column(flag)) for flag, value in flags)
    defaults = {"precision": "f32_r" if command.startswith("rocblas") else "f16_r"}
    return [_call(defaults | {"transa": "N", "transb": "N"} | _named(pairs))]


def _from_profile(entry: str) -> list[LoggedCall]:
    if entry.count("{") > entry.count("}"):
        raise ValueError("it is cut off")
    return [_call(_named(_PAIR.findall(entry)))]


def _has_table(head: str) -> bool:
    return any(map(_is_header, head.split("\n")))


def _take_tables(lines: Lines, builder: ProblemSetBuilder) -> Lines:
    """Adds each row, by the header above it, and yields the other lines.

    A tuning file has a header before every row.
    """
    header = ""
    for number, line in lines:
        if _is_header(line):
            header = line
        elif header and {"N", "T", "C"} & {*_cells(line.upper())}:
            with builder.reading(f"line {number}"):
                if len(_cells(line)) != len(_cells(header)):
                    raise ValueError("it has not as many cells as its header")
                builder.add(*_call(_row(header, line)))
        else:
            yield number, line


def _is_header(line: str) -> bool:
    """Whether a line is a tool's header. In a user's table, transA need not mean column-major."""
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


def _call(options: Mapping[str, str]) -> LoggedCall:
    function = options.get("function", "matmul")
    if not (gemm := _GEMM.fullmatch(function)):
        raise UnsupportedCall(function[:40])
    if options.get("grouped_gemm", "0").lower() not in ("0", "false"):
        raise UnsupportedCall("a grouped GEMM")
    transposes = options.get("transa", "?") + options.get("transb", "?")
    if not re.fullmatch("(?i)[NTC]{2}", transposes):
        raise ValueError("transA and transB must each be N or T")
    default_dtype = gemm[1] or options.get("precision") or options.get("dtype", "")
    a, b = (blas_dtype(options.get(name) or default_dtype) for name in ("a_type", "b_type"))
    m, n, k = (integer_in(options, name) for name in "mnk")
    problem = column_major_gemm(m, n, k, integer_in(options, "batch_count", 1), (a, b), transposes)
    if isnan(count := count_in(options.get("call_count", "1"))):
        raise ValueError(f"call_count must be a number from 0, not {options['call_count'][:40]!r}")
    index = options.get("solution_index", "")
    # 0 and -1 stand for the library's own choice.
    pick = options.get("kernel_name") or ("" if index in ("0", "-1") else index)
    return LoggedCall(as_called(problem, {**options, **paddings(options)}), count, pick)


def _from_tunableop(line: str) -> list[LoggedCall]:
    name, params, pick, *_ = (cell.strip(' "') for cell in re.split("[,;\t]", line + ",,"))
    if not (op := _TUNABLEOP_NAME.fullmatch(name)):
        raise UnsupportedCall(name[:60])
    if not (sizes := _TUNABLEOP_SIZES.fullmatch(params)):
        raise ValueError(f"{params[:60]!r} is not of the form tn_M_N_K_ld_…")
    is_tf32 = op["types"] == "tf32"
    types = [
        canonical_dtype(word)
        for word in _TUNABLEOP_TYPE.findall("float" if is_tf32 else op["types"])
    ]
    a, b, *_ = 2 * types
    m, n, k, batch = (int(sizes[name] or 1) for name in ("m", "n", "k", "batch"))
    problem = column_major_gemm(m, n, k, batch, (a, b), sizes["transa"] + sizes["transb"])
    bias = types[-1] if "AndBias" in name else sizes["bias_type"] or ""
    options = {"d_type": types[-1], "bias": bias, "bias_type": bias}
    options["compute_type"] = "xf32_r" if is_tf32 else ""
    if op["scaled"]:
        options["scales"] = "vector" if sizes["rowwise"] == "1" else "scalar"
    problem = as_called(problem, options | paddings(sizes.groupdict("")))
    pick = "" if pick.startswith("BLAS_PARAMS") else pick
    return [LoggedCall(problem, 1, pick, {"signature": f"{name},{params}"})]


READERS = WorkloadReaders(
    sections=(LogSectionReader(_has_table, _take_tables),),
    entries=(
        LogEntryReader(_COMMAND, _from_command),
        LogEntryReader(_PROFILE, _from_profile),
        LogEntryReader(_TUNABLEOP_ENTRY, _from_tunableop),
    ),
    ignored_lines=(r"Validator\b", "Git Version"),
)
