"""Carries out a sweep: plans it, then measures it into a drop, or only builds it or lists it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import msgspec

from kernel_pipeline.common.devices import Catalog, record_detected
from kernel_pipeline.common.progress import Observer, Warn, Work
from kernel_pipeline.common.settings import TimingSettings
from kernel_pipeline.common.text import counted
from kernel_pipeline.measure.local_devices import find_matching
from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.measure.runner import Measurement, NotPrepared, Runner, Task, map_on_runners
from kernel_pipeline.measure.target import BenchmarkTarget
from kernel_pipeline.pipeline.sweeps.candidates import plan_family
from kernel_pipeline.pipeline.sweeps.journal import Journal
from kernel_pipeline.pipeline.sweeps.request import SweepPlan, SweepRequest
from kernel_pipeline.pipeline.sweeps.strategies import STRATEGIES
from kernel_pipeline.pipeline.targets import target_of
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_key import safe_name
from kernel_pipeline.runtime.problems import describe
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.workspace.drop_writer import write_drop
from kernel_pipeline.workspace.workspace import Workspace


@dataclass(frozen=True)
class SweepResult:
    drop: Path
    device: str
    rows: int
    failed_rows: int


@dataclass(frozen=True)
class SweepBuilds:
    code_objects: list[Path]
    failed: int


@dataclass(frozen=True)
class ChosenPairs:
    plan: SweepPlan
    tasks: list[Task]


Outcome = SweepResult | SweepBuilds | ChosenPairs
MeasurePlan = Callable[[Workspace, SweepPlan, Observer], SweepResult]


def sweep(
    workspace: Workspace, request: SweepRequest, observer: Observer, measure: MeasurePlan
) -> Iterator[Outcome]:
    """Does a request, and yields each model key's outcome as soon as it is ready.

    `measure` is `measure_plan`, or a function that has another host call it.
    """
    with observer.doing("choosing the shortlists" if request.shortlist else "planning the sweep"):
        plans = plan(workspace, request, observer.warn)
    for sweep_plan in plans:
        outcome: Outcome
        if request.build_only:
            outcome = _build(workspace, sweep_plan, observer)
        elif request.lists_pairs:
            with observer.doing("choosing the pairs"):
                outcome = _choose_pairs(workspace, sweep_plan, observer)
        else:
            with observer.doing(f"sweeping on {sweep_plan.device.name}"):
                outcome = measure(workspace, sweep_plan, observer)
        yield outcome


def plan(workspace: Workspace, request: SweepRequest, warn: Warn) -> list[SweepPlan]:
    """Finds a request's kernels and problems. Only shortlists can span several model keys."""
    # These two load models and training sets, which is slow to import.
    if request.shortlist:
        from kernel_pipeline.pipeline.sweeps.shortlists import plan_served_models

        return plan_served_models(workspace, request, warn)
    if request.lists_pairs:
        from kernel_pipeline.pipeline.sweeps.pairs import plan_any_family

        return [plan_any_family(workspace, request, warn)]
    return [plan_family(workspace, request, warn)]


def measure_plan(workspace: Workspace, plan: SweepPlan, observer: Observer) -> SweepResult:
    """Measures the pairs that the plan's strategy chooses, and puts the drop in the inbox.

    The same sweep resumes after a kill. Raises NotAttached if this machine lacks the device.
    """
    target = target_of(workspace, plan.key)
    target.check_dtype()
    cards = find_matching(plan.device, Catalog.load(workspace.settings))
    device = cards[0].device
    allowed, notes = target.screen([problem.fields for problem in plan.problems])
    for note in notes:
        observer.warn(note)
    target.check_ready()
    if cards[0].is_detected:
        record_detected(workspace.settings, device)
    problems = list(compress(plan.problems, allowed))
    plan = replace(
        plan, device=device, problems=problems, toolchain=target.family.toolchain(device)
    )
    timing = workspace.settings.validation.sweep_timing
    name = _journal_name(plan, timing)
    with workspace.lock(f"sweep-{name}"):
        path = workspace.root / "sweeps" / f"{name}.csv"
        journal = Journal(path, target.capabilities.fields, target.family.counts_registers)
        if journal.results:
            measured = counted(len(journal.results), "pair", "is")
            observer.warn(f"resuming: {measured} already measured")
        choose = STRATEGIES[plan.request.strategy].choose
        with closing(choose(workspace, plan, journal.results, observer)) as rounds:
            for chosen in rounds:
                if tasks := journal.unmeasured(chosen):
                    with target.family.open(cards, tasks, observer) as runners:
                        _measure_tasks(runners, tasks, timing, journal, observer)
        return _write_drop(workspace, plan, target, journal)


