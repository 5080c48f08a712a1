"""What Tensile and TensileLite print: a CSV row for each trial, among the output of the build."""

import csv
import re
from array import array
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from kernel_pipeline.common import streams
from kernel_pipeline.libraries import benchmark_formats
from kernel_pipeline.libraries.benchmark_formats import CELL_BORDER, ColumnRoles
from kernel_pipeline.libraries.hipblaslt import tensile
from kernel_pipeline.runtime.column_names import letters
from kernel_pipeline.runtime.dtypes import canonical_dtype
from kernel_pipeline.runtime.names.hipblaslt import PROBLEM_TYPE
from kernel_pipeline.timings.delimited import Header, TextBlock, check_header, find_header
from kernel_pipeline.timings.faults import (
    FAILED,
    NOT_MEASURED,
    WRONG_RESULT,
    refuse_loose_complaints,
)
from kernel_pipeline.timings.raw import RawTable, ReadRequest
from kernel_pipeline.timings.sidecar import Sidecar

MARK = b"problem-sizes"
_NEEDED = ("operation", "problemsizes", "solution", "validation", "timeus")
_OF_PROBLEM = ("operation", "problemsizes", "biastype", "factordim", "activationtype", "numcus")
_FIELDS = ("m", "n", "k", "batch_count", "bias_type", "factor_dim", "activation")
_HEADER = re.compile(r"(?i)problem.?sizes")
_ROW = re.compile(rf"Contraction_\w+{CELL_BORDER}")
_FIRST_CELLS = re.compile(rf"[0-9]/[0-9]+{CELL_BORDER}Contraction_")
_SKIPPED = re.compile(
    rf"([0-9]+/[0-9]+){CELL_BORDER}[0-9/]+{CELL_BORDER}Solution Skipped[^:]*: *(\w+)"
)
_COMPLAINT = re.compile(rf"{CELL_BORDER}FAILED{CELL_BORDER}")
_ARCH = re.compile(r"Detected .*GPU.* ISA: *(gfx[0-9a-f]+)")
_GEMM = re.compile(r"Contraction_(l_A(il|li)kC?_B(lj|jl)kC?_Cijk|k_A(ik|ki)C?_B(kj|jk)C?_Cij)_D\w+")
_SIZES = re.compile(r"\( *([0-9]+), *([0-9]+),(?: *([0-9]+),)? *([0-9]+) *\)")
_NO_TIME = ("", "nan", "-nan", "inf")
_UNTIMED = f"{NOT_MEASURED}: Tensile skipped it"
_ERRORS = {
    "PASSED": "",
    "NO_CHECK": "",
    "": "",
    "FAILED": f"{WRONG_RESULT}: validation failed",
    "INVALID": f"{FAILED}: it raised an error",
    "DID_NOT_SATISFY_ASSERTS": f"{FAILED}: it does not support the problem",
    "WRONG_HARDWARE": f"{FAILED}: it does not support the device",
}


class _Trial(NamedTuple):
    """What a row says, besides its problem and its time. Many rows share one."""

    kernel_name: str
    error: str = ""
    verified: str = ""


def recognises(head: str, sidecar: Sidecar) -> bool:
    if not benchmark_formats.leaves_roles_to_reader(sidecar, ("solution", "time-us")):
        return False
    # Rows that have lost their header are taken too, so that the refusal can say so.
    lines = (line for line in head.split("\n") if _HEADER.search(line))
    return any(find_header(line, _is_header) for line in lines) or bool(_FIRST_CELLS.search(head))


def read(request: ReadRequest) -> list[RawTable]:
    log = _Log()
    for number, line in streams.numbered_lines(request.path):
        log.take(number, line)
    log.end_step()
    refuse_loose_complaints(log.loose, "take those lines' kernels out, or log each run on its own")
    benchmark_formats.report_left_out(request, "row", log.left_out, is_all=not log.times)
    if not log.times:
        return []
    roles = ColumnRoles("tensile", "us", "us", (*_FIELDS, *tensile.NAME_FIELDS))
    return [benchmark_formats.interpret_by_roles(log.block(), request, roles)]


def _is_header(names: Collection[str]) -> bool:
    return set(map(letters, names)) >= set(_NEEDED)


