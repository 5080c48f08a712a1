"""Checks and times kernels through the worker, and carries on when one of them fails."""

import re
from collections.abc import Sequence

from kernel_pipeline.common.settings import TimingSettings
from kernel_pipeline.measure.identity import LocalDevice
from kernel_pipeline.measure.local_devices import WORKER
from kernel_pipeline.measure.messages import (
    Check,
    Failure,
    Open,
    Plan,
    Prepare,
    ProblemSpec,
    Step,
    Time,
    Timing,
)
from kernel_pipeline.measure.runner import Measurement, NotPrepared
from kernel_pipeline.measure.worker.process import WorkerProcess
from kernel_pipeline.runtime.errors import PipelineError

_MIN_FLUSH_BYTES = 256 * 2**20
_SETUP_SECONDS = 600
_OUT_OF_MEMORY = re.compile("(?i)out.?of.?memory")


class Bench:
    def __init__(self, attached: LocalDevice, run_seconds: float, comparer: Step | None) -> None:
        device = attached.device
        cache_bytes = 1024 * max(device.l2_cache_kb or 0, device.l3_cache_kb or 0)
        self._open = Open(attached.card, max(_MIN_FLUSH_BYTES, 2 * cache_bytes))
        self._seconds, self._comparer = run_seconds, comparer
        # On the host, BLAS threads that spin after the reference would disturb the timing.
        quiet = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"} if device.is_host else {}
        self._worker = WorkerProcess(WORKER, quiet)
        self._prepared: Prepare | None = None

    def __enter__(self) -> "Bench":
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.stop()

    def measure(
        self, work: ProblemSpec, listed: Sequence[Plan | Failure], timing: TimingSettings
    ) -> list[Measurement]:
        """Only kernels whose output is right are timed."""
        plans = dict(enumerate(listed))
        outcomes = {
            place: Measurement(failure=p) for place, p in plans.items() if isinstance(p, Failure)
        }
        sound = {place: plan for place, plan in plans.items() if isinstance(plan, Plan)}
        scratch = max((plan.scratch_bytes for plan in sound.values()), default=0)
        setup = Prepare(work, scratch, self._comparer)
        for place, plan in list(sound.items()):
            if (first := listed.index(plan)) == place:
                try:
                    self._ask(setup, Check(plan), self._seconds)
                except Failure as failure:
                    outcomes[place] = Measurement(failure=failure)
            if first in outcomes:
                outcomes[place] = outcomes[first]
                del sound[place]
        outcomes |= self._time(setup, sound, Timing(**timing.model_dump()))
        return [outcomes[place] for place in plans]

    def _time(
        self, setup: Prepare, plans: dict[int, Plan], timing: Timing
    ) -> dict[int, Measurement]:
        if not plans:
            return {}
        limit = self._seconds * min(len(plans), 4)
        try:
            samples = self._ask(setup, Time(list(plans.values()), timing), limit)
            return {place: Measurement(each) for place, each in zip(plans, samples, strict=True)}
        except Failure as failure:
            if len(plans) == 1:
                return dict.fromkeys(plans, Measurement(failure=failure))
        # One of them failed after passing its check. Find it, then time the rest in turns.
        alone = {
            place: self._time(setup, {place: plan}, timing)[place] for place, plan in plans.items()
        }
        rest = {place: plan for place, plan in plans.items() if not alone[place].failure}
        return alone | (self._time(setup, rest, timing) if len(rest) < len(plans) else {})

    def _ask(self, setup: Prepare, request: Check | Time, seconds: float) -> list[list[float]]:
        if not self._worker.running:
            self._prepared = None
            try:
                self._worker.ask(self._open, _SETUP_SECONDS)
            except Failure as failure:
                self._worker.stop()
                raise PipelineError(
                    f"{self._open.card.product} cannot be opened: {failure}"
                ) from None
        if setup != self._prepared:
            try:
                self._worker.ask(setup, _SETUP_SECONDS)
            except Failure as failure:
                self._worker.stop()
                raise NotPrepared(f"its operands could not be set up ({failure})") from None
            self._prepared = setup
        try:
            return self._worker.ask(request, seconds)
        except Failure as failure:
            # A GPU fault poisons the context, and a wrong kernel may have written anywhere.
            self._worker.stop()
            if failure.kind == "launch" and _OUT_OF_MEMORY.search(failure.detail):
                raise NotPrepared(f"memory ran out ({failure.detail})") from None
            raise
