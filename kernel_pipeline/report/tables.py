"""Versions, validations and evaluations as rows and sentences, for the terminal, UI and page."""

import math
import os
from collections.abc import Sequence
from functools import partial
from typing import Literal

from kernel_pipeline.common.hardware import HOST_PREFIX
from kernel_pipeline.common.text import change_text, efficiency_text, figure, milliseconds
from kernel_pipeline.exporting.results import CurvePoint
from kernel_pipeline.measure.results import ProblemResult, Timed
from kernel_pipeline.runtime.plurals import counted, out_of
from kernel_pipeline.runtime.values import value_text
from kernel_pipeline.training.evaluation_record import (
    BASELINE,
    ORACLE,
    Comparison,
    EvaluationRecord,
    Result,
    Scores,
)
from kernel_pipeline.workspace.validation_record import Validation
from kernel_pipeline.workspace.version import Version

Row = dict[str, str]
METHODS = {
    "model": "model",
    "fixed": "one fixed ranking",
    "nearest": "nearest problem",
    "fixed_first": "one kernel, then the model",
    "nearest_first": "nearest problem, then the model",
}
_MOSTLY_TIMED = 0.9


def interval_text(interval: tuple[float, float] | None) -> str:
    return f"{100 * interval[0]:.1f}–{interval[1]:.1%}" if interval else "–"


# Versions


def held_out_efficiency(version: Version | None, statistic: Literal["mean", "p10"]) -> str:
    if version is None or version.figures is None:
        return "–"
    return efficiency_text(getattr(version.figures, statistic), version.at_most)


def cautions(version: Version, *, shortlist: bool) -> list[str]:
    """Returns the warnings for someone who asks this version for picks."""
    warnings = []
    if (caveat := version.caveat()) and (version.winners_only or shortlist):
        warnings.append(caveat)
    if not version.figures:
        warnings.append("the model is unproven: too few problems have rival timings to score it on")
    if shortlist and not (version.figures and version.figures.shortlist):
        warnings.append(
            "the data is too little or too sparse to promise a shortlist, so every kernel is listed"
        )
    return warnings


def slice_rows(version: Version) -> list[Row]:
    return [
        {
            f"size ({size.unit})": f"{figure(size.low)} to {figure(size.high)}",
            "problems": f"{size.problems:,}",
            "mean efficiency": efficiency_text(size.mean, version.at_most),
        }
        for size in (version.figures.slices if version.figures else [])
    ]


def method_rows(version: Version) -> list[Row]:
    as_text = partial(efficiency_text, at_most=version.at_most)
    return [
        {
            "method": METHODS[name] + (" (served)" if name == version.predictor else ""),
            "mean": as_text(metrics.mean),
            "95% interval": interval_text(metrics.interval),
            "P10": as_text(metrics.p10),
            "worst": as_text(metrics.worst),
            "hit rate": as_text(metrics.hit_rate),
            **{f"best of {k}": as_text(mean) for k, mean in metrics.top_k.items() if k > 1},
        }
        for name, metrics in version.by_method().items()
    ]


def curve_rows(points: Sequence[CurvePoint], version: Version) -> list[Row]:
    # A curve counts an untimed kernel as 0, so on a sparse table it is not even an upper bound.
    if version.partial and (version.picks_timed or 0) < _MOSTLY_TIMED:
        return []
    as_text = partial(efficiency_text, at_most=version.at_most)
    return [
        {
            "kernels": str(point.kernels),
            "held-out efficiency of the best of them": as_text(point.mean),
            "P10": as_text(point.p10),
            "worst": as_text(point.worst),
        }
        for point in points
    ]


# Validations


def on_hardware(validation: Validation | None) -> str:
    """Sums up a verdict in one cell."""
    if validation is None or not validation.problems:
        return validation_status(validation)
    mean = efficiency_text(validation.efficiency_mean, validation.partial)
    return f"{validation.status}, {mean} over {validation.problems}{sample_limits(validation)}"


def validation_status(validation: Validation | None) -> str:
    return validation.status.replace("_", " ") if validation else "not run"


def sample_limits(validation: Validation | None) -> str:
    """Says, in brackets, what keeps a figure on hardware from being a full verdict."""
    limits = []
    if validation and validation.spot_check:
        limits.append("spot check")
    if validation and validation.sample == "training":
        limits.append("training problems")
    return f" ({', '.join(limits)})" if limits else ""


