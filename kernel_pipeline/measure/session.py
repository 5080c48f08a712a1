"""One family on one device: builds what a list of problems needs, then measures them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from kernel_pipeline.errors import PipelineError
from kernel_pipeline.hardware.devices import Device, Warn
from kernel_pipeline.measure.attached import Attached, exclusive
from kernel_pipeline.measure.bench import Bench, Outcome
from kernel_pipeline.measure.builds import Builds, Recipe
from kernel_pipeline.measure.families.base import Family
from kernel_pipeline.measure.messages import Card, Failure, Plan, Work
from kernel_pipeline.settings import TimingSettings
from kernel_pipeline.store.workspace import Workspace

Task = tuple[Work, Sequence[str]]
"""A problem, and the kernels to run on it."""


@dataclass(frozen=True)
class Observer:
    """Where long work tells of itself."""

    warn: Warn = lambda _: None
    progress: Callable[[str, int, int], None] = lambda *_: None


def build_all(
    workspace: Workspace,
    family: Family,
    device: Device,
    tasks: Sequence[Task],
    observer: Observer,
    extra: Sequence[Recipe] = (),
) -> tuple[Builds, list[Recipe]]:
    if cause := family.missing():
        raise PipelineError(cause)
    recipes = {recipe.file_name: recipe for recipe in extra}
    for work, kernels in tasks:
        for kernel in kernels:
            with suppress(
                Failure
            ):  # it comes up again, and is recorded, when the kernel is planned
                recipes |= {r.file_name: r for r in family.recipes(kernel, work, device)}
    builds = Builds(
        workspace.build_cache / device.arch, workspace.settings.validation.build_seconds
    )
    builds.ensure(recipes.values(), lambda done, total: observer.progress("building", done, total))
    return builds, list(recipes.values())


@dataclass(frozen=True)
class Session:
    family: Family
    device: Device
    card: Card
    builds: Builds
    bench: Bench

    def measure(
        self, work: Work, kernels: Sequence[str], timing: TimingSettings
    ) -> dict[str, Outcome]:
        return self.bench.measure(work, {name: self.plan(name, work) for name in kernels}, timing)

    def plan(self, kernel: str, work: Work) -> Plan | Failure:
        try:
            plan = self.family.plan(kernel, work, self.device, self.builds)
        except Failure as failure:
            return failure
        needed, limit = max(step.shared_bytes for step in plan.steps), self.card.max_shared_bytes
        if needed > limit:
            return Failure("unsupported", f"needs {needed} bytes of shared memory, has {limit}")
        return plan


@contextmanager
def open_session(
    workspace: Workspace,
    family: Family,
    cards: list[Attached],
    tasks: Sequence[Task],
    observer: Observer,
) -> Iterator[Session]:
    """Builds first, and only then takes the device."""
    device = cards[0].device
    if cause := family.missing():
        raise PipelineError(cause)
    comparer = family.comparer(tasks[0][0].dtype, device)
    builds, _ = build_all(
        workspace, family, device, tasks, observer, [comparer] if comparer else []
    )
    try:
        compare = builds.step(comparer) if comparer else None
    except Failure as failure:
        raise PipelineError(
            f"{family.name} cannot build for {device.arch}: {failure.detail}"
        ) from None
    seconds = workspace.settings.validation.run_seconds
    with exclusive(cards, observer.warn) as attached, Bench(attached, seconds, compare) as bench:
        yield Session(family, device, attached.card, builds, bench)
