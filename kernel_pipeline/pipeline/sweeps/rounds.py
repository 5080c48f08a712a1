"""Carries out a search: the cores build one round while the device times the one before it."""

import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from math import inf

from kernel_pipeline.common.cores import usable_cores
from kernel_pipeline.common.progress import SILENT, Work
from kernel_pipeline.measure.process import Cancelled, ContextThreadPool, Deadline
from kernel_pipeline.measure.runner import Kernel, Task
from kernel_pipeline.pipeline.family_hints import with_family_hints
from kernel_pipeline.pipeline.related import most_alike_first, named_model
from kernel_pipeline.pipeline.sweeps.bench import RETIMING_EFFORT, Bench
from kernel_pipeline.pipeline.sweeps.candidates import space_of
from kernel_pipeline.pipeline.sweeps.known import Observations, recorded
from kernel_pipeline.pipeline.sweeps.request import SweepPlan
from kernel_pipeline.pipeline.sweeps.search import Limits, Search
from kernel_pipeline.pipeline.sweeps.summary import SearchSummary
from kernel_pipeline.pipeline.sweeps.winners import FINALISTS, Standings, sudden_leaders
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.workspace.workspace import Workspace

_MAX_JOBS = 256  # threads that wait for a core. The build cache lets only one run on each.
_CACHED_SECONDS = 0.05  # a job that needs no compiler ends within this
_POLL_SECONDS = 1
_WRITING_SECONDS = 0.5
_MOST_RESERVED = 0.4  # of the time, for the winners
_RESERVE_MARGIN = 1.5
_STOPPING_SECONDS = 1.5  # to end the unfinished builds, and start on the winners


def run_search(
    workspace: Workspace, plan: SweepPlan, bench: Bench, ends_at: float
) -> SearchSummary:
    """Searches until the plan's limits, or a time on the monotonic clock, and confirms winners."""
    search = _new_search(workspace, plan)
    deadline = Deadline(ends_at - _WRITING_SECONDS)
    with (
        suppress(Cancelled),
        deadline.applied(),
        bench.family.builds.keeping_builders(),
        bench.opened([(plan.problems[0], [])]),
    ):
        _Rounds(search, bench, deadline.at, plan.request.is_tuning).run()
        if plan.request.is_tuning:
            with bench.observer.doing("timing the winners again"):
                _confirm(search.seen, bench)
    if (
        not bench.journal.results
        and not bench.journal.retimings
        and time.monotonic() >= deadline.at
    ):
        bench.journal.path.unlink()
        raise PipelineError("the time ran out before any kernel was timed: give more --minutes")
    return Standings(search.seen, bench.journal).summary()


def choose_ahead(workspace: Workspace, plan: SweepPlan) -> list[Task]:
    """Chooses all that the limits allow at once, for someone who measures it by other means."""
    search = _new_search(workspace, plan)
    return _by_problem(task for tasks in iter(lambda: search.next_round({}), []) for task in tasks)


def _new_search(workspace: Workspace, plan: SweepPlan) -> Search:
    """Starts from what the workspace's drops and a related model know."""
    request, settings = plan.request, workspace.settings
    toolchain = plan.toolchain if plan.replaces_other_toolchains else None
    known = with_family_hints(recorded(workspace, plan.key, plan.device, toolchain), settings)
    seen = Observations(known, plan.problems, space_of(workspace, plan), plan.calls)
    related = None
    if request.start_from:
        related = named_model(workspace, request.start_from, plan.key)
    elif request.is_tuning:
        relatives = most_alike_first(workspace, known, settings.training)
        related = next((model for model in relatives if model.can_read(seen.data)), None)
    limits = Limits(request.builds, request.budget, is_timed=bool(request.minutes))
    return Search(seen, limits, settings.training, related, usable_cores())


