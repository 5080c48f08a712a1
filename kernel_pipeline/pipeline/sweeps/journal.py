"""What a sweep has measured so far. A problem is one write to a CSV, so a kill costs no more."""

import csv
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from kernel_pipeline.common.files import write_text
from kernel_pipeline.common.text import csv_lines, from_spreadsheet
from kernel_pipeline.measure.messages import ProblemSpec
from kernel_pipeline.measure.runner import Kernel, Measurement, refuse_replays
from kernel_pipeline.timings.faults import FAILED, as_reason

Pair = tuple[tuple[str, ...], str]
"""The values of a problem's fields, and a kernel's name."""


class PairResult(NamedTuple):
    latency_ms: float
    """Infinite for a failure."""
    error: str = ""
    """As a drop words it."""


class Journal:
    """Keeps the results in memory alone, so that they can become no drop."""

    def __init__(self) -> None:
        self.results: dict[Pair, PairResult] = {}

    def append(
        self, problem: ProblemSpec, kernels: Sequence[Kernel], measurements: Sequence[Measurement]
    ) -> None:
        for kernel, measurement in zip(kernels, measurements, strict=True):
            self.results[problem.values, kernel.name] = _result(measurement)


class FileJournal(Journal):
    """Also writes each result as a row of the drop to be."""

    def __init__(self, path: Path, fields: Sequence[str], counts_registers: bool) -> None:
        """Starts the file, or resumes it. A row that a kill cut short is taken away."""
        super().__init__()
        self.path = path
        if whole := path.exists() and path.read_bytes().rfind(b"\n") + 1:
            os.truncate(path, whole)
        else:
            columns = ["kernel", *fields, "latency_ms", "tflops", "is_valid", "error", "verified"]
            if counts_registers:
                columns += ["n_regs", "n_spills"]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(csv_lines([columns]), "utf-8")
        with path.open(encoding="utf-8") as file:
            reader = csv.DictReader(file)
            self._columns = reader.fieldnames = [*map(from_spreadsheet, reader.fieldnames or ())]
            rows = [{name: from_spreadsheet(cell) for name, cell in r.items()} for r in reader]
        for row in rows:
            pair = (tuple(row[name] for name in fields), row["kernel"])
            self.results[pair] = PairResult(float(row["latency_ms"]) or math.inf, row["error"])
        if "verified" not in self._columns:  # an older release began it
            self._columns.append("verified")
            write_text(path, csv_lines([self._columns]) + self._lines(rows))

    def append(
        self, problem: ProblemSpec, kernels: Sequence[Kernel], measurements: Sequence[Measurement]
    ) -> None:
        refuse_replays(measurements)
        super().append(problem, kernels, measurements)
        rows = []
        fields = dict(zip(problem.fields, problem.values, strict=True))
        gflop = problem.gflop
        for kernel, measurement in zip(kernels, measurements, strict=True):
            ms, error = _result(measurement)
            row = {"kernel": kernel.name, **fields, "is_valid": not error, "error": error}
            row["latency_ms"] = 0 if error else f"{ms:.6g}"
            row["tflops"] = gflop and f"{gflop / ms:.6g}"
            row["verified"] = True if measurement.is_checked and not error else None
            rows.append(row | {"n_regs": measurement.registers, "n_spills": measurement.spills})
        with self.path.open("a", encoding="utf-8") as file:
            file.write(self._lines(rows))

    def _lines(self, rows: Sequence[Mapping[str, object]]) -> str:
        return csv_lines([row.get(name) for name in self._columns] for row in rows)


def _result(measurement: Measurement) -> PairResult:
    if latency := measurement.latency_ms:
        return PairResult(latency)
    if failure := measurement.failure:
        return PairResult(math.inf, as_reason(failure.kind, str(failure)))
    return PairResult(math.inf, as_reason(FAILED, "the clock did not advance"))
