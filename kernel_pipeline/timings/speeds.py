"""Makes latency, TFLOPS and bandwidth agree, and marks the timings that cannot be true."""

import numpy as np
import pandas as pd

from kernel_pipeline.common.progress import Warn
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.timings.faults import FAILED, NO_TIMING, NOT_MEASURED, TOO_FAST
from kernel_pipeline.timings.predicted_time_marker import are_predicted
from kernel_pipeline.timings.raw import RawTable

_AGREEMENT = 0.05
_STEPS = (0.01, 0.001, 0.0001)
_ABSURD_MS = 1e8  # over a day: tuners write 1e20 and the like for a failure


def mark_predicted(table: RawTable, warn: Warn) -> None:
    """Keeps the times that `export` wrote from being learned as measurements."""
    predicted = table.is_predicted
    if "latency_ms" in table.rows:
        predicted = predicted | are_predicted(table.rows["latency_ms"].to_numpy(np.float64))
    predicted = predicted & table.faults.clean
    table.faults.mark(predicted, NOT_MEASURED, "its time was predicted by an export")
    if count := int(predicted.sum()):
        warn(f"the times that an export predicted are no measurements, and are left out: {count:,}")


def reconcile(
    table: RawTable, flops: np.ndarray, problem: np.ndarray, warn: Warn
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's latency and TFLOPS. `flops` is NaN where the op has no count."""
    rows = table.rows
    absent = np.full(len(rows), np.nan)
    latency = rows["latency_ms"].to_numpy(np.float64) if "latency_ms" in rows else absent
    tflops = rows["tflops"].to_numpy(np.float64) if "tflops" in rows else absent
    if table.zero_is_skipped:
        is_zero = (latency if "latency_ms" in rows else tflops) == 0
        table.faults.mark(is_zero, NOT_MEASURED, "the tuner did not time it")
    latency_step = _rounding(table, latency, table.latency_step_ms)
    tflops_step = _rounding(table, tflops, None)
    gflop = flops / 1e9  # ms × TFLOPS
    counted = not np.isnan(gflop).all()
    if not counted:
        gflop = _implied_gflop(latency, tflops, problem, table.faults.clean)

    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        least = (latency - latency_step / 2) * (tflops - tflops_step / 2)
        most = (latency + latency_step / 2) * (tflops + tflops_step / 2)
        agree = (least <= gflop * (1 + _AGREEMENT)) & (most >= gflop * (1 - _AGREEMENT))
        trusted = agree | (counted and table.latency_step_ms is not None)
        # Two decimals of a latency are recomputed unless the TFLOPS are coarser still.
        finer = tflops_step / tflops < latency_step / latency
        finer |= (latency_step >= 0.01) & (tflops_step / tflops < 0.01)
        from_tflops = trusted & finer & (tflops > 0) & (latency >= 0) & np.isfinite(latency)
        from_tflops |= "latency_ms" not in rows
        rounded_away = (tflops == 0) & agree & (tflops_step > 0)
        from_latency = ~from_tflops & (np.isnan(tflops) | rounded_away)
        latency = np.where(from_tflops & np.isfinite(gflop), gflop / tflops, latency)
        tflops = np.where(from_latency & (latency > 0), gflop / latency, tflops)

    if "tflops" in rows:
        _mark_no_timing(table, tflops, "TFLOPS", missing_too="latency_ms" not in rows)
    if "latency_ms" in rows:
        _mark_no_timing(table, latency, "latency", missing_too=True)
        table.faults.mark(latency >= _ABSURD_MS, FAILED, "its time is absurd, and so a placeholder")
    if counted and "latency_ms" in rows and "tflops" in rows:
        _mark_disagreement(table, ~trusted & ~from_latency & table.faults.clean, problem, warn)
    return latency, tflops


def refine_by_bandwidth(
    table: RawTable, latency: np.ndarray, tflops: np.ndarray, traffic: np.ndarray
) -> None:
    """Recomputes tiny problems' timings from the bandwidth, as two decimals of TFLOPS tie."""
    if table.latency_step_ms != 0.01 or "bandwidth_gb_s" not in table.rows:
        return
    with np.errstate(divide="ignore", invalid="ignore"):
        finer_ms = traffic / table.rows["bandwidth_gb_s"].to_numpy(np.float64) / 1e6
        finer_tflops = latency * tflops / finer_ms
    better = (tflops > 0) & (tflops < 0.5) & (np.abs(finer_tflops - tflops) <= 0.005)
    latency[better] = finer_ms[better]
    tflops[better] = finer_tflops[better]


def mark_above_peak(table: RawTable, tflops: np.ndarray, peak: np.ndarray, margin: float) -> None:
    too_fast = tflops > peak * margin
    for limit in np.unique(peak[too_fast]):
        detail = f"faster than the device's {limit:g} TFLOPS allow"
        table.faults.mark(too_fast & (peak == limit), TOO_FAST, detail)


def _mark_no_timing(table: RawTable, values: np.ndarray, name: str, *, missing_too: bool) -> None:
    states = {"zero": values == 0, "negative": values < 0, "infinite": np.isinf(values)}
    if missing_too:
        states["missing"] = np.isnan(values)
    for state, rows in states.items():
        table.faults.mark(rows, NO_TIMING, f"{name} is {state}")


def _mark_disagreement(table: RawTable, odd: np.ndarray, problem: np.ndarray, warn: Warn) -> None:
    """Marks a lone odd row as damaged. If most are odd, the file counts FLOPs its own way."""
    if not odd.any():
        return
    clean = table.faults.clean
    mostly_odd = 2 * np.bincount(problem, odd) > np.bincount(problem, clean)
    lone = odd & (~mostly_odd[problem] | (odd.sum() == 1 and clean.sum() > 3))
    table.mark_unreadable(lone, ": latency and TFLOPS disagree")
    if count := int((odd & ~lone).sum()):
        warn(
            f"in {counted(count, 'row')}, TFLOPS is not the problem's FLOP count over the "
            "latency; both are kept as written, and kernels are ranked by latency"
        )


def _rounding(table: RawTable, values: np.ndarray, declared: float | None) -> float | np.ndarray:
    """Finds the step that a column was rounded to, or 0. Each joined file has its own."""
    counts = table.faults.clean & np.isfinite(values)
    if (file := table.file_of_row) is not None:
        fits = [np.bincount(file, counts & ~_on_grid(values, step)) == 0 for step in _STEPS]
        return np.select(fits, _STEPS, 0.0)[file]
    values = values[counts]
    for step in _STEPS:
        if _on_grid(values[:1000], step).all() and _on_grid(values, step).all():
            return step
    return declared if declared and _on_grid(values, declared).mean() > 0.9 else 0.0


def _on_grid(values: np.ndarray, step: float) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.abs(values / step - np.round(values / step)) < 1e-6


def _implied_gflop(
    latency: np.ndarray, tflops: np.ndarray, problem: np.ndarray, clean: np.ndarray
) -> np.ndarray:
    """Returns the work that the file's own two figures imply, for an op with no FLOP count."""
    both = clean & (latency > 0) & (tflops > 0) & np.isfinite(latency) & np.isfinite(tflops)
    implied = pd.Series(latency[both] * tflops[both]).groupby(problem[both]).median()
    return implied.reindex(np.arange(problem.max() + 1)).to_numpy()[problem]
