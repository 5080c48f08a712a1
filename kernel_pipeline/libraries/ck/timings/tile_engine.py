"""tile_engine's outputs: its benchmark binaries' logs and CSV, and its runner's JSON and CSV.

Each has a kernel's name, a GEMM problem and three figures.
"""

import ast
import json
import re
from collections.abc import Collection, Mapping
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from kernel_pipeline.common import streams
from kernel_pipeline.libraries.benchmark_formats import BenchmarkReader, header_reader
from kernel_pipeline.runtime.column_names import plain
from kernel_pipeline.runtime.dtypes import canonical_dtype
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.names import parse_name
from kernel_pipeline.runtime.ops import GEMM
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.timings import cells, columns
from kernel_pipeline.timings.any_table import read_metrics
from kernel_pipeline.timings.delimited import TextBlock
from kernel_pipeline.timings.faults import UNREADABLE, WRONG_RESULT, refuse_loose_complaints
from kernel_pipeline.timings.frames import first_rows, group_codes, whole_numbers
from kernel_pipeline.timings.raw import RawTable, ReadRequest, table_of
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.timings.validity import mark_reported_failures, read_added_checks

_SPELT_OUT = [f"{what}_{operand}" for what in ("dtype", "layout") for operand in "abc"]
_EDGES = {"a": ("m", "k"), "b": ("k", "n"), "c": ("m", "n")}
_CSV_HEADERS = ({"name", "tflops_tflops", "m"}, {"name", "problem", "tflops"})
_NOT_READ = ["config", "config_id", "executable", "perf_result", "metric"]
_LONGEST_CELL = 4096
_SHAPE_LINE = r"^[ \t]*Shape +[0-9]+ *:(?P<shape>[^\n]*)"
_EVENT = re.compile(
    rf'{_SHAPE_LINE}|(?P<object>\{{\s*"(?:name|problem|perf_result)"\s*:)'
    r"|Verification failed, skip kernel: *(?P<wrong>\S+)",
    re.MULTILINE,
)
_NOT_A_NUMBER = re.compile(r'("[ \t]*:[ \t]*)(-?(?:nan|inf))\b')  # as C++ prints them
_LONGEST_OBJECT = 16384
_SHAPE_KEYS = ("m", "n", "k", "dtype", "layout")
_CUT_OFF = "the object is cut off, or other output runs through it"


def _flat_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """Flattens `{name, problem, perf_result}`, or the runner's record around it, to one row."""
    figures = record["perf_result"] if isinstance(record.get("perf_result"), dict) else {}
    problem = record["problem"] if isinstance(record.get("problem"), dict) else {}
    outer = {name: record[name] for name in ("tflops", "bandwidth_gb_s") if name in record}
    outer |= {"latency_ms": record["time_ms"]} if "time_ms" in record else {}
    inner = {name: figures[key] for key, name in columns.known_names(figures).items()}
    fields = {str(key).lower(): value for key, value in problem.items()}
    return fields | outer | inner | {"kernel_name": record.get("name")}


def _frame_of(records: list[dict[str, Any]]) -> pd.DataFrame:
    names = dict.fromkeys(chain(["kernel_name", "latency_ms", "tflops"], *records))
    return pd.DataFrame({n: cells.column_of([record.get(n) for record in records]) for n in names})


def _with_roles(table: RawTable, request: ReadRequest) -> RawTable:
    """Sets the columns' roles. Packed strides are dropped, as in CK's other files."""
    rows = table.rows
    if lacking := [name for name in GEMM.required if name not in rows]:
        raise PipelineError(f"its problems lack {', '.join(lacking)}")
    rows["kernel_name"] = rows["kernel_name"].astype("str").str.removeprefix("benchmark_")
    read_metrics(table, request)
    read_added_checks(table, request.sidecar)
    table.key_defaults = {"op_type": "gemm_universal", "family": "ck"}
    _dtype_and_layout(rows)
    table.problem_columns = [name for name in GEMM.fields if name in rows]
    sizes = {name: cells.numbers(rows[name], table.decimal).values for name in "mnk"}
    for index, (operand, (outer, inner)) in enumerate(_EDGES.items()):
        if (name := f"stride_{operand}") in rows:
            stride = cells.numbers(rows.pop(name), table.decimal).values
            by_column = (rows["layout"].str[index] == "c").to_numpy(bool)
            packed = (stride <= 0) | (stride == np.where(by_column, sizes[outer], sizes[inner]))
            _keep_if_unusual(table, name, np.where(packed, np.nan, stride))
    if "structured_sparsity" in rows:
        is_sparse = cells.flags(rows.pop("structured_sparsity")).yes
        _keep_if_unusual(table, "structured_sparsity", np.where(is_sparse, 1, np.nan))
    return table


