"""What a sweep has measured so far. A problem is one write to a CSV, so a kill costs no more."""

import csv
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from kernel_pipeline.common.text import csv_lines, from_spreadsheet
from kernel_pipeline.measure.runner import Measurement, Task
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
    is_checked: bool = False

    @property
    def failed_to_build(self) -> bool:
        return self.error.startswith(as_reason(FAILED, "build"))

    @property
    def timed_out(self) -> bool:
        return self.error.startswith(as_reason(FAILED, "timeout"))

    @classmethod
    def of(cls, measurement: Measurement) -> Self:
        if latency_ms := measurement.latency_ms:
            return cls(float(f"{latency_ms:.6g}"), is_checked=measurement.is_checked)
        if failure := measurement.failure:
            return cls(math.inf, as_reason(failure.kind, str(failure)))
        return cls(math.inf, as_reason(FAILED, "the clock did not advance"))


Results = Mapping[Pair, PairResult]


class Journal:
    """The results of a sweep, each also written as a row of its future drop."""

    def __init__(
        self, path: Path, fields: Sequence[str], *, counts_registers: bool, retimes: bool
    ) -> None:
        """Starts the file, or resumes it. A row that a kill cut short is removed."""
        self.path = path
        self.results: dict[Pair, PairResult] = {}
        """Of a repeated pair, the lower median, as in the merge."""
        self.repeats: dict[Pair, list[PairResult]] = {}
        """All the results of each pair that has several, apart from re-timings."""
        self.retimings: dict[Pair, list[PairResult]] = {}
        """Longer timings of a search's finalists. They are not among `results`."""
        self._columns = ["kernel", *fields, "latency_ms", "tflops", "is_valid", "error", "verified"]
        if counts_registers:
            self._columns += ["n_regs", "n_spills"]
        if retimes:
            self._columns.append("is_retiming")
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
        self, task: Task, measurements: Sequence[Measurement], *, is_retiming: bool = False
    ) -> None:
        problem, kernels = task
        values, gflop = problem.values, problem.gflop
        rows = []
        for kernel, measurement in zip(kernels, measurements, strict=True):
            result = PairResult.of(measurement)
            pair = Pair(values, kernel.name)
            # A failed repeat must void its pair, and in the merge only a re-timing does that.
            decides = is_retiming or bool(result.error and pair in self.results)
            self._keep(pair, result, is_retiming=decides)
            row = {
                "kernel": kernel.name,
                **dict(zip(problem.fields, values, strict=True)),
                "latency_ms": 0 if result.error else f"{result.latency_ms:.6g}",
                "tflops": f"{gflop / result.latency_ms:.6g}" if gflop else gflop,
                "is_valid": not result.error,
                "error": result.error,
                "verified": result.is_checked or None,
                "n_regs": measurement.registers,
                "n_spills": measurement.spills,
                "is_retiming": decides,
            }
            rows.append([row.get(name) for name in self._columns])
        with self.path.open("a", encoding="utf-8") as file:
            file.write(csv_lines(rows))

    def _keep(self, pair: Pair, result: PairResult, *, is_retiming: bool) -> None:
        earlier = self.results.get(pair)
        if is_retiming:
            self.retimings.setdefault(pair, []).append(result)
            if earlier and result.error:
                self.results[pair] = result
        elif earlier is None:
            self.results[pair] = result
        elif not earlier.error:
            repeats = self.repeats.setdefault(pair, [earlier])
            repeats.append(result)
            self.results[pair] = sorted(repeats)[(len(repeats) - 1) // 2]

    def _read(self, fields: Sequence[str]) -> None:
        with self.path.open(encoding="utf-8") as file:
            _, *rows = csv.reader(file)
        for cells in rows:
            row = dict(zip(self._columns, map(from_spreadsheet, cells), strict=True))
            pair = Pair(tuple(row[name] for name in fields), row["kernel"])
            ms = float(row["latency_ms"]) or math.inf
            result = PairResult(ms, row["error"], bool(row["verified"]))
            self._keep(pair, result, is_retiming=row.get("is_retiming") == str(True))
