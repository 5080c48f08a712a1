"""What the `triton` and `cpu` families share: the product's own worker runs their kernels."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from kernel_pipeline.common.devices import Device
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.common.text import counted
from kernel_pipeline.measure.builds import BuildCache, BuildSpec
from kernel_pipeline.measure.families.base import MeasurableFamily
from kernel_pipeline.measure.identity import LocalDevice
from kernel_pipeline.measure.local_devices import exclusive
from kernel_pipeline.measure.messages import Failure, Plan, ProblemSpec
from kernel_pipeline.measure.ops import MEASURABLE_OPS
from kernel_pipeline.measure.runner import Kernel, Runner, Task
from kernel_pipeline.measure.worker.runner import WorkerRunner
from kernel_pipeline.runtime.errors import PipelineError


class Launch(NamedTuple):
    """One step of a kernel on a problem, before it is built."""

    build: BuildSpec
    arguments: list[int | str]
    grid: tuple[int, int, int] = (1, 1, 1)
    scratch_bytes: int = 0


class BuiltinFamily(MeasurableFamily):
    @abstractmethod
    def variations(self, op_type: str, device: Device) -> dict[str, dict[str, int]]:
        """Gives the parameters of each kernel that suits the device, by the end of its name."""

    @abstractmethod
    def launches(
        self, label: str, parameters: dict[str, int], problem: ProblemSpec, device: Device
    ) -> list[Launch]:
        """Gives the steps that solve the problem. Raises Failure if these parameters cannot."""

    def comparer(self, dtype: str, device: Device) -> BuildSpec | None:
        """Gives the kernel that checks an output on the device, if the family has one."""
        return None

    @cached_property
    def builds(self) -> BuildCache:
        return BuildCache(self.build_folder, self.settings.validation.build_seconds)

    def kernels(self, op_type: str, dtype: str, layout: str, device: Device) -> list[Kernel]:
        key = self._key(op_type, dtype, layout)
        start = f"{self.name}_{MEASURABLE_OPS[op_type].in_kernel_names}_{dtype}_{layout}_"
        return [
            Kernel(start + end, start + end, key, dict(parameters))
            for end, parameters in self.variations(op_type, device).items()
        ]

    def launches_of(self, kernel: Kernel, problem: ProblemSpec, device: Device) -> list[Launch]:
        """Gives a kernel's steps. It may be a user's, so only integers go on to a compiler."""
        if kernel.key != self._key(problem.op_type, problem.dtype, problem.layout):
            raise Failure("build", f"not the name of a {self.name} kernel for this op and dtype")
        parameters = {name: int(value) for name, value in kernel.parameters.items()}
        return self.launches(kernel.name, parameters, problem, device)

    def plan(self, kernel: Kernel, problem: ProblemSpec, device: Device) -> Plan:
        """Gives what the worker launches for a kernel that has been built."""
        launches = self.launches_of(kernel, problem, device)
        steps = []
        for build, arguments, grid, _ in launches:
            step = self.builds.step(build)
            steps.append(replace(step, grid=grid, arguments=[*arguments, *step.arguments]))
        return Plan(steps, max(launch.scratch_bytes for launch in launches))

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
        self._ensure(device, tasks, observer)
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
        """Builds all that the tasks need, and gives the builds by file name."""
        builds: dict[str, BuildSpec] = {}
        for problem, kernels in tasks:
            for kernel in kernels:
                with suppress(Failure):  # it comes up again, and is recorded, when it is planned
                    for launch in self.launches_of(kernel, problem, device):
                        builds[launch.build.file_name] = launch.build
        self.builds.ensure(builds.values(), observer)
        return builds
