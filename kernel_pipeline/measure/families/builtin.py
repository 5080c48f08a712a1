"""What the product's own families share: its worker launches, checks and times their kernels."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from kernel_pipeline.common.devices import Device
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.common.settings import TimingSettings
from kernel_pipeline.measure.builds import Builds, Recipe
from kernel_pipeline.measure.families.base import Family
from kernel_pipeline.measure.identity import LocalDevice
from kernel_pipeline.measure.local_devices import exclusive
from kernel_pipeline.measure.messages import Failure, Plan, ProblemSpec, Step
from kernel_pipeline.measure.runner import Measurement, Runner, Task
from kernel_pipeline.measure.worker.runner import Bench
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.families.builtin import parse_builtin
from kernel_pipeline.runtime.ops import CONV
from kernel_pipeline.runtime.ops.conv import output_sizes

CONV_FIELDS = (
    *CONV.required,
    "G",
    *(f"{n}_{a}" for n in ("stride", "pad", "dilation") for a in "hw"),
)
_MOST_HIP_THREADS = 2**32 - 1  # along one axis of a launch


def conv_arguments(work: ProblemSpec) -> dict[str, int]:
    """In the order that the convolution kernels take them. Channels are one group's."""
    f, (_, height_out, width_out) = work.fields, map(int, output_sizes(work.fields))
    return {
        "pixels": f["N"] * height_out * width_out,
        "groups": f["G"],
        "channels_in": f["C"] // f["G"],
        "channels_out": f["K"] // f["G"],
        "height": f["Hi"],
        "width": f["Wi"],
        "height_out": height_out,
        "width_out": width_out,
        "taps_y": f["Y"],
        "taps_x": f["X"],
        **{name: f[name] for name in CONV_FIELDS[-6:]},
    }


def kernel_prefix(family: str, op_type: str, dtype: str, layout: str) -> str:
    return f"{family}_{'conv_fwd' if op_type == 'grouped_conv' else 'gemm'}_{dtype}_{layout}_"


class OwnFamily(Family):
    @abstractmethod
    def recipes(self, kernel: str, work: ProblemSpec, device: Device) -> list[Recipe]:
        """The builds that this kernel needs for this problem. Raises Failure if it has none."""

    @abstractmethod
    def plan(self, kernel: str, work: ProblemSpec, device: Device) -> Plan: ...

    def comparer(self, dtype: str, device: Device) -> Recipe | None:
        return None

    @cached_property
    def builds(self) -> Builds:
        return Builds(
            self.workspace.build_cache / self.name, self.workspace.settings.validation.build_seconds
        )

    def parameters(self, kernel: str, work: ProblemSpec) -> dict[str, int]:
        """A name comes from a user's file. Only the integers in it go on to a compiler."""
        parsed = parse_builtin(kernel)
        wanted = {
            "family": self.name,
            "op_type": work.op_type,
            "dtype": work.dtype,
            "layout": work.layout,
        }
        if parsed is None or any(parsed.key[part] != value for part, value in wanted.items()):
            raise Failure("build", f"not the name of a {self.name} kernel for this op and dtype")
        return {name: int(value) for name, value in parsed.parameters.items()}

    def build(
        self, device: Device, tasks: Sequence[Task], observer: Observer
    ) -> dict[str, Path | Failure]:
        recipes = self._ensure(device, tasks, observer)
        results: dict[str, Path | Failure] = {}
        for name, recipe in recipes.items():
            try:
                results[name] = Path(self.builds.step(recipe).binary)
            except Failure as failure:
                results[name] = failure
        built = [
            self.builds.step(recipes[n]) for n, path in results.items() if isinstance(path, Path)
        ]
        _point_out(built, device, observer)
        return results

    @contextmanager
    def open(
        self, cards: list[LocalDevice], tasks: Sequence[Task], observer: Observer
    ) -> Iterator[list[Runner]]:
        device, compare = cards[0].device, None
        if comparer := self.comparer(tasks[0][0].dtype, device):
            self.builds.ensure([comparer], lambda *_: None)
            try:
                compare = self.builds.step(comparer)
            except Failure as failure:
                raise PipelineError(
                    f"{self.name} cannot build for {device.arch}: {failure.detail}"
                ) from None
        self._ensure(device, tasks, observer)
        seconds = self.workspace.settings.validation.run_seconds
        with exclusive(cards, observer.warn) as held, ExitStack() as benches:
            yield [
                _Session(self, each, benches.enter_context(Bench(each, seconds, compare)))
                for each in held
            ]

    def _ensure(
        self, device: Device, tasks: Sequence[Task], observer: Observer
    ) -> dict[str, Recipe]:
        """Builds all that the tasks need, and gives the recipes by file name."""
        recipes: dict[str, Recipe] = {}
        for work, kernels in tasks:
            for kernel in kernels:
                with suppress(Failure):  # it comes up again, and is recorded, when it is planned
                    recipes |= {r.file_name: r for r in self.recipes(kernel, work, device)}
        self.builds.ensure(recipes.values(), lambda *counts: observer.progress("building", *counts))
        return recipes


def _point_out(built: list[Step], device: Device, observer: Observer) -> None:
    """Warns of the builds that cannot run on the device, and of those that spill."""
    for step in built:
        name = Path(step.binary).name
        if device.lds_capacity and step.shared_bytes > device.lds_capacity:
            observer.warn(
                f"{name} needs {step.shared_bytes} bytes of shared memory, and {device.name} has"
                f" {device.lds_capacity}"
            )
        if step.spills:
            observer.warn(f"{name} spills {step.spills} registers")


class _Session(Runner):
    def __init__(self, family: OwnFamily, attached: LocalDevice, bench: Bench) -> None:
        self._family, self._device, self._bench = family, attached.device, bench
        self.card = attached.card
        clock = (
            "the host's clock, caches warm"
            if family.on_host
            else "device events, caches flushed before each launch"
        )
        self.method = (
            f"outputs checked against numpy; warmed, then timed in shuffled turns by {clock};"
            " medians"
        )

    def measure(
        self, work: ProblemSpec, kernels: Sequence[str], timing: TimingSettings
    ) -> list[Measurement]:
        plans = [self._plan(kernel, work) for kernel in kernels]
        outcomes = self._bench.measure(work, plans, timing)
        return [
            replace(outcome, registers=plan.steps[0].registers, spills=plan.steps[0].spills)
            if isinstance(plan, Plan)
            else outcome
            for plan, outcome in zip(plans, outcomes, strict=True)
        ]

    def _plan(self, kernel: str, work: ProblemSpec) -> Plan | Failure:
        try:
            plan = self._family.plan(kernel, work, self._device)
        except Failure as failure:
            return failure
        needed, limit = max(step.shared_bytes for step in plan.steps), self.card.max_shared_bytes
        if needed > limit:
            return Failure("unsupported", f"needs {needed} bytes of shared memory, has {limit}")
        threads = max(step.grid[0] * step.threads for step in plan.steps)
        if self.card.driver == "hip" and threads > _MOST_HIP_THREADS:
            return Failure("unsupported", f"needs {threads} threads, more than HIP can launch")
        return plan
