"""Turns the duels of a validation into its verdict."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernel_pipeline.measure.duel import Duel
from kernel_pipeline.measure.messages import Failure
from kernel_pipeline.ops import OPS
from kernel_pipeline.ops.problems import describe
from kernel_pipeline.settings import ValidationSettings
from kernel_pipeline.store.validations import Drift, Grade, ProblemResult, Timed


def grade(efficiency: float, settings: ValidationSettings) -> Grade:
    if efficiency >= settings.excellent:
        return "excellent"
    return "good" if efficiency >= settings.good else "failed"


def verdict(duels: Sequence[Duel], settings: ValidationSettings) -> dict[str, Any]:
    """The fields of a Validation that follow from the timings."""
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
    if not counted:
        return {
            "status": "not_run",
            "reason": f"no problem could be judged: {results[0].left_out}",
            "results": results,
        }
    mean = float(np.mean(counted))
    interval = _interval(np.mean([drawn for drawn in draws if drawn is not None], axis=0), mean)
    noises = [result.noise for result in results if result.noise is not None]
    noise_floor = float(np.median(noises)) if noises else None
    passed = mean >= settings.good
    return {
        "status": "passed" if passed else "failed",
        "reason": None if passed else f"{mean:.1%} of the oracle is below {settings.good:.0%}",
        "problems": len(counted),
        "efficiency_mean": mean,
        "interval": interval,
        "noise_floor": noise_floor,
        "grade": grade(mean, settings),
        "unclear": _could_flip(interval, settings),
        "failed_picks": Counter(r.pick.failure_kind for r in results if r.pick.failure_kind),
        "drift": _drift(
            results, max(settings.drift, 3 * (noise_floor or 0)), settings.drift_least_ms
        ),
        "results": results,
    }


def _result(duel: Duel, drawn: np.ndarray | None, settings: ValidationSettings) -> ProblemResult:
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


def _drift(results: list[ProblemResult], allowed: float, least_ms: float) -> Drift | None:
    sides = [
        side for r in results for side in ([r.oracle] if r.same_kernel else [r.oracle, r.pick])
    ]
    both = [(s.latency_ms, s.recorded_ms) for s in sides if s.latency_ms and s.recorded_ms]
    if not both:
        return None
    today, recorded = np.array(both).T
    ratios, far = today / recorded, np.abs(today - recorded) > least_ms
    drifted = int((far & (np.abs(np.log(ratios)) > np.log1p(allowed))).sum())
    return Drift(
        timings=len(ratios),
        drifted=drifted,
        median_ratio=float(np.median(ratios)),
        stale=3 * drifted > len(ratios),
    )