def validation_rows(validation: Validation, shared_prefix: str = "") -> list[Row]:
    counts_flops = any(result.oracle.tflops for result in validation.results)
    unit = "TFLOPS" if counts_flops else "ms"

    def speed(side: Timed) -> str:
        return side.failure_kind or figure(side.tflops if counts_flops else side.latency_ms)

    return [
        {
            "problem": result.problem,
            "efficiency": efficiency_text(result.efficiency, validation.partial),
            "grade": _grade(result),
            "pick": result.pick.kernel.removeprefix(shared_prefix) or "none",
            "oracle": result.oracle.kernel.removeprefix(shared_prefix),
            "same": "yes" if result.same_kernel else "no",
            f"predicted {unit}": figure(
                result.predicted_tflops if counts_flops else result.predicted_ms
            ),
            f"pick {unit}": speed(result.pick),
            f"oracle {unit}": speed(result.oracle),
            "timing noise (95%)": "" if result.same_kernel else interval_text(result.interval),
        }
        for result in sorted(validation.results, key=_worst_first)
    ]


def _worst_first(result: ProblemResult) -> float:
    return math.inf if result.efficiency is None else result.efficiency


def shared_prefix(validation: Validation) -> str:
    """Returns the whole words that all its kernels' names start with."""
    names = [side.kernel for result in validation.results for side in (result.pick, result.oracle)]
    start, separator, _ = os.path.commonprefix(names).rpartition("_")
    return start + separator


def _grade(result: ProblemResult) -> str:
    if not result.grade:
        return "left out" if result.efficiency is None else "–"
    # In a row, "failed" is reserved for a kernel that did not run.
    is_slow = result.grade == "failed" and result.efficiency and not result.fatal_failure()
    return ("poor" if is_slow else result.grade) + (" (unclear)" if result.unclear else "")


def validation_conditions(validation: Validation) -> list[str]:
    """Says how, and on what, a validation was timed."""
    conditions = []
    if validation.from_workload:
        problems = counted(validation.from_workload, "problem")
        conditions.append(f"sample: it starts with {problems} of the workload")
    return [
        *conditions,
        f"method: {validation.method}",
        f"device: {', '.join(validation.cards)}",
        f"driver: {validation.driver_version}; toolchain: {validation.toolchain}",
    ]


def validation_remarks(validation: Validation) -> list[str]:
    """Returns what must be said beside a validation's figures."""
    remarks = [
        f"{counted(count, 'pick', 'counts')} 0: {kind}"
        for kind, count in validation.failed_picks.items()
    ]
    remarks += [
        f"{result.problem} is not in the mean: {result.left_out}"
        for result in validation.results
        if result.left_out
    ]
    remarks += validation.left_out
    if validation.unchecked:
        remarks.append("outputs were not checked, so a kernel that is fast and wrong would pass")
    if validation.of_other_sources:
        remarks.append("the sources have changed since its timings were taken: sweep again")
    if validation.feedback:
        remarks.append(
            f"what failed is in {validation.feedback}, and is not proposed again. If the device was"
            " at fault, delete that file and `validate` again"
        )
    if validation.decides_nothing:
        remarks.append("a spot check decides nothing: `validate --fresh 20` gives a verdict")
    if validation.lacks_kernels:
        remarks.append("each oracle is only the best of the kernels that the model knows")
    elif validation.partial:
        remarks.append(
            "the hardware figure is partial too: `validate --fresh 20` times all the model's"
            " kernels"
        )
    return remarks + _drift_remarks(validation)


def _drift_remarks(validation: Validation) -> list[str]:
    drift = validation.drift
    remarks = []
    if drift and drift.upsets:
        problems = counted(drift.upsets, "recorded problem")
        remarks.append(f"on {problems}, a rival clearly beat the recorded oracle")
    if drift and drift.stale:
        count = out_of(drift.drifted, drift.timings, "timing", "differs")
        differ = f"{count} from it by more than the noise"
        if drift.slower is not None:
            differ += f" ({drift.slower} slower, {drift.drifted - drift.slower} faster)"
        differ += f", and the median one is {change_text(drift.median_ratio)}"
        is_shared = validation.device.startswith(HOST_PREFIX)
        if is_shared and not (drift.upsets or validation.of_other_sources):
            remarks.append(
                f"the recorded data may be stale: {differ}. A virtual machine's cores change"
                " speed with their host's load; on cores of your own, sweep again"
            )
        else:
            remarks.append(f"the recorded data is stale: {differ}. Sweep again")
    return remarks


# Evaluations and comparisons


def result_rows(scores: Scores, partial: bool) -> list[Row]:
    return [_result_row(result, partial) for result in scores.results]


def model_result_rows(evaluation: EvaluationRecord) -> list[Row]:
    """Lists each model's own figures, within a total of several."""
    rows = []
    for part in evaluation.models:
        row = _result_row(part.results[0], part.partial)
        figures = {name: row[name] for name in ("mean", "total ms", "of oracle", "speed-up")}
        rows.append({"model": part.model, "problems": f"{part.problems:,}", **figures})
    return rows


