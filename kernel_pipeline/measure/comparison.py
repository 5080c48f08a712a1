"""One problem of a validation: the pick against the oracle, and the oracle against itself."""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from kernel_pipeline.common.intervals import RESAMPLES
from kernel_pipeline.common.settings import TimingSettings, ValidationSettings
from kernel_pipeline.measure.messages import Failure, ProblemSpec
from kernel_pipeline.measure.runner import Measurement, NotPrepared, Runner
from kernel_pipeline.runtime.errors import PipelineError

_FINALISTS = 4


@dataclass(frozen=True)
class Trial:
    problem: dict[str, int]
    pick: str | None
    """None if the model holds that nothing can run."""
    predicted_ms: float | None
    rivals: list[str]
    """The recorded oracle, or for a fresh problem every kernel."""
    recorded_ms: dict[str, float] = field(default_factory=dict)
    from_newest_drops: bool = False
    served: str | None = None
    """What `select` gives. A held-out pick may be another kernel, and this one must work too."""


@dataclass
class Comparison:
    trial: Trial
    work: ProblemSpec
    oracle: str = ""
    pick_ms: list[float] = field(default_factory=list)
    oracle_ms: list[float] = field(default_factory=list)
    twin_ms: list[float] = field(default_factory=list)
    """The oracle again. Sample i of all three comes from one round."""
    pick_failure: Failure | None = None
    oracle_failure: Failure | None = None
    not_prepared: str | None = None
    failures: dict[str, Failure] = field(default_factory=dict)
    """Of every kernel that was run on this problem."""
    later_ms: dict[str, list[float]] = field(default_factory=dict)
    """The medians of further looks at the kernels that have a recorded time."""

    @property
    def is_contested(self) -> bool:
        return bool(self.pick_ms and self.oracle_ms) and self.trial.pick != self.oracle

    def fight(self, session: Runner, settings: ValidationSettings) -> "Comparison":
        """Each call adds rounds."""
        try:
            if not self.oracle:
                self.oracle = self._find_oracle(session, settings)
                if self.trial.served not in (None, self.oracle, self.trial.pick):
                    self._measure(session, [self.trial.served or ""], settings.sweep_timing)
            self._add_rounds(session, settings)
        except NotPrepared as error:
            self.not_prepared = str(error)
        return self

    def look_again(self, session: Runner, settings: ValidationSettings) -> None:
        """Times the recorded kernels once more, for drift alone."""
        kernels = list(self._today_ms())
        with suppress(PipelineError):  # the verdict does not depend on this look
            for kernel, outcome in zip(
                kernels, session.measure(self.work, kernels, settings.timing), strict=True
            ):
                if outcome.latency_ms:
                    self.later_ms.setdefault(kernel, []).append(outcome.latency_ms)

    def beside_record(self) -> list[tuple[float, float]]:
        """Gives each kernel's time today, by the look that came closest, and its recorded time."""
        found = []
        for kernel, first in self._today_ms().items():
            looks = np.array([first, *self.later_ms.get(kernel, [])])
            recorded = self.trial.recorded_ms[kernel]
            found.append((float(looks[np.abs(np.log(looks / recorded)).argmin()]), recorded))
        return found

    def efficiency(self) -> float | None:
        """A pick that beats the recorded oracle is today's oracle, so 1 is the most."""
        if self.pick_failure:
            return 0.0
        if self.not_prepared or self.oracle_failure:
            return None
        return min(1.0, float(np.median(self.oracle_ms) / np.median(self.pick_ms)))

    def noise(self) -> float | None:
        if not self.oracle_ms or not self.twin_ms:
            return None
        return abs(float(np.median(self.twin_ms) / np.median(self.oracle_ms)) - 1)

    def resampled(self, random: np.random.Generator) -> np.ndarray:
        """Efficiencies that the same rounds might have given, blurred by this problem's noise."""
        if not self.is_contested:
            return np.full(RESAMPLES, self.efficiency())
        rounds = random.integers(len(self.pick_ms), size=(RESAMPLES, len(self.pick_ms)))
        oracle, pick = (
            np.median(np.array(ms)[rounds], axis=1) for ms in (self.oracle_ms, self.pick_ms)
        )
        return np.minimum(1, oracle / pick * (1 + random.normal(0, self.noise() or 0, RESAMPLES)))

    def _today_ms(self) -> dict[str, float]:
        samples = {self.trial.pick or "": self.pick_ms, self.oracle: self.oracle_ms}
        return {
            kernel: float(np.median(ms))
            for kernel, ms in samples.items()
            if ms and kernel in self.trial.recorded_ms
        }

    def _measure(
        self, session: Runner, kernels: list[str], timing: TimingSettings
    ) -> list[Measurement]:
        outcomes = session.measure(self.work, kernels, timing)
        self.failures |= {k: o.failure for k, o in zip(kernels, outcomes, strict=True) if o.failure}
        return outcomes

    def _find_oracle(self, session: Runner, settings: ValidationSettings) -> str:
        """The best of many short timings is a lucky one, so the finalists are timed again."""
        rivals = self.trial.rivals
        for timing, keep in ((settings.sweep_timing, _FINALISTS), (settings.timing, 1)):
            if len(rivals) > keep:
                outcomes = self._measure(session, rivals, timing)
                times = [outcome.latency_ms or np.inf for outcome in outcomes]
                rivals = [rivals[place] for place in np.argsort(times, kind="stable")[:keep]]
        return rivals[0]

    def _add_rounds(self, session: Runner, settings: ValidationSettings) -> None:
        pick = self.trial.pick
        other = [pick] if pick and pick != self.oracle else []
        oracle, twin, *rest = self._measure(
            session, [self.oracle, self.oracle, *other], settings.timing
        )
        unpicked = Measurement(failure=Failure("unsupported", "the model proposes no kernel"))
        picked = rest[0] if other else oracle if pick else unpicked
        # A kernel that failed only once, even in another pass, has still failed.
        self.pick_failure = picked.failure or self.failures.get(pick or "")
        self.oracle_failure = oracle.failure
        rounds = min(
            (len(each.samples_ms) for each in (oracle, twin, picked) if each.samples_ms), default=0
        )
        for samples, outcome in (
            (self.pick_ms, picked),
            (self.oracle_ms, oracle),
            (self.twin_ms, twin),
        ):
            samples[:] = [*samples, *outcome.samples_ms[:rounds]] if outcome.samples_ms else []
