"""Turns the comparisons of a validation into its verdict."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from kernel_pipeline.common.intervals import interval_of_mean
from kernel_pipeline.common.settings import ValidationSettings
from kernel_pipeline.common.text import exact_percent
from kernel_pipeline.measure.comparison import PickComparison
from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.measure.results import (
    ENOUGH_PROBLEMS,
    Grade,
    ProblemResult,
    Status,
    Timed,
    fatal_reason,
)
from kernel_pipeline.measure.runner import Kernel
from kernel_pipeline.runtime.plurals import out_of
from kernel_pipeline.runtime.problems import describe


@dataclass(frozen=True)
class HardwareVerdict:
    """The fields of a Validation that follow from the timings."""

    status: Status
    reason: str | None
    results: list[ProblemResult] = field(default_factory=list)
    grade: Grade | None = None
    problems: int = 0
    efficiency_mean: float | None = None
    interval: tuple[float, float] | None = None
    noise_floor: float | None = None
    unclear: bool = False
    spot_check: bool = False
    failed_picks: dict[str, int] = field(default_factory=dict)


def grade(efficiency: float, settings: ValidationSettings) -> Grade:
    if efficiency >= settings.excellent:
        return "excellent"
    return "good" if efficiency >= settings.good else "failed"


def verdict_of(
    comparisons: Sequence[PickComparison], settings: ValidationSettings, poor: float = 1.0
) -> HardwareVerdict:
    """Grades the comparisons. `poor` is a low efficiency that the picks have on other problems."""
    random = np.random.default_rng(0)
    draws = [
        None if comparison.efficiency() is None else comparison.resampled(random)
        for comparison in comparisons
    ]
    results = [_result(*both, settings) for both in zip(comparisons, draws, strict=True)]
    counted = [result.efficiency for result in results if result.efficiency is not None]
    failures = [
        failure
        for comparison in comparisons
        for failure in (comparison.oracle_failure, comparison.pick_failure)
    ]
    if all(failure and failure.kind == "build" for failure in failures):
        return HardwareVerdict("not_run", f"none of its kernels can be built here: {failures[0]}")
    if fault := device_fault(comparisons):
        return HardwareVerdict("not_run", fault)
    fatal = fatal_reason(results)
    if fatal and not counted:
        return HardwareVerdict("failed", fatal, results, "failed")
    if not fatal and 2 * len(counted) < len(results):
        why = next(result.left_out for result in results if result.left_out)
        reason = f"only {out_of(len(counted), len(results), 'problem')} could be judged: {why}"
        return HardwareVerdict("not_run", reason, results)
    mean = float(np.mean(counted))
    redrawn = np.column_stack([drawn for drawn in draws if drawn is not None])
    interval = interval_of_mean(np.array(counted), redrawn, poor)
    noises = [result.noise for result in results if result.noise is not None]
    overall = "failed" if fatal else grade(mean, settings)
    cause = fatal or f"{mean:.1%} of the oracle is below {exact_percent(settings.good)}"
    return HardwareVerdict(
        status="failed" if overall == "failed" else "passed",
        reason=cause if overall == "failed" else None,
        results=results,
        grade=overall,
        problems=len(counted),
        efficiency_mean=mean,
        interval=interval,
        noise_floor=float(np.median(noises)) if noises else None,
        unclear=not fatal and _could_flip(interval, settings),
        # Where validation.yaml asks for fewer, that is the user's idea of enough.
        spot_check=len(counted) < min(ENOUGH_PROBLEMS, settings.problems),
        failed_picks=Counter(
            result.pick.failure_kind for result in results if result.pick.failure_kind
        ),
    )


def device_fault(comparisons: Sequence[PickComparison]) -> str | None:
    """Blames the device if most oracles, which ran before, cannot even be launched."""
    stuck = [
        comparison
        for comparison in comparisons
        if comparison.oracle_failure and comparison.oracle_failure.kind in ("launch", "timeout")
    ]
    kernels = {kernel for comparison in stuck for kernel in comparison.failures}
    if 2 * len(stuck) <= len(comparisons) or len(kernels) < 2:
        return None
    return (
        f"the device is busy or broken: the oracle did not run on"
        f" {out_of(len(stuck), len(comparisons), 'problem')} ({stuck[0].oracle_failure})"
    )


def _result(
    comparison: PickComparison, drawn: np.ndarray | None, settings: ValidationSettings
) -> ProblemResult:
    trial = comparison.trial
    gflop = comparison.problem.gflop

    def tflops(latency_ms: float | None) -> float | None:
        return gflop / latency_ms if gflop and latency_ms else None

    def timed(kernel: Kernel | None, samples: list[float], failure: Failure | None) -> Timed:
        latency = float(np.median(samples)) if samples else None
        return Timed(
            kernel=kernel.name if kernel else "",
            latency_ms=latency,
            tflops=tflops(latency),
            recorded_ms=trial.recorded_ms.get(kernel) if kernel else None,
            failure_kind=failure.kind if failure else None,
            failure=failure.detail if failure else None,
        )

    result = ProblemResult(
        problem=describe(trial.fields, comparison.problem.op),
        from_newest_drops=trial.from_newest_drops,
        pick=timed(trial.pick, comparison.pick_ms, comparison.pick_failure),
        oracle=timed(comparison.oracle, comparison.oracle_ms, comparison.oracle_failure),
        same_kernel=bool(trial.pick) and trial.pick == comparison.oracle,
        predicted_tflops=tflops(trial.predicted_ms),
        predicted_ms=trial.predicted_ms,
        efficiency=comparison.efficiency(),
        noise=comparison.noise(),
        repeats=len(comparison.pick_ms),
        rivals=comparison.rivals,
    )
    if trial.served != trial.pick and trial.served in comparison.failures:
        result.served = timed(trial.served, [], comparison.failures[trial.served])
    if result.efficiency is None or drawn is None:
        failed = f"its oracle failed ({comparison.oracle_failure})"
        result.left_out = comparison.not_prepared or failed
    else:
        result.interval = _interval(drawn, result.efficiency)
        result.grade = grade(result.efficiency, settings)
        result.unclear = _could_flip(result.interval, settings)
    return result


def _interval(drawn: np.ndarray, estimate: float) -> tuple[float, float]:
    low, high = np.quantile(drawn, [0.025, 0.975])
    return float(min(low, estimate)), float(max(high, estimate))


def _could_flip(interval: tuple[float, float], settings: ValidationSettings) -> bool:
    return grade(interval[0], settings) != grade(interval[1], settings)
