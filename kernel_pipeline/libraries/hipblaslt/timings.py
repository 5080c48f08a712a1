"""What hipblaslt-bench prints, and the tuning file that it writes: a header before each row."""

import re
from collections.abc import Collection

import pandas as pd

from kernel_pipeline.common import streams
from kernel_pipeline.libraries import benchmark_formats
from kernel_pipeline.libraries.benchmark_formats import (
    CELL_BORDER,
    USE_AS_BASELINE,
    USE_AS_PROBLEMS,
    BenchmarkFormats,
    BenchmarkReader,
    ColumnRoles,
    NoTimings,
    canonical_text,
    with_settings,
)
from kernel_pipeline.libraries.hipblaslt import tensile, tensile_log
from kernel_pipeline.libraries.scripts import is_shortlist
from kernel_pipeline.runtime.dtypes import blas_dtype, pair_type
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.names.hipblaslt import (
    CALL_FIELDS,
    is_call_column,
    paddings,
    timed_fields,
)
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.timings import cells
from kernel_pipeline.timings.delimited import (
    Header,
    check_header,
    find_header,
    split_rows,
    width_fault,
)
from kernel_pipeline.timings.faults import COMPLAINT, refuse_loose_complaints
from kernel_pipeline.timings.predicted_time_marker import has_no_figure
from kernel_pipeline.timings.raw import RawTable, ReadRequest
from kernel_pipeline.timings.sidecar import Sidecar, WrongResult

BUILD = "hipBLASLt "
"""The start of the toolchain's name. The git revision follows."""
VERSION_LINE = re.compile(r"(?i)git version: *([\w.+-]+)")
_DEVICE = re.compile(r"(?i)Device ID [0-9]+ *: *(?P<device>.*?) *(?P<gcnarchname>gfx\w+)")
_ABOUT = re.compile(r"(?i)--(solution index|solution name|kernel name): *([^\s,;\"]*)")
_POSITION = re.compile(r"^\[[0-9]+\]:")
_SPELLINGS = {"soulution_index": "solution_index", "solution index": "solution_index"}
_SPELLINGS |= {"solution name": "solution_name", "kernel name": "kernel_name", "splitk": "splitK"}
_NEEDED = ("transa", "transb", "m", "n", "k", "a_type", "us")
_CHECKS = (
    *(WrongResult(column=name, words=("failed",)) for name in ("atol", "rtol")),
    WrongResult(column="norm_error", limit="0.25"),  # more than even an 8-bit type's rounding
)
_SHAPE = ("transa", "transb", "m", "n", "k", "lda", "ldb", "ldc", "ldd")
# Some releases, or all, print no column for these. Only a call that has one runs such a solution.
_IN_NAME = {"swizzle_a": "_STA_", "swizzle_b": "_STB_", "use_e": "_(?:Aux|Grad)[A-Z]"}
_IN_NAME |= {"gradient": "_(?:Grad|BiasSrc)"}


def recognises(head: str, sidecar: Sidecar) -> bool:
    roles_are_open = benchmark_formats.leaves_roles_to_reader(sidecar, ("solution_index", "us"))
    return roles_are_open and find_header(head, _is_header) is not None


