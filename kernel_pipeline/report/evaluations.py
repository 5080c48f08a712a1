"""An evaluation as rows and sentences, for the terminal, the Dagster UI and the HTML page."""

from kernel_pipeline.common.text import counted, efficiency_text, figure, out_of, percent
from kernel_pipeline.report.tables import Row, span
from kernel_pipeline.runtime.values import value_text
from kernel_pipeline.training.evaluation_record import (
    BASELINE,
    ORACLE,
    Comparison,
    Evaluation,
    Result,
    Scores,
)
from kernel_pipeline.workspace.status import ModelStatus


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