def _result_row(result: Result, partial: bool) -> Row:
    return {
        "picks": result.name,
        "mean": efficiency_text(result.efficiency_mean, partial),
        "95% interval": interval_text(result.efficiency_interval),
        "P10": efficiency_text(result.efficiency_p10, partial),
        "total ms": _total_time(result),
        "of oracle": efficiency_text(result.share_of_best_time, partial),
        "speed-up": speedup_text(result),
        "untimed": f"{result.untimed:,}",
        "fail": f"{result.failed:,}",
    }


def comparison_rows(comparison: Comparison, number: int) -> list[Row]:
    """Sets one version's picks, as served and as held out, beside the baseline's."""
    rows = []
    for label, evaluation in (("as served", comparison.served), ("held out", comparison.held_out)):
        if evaluation and (result := evaluation.named(f"version {number}")):
            rows.append(_result_row(result, evaluation.partial) | {"picks": label})
    if comparison.main and (baseline := comparison.main.named(BASELINE)):
        rows.append(_result_row(baseline, comparison.main.partial))
    return rows


def version_cells(comparison: Comparison | None, number: int) -> Row:
    """Returns a version's columns for a table of versions."""
    if comparison is None or comparison.main is None:
        return {}
    result = comparison.of_version(number)
    cells = {}
    if comparison.served:
        cells["workload ms"] = _total_time(result)
    if comparison.baselines:
        cells["over the baseline"] = speedup_text(result)
    return cells


def regression_rows(result: Result) -> list[Row]:
    return [
        {
            "problem": loss.problem,
            "weight": value_text(loss.weight) if loss.weight.is_integer() else figure(loss.weight),
            "lost ms": "all" if loss.lost_ms is None else figure(loss.lost_ms),
            "pick (µs)": "cannot run" if loss.ms is None else figure(1e3 * loss.ms),
            f"{result.against} (µs)": figure(1e3 * loss.against_ms),
            "pick": loss.kernel or "none",
            result.against: loss.against_kernel,
        }
        for loss in result.regressions
    ]


def regressions_title(result: Result) -> str:
    against = f"the {result.against}" if result.against in (BASELINE, ORACLE) else result.against
    return f"Where {result.name} loses most against {against}"


def time_saved(result: Result) -> str | None:
    """Says how much time the picks save or lose, with all that qualifies the figure."""
    if result.speedup is None or result.speedup_interval is None:
        return None
    low, high = result.speedup_interval
    verb = "saves" if result.saved_ms >= 0 else "loses"
    against = "the baseline" if result.against == BASELINE else result.against
    problems = counted(result.compared, "problem")
    if result.compared_share <= 0.9995:
        problems += f", which take {result.compared_share:.1%} of the oracle's time"
    slower = f"{result.slower:,}" if result.slower else "none"
    failed = f", and {result.failed:,} of its picks cannot run" if result.failed else ""
    return (
        f"{verb} {milliseconds(abs(result.saved_ms))} of {against}'s"
        f" {milliseconds(result.against_ms)}: {result.speedup:.2f}× as fast (95% interval"
        f" {low:.2f}–{high:.2f}×) over {problems}. It is slower on {slower}{failed}"
    )


def caveats(evaluation: EvaluationRecord) -> list[str]:
    """Returns what must be said beside an evaluation's figures."""
    lines = list(evaluation.notes)
    omissions = [
        f"{result.name}: {counted(result.untimed + result.failed, 'problem')}, with"
        f" {result.left_out_share:.1%} of the oracle's time"
        for result in evaluation.results
        if result.untimed or result.failed
    ]
    if omissions:
        lines.append(
            f"* a total leaves out the picks that fail or have no timing ({'; '.join(omissions)})"
        )
    for result in evaluation.results:
        examples = [
            f"{pick.kernel or 'no pick'} on {pick.problem}" for pick in result.untimed_picks[:3]
        ]
        if examples:
            others = result.untimed - len(examples)
            more = f"; and {others:,} more" if others > 0 else ""
            lines.append(f"untimed for {result.name}: {'; '.join(examples)}{more}")
    if evaluation.partial:
        lines.append(
            "partial figures: each oracle is only the best of the kernels timed on its problem."
            " That flatters the efficiencies, and not the speed-ups"
        )
    return lines


def speedup_text(result: Result | None) -> str:
    return f"{result.speedup:.2f}×" if result and result.speedup else "–"


def _total_time(result: Result | None) -> str:
    if result is None or result.total_ms is None:
        return "–"
    return figure(result.total_ms) + ("*" if result.untimed or result.failed else "")
