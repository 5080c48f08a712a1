"""Checks and times kernels through the worker, and carries on when one of them fails."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from kernel_pipeline.common.devices import Device
from kernel_pipeline.common.settings import TimingSettings
from kernel_pipeline.measure import messages
from kernel_pipeline.measure.identity import LocalDevice
from kernel_pipeline.measure.local_devices import WORKER
from kernel_pipeline.measure.messages import Failure, Plan, Prepare, ProblemSpec, Step, Timing
from kernel_pipeline.measure.runner import (
    Kernel,
    Measurement,
    NotPrepared,
    Runner,
    is_out_of_memory,
    time_those_that_run,
)
from kernel_pipeline.measure.worker.process import SETUP_SECONDS, WorkerProcess
from kernel_pipeline.runtime.errors import PipelineError

_MOST_HIP_THREADS = 2**32 - 1  # along one axis of a launch
# On the host, BLAS threads that spin after the reference would disturb the timing.
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


class WorkerRunner(Runner):
    def __init__(
        self,
        local: LocalDevice,
        plan: Callable[[Kernel, ProblemSpec, Device], Plan],
        comparer: Step | None,
        run_seconds: float,
    ) -> None:
        self.card = local.card
        self._local = local
        self._plan = plan
        self._comparer = comparer
        self._seconds = run_seconds
        self._prepared: Prepare | None = None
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
        plans: dict[Kernel, Plan] = {}
        failures: dict[Kernel, Failure] = {}
        for kernel in kernels:
            try:
                plans[kernel] = self._within_limits(self._plan(kernel, problem, self._local.device))
            except Failure as failure:
                failures[kernel] = failure
        scratch = max((plan.scratch_bytes for plan in plans.values()), default=0)
        setup = Prepare(problem, scratch, self._comparer)
        for kernel, plan in plans.items():
            try:
                self._ask(setup, messages.Check(plan), self._seconds)
            except Failure as failure:
                failures[kernel] = failure
        sound = {turn: plans[each] for turn, each in enumerate(kernels) if each not in failures}
        timed = self._time(setup, sound, Timing(**timing.model_dump()))
        measurements = []
        for turn, kernel in enumerate(kernels):
            found = timed.get(turn) or Measurement(failure=failures[kernel])
            found = replace(found, is_checked=not found.failure)
            if kernel in plans:
                main = plans[kernel].steps[0]
                found = replace(found, registers=main.registers, spills=main.spills)
            measurements.append(found)
        return measurements

    def _within_limits(self, plan: Plan) -> Plan:
        """Gives the plan back. Raises Failure if the card cannot launch it."""
        needed = max(step.shared_bytes for step in plan.steps)
        if needed > (limit := self.card.max_shared_bytes):
            raise Failure("unsupported", f"needs {needed} bytes of shared memory, has {limit}")
        threads = max(step.grid[0] * step.threads for step in plan.steps)
        if self.card.driver == "hip" and threads > _MOST_HIP_THREADS:
            raise Failure("unsupported", f"needs {threads} threads, more than HIP can launch")
        return plan

    def _time(
        self, setup: Prepare, plans: dict[int, Plan], timing: Timing
    ) -> dict[int, Measurement]:
        def time(turns: list[int]) -> list[list[float]]:
            request = messages.Time([plans[turn] for turn in turns], timing)
            return self._ask(setup, request, self._seconds * min(len(turns), 4))

        return time_those_that_run(time, list(plans))

    def _ask(self, setup: Prepare, request: object, seconds: float) -> list[list[float]]:
        """Sends a request, to a worker that has the card open and the operands set up."""
        if not self.worker.is_running:
            self._prepared = None
            opening = messages.Open(self.card, self._local.flush_bytes)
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