def read(request: ReadRequest) -> list[RawTable]:
    log = _BenchLog()
    *complete, last = streams.read_text(request.path).split("\n")
    # An index or a name that the file ends in may have lost its tail.
    for number, line in enumerate(complete if _ABOUT.search(last) else [*complete, last], 1):
        log.take(number, line.strip())
    refuse_loose_complaints(log.loose, "run it with --verify, which gives each row its error")
    if log.unsupported:
        runs = counted(log.unsupported, "run")
        request.warn(f"{runs} timed nothing, since the solution does not support the call")
    records, lines = log.candidates()
    if not records:
        return []
    block = benchmark_formats.block_of(records, lines, log.broken)
    if "solution_index" not in block.cells:
        raise PipelineError(
            "hipblaslt-bench names no solution here, so there is nothing to choose among: run it"
            " with --algo_method all --print_kernel_info. As a list of problems, this file serves"
            " `select --problems`"
        )
    block.cells = _lay_out(block.cells)
    problem = ("m", "n", "k", "batch_count", *CALL_FIELDS)
    table = benchmark_formats.interpret_by_roles(
        block, request, ColumnRoles("hipblaslt", "us", "us", problem, checks=_CHECKS)
    )
    # A tuning file's row names its part. One that hipblaslt-bench timed also has a bandwidth.
    if {"num_cus", "hipblaslt-gb/s"} <= set(table.rows):
        bandwidth = table.rows["hipblaslt-gb/s"]
        table.is_predicted |= has_no_figure(bandwidth) & ~has_no_figure(table.rows["num_cus"])
    table.mark_bad_cells(
        (table.rows["layout"] == "").to_numpy(bool), "transA", table.rows["transa"], "N or T"
    )
    if log.has_a_run_each and is_shortlist(table.rows, [*table.problem_columns, "dtype", "layout"]):
        table.absent = "unlikely"
    return [table]


def _names(header: Collection[str]) -> list[str]:
    names = (_POSITION.sub("", name).lower() for name in header)
    return [_SPELLINGS.get(name, name) for name in names]


def _is_header(names: Collection[str]) -> bool:
    present = set(_names(names))
    return present >= set(_NEEDED) and bool(present & {"hipblaslt-gflops", "solution_index"})


class _BenchLog:
    def __init__(self) -> None:
        self.broken: dict[int, str] = {}
        self.loose: list[int] = []
        self.unsupported = 0
        self._records: dict[int, dict[str, str]] = {}
        self._winners: set[int] = set()
        self._header: Header | None = None
        self._run: dict[str, str] = {}
        self._last: dict[str, str] = {}
        self._is_winner = self._awaits_row = False
        self._runs = 0

    @property
    def has_a_run_each(self) -> bool:
        """Whether the program was started for each row, as by `--algo_method index`."""
        return self._runs >= len(self._records) - len(self._winners)

    def take(self, number: int, line: str) -> None:
        if "transa" in line.lower() and (header := find_header(line, _is_header)):
            self._header = Header(number, header.delimiter, _names(header.names))
            check_header(self._header)
            self._last = {}
            self._awaits_row = True
        elif about := _ABOUT.search(line):
            self._last.setdefault(_SPELLINGS[about[1].lower()], about[2])
        elif version := VERSION_LINE.search(line):
            self._run["toolchain"] = BUILD + version[1]
            self._runs += 1
        elif device := _DEVICE.search(line):
            self._run |= device.groupdict()
        elif line.lower().startswith("winner:"):
            self._is_winner = True
        elif "NO solution found" in line:
            self.unsupported += 1
        elif COMPLAINT.search(line):
            self.loose.append(number)
        elif self._header and line and not line.startswith("#"):
            self._row(number, line, self._header)

    def candidates(self) -> tuple[list[dict[str, str]], list[int]]:
        """Returns the records and their lines, less each `Winner` that only repeats a candidate."""
        records: dict[int, dict[str, str]] = {}
        seen = set()
        for number, record in self._records.items():
            trial = tuple(record.get(name) for name in (*_NEEDED[:-1], "solution_index"))
            is_cut_off = "solution_index" not in record
            if number not in self._winners or not (trial in seen or is_cut_off):
                records[number] = record
            seen.add(trial)
        return list(records.values()), list(records)

    def _row(self, number: int, line: str, header: Header) -> None:
        _, values, fault = next(split_rows([line], 0, header.delimiter, len(header.names)))
        filled = sum(map(bool, values))
        starts_well = values[0].upper() in ("N", "T", "C") and self._awaits_row
        if 2 * filled < sum(map(bool, header.names)) and not starts_well:
            return  # other output
        if fault := fault or width_fault(values, header.names):
            self.broken[number] = fault
        self._last = self._run | {n: v for n, v in zip(header.names, values, strict=False) if n}
        self._records[number] = self._last
        if self._is_winner:
            self._winners.add(number)
        self._is_winner = self._awaits_row = False


