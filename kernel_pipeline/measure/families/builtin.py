"""What the `triton` and `cpu` families share: the device worker runs their kernels."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from kernel_pipeline.common.devices import Device
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.common.settings import TimingSettings
from kernel_pipeline.measure.builds import BuildSpec
from kernel_pipeline.measure.families.base import MeasurableFamily
from kernel_pipeline.measure.local_devices import WORKER, LocalDevice, exclusive
from kernel_pipeline.measure.messages import (
    CheckOutput,
    Failure,
    LaunchPlan,
    LaunchStep,
    OpenCard,
    PrepareOperands,
    ProblemSpec,
    RepeatLimits,
    TimePlans,
)
from kernel_pipeline.measure.ops import MEASURABLE_OPS
from kernel_pipeline.measure.process import SETUP_SECONDS, WorkerProcess
from kernel_pipeline.measure.runner import (
    Kernel,
    Measurement,
    NotPrepared,
    Runner,
    Task,
    is_out_of_memory,
    time_those_that_run,
)
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.plurals import counted

_MAX_HIP_THREADS = 2**32 - 1  # along one axis of a launch
# On the host, BLAS threads that spin after the reference would disturb the timing.
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


class Launch(NamedTuple):
    """One step of a kernel on a problem, before it is built."""

    build: BuildSpec
    arguments: list[int | str]
    grid: tuple[int, int, int] = (1, 1, 1)
    scratch_bytes: int = 0


class BuiltinFamily(MeasurableFamily):
    @abstractmethod
    def variations(self, op_type: str, device: Device) -> dict[str, dict[str, int]]:
        """Returns the parameters of each kernel that suits the device, by the end of its name."""

    @abstractmethod
    def launches(
        self, label: str, parameters: dict[str, int], problem: ProblemSpec, device: Device
    ) -> list[Launch]:
        """Returns the steps that solve the problem. Raises Failure if these parameters cannot."""

    def comparer(self, dtype: str, device: Device) -> BuildSpec | None:
        """Returns the kernel that checks an output on the device, if the family has one."""
        return None

    def kernels(self, op_type: str, dtype: str, layout: str, device: Device) -> list[Kernel]:
        key = self._key(op_type, dtype, layout)
        start = self.name_prefix(op_type, dtype, layout)
        return [
            Kernel(start + end, start + end, key, dict(parameters))
            for end, parameters in self.variations(op_type, device).items()
        ]

    def name_prefix(self, op_type: str, dtype: str, layout: str) -> str:
        return f"{self.name}_{MEASURABLE_OPS[op_type].in_kernel_names}_{dtype}_{layout}_"

    def launches_of(self, kernel: Kernel, problem: ProblemSpec, device: Device) -> list[Launch]:
        """Returns a kernel's steps. It may be a user's, so only integers go on to a compiler."""
        if kernel.key != self._key(problem.op_type, problem.dtype, problem.layout):
            raise Failure("build", f"not the name of a {self.name} kernel for this op and dtype")
        parameters = {name: int(value) for name, value in kernel.parameters.items()}
        return self.launches(kernel.name, parameters, problem, device)

    def plan(self, kernel: Kernel, problem: ProblemSpec, device: Device) -> LaunchPlan:
        """Returns what the worker launches for a kernel that has been built."""
        launches = self.launches_of(kernel, problem, device)
        steps = []
        for build, arguments, grid, _ in launches:
            step = self.builds.step(build)
            steps.append(structs.replace(step, grid=grid, arguments=[*arguments, *step.arguments]))
        return LaunchPlan(steps, max(launch.scratch_bytes for launch in launches))

    def build(
        self, device: Device, tasks: Sequence[Task], observer: Observer
    ) -> dict[str, Path | Failure]:
        """Builds the tasks' kernels, and warns of those that spill or do not fit the device."""
        results: dict[str, Path | Failure] = {}
        for name, build in self._ensure(device, tasks, observer).items():
            try:
                step = self.builds.step(build)
            except Failure as failure:
                results[name] = failure
                continue
            results[name] = Path(step.binary)
            if device.lds_capacity and step.shared_bytes > device.lds_capacity:
                observer.warn(
                    f"{name} needs {step.shared_bytes} bytes of shared memory, and {device.name}"
                    f" has {device.lds_capacity}"
                )
            if step.spills:
                observer.warn(f"{name} spills {counted(step.spills, 'register')}")
        return results

    def prepare(self, device: Device, tasks: Sequence[Task], observer: Observer) -> None:
        self._ensure(device, tasks, observer)

    @contextmanager
    def open(
        self, cards: list[LocalDevice], tasks: Sequence[Task], observer: Observer
    ) -> Iterator[list[Runner]]:
        device = cards[0].device
        comparer = None
        if build := self.comparer(tasks[0][0].dtype, device):
            self.builds.ensure([build], Observer())
            try:
                comparer = self.builds.step(build)
            except Failure as failure:
                raise PipelineError(
                    f"{self.name} cannot build for {device.arch}: {failure.detail}"
                ) from None
        self.prepare(device, tasks, observer)
        seconds = self.settings.validation.run_seconds
        with exclusive(cards, observer.warn) as held, ExitStack() as workers:
            runners = [WorkerRunner(card, self.plan, comparer, seconds) for card in held]
            for runner in runners:
                workers.enter_context(runner.worker)
            yield list(runners)

    def _key(self, op_type: str, dtype: str, layout: str) -> dict[str, str]:
        key = {"family": self.name, "op_type": op_type, "dtype": dtype, "layout": layout}
        variants = self.capabilities[op_type].variants
        return key | {"variant": variants[0]} if variants else key

    def _ensure(
        self, device: Device, tasks: Sequence[Task], observer: Observer
    ) -> dict[str, BuildSpec]:
        """Builds all that the tasks need, and returns the builds by file name."""
        builds: dict[str, BuildSpec] = {}
        for problem, kernels in tasks:
            for kernel in kernels:
                with suppress(Failure):  # it comes up again, and is recorded, when it is planned
                    for launch in self.launches_of(kernel, problem, device):
                        builds[launch.build.file_name] = launch.build
        self.builds.ensure(builds.values(), observer)
        return builds