class _Log:
    """Holds each distinct problem and trial once, since names make up most of a log's bytes."""

    def __init__(self) -> None:
        self.left_out: dict[str, list[int]] = defaultdict(list)
        self.loose: list[int] = []
        self.times: list[str] = []
        self._rows = array("q")  # three numbers a row: its line, its problem and its trial
        self._problems: list[dict[str, str]] = []
        self._trials: dict[_Trial, int] = {}
        self._archs: set[str] = set()
        self._header: Header | None = None
        # Each benchmark step prints a header, and numbers its problems anew.
        self._codes: dict[tuple[str, ...], int | None] = {}
        self._by_progress: dict[str, int] = {}
        self._skipped: list[tuple[int, str, int]] = []

    def take(self, number: int, line: str) -> None:
        if "Contraction_" in line and _ROW.search(line) and self._takes_row(number, line):
            return
        if "Solution Skipped" in line and (skipped := _SKIPPED.search(line)):
            if line.endswith("\n") and PROBLEM_TYPE.search(skipped[2]):
                self._skipped.append((number, skipped[1], self._code(_Trial(skipped[2], _UNTIMED))))
        elif "FAILED" in line and _COMPLAINT.search(line):
            self.loose.append(number)
        elif "Contraction_" in line and _FIRST_CELLS.search(line):
            self.left_out["cut off or mixed with other output"].append(number)
        elif "Tensile v" in line:  # another run, maybe on another machine
            self._archs = set()
        elif "ISA" in line and (arch := _ARCH.search(line)):
            self._archs.add(arch[1])
        elif "sizes" in line.lower() and (header := find_header(line.strip(), _is_header)):
            self.end_step()
            self._header = Header(number, header.delimiter, [*map(letters, header.names)])
            check_header(self._header)

    def end_step(self) -> None:
        """Adds the skipped solutions, whose lines give only their problem's number."""
        for number, progress, trial in self._skipped:
            if progress in self._by_progress:
                self._add(number, self._by_progress[progress], trial, "")
        self._codes, self._by_progress, self._skipped = {}, {}, []

    def block(self) -> TextBlock:
        rows = np.frombuffer(self._rows, np.int64).reshape(-1, 3)
        order = np.argsort(rows[:, 0])
        lines, problem, trial = rows[order].T
        problems = pd.DataFrame(self._problems, dtype="str")
        trials = pd.DataFrame(list(self._trials), dtype="str")
        types = pd.DataFrame(map(tensile.problem_type, trials["kernel_name"]), dtype="str")
        trials = trials.join(types.fillna("")).astype({"kernel_name": "category"})
        parts = [
            part.loc[:, (part != "").any()].take(codes).reset_index(drop=True)
            for part, codes in ((problems, problem), (trials, trial))
        ]
        times = pd.array(self.times, dtype="str").take(order)
        return TextBlock(pd.concat(parts, axis=1).assign(us=times), lines)

    def _takes_row(self, number: int, line: str) -> bool:
        """Takes a row, or counts it as left out. Returns False if its cells are out of place."""
        if not self._header:
            columns = "operation, problem-sizes, solution, validation and time-us"
            self.left_out[f"with no header above that names {columns}"].append(number)
            return True
        row = _cells(line, self._header)
        name, verdict = row.get("solution", ""), row.get("validation", "?").upper()
        if verdict not in _ERRORS or not name.isidentifier():
            return False
        if "timeus" not in row and verdict != "FAILED":
            return False
        cells = tuple([row.get(column, "") for column in _OF_PROBLEM])
        if cells not in self._codes:
            self._codes[cells] = self._new_problem(*cells)
        if (problem := self._codes[cells]) is None:
            self.left_out["of a grouped GEMM, or of another op than a GEMM"].append(number)
        elif not PROBLEM_TYPE.search(name):
            self.left_out["whose kernel's name gives no type and layout"].append(number)
        else:
            time = row.get("timeus", "")
            time = "" if time.lower() in _NO_TIME else time
            error = _ERRORS[verdict] or ("" if time else _UNTIMED)
            verified = {"PASSED": "True", "FAILED": "False"}.get(verdict, "")
            self._add(number, problem, self._code(_Trial(name, error, verified)), time)
            self._by_progress[row.get("problemprogress", "")] = problem
        return True

    def _new_problem(self, *cells: str) -> int | None:
        operation, sizes, bias, factor_dim, activation, cus = cells
        if not _GEMM.fullmatch(operation) or not (match := _SIZES.fullmatch(sizes)):
            return None
        m, n, batch, k = match.groups("1")
        # The log lists every card of the host, and does not say which one ran.
        arch = min(self._archs) if len(self._archs) == 1 else ""
        fields = {"m": m, "n": n, "k": k, "batch_count": batch, "arch": arch, "num_cus": cus}
        options = {"bias_type": canonical_dtype(bias), "activation": activation.lower()}
        options["factor_dim"] = factor_dim.removesuffix(".0")
        fields |= {name: "" if word in ("none", "0") else word for name, word in options.items()}
        self._problems.append(fields)
        return len(self._problems) - 1

    def _code(self, trial: _Trial) -> int:
        return self._trials.setdefault(trial, len(self._trials))

    def _add(self, number: int, problem: int, trial: int, time: str) -> None:
        self._rows.extend((number, problem, trial))
        self.times.append(time)


def _cells(line: str, header: Header) -> dict[str, str]:
    """Names a row's cells. The last one of a short row may have lost its tail, and is left off."""
    try:
        cells = next(csv.reader([line], delimiter=header.delimiter, skipinitialspace=True))
    except csv.Error:
        return {}
    if any(cells[len(header.names) :]):
        return {}
    if any(header.names[len(cells) :]):
        cells.pop()
    return dict(zip(header.names, map(str.strip, cells), strict=False))
