"""The figures that a version is judged by, from its held-out picks."""

import numpy as np
import pandas as pd

from kernel_pipeline.common.intervals import interval_of_mean
from kernel_pipeline.timings.figures import Metrics, Slice, is_partial

TOP_K = (1, 3, 5, 10)
SHORTLIST_COVERAGE = 0.9


def metrics_of(held_out: pd.DataFrame, *, predicts_speed: bool = True) -> Metrics | None:
    """Sums up the picks that have a result. None if no pick has one."""
    scored = held_out[held_out["best_of_1"].notna()]
    if scored.empty:
        return None
    efficiency = scored["best_of_1"].to_numpy()
    partial = has_partial_oracles(held_out)
    ran = scored[np.isfinite(scored["pick_ms"])]
    errors = (ran["pick_ms"] / ran["predicted_ms"] - 1).abs().quantile([0.5, 0.9]).tolist()
    median, p90 = errors if predicts_speed and len(ran) else (None, None)
    return Metrics(
        problems=len(scored),
        unscored=len(held_out) - len(scored),
        candidates=int(held_out["candidates"].median()),
        mean=float(efficiency.mean()),
        interval=interval_of_mean(efficiency) if len(scored) > 1 else None,
        p10=float(np.quantile(efficiency, 0.1)),
        worst=float(efficiency.min()),
        hit_rate=float((efficiency == 1).mean()),
        failed_picks=int((efficiency == 0).sum()),
        top_k={k: float(scored[f"best_of_{k}"].mean()) for k in TOP_K},
        slices=_slices(scored),
        shortlist=None if partial else _shortlist(held_out),
        speed_error_median=median,
        speed_error_p90=p90,
    )


def has_partial_oracles(held_out: pd.DataFrame) -> bool:
    """Tells whether the oracles are the best of only some of the kernels that were offered."""
    return is_partial(held_out["untried"].sum(), held_out["offered"].sum())


def standard_error(values: np.ndarray) -> float:
    return float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else np.inf


def _shortlist(held_out: pd.DataFrame) -> int | None:
    """Sizes the shortlist by the conformal quantile, which also holds for a new problem."""
    tries = np.sort(held_out["tries_to_near_oracle"].to_numpy())
    place = int(np.ceil((len(tries) + 1) * SHORTLIST_COVERAGE))
    return int(tries[place - 1]) if place <= len(tries) else None


def _slices(held_out: pd.DataFrame) -> list[Slice]:
    column, unit = ("gflop", "GFLOP") if held_out["gflop"].notna().all() else ("oracle_ms", "ms")
    ordered = held_out.sort_values(column, kind="stable")
    parts = np.array_split(np.arange(len(ordered)), max(1, min(4, len(ordered) // 5)))
    return [
        Slice(
            unit=unit,
            low=part[column].min(),
            high=part[column].max(),
            problems=len(part),
            mean=part["best_of_1"].mean(),
        )
        for part in (ordered.iloc[rows] for rows in parts)
    ]
