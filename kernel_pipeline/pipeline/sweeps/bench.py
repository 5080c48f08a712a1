"""Times a sweep's tasks on the cards that it holds, and records each in the journal."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from kernel_pipeline.common.progress import Observer
from kernel_pipeline.common.settings import TimingSettings
from kernel_pipeline.measure.families.base import MeasurableFamily
from kernel_pipeline.measure.local_devices import LocalDevice
from kernel_pipeline.measure.process import Cancelled
from kernel_pipeline.measure.runner import Measurement, NotPrepared, Runner, Task, map_on_runners
from kernel_pipeline.pipeline.sweeps.journal import Journal
from kernel_pipeline.runtime.errors import some_of
from kernel_pipeline.runtime.problems import describe

RETIMING_EFFORT = 3  # times that of a first timing


class Done(NamedTuple):
    task: Task
    measurements: list[Measurement]
    """Empty if the problem could not be set up."""
    seconds: float


@dataclass
class Bench:
    family: MeasurableFamily
    cards: list[LocalDevice]
    timing: TimingSettings
    journal: Journal
    observer: Observer
    runners: Sequence[Runner] = field(default=(), init=False)

    @contextmanager
    def opened(self, tasks: Sequence[Task]) -> Iterator[None]:
        """Builds what the tasks need, and then holds the free cards."""
        with self.family.open(self.cards, tasks, self.observer) as self.runners:
            yield

    def measure(self, tasks: Iterable[Task], *, is_retiming: bool = False) -> Iterator[Done]:
        """Times tasks whose kernels are built, and yields each once it is in the journal."""
        effort = RETIMING_EFFORT if is_retiming else 1
        timing = TimingSettings(**{name: effort * value for name, value in self.timing})

        def measure(runner: Runner, task: Task) -> Done:
            problem, kernels = task
            started = time.monotonic()
            try:
                measurements = runner.measure(problem, kernels, timing)
            except NotPrepared as error:
                self.observer.warn(f"{describe(problem.fields, problem.op)} is left out: {error}")
                measurements = []
            except Cancelled:
                names = some_of(dict.fromkeys(kernel.name for kernel in kernels))
                self.observer.warn(
                    f"the time ran out {time.monotonic() - started:.0f} s into the timing of"
                    f" {names} on {describe(problem.fields, problem.op)}. If one of them hangs,"
                    " lower run_seconds in validation.yaml"
                )
                raise
            return Done(task, measurements, time.monotonic() - started)

        for done in map_on_runners(self.runners, measure, tasks):
            if done.measurements:
                self.journal.append(done.task, done.measurements, is_retiming=is_retiming)
            yield done
