"""One problem of a validation: the pick against its best rival, and both against the record."""

import time
from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from kernel_pipeline.common.intervals import RESAMPLES
from kernel_pipeline.common.settings import TimingSettings, ValidationSettings
from kernel_pipeline.measure.messages import Failure, ProblemSpec
from kernel_pipeline.measure.results import WRONG_RESULT, Drift
from kernel_pipeline.measure.runner import (
    Kernel,
    Measurement,
    NotPrepared,
    Runner,
    Task,
    map_on_runners,
)
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.timings.noise import direction, noise_limit

_FINALISTS = 4
_DRIFT_RETRIES = 6


@dataclass(frozen=True)
class PickTrial:
    """A pick that is to be compared with its problem's oracle."""

    fields: dict[str, Any]
    pick: Kernel | None
    """None if the model holds that nothing can run."""
    predicted_ms: float | None
    candidates: list[Kernel]
    """The possible oracles: the recorded one and then some rivals, or all for a fresh problem."""
    recorded_ms: dict[Kernel, float] = field(default_factory=dict)
    from_newest_drops: bool = False
    served: Kernel | None = None
    """What `select` gives. A held-out pick may be another kernel, and this one must work too."""


class RetimedKernel(NamedTuple):
    today_ms: float
    recorded_ms: float


@dataclass
class PickComparison:
    trial: PickTrial
    problem: ProblemSpec
    oracle: Kernel | None = None
    pick_ms: list[float] = field(default_factory=list)
    oracle_ms: list[float] = field(default_factory=list)
    control_ms: list[float] = field(default_factory=list)
    """The oracle again, as an A/A control. Sample i of all three comes from one round."""
    pick_failure: Failure | None = None
    oracle_failure: Failure | None = None
    not_prepared: str | None = None
    failures: dict[Kernel, Failure] = field(default_factory=dict)
    """The failures of all kernels that were run on this problem."""
    latest_ms: dict[Kernel, float] = field(default_factory=dict)
    """The last median of every kernel that was timed on this problem."""
    later_ms: dict[Kernel, list[float]] = field(default_factory=dict)
    """The medians of later timings of the kernels that have a recorded time."""

    @property
    def is_contested(self) -> bool:
        return bool(self.pick_ms and self.oracle_ms) and self.trial.pick != self.oracle

    @property
    def rivals(self) -> int:
        """Counts the kernels other than the pick that ran and were timed."""
        return len(self.latest_ms.keys() - self.failures.keys() - {self.trial.pick})

    @property
    def task(self) -> Task:
        trial = self.trial
        on_trial = filter(None, [trial.pick, trial.served])
        return self.problem, list(dict.fromkeys([*trial.candidates, *trial.recorded_ms, *on_trial]))

    def measure(self, runner: Runner, settings: ValidationSettings) -> None:
        """Adds rounds. The first call also finds the oracle, and checks the served pick."""
        try:
            if not self.oracle:
                self.oracle = self._find_oracle(runner, settings)
                served = self.trial.served
                if served and served not in (self.trial.pick, *self.trial.candidates):
                    self._time(runner, [served], settings.sweep_timing)
            self._add_rounds(runner, self.oracle, settings.timing)
        except NotPrepared as error:
            self.not_prepared = str(error)

    def bar(self, kernels: Set[Kernel]) -> None:
        """Keeps these from being the oracle, if there is another. One that was must be replaced."""
        allowed = [kernel for kernel in self.trial.candidates if kernel not in kernels]
        if allowed:
            self.trial = replace(self.trial, candidates=allowed)
        if allowed and self.oracle in kernels and self.oracle != self.trial.pick:
            self.oracle = None
            self.pick_ms, self.oracle_ms, self.control_ms = [], [], []

    def is_upset(self, margin: float, least_ms: float) -> bool:
        """Returns whether a rival beats the pick by clearly more than the record says any can."""
        pick, recorded = self.trial.pick, self.trial.recorded_ms
        if not self.is_contested or self.oracle in recorded or pick not in recorded:
            return False
        expected = min(recorded.values()) / recorded[pick]
        at_best = np.quantile(self.resampled(np.random.default_rng(0)), 0.975)
        lead_ms = np.median(self.pick_ms) - np.median(self.oracle_ms)
        return bool(lead_ms > least_ms and at_best * (1 + margin) < expected)

    def time_again(self, runner: Runner, settings: ValidationSettings) -> None:
        """Times the recorded kernels once more, for drift alone."""
        kernels = list(self._today_ms())
        with suppress(PipelineError):  # the verdict does not depend on these timings
            measurements = runner.measure(self.problem, kernels, settings.timing)
            for kernel, measurement in zip(kernels, measurements, strict=True):
                if measurement.latency_ms:
                    self.later_ms.setdefault(kernel, []).append(measurement.latency_ms)

    def beside_record(self) -> list[RetimedKernel]:
        """Returns each kernel's recorded time, and today's timing that came closest to it."""
        timings = []
        for kernel, first in self._today_ms().items():
            medians = np.array([first, *self.later_ms.get(kernel, [])])
            recorded = self.trial.recorded_ms[kernel]
            closest = medians[np.abs(np.log(medians / recorded)).argmin()]
            timings.append(RetimedKernel(float(closest), recorded))
        return timings

    def efficiency(self) -> float | None:
        """Returns the pick's share of the oracle's speed, or 1 if it beats the oracle."""
        if self.pick_failure:
            return 0.0
        if self.not_prepared or self.oracle_failure:
            return None
        return min(1.0, float(np.median(self._ratios())))

    def noise(self) -> float | None:
        """Returns the control's distance from the oracle, as a share."""
        if not self.oracle_ms or not self.control_ms:
            return None
        return abs(float(np.median(np.divide(self.control_ms, self.oracle_ms))) - 1)

    def resampled(self, random: np.random.Generator) -> np.ndarray:
        """Draws efficiencies that the same rounds might have given, blurred by the noise."""
        if not self.is_contested:
            return np.full(RESAMPLES, self.efficiency())
        rounds = random.integers(len(self.pick_ms), size=(RESAMPLES, len(self.pick_ms)))
        drawn = np.median(self._ratios()[rounds], axis=1)
        return np.minimum(1, drawn * (1 + random.normal(0, self.noise() or 0, RESAMPLES)))

    def _ratios(self) -> np.ndarray:
        """Compares within each round, since a busy spell slows both sides of a round alike."""
        return np.divide(self.oracle_ms, self.pick_ms)

    def _today_ms(self) -> dict[Kernel, float]:
        samples = {self.trial.pick: self.pick_ms, self.oracle: self.oracle_ms}
        today = self.latest_ms | {k: float(np.median(ms)) for k, ms in samples.items() if k and ms}
        return {kernel: today[kernel] for kernel in self.trial.recorded_ms if kernel in today}

    def _time(
        self, runner: Runner, kernels: list[Kernel], timing: TimingSettings
    ) -> list[Measurement]:
        measurements = runner.measure(self.problem, kernels, timing)
        for kernel, measurement in zip(kernels, measurements, strict=True):
            if measurement.failure:
                self.failures[kernel] = measurement.failure
            if latency_ms := measurement.latency_ms:
                self.latest_ms[kernel] = latency_ms
        return measurements

    def _find_oracle(self, runner: Runner, settings: ValidationSettings) -> Kernel:
        """Finds the fastest candidate. The best of many short timings is lucky, so a few retry.

        None of these timings goes into the efficiency, which would else gain from that luck too.
        """
        contenders = self.trial.candidates
        first = contenders[0]
        for timing, keep in ((settings.sweep_timing, _FINALISTS), (settings.timing, 1)):
            if len(contenders) > keep:
                self._time(runner, contenders, timing)
                working = (kernel for kernel in contenders if kernel not in self.failures)
                contenders = sorted(working, key=lambda k: self.latest_ms.get(k, np.inf))[:keep]
        # The best of a few rivals cannot stand in for a recorded oracle that does not run here.
        failure = self.failures.get(first) if first in self.trial.recorded_ms else None
        return (
            first if not contenders or (failure and failure.kind != WRONG_RESULT) else contenders[0]
        )

    def _add_rounds(self, runner: Runner, best: Kernel, timing: TimingSettings) -> None:
        pick = self.trial.pick
        other = [pick] if pick and pick != best else []
        oracle, control, *rest = self._time(runner, [best, best, *other], timing)
        if pick:
            picked = rest[0] if rest else oracle
            # A kernel that failed only once, even in another pass, has still failed.
            self.pick_failure = picked.failure or self.failures.get(pick)
        else:
            picked = Measurement()
            self.pick_failure = Failure("unsupported", "the model proposes no kernel")
        self.oracle_failure = oracle.failure
        new = (picked.samples_ms, oracle.samples_ms, control.samples_ms)
        rounds = min(map(len, filter(None, new)), default=0)
        for samples, more in zip((self.pick_ms, self.oracle_ms, self.control_ms), new, strict=True):
            samples[:] = [*samples, *more[:rounds]] if more else []


