"""Measures a family over a spread of problems, and writes the result as a drop."""

import csv
import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from kernel_pipeline.errors import PipelineError, WrongCall, some_of
from kernel_pipeline.files import digest
from kernel_pipeline.hardware.devices import Catalog, Device
from kernel_pipeline.ingest.faults import FAILED, WRONG_RESULT
from kernel_pipeline.ingest.source import Source
from kernel_pipeline.measure.attached import Attached, find_gpus, find_host, find_matching
from kernel_pipeline.measure.bench import NotPrepared, Outcome
from kernel_pipeline.measure.families import FAMILIES
from kernel_pipeline.measure.families.base import Family
from kernel_pipeline.measure.messages import Failure, Work
from kernel_pipeline.measure.session import Observer, build_all, open_session
from kernel_pipeline.measure.spreads import Problem, spread
from kernel_pipeline.ops import OPS
from kernel_pipeline.ops.conv import canonical_direction
from kernel_pipeline.ops.dtypes import canonical_dtype
from kernel_pipeline.ops.problems import describe
from kernel_pipeline.store import inbox
from kernel_pipeline.store.workspace import Workspace

_SHORT_OP_NAMES = {"gemm": "gemm_universal", "conv": "grouped_conv"}


@dataclass(frozen=True)
class Subject:
    """A family's kernels for one op, dtype and layout."""

    family: Family
    op_type: str
    variant: str | None
    dtype: str
    layout: str

    @classmethod
    def choose(
        cls,
        family: str,
        op_type: str,
        variant: str | None = None,
        dtype: str | None = None,
        layout: str | None = None,
    ) -> "Subject":
        def one_of(what: str, wanted: str | None, offered: Sequence[str]) -> str:
            if wanted is not None and wanted not in offered:
                has = f"it has {', '.join(offered)}" if offered else "this op takes none"
                raise WrongCall(f"the {family} family has no {what} {wanted!r}: {has}")
            return wanted or next(iter(offered), "")

        if family not in FAMILIES:
            raise WrongCall(f"the {family} family cannot be built here, only {', '.join(FAMILIES)}")
        offers = FAMILIES[family].offers
        op_type = one_of("op", _SHORT_OP_NAMES.get(op_type, op_type), list(offers))
        offer = offers[op_type]
        variant = variant and canonical_direction(variant)
        if variant == "forward" and not offer.variants:
            variant = None
        return cls(
            FAMILIES[family],
            op_type,
            one_of("variant", variant, offer.variants) or None,
            one_of("dtype", dtype and canonical_dtype(dtype), offer.dtypes),
            one_of("layout", layout and layout.lower(), offer.layouts),
        )

    def work(self, problem: Problem) -> Work:
        op = OPS[self.op_type]
        if extra := [
            n for n, v in problem.items() if n not in op.required and v != op.defaults.get(n)
        ]:
            raise PipelineError(f"the {self.family.name} family cannot vary {some_of(extra)}")
        return Work(
            self.op_type, self.dtype, self.layout, {name: problem[name] for name in op.required}
        )

    def kernels(self, limit: int | None = None) -> list[str]:
        """A limit keeps kernels from all over the family, not its first few."""
        names = self.family.kernels(self.op_type, self.dtype, self.layout)
        kept = np.linspace(0, len(names) - 1, min(limit or len(names), len(names)))
        return [names[index] for index in np.round(kept).astype(int)]

    def problems(self) -> list[Problem]:
        return spread(self.op_type, on_host=self.family.on_host)

    def cards(self, catalog: Catalog, device_name: str | None) -> list[Attached]:
        if device_name:
            return find_matching(self.suited(catalog.named(device_name)), catalog)
        if self.family.on_host:
            return [find_host(catalog)]
        gpus = find_gpus(catalog)
        if not gpus.usable:
            raise PipelineError(
                f"{gpus.why_none()}. To compile only, pass --build-only and --device"
            )
        return [each for each in gpus.usable if each.device == gpus.usable[0].device]

    def suited(self, device: Device) -> Device:
        if device.is_host != self.family.on_host:
            raise PipelineError(f"the {self.family.name} family does not run on {device.name}")
        return device


