"""What a sweep has measured so far. A problem is one write to a CSV, so a kill costs no more."""

import csv
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from kernel_pipeline.common.text import csv_lines, from_spreadsheet
from kernel_pipeline.measure.messages import ProblemSpec
from kernel_pipeline.measure.runner import Kernel, Measurement, Task
from kernel_pipeline.timings.faults import FAILED, as_reason


class Pair(NamedTuple):
    problem: tuple[str, ...]
    """The values of the problem's fields."""
    kernel: str


class PairResult(NamedTuple):
    latency_ms: float
    """Infinite for a failure."""
    error: str = ""
    """The text of a drop's `error` column."""

    @classmethod
    def of(cls, measurement: Measurement) -> Self:
        if latency_ms := measurement.latency_ms:
            return cls(latency_ms)
        if failure := measurement.failure:
            return cls(math.inf, as_reason(failure.kind, str(failure)))
        return cls(math.inf, as_reason(FAILED, "the clock did not advance"))


Results = Mapping[Pair, PairResult]


class Journal:
    """The results of a sweep, each also written as a row of its future drop."""

    def __init__(self, path: Path, fields: Sequence[str], counts_registers: bool) -> None:
        """Starts the file, or resumes it. A row that a kill cut short is removed."""
        self.path = path
        self.results: dict[Pair, PairResult] = {}
        self._columns = ["kernel", *fields, "latency_ms", "tflops", "is_valid", "error", "verified"]
        if counts_registers:
            self._columns += ["n_regs", "n_spills"]
        complete_bytes = path.read_bytes().rfind(b"\n") + 1 if path.exists() else 0
        if complete_bytes:
            os.truncate(path, complete_bytes)
            self._read(fields)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(csv_lines([self._columns]), "utf-8")

    def unmeasured(self, tasks: Sequence[Task]) -> list[Task]:
        """Returns the tasks, less the pairs that have a result."""
        remaining: list[Task] = []
        for problem, kernels in tasks:
            values = problem.values
            if due := [kernel for kernel in kernels if (values, kernel.name) not in self.results]:
                remaining.append((problem, due))
        return remaining

    def append(
        self, problem: ProblemSpec, kernels: Sequence[Kernel], measurements: Sequence[Measurement]
    ) -> None:
        values, gflop = problem.values, problem.gflop
        rows = []
        for kernel, measurement in zip(kernels, measurements, strict=True):
            result = self.results[Pair(values, kernel.name)] = PairResult.of(measurement)
            row = {
                "kernel": kernel.name,
                **dict(zip(problem.fields, values, strict=True)),
                "latency_ms": 0 if result.error else f"{result.latency_ms:.6g}",
                "tflops": f"{gflop / result.latency_ms:.6g}" if gflop else gflop,
                "is_valid": not result.error,
                "error": result.error,
                "verified": True if measurement.is_checked and not result.error else None,
                "n_regs": measurement.registers,
                "n_spills": measurement.spills,
            }
            rows.append([row.get(name) for name in self._columns])
        with self.path.open("a", encoding="utf-8") as file:
            file.write(csv_lines(rows))

    def _read(self, fields: Sequence[str]) -> None:
        with self.path.open(encoding="utf-8") as file:
            _, *rows = csv.reader(file)
        for cells in rows:
            row = dict(zip(self._columns, map(from_spreadsheet, cells), strict=True))
            pair = Pair(tuple(row[name] for name in fields), row["kernel"])
            self.results[pair] = PairResult(float(row["latency_ms"]) or math.inf, row["error"])
