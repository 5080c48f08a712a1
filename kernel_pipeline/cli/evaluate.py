"""The `evaluate` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.progress import observing
from kernel_pipeline.cli.terminal import deliver, show, show_table, tell, warn
from kernel_pipeline.common.text import csv_text, milliseconds
from kernel_pipeline.runtime.errors import WrongCall
from kernel_pipeline.runtime.plurals import agreeing, counted

if TYPE_CHECKING:
    from kernel_pipeline.timings.sidecar import Sidecar
    from kernel_pipeline.training.evaluation_record import EvaluationRecord

_VERSION = "It may be repeated. By default, the version in service."
_BASELINE = (
    "What you ship today: one kernel, a file of picks, a vLLM configuration, or an exported"
    " header. Of several, the first that has a pick for a problem counts."
)
_WEIGHT = "The table's column that has each problem's calls."
_WORKLOAD = f"Score only this workload's problems, weighted by their calls. {o.REPEATS}"
_HEADER = "Also compile the header in the workspace's exports, and score it."
_OUTPUT = "Write each problem's picks and times."
_REGRESSIONS_SHOWN = 5


@o.with_source_flags
def evaluate(
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="Timings in any known format.")],
    model: o.ModelOrFileOption = None,
    version: Annotated[list[str] | None, typer.Option(metavar="N", help=_VERSION)] = None,
    baseline: Annotated[list[str] | None, typer.Option(metavar="KERNEL|F", help=_BASELINE)] = None,
    weight: Annotated[str | None, typer.Option(metavar="COLUMN", help=_WEIGHT)] = None,
    workload: Annotated[list[Path] | None, typer.Option(metavar="F", help=_WORKLOAD)] = None,
    header: Annotated[bool, typer.Option("--header", help=_HEADER)] = False,
    candidates: o.CandidatesOption = None,
    plot: Annotated[Path | None, typer.Option(metavar="F.png", help="Draw the result.")] = None,
    output: Annotated[Path | None, typer.Option(metavar="F.csv", help=_OUTPUT)] = None,
    as_json: o.JsonOption = False,
    force: o.ForceOption = False,
    workspace: o.WorkspaceOption = None,
    *,
    source: "Sidecar",
) -> None:
    """Score a model on a table of timings, against what you ship today.

    A table of several models, such as a find-db, gives one total. It stores nothing.
    """
    if weight and workload:
        raise WrongCall("give either --weight or --workload")
    if str(output) == "-":
        raise WrongCall("the figures go to standard output, so --output names a file")
    from kernel_pipeline.pipeline.evaluate import evaluate_in_workspace
    from kernel_pipeline.pipeline.output_kinds import SCORES, write_picture
    from kernel_pipeline.runtime.files import Guard
    from kernel_pipeline.workspace.workspace import Workspace

    baseline, workload, candidates = baseline or [], workload or [], candidates or []
    with observing(f"scoring the picks on {table}"):
        scored = evaluate_in_workspace(
            Workspace.at(workspace),
            table,
            source,
            warn,
            model=model,
            versions=[o.version_number(text) for text in version or ()] or [None],
            candidates=candidates,
            header=header,
            baselines=baseline,
            weight=weight or "",
            workloads=workload,
        )
    guard = Guard([table, model, *baseline, *workload, *candidates], force)
    if as_json:
        print(scored.evaluation.model_dump_json(indent=1))
    else:
        _show(scored.evaluation)
    if output:
        rows = scored.table.astype(object).fillna("").itertuples(index=False)
        text = csv_text(list(scored.table), rows)
        deliver(text, output, SCORES(text), guard)
    if plot:
        from kernel_pipeline.report.charts import evaluation_figure, png

        write_picture(plot, png(evaluation_figure(scored.evaluation, scored.table)), guard)
        tell(f"wrote {plot}")
    hints = {"--plot F.png for a picture": plot, "--output F.csv for every problem": output}
    if not as_json and (unused := [hint for hint, path in hints.items() if not path]):
        tell(f"pass {', and '.join(unused)}")


def _show(evaluation: "EvaluationRecord") -> None:
    from kernel_pipeline.report import tables
    from kernel_pipeline.training.evaluation_record import ORACLE

    problems = counted(evaluation.problems, "problem")
    oracle = milliseconds(evaluation.oracle_ms)
    show(f"{evaluation.model}: {problems}, on which the oracle takes {oracle}\n")
    show_table(tables.result_rows(evaluation, evaluation.partial))
    show()
    if evaluation.models:
        show_table(tables.model_result_rows(evaluation))
        show()
    for result in evaluation.results:
        if saving := tables.time_saved(result):
            show(f"{result.name} {saving}.")
    seen = evaluation.in_training
    if seen is None:
        show("It is not known which of the problems were in the training data.")
    elif evaluation.unseen is None:
        show("Every problem was in the training data, so this says nothing of new ones.")
    else:
        show(f"{seen:,} of the {problems} {agreeing(seen, 'was')} in the training data.")
    if seen and evaluation.unseen:
        show(f"\nOn the other {evaluation.unseen.problems:,} alone:")
        show_table(tables.result_rows(evaluation.unseen, evaluation.partial))
    is_compared = any(result.against != ORACLE for result in evaluation.results)
    for result in evaluation.results:
        if result.regressions and (result.against != ORACLE or not is_compared):
            show(f"\n{tables.regressions_title(result)}:")
            show_table(tables.regression_rows(result)[:_REGRESSIONS_SHOWN])
    if caveats := tables.caveats(evaluation):
        show("\n" + "\n".join(caveats))
