"""A family whose kernels a user's Python function sets up, in a process of its own."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from importlib import metadata
from math import ceil
from pathlib import Path
from typing import Any

from kernel_pipeline.common.cores import usable_cores
from kernel_pipeline.common.devices import Device
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.common.settings import TimingSettings
from kernel_pipeline.measure.families.user.family import UserFamily
from kernel_pipeline.measure.families.user.file import KEY_WORDS
from kernel_pipeline.measure.local_devices import LocalDevice, exclusive, only_this_card
from kernel_pipeline.measure.messages import (
    Failure,
    LoadFunction,
    ProblemSpec,
    RepeatLimits,
    TimeFunction,
    TryFunction,
)
from kernel_pipeline.measure.process import SETUP_SECONDS, ContextThreadPool, WorkerProcess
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

_LIBRARIES = re.compile(r"(?m)^\s*(?:import|from)\s+(triton|torch|numba|jax)\b")
_GROUP = 12  # kernels that are timed in turns. Each may hold separate operands.
_MAX_WORKERS = 8
_LEAST_SHARE = 2  # the new kernels that are worth one more worker
_HARMLESS = ("build", "unsupported")


class FunctionFamily(UserFamily):
    @property
    def module(self) -> str:
        return str(self.file.python).rpartition(":")[0]

    @property
    def source_names(self) -> list[str]:
        return list(dict.fromkeys([self.module, *self.file.sources]))

    def hashed_settings(self) -> object:
        return self.file.python

    def tools(self) -> list[str]:
        paths = (self.path.parent / name for name in self.source_names if name.endswith(".py"))
        text = "\n".join(path.read_text("utf-8", "replace") for path in paths)
        versions = []
        for name in sorted(set(_LIBRARIES.findall(text))):
            with suppress(metadata.PackageNotFoundError):
                versions.append(f"{name} {metadata.version(name)}")
        return versions

    def build(
        self, device: Device, tasks: Sequence[Task], observer: Observer
    ) -> dict[str, Path | Failure]:
        raise PipelineError(f"{self.path}: a Python function builds only as it runs on its device")

    def prepare(self, device: Device, tasks: Sequence[Task], observer: Observer) -> None:
        """Does nothing: the runner's workers compile a kernel as they first launch it."""

    @contextmanager
    def open(
        self, cards: list[LocalDevice], tasks: Sequence[Task], observer: Observer
    ) -> Iterator[list[Runner]]:
        with exclusive(cards, observer.warn) as held, ExitStack() as workers:
            yield [FunctionRunner(self, card, workers) for card in held]


class FunctionRunner(Runner):
    def __init__(self, family: FunctionFamily, local: LocalDevice, stack: ExitStack) -> None:
        self._family = family
        self._seconds = family.settings.validation.run_seconds
        self.card = local.card
        self._compiled: set[Kernel] = set()
        function = str(family.file.python).rpartition(":")[2]
        file = str(family.path.parent / family.module)
        self._load = LoadFunction(file, function, local.card.driver, local.flush_bytes)
        self._workers = [
            stack.enter_context(WorkerProcess(f"{__name__}_worker", only_this_card(local.card)))
            for _ in range(min(usable_cores(), _MAX_WORKERS))
        ]

    @property
    def method(self) -> str:  # type: ignore[override]
        checked = "checked" if self.checks_outputs else "NOT checked"
        clock = "device events, caches flushed before each launch"
        if self._family.on_host:
            clock = "the host's clock, caches warm"
        return f"outputs {checked} by the family's function; timed in turns by {clock}; medians"

    def measure(
        self, problem: ProblemSpec, kernels: Sequence[Kernel], timing: TimingSettings
    ) -> list[Measurement]:
        family = self._family
        fields: dict[str, Any] = family.as_spelt(problem.fields)
        fields |= {part: getattr(problem, part) for part in KEY_WORDS if getattr(problem, part)}
        failures: dict[Kernel, Failure] = {}
        parameters = {}
        for kernel in kernels:
            try:
                parameters[kernel] = family.configuration(kernel, problem)
            except Failure as failure:
                failures[kernel] = failure
        trials = {
            kernel: TryFunction(fields, configuration)
            for kernel, configuration in parameters.items()
        }
        checked, failed_trials = self._try_all(trials)
        failures |= failed_trials
        repeats = RepeatLimits(**timing.model_dump())

        def time(turns: list[int]) -> list[list[float]]:
            request = TimeFunction(fields, [parameters[kernels[turn]] for turn in turns], repeats)
            return self._ask(self._workers[0], request, self._seconds * min(len(turns), 4))

        working = [turn for turn, kernel in enumerate(kernels) if kernel not in failures]
        groups = ceil(len(working) / _GROUP)
        timed: dict[int, Measurement] = {}
        for first in range(groups):
            timed |= time_those_that_run(time, working[first::groups])
        family.check_unchanged()
        measurements = [
            timed.get(n) or Measurement(failure=failures[k]) for n, k in enumerate(kernels)
        ]
        if any(
            measurement.failure and is_out_of_memory(measurement.failure)
            for measurement in measurements
        ):
            raise NotPrepared("memory ran out")
        return [
            replace(measurement, is_checked=kernel in checked and not measurement.failure)
            for kernel, measurement in zip(kernels, measurements, strict=True)
        ]

    def _try_all(
        self, requests: dict[Kernel, TryFunction]
    ) -> tuple[set[Kernel], dict[Kernel, Failure]]:
        """Launches each kernel once, and returns those that passed a check and those that failed.

        That compiles it, so several workers share the work.
        """
        new = len(requests.keys() - self._compiled)
        self._compiled |= requests.keys()
        workers = self._workers[: max(ceil(len(requests) / _GROUP), new // _LEAST_SHARE)]
        kernels = list(requests)
        checked: set[Kernel] = set()
        failures: dict[Kernel, Failure] = {}

        def try_kernels(worker: WorkerProcess, share: list[Kernel]) -> None:
            for kernel in share:
                try:
                    if self._ask(worker, requests[kernel], self._seconds):
                        checked.add(kernel)
                    else:
                        self.checks_outputs = False
                    failures.pop(kernel, None)
                except Failure as failure:
                    failures[kernel] = failure

        if len(workers) <= 1:
            try_kernels(self._workers[0], kernels)
            return checked, failures
        shares = [kernels[first :: len(workers)] for first in range(len(workers))]
        with ContextThreadPool(len(workers)) as pool:
            list(pool.map(try_kernels, workers, shares))
        if out_of_memory := [kernel for kernel in failures if is_out_of_memory(failures[kernel])]:
            for worker in workers:  # one alone may have room
                worker.close()
            try_kernels(workers[0], out_of_memory)
        return checked, failures

    def _ask(self, worker: WorkerProcess, request: object, seconds: float) -> Any:
        if not worker.is_running:
            try:
                worker.ask(self._load, SETUP_SECONDS)
            except Failure as failure:
                worker.close()
                raise PipelineError(f"{self._family.path}: python: {failure.detail}") from None
        try:
            return worker.ask(request, seconds)
        except Failure as failure:
            # A GPU fault poisons the context, and a wrong kernel may have written anywhere.
            if failure.kind not in _HARMLESS:
                worker.close()
            raise
