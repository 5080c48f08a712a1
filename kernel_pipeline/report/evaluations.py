"""An evaluation as rows and sentences, for the terminal, the Dagster UI and the HTML page."""

from collections.abc import Iterable

from kernel_pipeline.common.text import counted, figure, percent
from kernel_pipeline.data.evaluations import BASELINE, ORACLE, Evaluation, Result, Scores
from kernel_pipeline.report.tables import Row, span
from kernel_pipeline.runtime.values import value_text


def result_rows(scores: Scores) -> list[Row]:
    rows = []
    for each in scores.results:
        is_short = each.total_ms is not None and each.untimed + each.failed
        rows.append(
            {
                "picks": each.name,
                "mean": percent(each.efficiency_mean),
                "95% interval": span(each.efficiency_interval),
                "P10": percent(each.efficiency_p10),
                "total ms": figure(each.total_ms) + ("*" if is_short else ""),
                "of oracle": percent(each.share_of_best_time),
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


def caveats(evaluation: Evaluation, results: Iterable[Result] | None = None) -> list[str]:
    """Gives what must be said beside the figures."""
    found = list(evaluation.notes)
    if short := [r for r in results or evaluation.results if r.untimed or r.failed]:
        counts = (f"{r.name}: {counted(r.untimed + r.failed, 'problem')}" for r in short)
        found.append(
            f"* a total leaves out the picks that fail or have no timing ({'; '.join(counts)})."
            " A speed-up is over the problems on which both have a time"
        )
    if evaluation.partial:
        found.append(
            "partial figures: each oracle is only the best of the kernels timed on its problem."
            " That flatters the efficiencies, and not the speed-ups"
        )
    return found
