"""Carries out a sweep: plans it, then measures it into a drop, or only builds it or lists it."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import msgspec

from kernel_pipeline.common.devices import Catalog, record_detected
from kernel_pipeline.common.progress import Observer, Warn, Work
from kernel_pipeline.common.settings import TimingSettings
from kernel_pipeline.measure.local_devices import find_matching
from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.measure.runner import Task
from kernel_pipeline.measure.target import BenchmarkTarget
from kernel_pipeline.pipeline.sweeps.bench import Bench
from kernel_pipeline.pipeline.sweeps.candidates import plan_family
from kernel_pipeline.pipeline.sweeps.journal import Journal
from kernel_pipeline.pipeline.sweeps.request import Portable, SweepPlan, SweepRequest
from kernel_pipeline.pipeline.sweeps.summary import SearchSummary
from kernel_pipeline.pipeline.targets import target_of
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_key import safe_name
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.workspace.drop_writer import write_drop
from kernel_pipeline.workspace.workspace import Workspace


@dataclass(frozen=True)
class SweepResult(Portable):
    drop: Path
    device: str
    rows: int
    failed_rows: int
    search: SearchSummary | None = None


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
    started = time.monotonic()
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
            if request.minutes:
                left = 60 * request.minutes - (time.monotonic() - started)
                sweep_plan = replace(sweep_plan, seconds=left)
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
    """Measures the plan's pairs, or searches among them, and puts the drop in the inbox.

    The same sweep resumes after a kill. Raises NotAttached if this machine lacks the device.
    """
    ends_at = math.inf if plan.seconds is None else time.monotonic() + plan.seconds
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
    plan = replace(
        plan.with_problems(allowed), device=device, toolchain=target.family.toolchain(device)
    )
    timing = workspace.settings.validation.sweep_timing
    name = _journal_name(plan, timing)
    with workspace.lock(f"sweep-{name}"):
        path = workspace.root / "sweeps" / f"{name}.csv"
        journal = Journal(
            path,
            target.capabilities.fields,
            counts_registers=target.family.counts_registers,
            retimes=plan.request.is_tuning,
        )
        if journal.results:
            measured = counted(len(journal.results), "pair", "is")
            observer.warn(f"resuming: {measured} already measured")
        bench = Bench(target.family, cards, timing, journal, observer)
        summary = None
        if plan.request.is_search:
            from kernel_pipeline.pipeline.sweeps.rounds import run_search  # a slow import

            summary = run_search(workspace, plan, bench, ends_at)
        elif tasks := journal.unmeasured(plan.tasks):
            with bench.opened(tasks):
                measured_tasks = bench.measure(tasks)
                list(observer.following(Work("measuring", "problem"), measured_tasks, len(tasks)))
        return _write_drop(workspace, plan, target, journal, summary)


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
    if not plan.request.is_search:
        return ChosenPairs(plan, plan.tasks)
    from kernel_pipeline.pipeline.sweeps.rounds import choose_ahead  # a slow import

    return ChosenPairs(plan, choose_ahead(workspace, plan))


def _journal_name(plan: SweepPlan, timing: TimingSettings) -> str:
    """Names a sweep by all that decides its pairs and their timings."""
    # The files may have other names next time. What they held is in the plan.
    # A search may resume with other limits, since all that it has timed still counts.
    request = plan.request
    flags = [request.shortlist, request.is_search, request.is_tuning]
    kernels = [[kernel.name for kernel in plan.kernels], plan.has_family_grid, plan.large_sets]
    pairs = [kernels, msgspec.to_builtins(plan.problems), plan.shortlists]
    return digest(str(plan.key), plan.toolchain, flags, pairs, timing.model_dump())


def _write_drop(
    workspace: Workspace,
    plan: SweepPlan,
    target: BenchmarkTarget,
    journal: Journal,
    search: SearchSummary | None,
) -> SweepResult:
    """Makes a drop of the journal, with a sidecar that states its model key."""
    errors = [result.error for result in journal.results.values()]
    if all(errors) and all(result.error for result in chain(*journal.retimings.values())):
        journal.path.unlink()
        raise PipelineError(f"no kernel ran: {next(iter(errors), 'nothing was left to measure')}")
    settings: dict[str, object] = {"toolchain": plan.toolchain, "written_by": "sweep"}
    settings["absent"] = plan.request.absent
    if search:
        settings |= {"space": search.space, "search": search.curve}
    elif plan.space > len(plan.kernels):
        settings["space"] = plan.space
    if not target.family.names_give_key:
        settings["problem_columns"] = target.capabilities.fields
    sidecar = Sidecar.model_validate(plan.key.parts() | settings)
    words = filter(None, dict.fromkeys([target.family.name, target.op_type, target.dtype]))
    prefix = "".join(f"{safe_name(word)}_" for word in ["sweep", *words])
    table = journal.path.read_text("utf-8")
    drop = write_drop(workspace.inbox / plan.device.name, prefix, table, sidecar)
    journal.path.unlink()
    return SweepResult(drop, plan.device.name, len(errors), sum(map(bool, errors)), search)