class WorkerRunner(Runner):
    """Checks and times kernels through the worker, and carries on when one of them fails."""

    def __init__(
        self,
        local: LocalDevice,
        plan: Callable[[Kernel, ProblemSpec, Device], LaunchPlan],
        comparer: LaunchStep | None,
        run_seconds: float,
    ) -> None:
        self.card = local.card
        self._local = local
        self._plan = plan
        self._comparer = comparer
        self._seconds = run_seconds
        self._prepared: PrepareOperands | None = None
        self.worker = WorkerProcess(WORKER, _ONE_THREAD if local.device.is_host else None)
        clock = "device events, caches flushed before each launch"
        if local.device.is_host:
            clock = "the host's clock, caches warm"
        self.method = (
            f"outputs checked against numpy; warmed, then timed in shuffled turns by {clock};"
            " medians"
        )

    def measure(
        self, problem: ProblemSpec, kernels: Sequence[Kernel], timing: TimingSettings
    ) -> list[Measurement]:
        """Checks each kernel's output once, and times those whose output is right."""
        plans: dict[Kernel, LaunchPlan] = {}
        failures: dict[Kernel, Failure] = {}
        for kernel in kernels:
            try:
                plans[kernel] = self._within_limits(self._plan(kernel, problem, self._local.device))
            except Failure as failure:
                failures[kernel] = failure
        scratch = max((plan.scratch_bytes for plan in plans.values()), default=0)
        setup = PrepareOperands(problem, scratch, self._comparer)
        for kernel, plan in plans.items():
            try:
                self._ask(setup, CheckOutput(plan), self._seconds)
            except Failure as failure:
                failures[kernel] = failure
        correct = {
            turn: plans[kernel] for turn, kernel in enumerate(kernels) if kernel not in failures
        }
        timed = self._time(setup, correct, RepeatLimits(**timing.model_dump()))
        measurements = []
        for turn, kernel in enumerate(kernels):
            measurement = timed.get(turn) or Measurement(failure=failures[kernel])
            measurement = replace(measurement, is_checked=not measurement.failure)
            if kernel in plans:
                main = plans[kernel].steps[0]
                measurement = replace(measurement, registers=main.registers, spills=main.spills)
            measurements.append(measurement)
        return measurements

    def _within_limits(self, plan: LaunchPlan) -> LaunchPlan:
        """Returns the plan. Raises Failure if the card cannot launch it."""
        needed = max(step.shared_bytes for step in plan.steps)
        if needed > (limit := self.card.max_shared_bytes):
            raise Failure("unsupported", f"needs {needed} bytes of shared memory, has {limit}")
        threads = max(step.grid[0] * step.threads for step in plan.steps)
        if self.card.driver == "hip" and threads > _MAX_HIP_THREADS:
            raise Failure("unsupported", f"needs {threads} threads, more than HIP can launch")
        return plan

    def _time(
        self, setup: PrepareOperands, plans: dict[int, LaunchPlan], timing: RepeatLimits
    ) -> dict[int, Measurement]:
        def time(turns: list[int]) -> list[list[float]]:
            request = TimePlans([plans[turn] for turn in turns], timing)
            return self._ask(setup, request, self._seconds * min(len(turns), 4))

        return time_those_that_run(time, list(plans))

    def _ask(self, setup: PrepareOperands, request: object, seconds: float) -> list[list[float]]:
        """Sends a request, to a worker that has the card open and the operands set up."""
        if not self.worker.is_running:
            self._prepared = None
            opening = OpenCard(self.card, self._local.flush_bytes)
            try:
                self._send(opening, SETUP_SECONDS)
            except Failure as failure:
                raise PipelineError(f"{self.card.product} cannot be opened: {failure}") from None
        if setup != self._prepared:
            try:
                self._send(setup, SETUP_SECONDS)
            except Failure as failure:
                raise NotPrepared(f"its operands could not be set up ({failure})") from None
            self._prepared = setup
        try:
            return self._send(request, seconds)
        except Failure as failure:
            if is_out_of_memory(failure):
                raise NotPrepared(f"memory ran out ({failure.detail})") from None
            raise

    def _send(self, request: object, seconds: float) -> list[list[float]]:
        try:
            return self.worker.ask(request, seconds)
        except Failure:
            # A GPU fault poisons the context, and a wrong kernel may have written anywhere.
            self.worker.close()
            raise
