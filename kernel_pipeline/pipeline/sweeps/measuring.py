"""The loop of a sweep, on any runners."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from kernel_pipeline.common.progress import Observer, Work
from kernel_pipeline.common.settings import TimingSettings
from kernel_pipeline.measure.runner import Measurement, NotPrepared, Runner, Task, map_on_runners
from kernel_pipeline.pipeline.sweeps.journal import Journal
from kernel_pipeline.runtime.problems import describe


@dataclass(frozen=True)
class Sweep:
    open_runners: Callable[[Sequence[Task]], AbstractContextManager[list[Runner]]]
    timing: TimingSettings
    journal: Journal
    observer: Observer

    def measure(self, tasks: Sequence[Task]) -> None:
        """Measures the pairs that the journal lacks, and appends them to it."""
        left: list[Task] = []
        for problem, kernels in tasks:
            if due := [k for k in kernels if (problem.values, k.name) not in self.journal.results]:
                left.append((problem, due))
        if not left:
            return
        with self.open_runners(left) as runners:
            measured = map_on_runners(runners, self._one, left)
            work = Work("measuring", "problem")
            for task, found in self.observer.following(work, measured, len(left)):
                if found:
                    self.journal.append(*task, found)

    def _one(self, runner: Runner, task: Task) -> tuple[Task, list[Measurement]]:
        try:
            return task, runner.measure(*task, self.timing)
        except NotPrepared as error:
            problem = describe(task[0].fields, task[0].op)
            self.observer.warn(f"{problem} is left out: {error}")
            return task, []