class _Rounds:
    def __init__(self, search: Search, bench: Bench, ends_at: float, is_tuning: bool) -> None:
        self._search = search
        self._repeats_leaders = is_tuning
        self._bench = bench
        self._started = time.monotonic()
        self._ends_at = ends_at
        self._jobs: dict[Future[None], list[Task]] = {}
        self._choosing_seconds = 0.0
        self._left_out: set[tuple[str, ...]] = set()
        self._seconds_a_timing: dict[tuple[str, ...], float] = {}
        """By problem, the least so far: a visit's time may include a build."""

    def run(self) -> None:
        search, bench = self._search, self._bench
        work, total = self._work()
        with self._builders() as pool, bench.observer.counting(work) as count:
            while self._seconds_left() > 0:
                started = time.monotonic()
                built_before = len(search.seen.new_kernels)
                jobs = self._jobs_of(search.next_round(bench.journal.results))
                self._choosing_seconds = time.monotonic() - started
                count(min(self._completed(), total - 1), total)
                for tasks in jobs:
                    device = bench.cards[0].device
                    self._jobs[pool.submit(bench.family.prepare, device, tasks, SILENT)] = tasks
                if not self._jobs:
                    break
                # A compiler beside it would disturb a kernel that is timed on the host.
                new = 0 if bench.family.on_host else len(search.seen.new_kernels) - built_before
                self._measure(self._built(unfinished=min(new, len(jobs))))
                self._check_leaders()
                search.pace(self._choosing_seconds / (time.monotonic() - started))
            count(0, 0)

    @contextmanager
    def _builders(self) -> Iterator[ContextThreadPool]:
        """Yields the threads that wait for builds. What is unfinished at the end is cancelled."""
        pool = ContextThreadPool(1 if self._bench.family.builds_in_batches else _MAX_JOBS)
        deadline = Deadline(self._ends_at)
        with deadline.applied():
            try:
                yield pool
            finally:
                deadline.at = -inf
                pool.shutdown(cancel_futures=True)

    def _jobs_of(self, tasks: Sequence[Task]) -> list[list[Task]]:
        """Splits a round by kernel, so that one slow build holds up no other."""
        if self._bench.family.builds_in_batches:
            return [list(tasks)] if tasks else []
        jobs: dict[Kernel, list[Task]] = {}
        for problem, kernels in tasks:
            for kernel in kernels:
                jobs.setdefault(kernel, []).append((problem, [kernel]))
        return list(jobs.values())

    def _built(self, unfinished: int) -> list[Task]:
        """Waits until at most so many jobs are unfinished, and takes the tasks of the others."""
        done, building = wait(self._jobs, _CACHED_SECONDS)
        while len(building) > unfinished and (seconds := self._seconds_left()) > 0:
            more, building = wait(building, min(seconds, _POLL_SECONDS), FIRST_COMPLETED)
            done |= more
        tasks = []
        for job in [job for job in self._jobs if job in done]:
            job.result()
            tasks += self._jobs.pop(job)
        return _by_problem(tasks)

    def _measure(self, tasks: Sequence[Task]) -> None:
        seen = self._search.seen
        still_due = map(seen.without_hung, self._search.in_order(tasks))
        for task, measurements, seconds in self._bench.measure(t for t in still_due if t[1]):
            if any(measurement.failure for measurement in measurements):
                seen.update(self._bench.journal.results)
            if measurements:
                least = self._seconds_a_timing.get(task[0].values, inf)
                self._seconds_a_timing[task[0].values] = min(least, seconds / len(measurements))
            else:
                self._search.leave_out(task)
                self._left_out.add(task[0].values)
            if self._seconds_left() <= 0:
                return

    def _check_leaders(self) -> None:
        while self._repeats_leaders and self._seconds_left() > 0:
            leaders = sudden_leaders(self._search.seen, self._bench.journal)
            if not (tasks := [task for task in leaders if task[0].values not in self._left_out]):
                return
            self._measure(tasks)

    def _seconds_left(self) -> float:
        """Returns the time for more search, which leaves enough to time the winners again."""
        if not self._seconds_a_timing:
            return self._ends_at - time.monotonic()
        timings = (FINALISTS + 1) * RETIMING_EFFORT / len(self._bench.runners)
        needed = _RESERVE_MARGIN * timings * sum(self._seconds_a_timing.values())
        needed += _STOPPING_SECONDS + self._choosing_seconds  # a choice cannot be cut short
        reserve = min(needed, _MOST_RESERVED * (self._ends_at - self._started))
        return self._ends_at - reserve - time.monotonic()

    def _work(self) -> tuple[Work, int]:
        limits = self._search.limits
        if limits.builds:
            return Work("searching", "build", is_even=not limits.is_timed), limits.builds
        return (Work("searching", "pair"), limits.pairs) if limits.pairs else (Work("searching"), 1)

    def _completed(self) -> int:
        seen = self._search.seen
        return len(seen.new_kernels if self._search.limits.builds else self._bench.journal.results)


def _confirm(seen: Observations, bench: Bench) -> None:
    """Times finalists again, until each problem's fastest is one of them."""
    given_up = set()
    while tasks := [
        task
        for task in Standings(seen, bench.journal).finalists()
        if task[0].values not in given_up
    ]:
        bench.family.prepare(bench.cards[0].device, tasks, SILENT)
        for (problem, _), measurements, _ in bench.measure(tasks, is_retiming=True):
            if not measurements:
                given_up.add(problem.values)


def _by_problem(tasks: Iterable[Task]) -> list[Task]:
    """Joins the tasks of each problem, since setting one up may take longer than timing it."""
    joined: dict[tuple[str, ...], Task] = {}
    for problem, kernels in tasks:
        _, earlier = joined.get(problem.values, (problem, ()))
        joined[problem.values] = problem, [*earlier, *kernels]
    return list(joined.values())
