"""Turns the duels of a validation into its verdict."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernel_pipeline.common.intervals import interval_of_mean
from kernel_pipeline.common.settings import ValidationSettings
from kernel_pipeline.data.validations import (
    ENOUGH_PROBLEMS,
    Grade,
    ProblemResult,
    Timed,
    fatal_reason,
)
from kernel_pipeline.measure.comparison import Comparison
from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.runtime.ops import OPS
from kernel_pipeline.runtime.problems import describe


def grade(efficiency: float, settings: ValidationSettings) -> Grade:
    if efficiency >= settings.excellent:
        return "excellent"
    return "good" if efficiency >= settings.good else "failed"


def verdict(
    duels: Sequence[Comparison], settings: ValidationSettings, poor: float = 1.0
) -> dict[str, Any]:
    """Gives the fields of a Validation that follow from the timings.

    `poor` is a low efficiency that the model's picks are known to have on other problems.
    """
    random = np.random.default_rng(0)
    draws = [None if duel.efficiency() is None else duel.resampled(random) for duel in duels]
    results = [_result(duel, drawn, settings) for duel, drawn in zip(duels, draws, strict=True)]
    counted = [result.efficiency for result in results if result.efficiency is not None]
    failures = [failure for duel in duels for failure in (duel.oracle_failure, duel.pick_failure)]
    if all(failure and failure.kind == "build" for failure in failures):
        return {
            "status": "not_run",
            "reason": f"none of its kernels can be built here: {failures[0]}",
        }
    if fault := device_fault(duels):
        return {"status": "not_run", "reason": fault}
    fatal = fatal_reason(results)
    if fatal and not counted:
        return {"status": "failed", "reason": fatal, "grade": "failed", "results": results}
    if not fatal and 2 * len(counted) < len(results):
        why = next(result.left_out for result in results if result.left_out)
        return {
            "status": "not_run",
            "reason": f"only {len(counted)} of {len(results)} problems could be judged: {why}",
            "results": results,
        }
    mean = float(np.mean(counted))
    redrawn = np.column_stack([drawn for drawn in draws if drawn is not None])
    interval = interval_of_mean(np.array(counted), redrawn, poor)
    noises = [result.noise for result in results if result.noise is not None]
    too_slow = (
        f"{mean:.1%} of the oracle is below {settings.good:.0%}" if mean < settings.good else None
    )
    return {
        "status": "failed" if fatal or too_slow else "passed",
        "reason": fatal or too_slow,
        "problems": len(counted),
        "efficiency_mean": mean,
        "interval": interval,
        "noise_floor": float(np.median(noises)) if noises else None,
        "grade": "failed" if fatal else grade(mean, settings),
        "unclear": not fatal and _could_flip(interval, settings),
        # Where validation.yaml asks for fewer, that is the user's own idea of enough.
        "spot_check": len(counted) < min(ENOUGH_PROBLEMS, settings.problems),
        "failed_picks": Counter(r.pick.failure_kind for r in results if r.pick.failure_kind),
        "results": results,
    }


def device_fault(duels: Sequence[Comparison]) -> str | None:
    """Says so if most oracles, which ran before, cannot even be launched: no kernel is to blame."""
    stuck = [
        duel
        for duel in duels
        if duel.oracle_failure and duel.oracle_failure.kind in ("launch", "timeout")
    ]
    kernels = {kernel for duel in stuck for kernel in duel.failures}
    if 2 * len(stuck) <= len(duels) or len(kernels) < 2:
        return None
    return (
        f"the device is busy or broken: the oracle did not run on {len(stuck)} of {len(duels)}"
        f" problems ({stuck[0].oracle_failure})"
    )


def _result(
    duel: Comparison, drawn: np.ndarray | None, settings: ValidationSettings
) -> ProblemResult:
    trial, op, efficiency = duel.trial, OPS[duel.work.op_type], duel.efficiency()
    gflop = float(op.flops(duel.work.fields)) / 1e9

    def timed(kernel: str, samples: list[float], failure: Failure | None) -> Timed:
        latency = float(np.median(samples)) if samples else None
        return Timed(
            kernel=kernel,
            latency_ms=latency,
            tflops=latency and gflop / latency,
            recorded_ms=trial.recorded_ms.get(kernel),
            failure_kind=failure.kind if failure else None,
            failure=failure.detail if failure else None,
        )

    result = ProblemResult(
        problem=describe(trial.problem, op),
        from_newest_drops=trial.from_newest_drops,
        pick=timed(trial.pick or "", duel.pick_ms, duel.pick_failure),
        oracle=timed(duel.oracle, duel.oracle_ms, duel.oracle_failure),
        same_kernel=trial.pick == duel.oracle,
        predicted_tflops=trial.predicted_ms and gflop / trial.predicted_ms,
        efficiency=efficiency,
        noise=duel.noise(),
        repeats=len(duel.pick_ms),
    )
    if trial.served and trial.served != trial.pick and (failure := duel.failures.get(trial.served)):
        result.served = timed(trial.served, [], failure)
    if efficiency is None or drawn is None:
        result.left_out = duel.not_prepared or f"its oracle failed ({duel.oracle_failure})"
    else:
        result.interval, result.grade = _interval(drawn, efficiency), grade(efficiency, settings)
        result.unclear = _could_flip(result.interval, settings)
    return result


def _interval(drawn: np.ndarray, estimate: float) -> tuple[float, float]:
    low, high = np.quantile(drawn, [0.025, 0.975])
    return float(min(low, estimate)), float(max(high, estimate))


def _could_flip(interval: tuple[float, float], settings: ValidationSettings) -> bool:
    return grade(interval[0], settings) != grade(interval[1], settings)