def _keep_if_unusual(table: RawTable, name: str, values: np.ndarray) -> None:
    if not np.isnan(values).all():
        table.rows[name] = whole_numbers(values)
        table.problem_columns.append(name)


def _dtype_and_layout(rows: pd.DataFrame) -> None:
    present = [name for name in (*_SPELT_OUT, "dtype", "layout") if name in rows]
    codes = group_codes(rows, ["kernel_name", *present])
    kinds = []
    distinct = rows[["kernel_name", *present]].iloc[first_rows(codes)].astype("str").fillna("")
    for row in distinct.to_dict("records"):
        named = parse_name(row["kernel_name"]).key
        inputs = dict.fromkeys(canonical_dtype(row.get(f"dtype_{x}", "")) for x in "ab")
        words = [row.get(f"layout_{operand}", "").lower() for operand in "abc"]
        layout = "".join("r" if "row" in word else "c" if "col" in word else "" for word in words)
        in_name = named.get("layout", "")
        # A name's fourth letter is the layout of its D operands.
        layout = layout if len(layout) == 3 and not in_name.startswith(layout) else in_name
        dtype = "_".join(filter(None, inputs)) or named.get("dtype") or row.get("dtype")
        kinds.append((dtype, layout or row.get("layout", "")))
    for name in {*present, "dtype_acc"} & set(rows):
        del rows[name]
    for name, values in zip(("dtype", "layout"), zip(*kinds, strict=True), strict=True):
        rows[name] = pd.array(values, "str").take(codes)


class _RunnerReport(msgspec.Struct):
    kernel_results: list[dict[str, Any]]
    best_kernels_by_problem: Any = None


def _recognises_runner_json(head: str, sidecar: Sidecar) -> bool:
    marks = r'"(kernel_results|benchmark_metadata|best_kernels_by_problem|config_id)"\s*:'
    return head.lstrip().startswith(("{", "[")) and bool(re.search(marks, head))


def _read_runner_json(request: ReadRequest) -> list[RawTable]:
    document = streams.read_json(request.path, _RunnerReport | list[dict[str, Any]])
    report = _RunnerReport(document) if isinstance(document, list) else document
    records = [_flat_record(record) for record in report.kernel_results]
    if winners := _lone_winners(report, records):
        request.warn(
            f"the file is incomplete: {counted(len(winners), 'winner', 'stands')} only under"
            " best_kernels_by_problem, and rivals may be missing too"
        )
    if not records + winners:
        return []
    return [_with_roles(RawTable(_frame_of(records + winners), latency_step_ms=0.01), request)]