def confirmed_drift(
    runners: Sequence[Runner],
    comparisons: Sequence[PickComparison],
    noise_floor: float | None,
    settings: ValidationSettings,
) -> Drift | None:
    """Compares today's timings with the recorded ones, and times again before it calls them stale.

    A processor that is shared, as in any virtual machine, runs up to twice as slowly for seconds at
    a time, and a whole validation can fall in one such spell. A real change shows every time.
    """
    allowed = np.log1p(noise_limit(noise_floor or 0, settings.drift))

    def has_drifted(timing: RetimedKernel) -> bool:
        is_large = abs(timing.today_ms - timing.recorded_ms) > settings.drift_least_ms
        return is_large and bool(direction(np.log(timing.today_ms / timing.recorded_ms), allowed))

    def time_again(runner: Runner, comparison: PickComparison) -> None:
        if any(map(has_drifted, comparison.beside_record())):
            comparison.time_again(runner, settings)

    for retry in range(_DRIFT_RETRIES + 1):
        timings = [timing for comparison in comparisons for timing in comparison.beside_record()]
        drifted = list(filter(has_drifted, timings))
        stale = 3 * len(drifted) > len(timings)
        if not stale or retry == _DRIFT_RETRIES:
            break
        time.sleep(settings.drift_wait_seconds / _DRIFT_RETRIES)
        list(map_on_runners(runners, time_again, comparisons))
    if not timings:
        return None
    return Drift(
        timings=len(timings),
        drifted=len(drifted),
        slower=sum(today > recorded for today, recorded in drifted),
        median_ratio=float(np.median([today / recorded for today, recorded in timings])),
        stale=stale,
        upsets=sum(
            comparison.is_upset(2 * settings.drift, settings.drift_least_ms)
            for comparison in comparisons
        ),
    )
