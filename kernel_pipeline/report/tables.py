"""Rows of text, shared by the terminal, the Dagster UI and the HTML page."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from kernel_pipeline.common.text import efficiency_text, figure
from kernel_pipeline.export.figures import CurvePoint
from kernel_pipeline.runtime.ops import shape_for
from kernel_pipeline.runtime.problems import describe
from kernel_pipeline.workspace.status import ModelStatus, ValidationStatus
from kernel_pipeline.workspace.validation_record import ProblemResult, Timed, Validation
from kernel_pipeline.workspace.version_record import Version

if TYPE_CHECKING:
    from kernel_pipeline.report.analysis.metrics import Analysis

Row = dict[str, str]
_MOSTLY_TIMED = 0.9
METHODS = {
    "model": "model",
    "fixed": "one fixed ranking",
    "nearest": "nearest problem",
    "fixed_first": "one kernel, then the model",
    "nearest_first": "nearest problem, then the model",
}


def span(interval: tuple[float, float] | None) -> str:
    return f"{100 * interval[0]:.1f}–{interval[1]:.1%}" if interval else "–"


def held_out_mean(model: ModelStatus) -> str:
    return efficiency_text(model.efficiency_mean, model.at_most)


def limits_of(validation: ValidationStatus) -> str:
    """Words what keeps a hardware figure from being a full verdict, to follow that figure."""
    limits = {
        "spot check": validation.spot_check,
        "training problems": validation.sample == "training",
    }
    found = ", ".join(word for word, holds in limits.items() if holds)
    return f" ({found})" if found else ""


def on_hardware(validation: ValidationStatus) -> str:
    if not validation.problems:
        return validation.status.replace("_", " ")
    mean = efficiency_text(validation.efficiency_mean, validation.partial)
    return f"{validation.status}, {mean} over {validation.problems}{limits_of(validation)}"


def slice_rows(version: Version) -> list[Row]:
    return [
        {
            f"size ({each.unit})": f"{figure(each.low)} to {figure(each.high)}",
            "problems": f"{each.problems:,}",
            "mean efficiency": efficiency_text(each.mean, version.at_most),
        }
        for each in (version.figures.slices if version.figures else [])
    ]


def method_rows(version: Version) -> list[Row]:
    shown = partial(efficiency_text, at_most=version.at_most)
    return [
        {
            "method": METHODS[name] + (" (served)" if name == version.predictor else ""),
            "mean": shown(each.mean),
            "95% interval": span(each.interval),
            "P10": shown(each.p10),
            "worst": shown(each.worst),
            "hit rate": shown(each.hit_rate),
            **{f"best of {k}": shown(value) for k, value in each.top_k.items() if k > 1},
        }
        for name, each in version.by_method().items()
    ]


def validation_rows(validation: Validation, shared_prefix: str = "") -> list[Row]:
    counts_flops = any(result.oracle.tflops for result in validation.results)
    unit = "TFLOPS" if counts_flops else "ms"

    def speed(side: Timed) -> str:
        return side.failure_kind or figure(side.tflops if counts_flops else side.latency_ms)

    def grade(result: ProblemResult) -> str:
        # In a row, "failed" is kept for a kernel that did not run.
        is_slow = result.grade == "failed" and result.efficiency and not result.fatal_failure()
        if not result.grade:
            return "left out" if result.efficiency is None else "–"
        word = "poor" if is_slow else result.grade
        return word + (" (unclear)" if result.unclear else "")

    return [
        {
            "problem": result.problem,
            "efficiency": efficiency_text(result.efficiency, validation.partial),
            "grade": grade(result),
            "pick": result.pick.kernel.removeprefix(shared_prefix) or "none",
            "oracle": result.oracle.kernel.removeprefix(shared_prefix),
            "same": "yes" if result.same_kernel else "no",
            f"predicted {unit}": figure(
                result.predicted_tflops if counts_flops else result.predicted_ms
            ),
            f"pick {unit}": speed(result.pick),
            f"oracle {unit}": speed(result.oracle),
            "timing noise (95%)": "" if result.same_kernel else span(result.interval),
        }
        for result in validation.results
    ]


def best_rows(analysis: "Analysis", most: int) -> list[Row]:
    op = shape_for(analysis.key.op_type, analysis.problem_columns)
    return [
        {
            "problem": describe({name: row[name] for name in analysis.problem_columns}, op),
            "kernel": row["kernel_name"],
            "TFLOPS": figure(row["tflops"]),
            "intensity": figure(row["arithmetic_intensity"]),
            "occupancy": figure(row["occupancy"]),
            "imbalance": figure(row["work_imbalance"]),
        }
        for row in analysis.rows.head(most).to_dict("records")
    ]


def correlation_rows(analysis: "Analysis") -> list[Row]:
    cells = analysis.correlations().map(lambda r: "–" if r != r else f"{r:+.2f}")
    return [{"parameter": name, **row} for name, row in cells.iterrows()]


def curve_rows(points: Sequence[CurvePoint], version: Version) -> list[Row]:
    # A curve counts an untimed kernel as 0, so on a sparse table it is not even an upper bound.
    if version.partial and (version.picks_timed or 0) < _MOSTLY_TIMED:
        return []
    shown = partial(efficiency_text, at_most=version.at_most)
    return [
        {
            "kernels": str(p.kernels),
            "held-out efficiency of the best of them": shown(p.mean),
            "P10": shown(p.p10),
            "worst": shown(p.worst),
        }
        for p in points
    ]