def _lone_winners(report: _RunnerReport, records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Returns the summary's records that repeat none of the results."""

    def trial(record: dict[str, Any]) -> str:
        return str([record.get(name) for name in ("kernel_name", *"mnk", "split_k")])

    best = report.best_kernels_by_problem
    listed = best.values() if isinstance(best, dict) else ()
    winners = [
        _flat_record(winner)
        for winner in listed
        if isinstance(winner, dict) and "problem" in winner
    ]
    seen = set(map(trial, records))
    return [winner for winner in winners if trial(winner) not in seen]


def _is_csv_header(names: Collection[str]) -> bool:
    simple = set(map(plain, names))
    return any(marks <= simple for marks in _CSV_HEADERS)


def _interpret_csv(block: TextBlock, request: ReadRequest) -> RawTable:
    rows = block.cells.rename(columns=plain)
    renamed = columns.known_names(list(rows)) | {"name": "kernel_name"}
    rows = rows.loc[:, ~rows.columns.duplicated()].rename(columns=renamed)
    rows = rows.drop(columns=_NOT_READ, errors="ignore")
    table = table_of(block, rows)
    table.latency_step_ms = 0.01 if "problem" in rows else 0.0001
    if "problem" in rows:
        text = rows.pop("problem")
        codes, distinct = pd.factorize(text)
        problems = [_dict_literal(cell) for cell in distinct]
        bad = np.array([not problem for problem in problems])[codes]
        table.mark_bad_cells(bad, "problem", text, "a Python dict")
        for name in dict.fromkeys(name for problem in problems for name in problem):
            values = cells.column_of([problem.get(name) for problem in problems])
            rows[name] = values.array.take(codes)
    return _with_roles(table, request)


def _dict_literal(cell: str) -> dict[str, Any]:
    """Reads a cell that holds a Python dict. literal_eval builds constants, and runs nothing."""
    try:
        value = ast.literal_eval(cell[:_LONGEST_CELL])
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return {}
    return {str(key).lower(): value[key] for key in value} if isinstance(value, dict) else {}


def _recognises_log(head: str, sidecar: Sidecar) -> bool:
    marks = rf'(?m){_SHAPE_LINE}M *=|"perf_result"\s*:'
    return not sidecar.describes_table and bool(re.search(marks, head))


def _read_log(request: ReadRequest) -> list[RawTable]:
    """Reads what a benchmark binary prints: one JSON object, or a log with many."""
    text = _NOT_A_NUMBER.sub(r'\1"\2"', streams.read_text(request.path))
    log = _BenchmarkLog(text)
    for event in _EVENT.finditer(text):
        log.take(event)
    refuse_loose_complaints(log.loose, "print a line `Shape 1: M=… N=… K=…` before each problem")
    if not log.records:
        return []
    rows = _frame_of(log.records).assign(run_id=digest(text[:65536], len(text))[:12])
    table = RawTable(rows, np.array(log.lines), latency_step_ms=0.01)
    mark_reported_failures(table)
    return [_with_roles(table, request)]


class _BenchmarkLog:
    def __init__(self, text: str) -> None:
        self.records: list[dict[str, Any]] = []
        self.lines: list[int] = []
        self.loose: list[int] = []
        self._text = text
        self._shape: dict[str, Any] = {}
        self._shape_starts = self._read_to = self._counted_to = 0
        self._line = 1

    def take(self, event: re.Match[str]) -> None:
        if event.start() < self._read_to:  # inside the object before
            return
        self._line += self._text.count("\n", self._counted_to, event.start())
        self._counted_to = event.start()
        if event["shape"] is not None:
            pairs = re.findall(r"(\w+) *= *([^\s,]+)", event["shape"])
            self._shape = {k.lower(): value for k, value in pairs if k.lower() in _SHAPE_KEYS}
            self._shape_starts = len(self.records)
        elif event["wrong"]:
            self._mark_wrong(event["wrong"].removeprefix("benchmark_"))
        else:
            self._object(event.start())

    def _object(self, start: int) -> None:
        piece = self._text[start : start + _LONGEST_OBJECT]
        try:
            document, length = json.JSONDecoder().raw_decode(piece)
        except (ValueError, RecursionError):
            name = re.search(r'"name"\s*:\s*"([^"\n]*)"', piece[:2100])
            cause = f"{UNREADABLE}: line {self._line}: {_CUT_OFF}"
            self._add(self._shape | {"kernel_name": name[1] if name else None, "error": cause})
            return
        self._read_to = start + length
        record = self._shape | _flat_record(document)
        # With logging on, older binaries print each result twice.
        is_repeat = len(self.records) > self._shape_starts and record == self.records[-1]
        if "perf_result" in document and not is_repeat:
            self._add(record)

    def _mark_wrong(self, name: str) -> None:
        reason = f"{WRONG_RESULT}: verification failed"
        # With no line that gives the shape, only the object just before is of this problem.
        for record in reversed(self.records[self._shape_starts if self._shape else -1 :]):
            if str(record["kernel_name"]).removeprefix("benchmark_") == name:
                record["error"] = reason
                return
        if self._shape:
            self._add(self._shape | {"kernel_name": name, "error": reason})
        else:
            self.loose.append(self._line)

    def _add(self, record: dict[str, Any]) -> None:
        self.records.append(record)
        self.lines.append(self._line)


RUNNER_JSON = BenchmarkReader("CK runner JSON", _recognises_runner_json, _read_runner_json)
CSV = header_reader("CK tile_engine CSV", _is_csv_header, _interpret_csv)
LOG = BenchmarkReader("CK benchmark output", _recognises_log, _read_log)
