"""What tile_engine's benchmark binaries print: one JSON object, or a log with many."""

import json
import re
from typing import Any

import numpy as np

from kernel_pipeline.common import streams
from kernel_pipeline.libraries.ck.tile_engine import _flat_record, _frame_of, _with_roles
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.timings.complaints import refuse_loose_complaints
from kernel_pipeline.timings.faults import UNREADABLE, WRONG_RESULT
from kernel_pipeline.timings.raw import RawTable, ReadRequest
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.timings.validity import mark_reported_failures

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


def _recognises_log(head: str, source: Sidecar) -> bool:
    marks = rf'(?m){_SHAPE_LINE}M *=|"perf_result"\s*:'
    return not source.describes_table and bool(re.search(marks, head))


def _read_log(request: ReadRequest) -> list[RawTable]:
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
            found, length = json.JSONDecoder().raw_decode(piece)
        except (ValueError, RecursionError):
            name = re.search(r'"name"\s*:\s*"([^"\n]*)"', piece[:2100])
            cause = f"{UNREADABLE}: line {self._line}: {_CUT_OFF}"
            self._add(self._shape | {"kernel_name": name and name[1], "error": cause})
            return
        self._read_to = start + length
        record = self._shape | _flat_record(found)
        # With logging on, older binaries print each result twice.
        is_repeat = len(self.records) > self._shape_starts and record == self.records[-1]
        if "perf_result" in found and not is_repeat:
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
