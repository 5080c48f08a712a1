"""Measures a family over a spread of problems, and writes the result as a drop."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import compress
from pathlib import Path

from kernel_pipeline.common.devices import record_detected
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.data.source import Source
from kernel_pipeline.measure.identity import LocalDevice
from kernel_pipeline.measure.messages import ProblemSpec
from kernel_pipeline.measure.refusals import screen
from kernel_pipeline.measure.runner import Measurement, NotPrepared, Runner, Task, spread_over
from kernel_pipeline.measure.target import BenchmarkTarget
from kernel_pipeline.pipeline.sweeps.journal import Journal
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.ops import OPS
from kernel_pipeline.runtime.problems import describe
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.store import inbox


@dataclass(frozen=True)
class Swept:
    drop: Path
    device: str
    rows: int
    failed_rows: int


def sweep(
    subject: BenchmarkTarget, cards: list[LocalDevice], tasks: Sequence[Task], observer: Observer
) -> Swept:
    tasks = list(compress(tasks, may_run(subject, [work for work, _ in tasks], observer)))
    with open_sweep(subject, cards, tasks, observer) as run:
        run.measure(tasks)
        return run.finish()


def may_run(
    subject: BenchmarkTarget, works: Sequence[ProblemSpec], observer: Observer
) -> list[bool]:
    """Tell of each problem whether the family may run it, and warn of those that it may not."""
    allowed, notes = screen(subject, [work.fields for work in works])
    for note in notes:
        observer.warn(note)
    return allowed


@contextmanager
def open_sweep(
    subject: BenchmarkTarget, cards: list[LocalDevice], identity: object, observer: Observer
) -> Iterator["Sweep"]:
    """Rows are appended as they come, so a sweep of the same `identity` resumes."""
    subject.check_ready()
    workspace, family = subject.family.workspace, subject.family
    timing = workspace.settings.validation.sweep_timing
    device = cards[0].device
    name = digest(device.name, family.toolchain_for(device), identity, timing.model_dump())
    fields = list(family.offers[subject.op_type].fields)
    if cards[0].is_detected:
        record_detected(workspace.settings, device)
    with workspace.lock(f"sweep-{name}"):
        journal = Journal(
            workspace.root / "sweeps" / f"{name}.csv", fields, family.counts_registers
        )
        if done := journal.resume():
            observer.warn(f"resuming: {len(done):,} pairs are already measured")
        yield Sweep(subject, cards, journal, observer)


@dataclass(frozen=True)
class Sweep:
    subject: BenchmarkTarget
    cards: list[LocalDevice]
    journal: Journal
    observer: Observer

    def measure(self, tasks: Sequence[Task]) -> None:
        family, observer, done = self.subject.family, self.observer, self.journal.resume()
        timing = family.workspace.settings.validation.sweep_timing
        left = [
            (work, [k for k in kernels if (tuple(work.fields.values()), k) not in done])
            for work, kernels in tasks
        ]
        left = [task for task in left if task[1]]

        def one(
            session: Runner, task: Task
        ) -> tuple[ProblemSpec, Sequence[str], list[Measurement]]:
            try:
                return *task, session.measure(*task, timing)
            except NotPrepared as error:
                observer.warn(
                    f"{describe(task[0].fields, OPS[task[0].op_type])} is left out: {error}"
                )
                return task[0], [], []

        if left:
            with family.open(self.cards, left, observer) as sessions:
                for number, result in enumerate(spread_over(sessions, one, left), 1):
                    self.journal.append(*result)
                    observer.progress("measuring", number, len(left))

    def source(self) -> Source:
        return Source(
            device=self.cards[0].device.name,
            toolchain=self.subject.family.toolchain_for(self.cards[0].device),
            measured_at=datetime.now(UTC),
        )

    def finish(self) -> Swept:
        subject, errors = self.subject, [row["error"] for row in self.journal.rows()]
        if all(errors):
            self.journal.path.unlink()
            raise PipelineError(
                f"no kernel ran: {errors[0] if errors else 'nothing was left to measure'}"
            )
        source = self.source()
        what = f"{subject.family.name}_{subject.op_type}_{subject.dtype}"
        title = f"sweep_{what}_{source.measured_at:%Y%m%d_%H%M%S}.csv"
        drop = inbox.add(subject.family.workspace, self.journal.path, source, name=title)
        self.journal.path.unlink()
        return Swept(drop, self.cards[0].device.name, len(errors), sum(map(bool, errors)))
