"""The CSV of a sweep in progress. A problem is one write, so a kill costs one at most."""

import csv
import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernel_pipeline.ingest.faults import FAILED, WRONG_RESULT
from kernel_pipeline.measure.bench import Outcome
from kernel_pipeline.measure.messages import Work
from kernel_pipeline.ops import OPS

Pair = tuple[tuple[int, ...], str]


@dataclass(frozen=True)
class Journal:
    path: Path
    fields: list[str]

    def resume(self) -> set[Pair]:
        """The pairs that are measured. A row that a kill cut short is taken away."""
        whole = self.path.read_bytes().rfind(b"\n") + 1 if self.path.exists() else 0
        if not whole:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.write_text(
                ",".join(["kernel", *self.fields, "latency_ms", "tflops", "is_valid", "error\n"])
            )
            return set()
        os.truncate(self.path, whole)
        return {(tuple(int(row[n]) for n in self.fields), row["kernel"]) for row in self.rows()}

    def append(self, work: Work, kernels: Sequence[str], outcomes: Sequence[Outcome]) -> None:
        text = io.StringIO()
        writer, flops = csv.writer(text, lineterminator="\n"), OPS[work.op_type].flops(work.fields)
        for kernel, outcome in zip(kernels, outcomes, strict=True):
            if latency := outcome.latency_ms:
                result = [f"{latency:.6g}", f"{flops / latency / 1e9:.6g}", True, ""]
            else:
                reason = " ".join(str(outcome.failure or "the clock did not advance").split())
                result = [
                    0,
                    0,
                    False,
                    reason if reason.startswith(WRONG_RESULT) else f"{FAILED}: {reason}",
                ]
            writer.writerow([kernel, *work.fields.values(), *result])
        with self.path.open("a", encoding="utf-8") as file:
            file.write(text.getvalue())

    def rows(self) -> list[dict[str, str]]:
        with self.path.open(encoding="utf-8") as file:
            return list(csv.DictReader(file))