def _lay_out(rows: pd.DataFrame) -> pd.DataFrame:
    """Turns the calls into the row-major GEMMs on the same memory, as workloads have them."""

    def column(name: str, otherwise: str = "") -> pd.Series:
        texts = rows[name] if name in rows else pd.Series("", rows.index, "str")
        return texts.mask(texts == "", rows[otherwise]) if otherwise else texts

    index = canonical_text(rows["solution_index"])
    names = column("solution_name")
    names = names.mask(names == "", column("kernel_name"))
    known = names.mask(names == "").groupby([index, column("toolchain")]).transform("first")
    names = known.fillna("")
    implied = {
        n: names.str.contains(mark).map(str) for n, mark in _IN_NAME.items() if n not in rows
    }
    names = (index + "|" + names).str.removesuffix("|").mask(index == "", "")
    a, b = (cells.map_text(column(name, "a_type"), blas_dtype) for name in ("a_type", "b_type"))
    dtype = pd.Series(map(pair_type, b, a), rows.index, "str")
    letters = {"N": "r", "T": "c", "C": "c"}
    first, second = (rows[name].str.upper().map(letters) for name in ("transb", "transa"))
    return rows.assign(
        kernel_name=with_settings(names, rows, {"splitK": "0", "wgm": "0"}),
        m=rows["n"],
        n=rows["m"],
        dtype=dtype,
        layout=(first + second + "r").fillna(""),
        **_call_fields(rows.assign(**implied), dtype),
    )


def _call_fields(rows: pd.DataFrame, dtype: pd.Series) -> dict[str, pd.Series]:
    """Reads each distinct call once, since it has a row for every solution."""
    calls = rows[[n for n in rows if n in _SHAPE or is_call_column(n)]].assign(dtype=dtype)
    codes, distinct = pd.MultiIndex.from_frame(calls).factorize()
    records = (dict(zip(calls, row, strict=True)) for row in distinct)
    parsed = [timed_fields(call | paddings(call), call["dtype"]) for call in records]
    fields = pd.DataFrame(parsed, columns=list(CALL_FIELDS), dtype="str").fillna("")
    return {name: fields[name].take(codes).set_axis(rows.index) for name in CALL_FIELDS}


FORMATS = BenchmarkFormats(
    readers=[
        BenchmarkReader("hipblaslt-bench output", recognises, read),
        BenchmarkReader("Tensile CSV", tensile.recognises, tensile.read),
        BenchmarkReader("Tensile log", tensile_log.recognises, tensile_log.read, tensile_log.MARK),
    ],
    without_timings=[
        NoTimings(
            r"finding fastest for \w*TunableOp_",
            "TunableOp's verbose log, which times only the candidates near the best so far",
            "Give its results file as --problems to `select`, `sweep` or `export`",
        ),
        NoTimings(
            rf"(?m)^\W*Validator{CELL_BORDER}\w"
            rf"|TunableOp_\w+{CELL_BORDER}[nt]{{2}}_\w+{CELL_BORDER}\w",
            "a results file of PyTorch's TunableOp, with only the winner of each problem",
            f"{USE_AS_BASELINE}, or as --like to `export --format tunableop`",
        ),
        NoTimings(
            r"TunableOp_\w+",
            "TunableOp's list of untuned problems, with no timings",
            USE_AS_PROBLEMS,
        ),
        NoTimings(
            r"(?i)rocblas-Gflops",
            "the output of rocblas-bench, with one timing a problem and no kernel's name",
            USE_AS_PROBLEMS,
        ),
        NoTimings(
            r"(?im)^(?=.*transA)(?=.*a_type)(?=.*sou?lution_index)[^:]*$",
            "a hipBLASLt override file, with winners and no timings",
            f"{USE_AS_BASELINE}, or as --like to `export --format hipblaslt`",
        ),
        NoTimings(
            r"(hipblaslt|rocblas)-bench(\.exe)?\s+-|(?m:^\s*-\s.*\b(function|transA)[\"']?\s*:)",
            "a log of the calls to hipBLASLt or rocBLAS, with no timings",
            USE_AS_PROBLEMS,
        ),
    ],
)
