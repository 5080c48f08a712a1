"""The CSV of a sweep in progress. A problem is one write, so a kill costs one at most."""

import csv
import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernel_pipeline.data.faults import FAILED, WRONG_RESULT
from kernel_pipeline.measure.messages import ProblemSpec
from kernel_pipeline.measure.runner import Measurement
from kernel_pipeline.runtime.ops import OPS

Pair = tuple[tuple[int, ...], str]


@dataclass(frozen=True)
class Journal:
    path: Path
    fields: list[str]
    counts_registers: bool = False

    def resume(self) -> set[Pair]:
        """The pairs that are measured. A row that a kill cut short is taken away."""
        whole = self.path.read_bytes().rfind(b"\n") + 1 if self.path.exists() else 0
        if not whole:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            columns = ["kernel", *self.fields, "latency_ms", "tflops", "is_valid", "error"]
            if self.counts_registers:
                columns += ["n_regs", "n_spills"]
            self.path.write_text(",".join(columns) + "\n")
            return set()
        os.truncate(self.path, whole)
        return {(tuple(int(row[n]) for n in self.fields), row["kernel"]) for row in self.rows()}

    def append(
        self, work: ProblemSpec, kernels: Sequence[str], outcomes: Sequence[Measurement]
    ) -> None:
        with self.path.open(encoding="utf-8") as file:
            columns = next(csv.reader(file))  # an older release may have begun it
        text = io.StringIO()
        writer = csv.DictWriter(text, columns, extrasaction="ignore", lineterminator="\n")
        flops = OPS[work.op_type].flops(work.fields)
        for kernel, outcome in zip(kernels, outcomes, strict=True):
            writer.writerow({"kernel": kernel, **work.fields, **_result(outcome, flops)})
        with self.path.open("a", encoding="utf-8") as file:
            file.write(text.getvalue())

    def rows(self) -> list[dict[str, str]]:
        with self.path.open(encoding="utf-8") as file:
            return list(csv.DictReader(file))


def _result(outcome: Measurement, flops: float) -> dict[str, object]:
    counts = {"n_regs": outcome.registers, "n_spills": outcome.spills}
    if latency := outcome.latency_ms:
        speed = f"{flops / latency / 1e9:.6g}"
        return {"latency_ms": f"{latency:.6g}", "tflops": speed, "is_valid": True, **counts}
    reason = " ".join(str(outcome.failure or "the clock did not advance").split())
    error = reason if reason.startswith(WRONG_RESULT) else f"{FAILED}: {reason}"
    return {"latency_ms": 0, "tflops": 0, "is_valid": False, "error": error, **counts}
