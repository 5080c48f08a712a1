"""Rows of text, shared by the terminal, the Dagster UI and the HTML page."""

from collections.abc import Sequence
from functools import partial
from kernel_pipeline.common.text import efficiency_text, figure
from kernel_pipeline.export.figures import CurvePoint
from kernel_pipeline.workspace.status import ModelStatus, ValidationStatus
from kernel_pipeline.workspace.validation_record import ProblemResult, Timed, Validation
from kernel_pipeline.workspace.version_record import Version
from kernel_pipeline.common.text import counted, out_of, percent
from kernel_pipeline.runtime.values import value_text
from kernel_pipeline.training.evaluation_record import (
    BASELINE,
    ORACLE,
    Comparison,
    Evaluation,
    Result,
    Scores,
)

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


def result_rows(scores: Scores, partial: bool) -> list[Row]:
    rows = []
    for each in scores.results:
        rows.append(
            {
                "picks": each.name,
                "mean": efficiency_text(each.efficiency_mean, partial),
                "95% interval": span(each.efficiency_interval),
                "P10": efficiency_text(each.efficiency_p10, partial),
                "total ms": _total(each),
                "of oracle": efficiency_text(each.share_of_best_time, partial),
                "speed-up": speedup(each),
                "untimed": f"{each.untimed:,}",
                "fail": f"{each.failed:,}",
            }
        )
    return rows


def speedup(result: Result | None) -> str:
    return f"{result.speedup:.2f}×" if result and result.speedup else "–"


def regression_rows(result: Result) -> list[Row]:
    against = result.against
    return [
        {
            "problem": each.problem,
            "weight": value_text(each.weight) if each.weight.is_integer() else figure(each.weight),
            "lost ms": "all" if each.lost_ms is None else figure(each.lost_ms),
            "pick (µs)": "cannot run" if each.ms is None else figure(1e3 * each.ms),
            f"{against} (µs)": figure(1e3 * each.against_ms),
            "pick": each.kernel or "none",
            against: each.against_kernel,
        }
        for each in result.regressions
    ]


def regressions_title(result: Result) -> str:
    against = f"the {result.against}" if result.against in (BASELINE, ORACLE) else result.against
    return f"Where {result.name} loses most against {against}"


def caveats(evaluation: Evaluation) -> list[str]:
    """Gives what must be said beside the figures."""
    found = list(evaluation.notes)
    if short := [r for r in evaluation.results if r.untimed or r.failed]:
        counts = (
            f"{each.name}: {counted(each.untimed + each.failed, 'problem')}, with"
            f" {each.left_out_share:.1%} of the oracle's time"
            for each in short
        )
        found.append(
            f"* a total leaves out the picks that fail or have no timing ({'; '.join(counts)})"
        )
    for each in evaluation.results:
        if named := [f"{p.kernel or 'no pick'} on {p.problem}" for p in each.untimed_picks[:3]]:
            more = f"; and {each.untimed - len(named):,} more" if each.untimed > len(named) else ""
            found.append(f"untimed for {each.name}: {'; '.join(named)}{more}")
    if evaluation.partial:
        found.append(
            "partial figures: each oracle is only the best of the kernels timed on its problem."
            " That flatters the efficiencies, and not the speed-ups"
        )
    return found


def headlines(model: ModelStatus) -> list[str]:
    """Says how the version in service does on the workload, and against the baseline."""
    comparison = model.comparison
    if comparison is None:
        return []
    own = comparison.of_version(model.version)
    if own is None or comparison.main is None:
        unmeasured = f"None of the workload's {counted(comparison.problems, 'problem')} is measured"
        return [f"{unmeasured}: `sweep --shortlist` times them."] if comparison.problems else []
    lines = []
    where = "On the workload" if comparison.served else "Held out, with each problem run once,"
    if saving := own.saving():
        lines.append(f"{where} it {saving}.")
    elif comparison.baselines:
        lines.append("No problem has a time for both its pick and the baseline's.")
    if comparison.served:
        share = efficiency_text(own.share_of_best_time, comparison.served.partial)
        untimed = f" {counted(own.untimed, 'pick')} went untimed." if own.untimed else ""
        lines.append(
            f"In total time it reaches {share} of the oracle."
            f" {out_of(comparison.served.problems, comparison.problems, 'problem', 'is')}"
            f" measured, with {percent(comparison.calls_measured)} of the calls.{untimed}"
        )
    return lines


def comparison_rows(comparison: Comparison, number: int | None) -> list[Row]:
    """Sets one version's picks, as served and as held out, beside the baseline's."""
    rows = []
    for label, scores in (("as served", comparison.served), ("held out", comparison.held_out)):
        for row in result_rows(scores, scores.partial) if scores else ():
            if row["picks"] == f"version {number}":
                rows.append(row | {"picks": label})
    every = result_rows(comparison.main, comparison.main.partial) if comparison.main else []
    return rows + [row for row in every if row["picks"] == BASELINE]


def version_cells(comparison: Comparison | None, number: int) -> Row:
    """Gives a version's columns for a table of versions."""
    if comparison is None or comparison.main is None:
        return {}
    own = comparison.of_version(number)
    cells = {}
    if comparison.served:
        cells["workload ms"] = _total(own)
    if comparison.baselines:
        cells["over the baseline"] = speedup(own)
    return cells


def _total(result: Result | None) -> str:
    if result is None or result.total_ms is None:
        return "–"
    return figure(result.total_ms) + ("*" if result.untimed or result.failed else "")


def cautions(version: Version, *, shortlist: bool) -> list[str]:
    """Gives what someone who asks this version for picks should know first."""
    found = []
    if (caveat := version.caveat()) and (version.winners_only or shortlist):
        found.append(caveat)
    if not version.figures:
        found.append("the model is unproven: too few problems have rival timings to score it on")
    if shortlist and not (version.figures and version.figures.shortlist):
        found.append(
            "the data is too little or too sparse to promise a shortlist, so every kernel is listed"
        )
    return found


# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'best_rows': ('kernel_pipeline.report.analysis_metrics', 'best_rows'), 'correlation_rows': ('kernel_pipeline.report.analysis_metrics', 'correlation_rows')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.report.analysis_metrics import best_rows as best_rows  # noqa: F401, F811
    from kernel_pipeline.report.analysis_metrics import correlation_rows as correlation_rows  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