def _build(workspace: Workspace, plan: SweepPlan, observer: Observer) -> SweepBuilds:
    """Builds the kernels, with no GPU, and warns of each build that fails."""
    target = target_of(workspace, plan.key)
    target.check_ready()
    builds = target.family.build(plan.device, plan.tasks, observer)
    if not builds:
        raise PipelineError("no kernel is of this family")
    for name, build in builds.items():
        if isinstance(build, Failure):
            observer.warn(f"{name}: {build}")
    code_objects = [build for build in builds.values() if isinstance(build, Path)]
    return SweepBuilds(code_objects, failed=len(builds) - len(code_objects))


def _choose_pairs(workspace: Workspace, plan: SweepPlan, observer: Observer) -> ChosenPairs:
    rounds = STRATEGIES[plan.request.strategy].choose(workspace, plan, None, observer)
    return ChosenPairs(plan, [task for tasks in rounds for task in tasks])


def _journal_name(plan: SweepPlan, timing: TimingSettings) -> str:
    """Names a sweep by all that decides its pairs and their timings."""
    # The files may have other names next time. What they held is in the plan.
    flags = plan.request.model_dump(include={"shortlist", "budget", "start_from"})
    kernels = [kernel.name for kernel in plan.kernels]
    pairs = [kernels, msgspec.to_builtins(plan.problems), plan.shortlists]
    return digest(str(plan.key), plan.toolchain, flags, pairs, timing.model_dump())


def _measure_tasks(
    runners: Sequence[Runner],
    tasks: Sequence[Task],
    timing: TimingSettings,
    journal: Journal,
    observer: Observer,
) -> None:
    def measure(runner: Runner, task: Task) -> tuple[Task, list[Measurement]]:
        problem, kernels = task
        try:
            return task, runner.measure(problem, kernels, timing)
        except NotPrepared as error:
            observer.warn(f"{describe(problem.fields, problem.op)} is left out: {error}")
            return task, []

    measured = map_on_runners(runners, measure, tasks)
    for task, measurements in observer.following(
        Work("measuring", "problem"), measured, len(tasks)
    ):
        if measurements:
            journal.append(*task, measurements)


def _write_drop(
    workspace: Workspace, plan: SweepPlan, target: BenchmarkTarget, journal: Journal
) -> SweepResult:
    """Makes a drop of the journal, with a sidecar that states its model key."""
    errors = [result.error for result in journal.results.values()]
    if all(errors):
        journal.path.unlink()
        raise PipelineError(f"no kernel ran: {next(iter(errors), 'nothing was left to measure')}")
    strategy = STRATEGIES[plan.request.strategy]
    settings: dict[str, object] = {"toolchain": plan.toolchain, "written_by": "sweep"}
    if strategy.absent:
        settings["absent"] = strategy.absent
    if plan.space > (0 if strategy.samples_kernels else len(plan.kernels)):
        settings["space"] = plan.space
    if not target.family.names_give_key:
        settings["problem_columns"] = target.capabilities.fields
    sidecar = Sidecar.model_validate(plan.key.parts() | settings)
    words = filter(None, dict.fromkeys([target.family.name, target.op_type, target.dtype]))
    prefix = "".join(f"{safe_name(word)}_" for word in ["sweep", *words])
    table = journal.path.read_text("utf-8")
    drop = write_drop(workspace.inbox / plan.device.name, prefix, table, sidecar)
    journal.path.unlink()
    return SweepResult(drop, plan.device.name, len(errors), sum(map(bool, errors)))
