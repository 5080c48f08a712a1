"""Carries out a planned sweep: measures it into a drop, or only builds it."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from itertools import compress
from pathlib import Path

import msgspec

from kernel_pipeline.common.devices import Catalog, record_detected
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.common.settings import TimingSettings
from kernel_pipeline.common.text import counted
from kernel_pipeline.measure.local_devices import find_matching
from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.pipeline.sweeps.journal import FileJournal
from kernel_pipeline.pipeline.sweeps.measuring import Sweep
from kernel_pipeline.pipeline.sweeps.spec import DROP_PREFIX, SweepSpec
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.workspace import inbox
from kernel_pipeline.workspace.workspace import Workspace


@dataclass(frozen=True)
class SweepResult:
    drop: Path
    device: str
    rows: int
    failed_rows: int


def run_sweep(
    workspace: Workspace, spec: SweepSpec, observer: Observer, budget: int | None = None
) -> SweepResult:
    """Measures every pair, or the `budget` that teach most, and puts the drop in the inbox.

    The same sweep resumes after a kill. Raises NotAttached if this machine lacks the device.
    """
    target = spec.target
    target.check_dtype()
    cards = find_matching(spec.device, Catalog.load(workspace.settings))
    allowed, notes = target.screen([problem.fields for problem in spec.problems])
    for note in notes:
        observer.warn(note)
    spec = replace(spec, device=cards[0].device, problems=list(compress(spec.problems, allowed)))
    target.check_ready()
    if cards[0].is_detected:
        record_detected(workspace.settings, spec.device)
    toolchain = target.family.toolchain(spec.device)
    timing = workspace.settings.validation.sweep_timing
    name = journal_name(spec, toolchain, timing, budget)
    with workspace.lock(f"sweep-{name}"):
        path = workspace.root / "sweeps" / f"{name}.csv"
        journal = FileJournal(path, target.capabilities.fields, target.family.counts_registers)
        if journal.results:
            observer.warn(
                f"resuming: {counted(len(journal.results), 'pair', 'is')} already measured"
            )
        open_runners = partial(target.family.open, cards, observer=observer)
        sweep = Sweep(open_runners, timing, journal, observer)
        if budget:
            from kernel_pipeline.pipeline.sweeps.budget import search_space  # a slow import

            search_space(workspace, spec.pool, toolchain, spec.source).spend(budget, sweep)
        else:
            sweep.measure(spec.tasks)
        return _hand_in(workspace, spec, toolchain, journal, is_sample=bool(budget))


def build_sweep(spec: SweepSpec, observer: Observer) -> list[Path | Failure]:
    """Builds the kernels, with no GPU. Gives each code object, or warns of why there is none."""
    spec.target.check_ready()
    results = spec.target.family.build(spec.device, spec.tasks, observer)
    if not results:
        raise PipelineError("no kernel is of this family")
    for name, result in results.items():
        if isinstance(result, Failure):
            observer.warn(f"{name}: {result}")
    return list(results.values())


def journal_name(
    spec: SweepSpec, toolchain: str, timing: TimingSettings, budget: int | None
) -> str:
    """Names a sweep by all that decides it, in the spelling that journals on disk were named by."""
    if spec.shortlists:
        return digest(spec.device.name, toolchain, spec.shortlists.names, timing.model_dump())
    kernels = [kernel.name for kernel in spec.kernels]
    problems = [
        f"Work({', '.join(f'{n}={v!r}' for n, v in msgspec.structs.asdict(problem).items())})"
        for problem in spec.problems
    ]
    pairs = (problems, kernels, budget) if budget else [(each, kernels) for each in problems]
    source = [spec.source] if spec.source else []
    return digest(spec.device.name, toolchain, pairs, timing.model_dump(), *source)


def _hand_in(
    workspace: Workspace, spec: SweepSpec, toolchain: str, journal: FileJournal, *, is_sample: bool
) -> SweepResult:
    """Makes a drop of the journal, with a sidecar that states its model key."""
    errors = [result.error for result in journal.results.values()]
    if all(errors):
        journal.path.unlink()
        raise PipelineError(f"no kernel ran: {next(iter(errors), 'nothing was left to measure')}")
    now = datetime.now(UTC)
    target = spec.target
    said: dict[str, object] = {"toolchain": toolchain, "measured_at": now}
    if spec.shortlists:
        said["absent"] = "unlikely"
    elif is_sample:  # it favours fast kernels, and must not pass for a table of the best few
        said["absent"] = "untried"
    if spec.space > (0 if is_sample else len(spec.kernels)):
        said["space"] = spec.space
    if not target.family.names_give_key:
        said["problem_columns"] = target.capabilities.fields
    source = Sidecar.model_validate(spec.key.parts() | said)
    what = "_".join(filter(None, dict.fromkeys([target.family.name, target.op_type, target.dtype])))
    name = f"{DROP_PREFIX}{what}_{now:%Y%m%d_%H%M%S}.csv"
    drop = inbox.add(workspace, journal.path, source, name)
    journal.path.unlink()
    return SweepResult(drop, spec.device.name, len(errors), sum(map(bool, errors)))