@dataclass(frozen=True)
class Swept:
    drop: Path
    device: str
    rows: int
    failed_rows: int


def build_only(
    workspace: Workspace,
    subject: Subject,
    device: Device,
    kernels: list[str],
    problems: list[Problem],
    observer: Observer,
) -> dict[str, Path | Failure]:
    """The code object of each build, by its file name, or why there is none."""
    tasks = [(subject.work(problem), kernels) for problem in problems]
    builds, recipes = build_all(workspace, subject.family, subject.suited(device), tasks, observer)
    results: dict[str, Path | Failure] = {}
    for recipe in recipes:
        try:
            results[recipe.file_name] = Path(builds.step(recipe).binary)
        except Failure as failure:
            results[recipe.file_name] = failure
    return results


def sweep(
    workspace: Workspace,
    subject: Subject,
    cards: list[Attached],
    kernels: list[str],
    problems: list[Problem],
    observer: Observer,
) -> Swept:
    """Rows are appended as they come, so the same sweep resumes where it was stopped."""
    works = [subject.work(problem) for problem in problems]
    tasks = [(work, kernels) for work in works]
    family, device, op = subject.family, cards[0].device, OPS[subject.op_type]
    timing = workspace.settings.validation.sweep_timing
    if cause := family.missing():
        raise PipelineError(cause)
    name = digest(device.name, family.toolchain(), kernels, problems, timing.model_dump())
    journal = Journal(
        workspace.root / "sweeps" / f"{name}.csv", list(works[0].fields), len(kernels)
    )
    with (
        workspace.lock(f"sweep-{name}"),
        open_session(workspace, family, cards, tasks, observer) as session,
    ):
        done = journal.resume()
        if done:
            observer.warn(f"resuming: {len(done)} of {len(works)} problems are already measured")
        for number, work in enumerate(works, 1):
            if tuple(work.fields.values()) not in done:
                try:
                    journal.append(work, session.measure(work, kernels, timing))
                except NotPrepared as error:
                    observer.warn(f"{describe(work.fields, op)} is left out: {error}")
            observer.progress("measuring", number, len(works))
        errors = journal.errors()
        if all(errors):
            journal.path.unlink()
            raise PipelineError(f"no kernel ran{f': {errors[0]}' if errors else ''}")
        now = datetime.now(UTC)
        source = Source(device=device.name, toolchain=family.toolchain(), measured_at=now)
        title = f"sweep_{family.name}_{subject.op_type}_{subject.dtype}_{now:%Y%m%d_%H%M%S}.csv"
        drop = inbox.add(workspace, journal.path, source, name=title)
        journal.path.unlink()
    return Swept(drop, device.name, len(errors), sum(map(bool, errors)))


@dataclass(frozen=True)
class Journal:
    """The CSV of a sweep in progress. Each problem's rows are one write."""

    path: Path
    fields: list[str]
    rows_a_problem: int

    def resume(self) -> set[tuple[int, ...]]:
        """The problems that are whole. Rows of one that a kill cut short are taken away."""
        lines = self.path.read_bytes().split(b"\n")[:-1] if self.path.exists() else []
        whole = max(0, len(lines) - 1) // self.rows_a_problem * self.rows_a_problem
        if not whole:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.write_text(
                ",".join(["kernel", *self.fields, "latency_ms", "tflops", "is_valid", "error\n"])
            )
            return set()
        os.truncate(self.path, sum(len(line) + 1 for line in lines[: whole + 1]))
        return {tuple(int(row[name]) for name in self.fields) for row in self._rows()}

    def append(self, work: Work, outcomes: dict[str, Outcome]) -> None:
        text = io.StringIO()
        writer, flops = csv.writer(text, lineterminator="\n"), OPS[work.op_type].flops(work.fields)
        for kernel, outcome in outcomes.items():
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

    def errors(self) -> list[str]:
        return [row["error"] for row in self._rows()]

    def _rows(self) -> list[dict[str, str]]:
        with self.path.open(encoding="utf-8") as file:
            return list(csv.DictReader(file))
