"""The `compare` command."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.progress import observing
from kernel_pipeline.cli.terminal import deliver, print_result, show, show_table, tell, warn
from kernel_pipeline.common.text import csv_text
from kernel_pipeline.runtime.errors import PipelineError, WrongCall, cause_of

if TYPE_CHECKING:
    from kernel_pipeline.pipeline.compare import ComparedSides
    from kernel_pipeline.runtime.files import Guard
    from kernel_pipeline.timings.comparing.record import Changes
    from kernel_pipeline.timings.sidecar import Sidecar

_SIDE = "A file or folder of timings, or a toolchain in the workspace."
_WORKLOAD = f"Weight the best times by this workload's calls. {o.REPEATS}"
_FAIL_OVER = (
    "End with status 1 if the best times, or a kernel that was some problem's best, are slower by"
    " more than this, such as 3%."
)
_MARKDOWN = "Print a comment for a pull request."
_OUTPUT = "Write each problem's best times."


@o.with_source_flags
def compare(
    old: Annotated[str, typer.Argument(metavar="OLD", help=_SIDE)],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The same.")],
    workload: Annotated[list[Path] | None, typer.Option(metavar="F", help=_WORKLOAD)] = None,
    fail_over: Annotated[str | None, typer.Option(metavar="P%", help=_FAIL_OVER)] = None,
    as_json: o.JsonOption = False,
    as_markdown: Annotated[bool, typer.Option("--markdown", help=_MARKDOWN)] = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="F.png", help="Draw old against new.")
    ] = None,
    output: Annotated[Path | None, typer.Option(metavar="F.csv", help=_OUTPUT)] = None,
    force: o.ForceOption = False,
    workspace: o.WorkspaceOption = None,
    *,
    source: "Sidecar",
) -> None:
    """Say what got slower or faster between two sets of timings.

    It needs no model, and stores nothing. As with `diff`, any error gives status 2.
    """
    if as_json and as_markdown:
        raise WrongCall("give either --json or --markdown")
    if str(output) == "-":
        raise WrongCall("the findings go to standard output, so --output names a file")
    limit = None if fail_over is None else _share(fail_over)
    from kernel_pipeline.pipeline.compare import compare as compare_sides
    from kernel_pipeline.report.changes import markdown
    from kernel_pipeline.runtime.files import Guard

    workloads = workload or []
    try:
        with observing(f"comparing {new} with {old}"):
            compared = compare_sides(
                old, new, source, warn, workspace=workspace, workloads=workloads, limit=limit
            )
        if as_json:
            print(compared.changes.model_dump_json(indent=1))
        elif as_markdown:
            print_result(markdown(compared.changes))
        else:
            _show(compared.changes)
        _write(compared, output, plot, Guard([old, new, *workloads], force))
    except (PipelineError, OSError) as error:  # status 1 must mean only that something is slower
        raise WrongCall(cause_of(error)) from None
    raise typer.Exit(1 if compared.changes.over_limit else 0)


def _share(text: str) -> float:
    """Reads a percentage. A bare 0.05 might mean 5% as well, so the sign is needed."""
    try:
        share = float(text.strip().removesuffix("%")) / 100
    except ValueError:
        share = math.nan
    if not (0 <= share < math.inf and (text.strip().endswith("%") or share == 0)):
        raise WrongCall(f"--fail-over takes a percentage with its sign, such as 3%, not {text!r}")
    return share


def _show(changes: "Changes") -> None:
    from kernel_pipeline.report.changes import closing_lines, section_of

    for place, model in enumerate(changes.models):
        sentences, tables, remarks = section_of(model)
        show("\n" * bool(place) + "\n".join([model.key, *sentences]))
        for title, rows in tables:
            show(f"\n{title}:")
            show_table(rows)
        if remarks:
            show("\n" * bool(tables) + "\n".join(remarks))
    if lines := closing_lines(changes):
        show("\n" + "\n".join(lines))


def _write(
    compared: "ComparedSides", output: Path | None, plot: Path | None, guard: "Guard"
) -> None:
    from kernel_pipeline.pipeline.output_kinds import BEST_TIMES, write_picture

    if output:
        table = compared.table
        text = csv_text(list(table), table.astype(object).fillna("").itertuples(index=False))
        deliver(text, output, BEST_TIMES(text), guard)
    if plot:
        from kernel_pipeline.report.change_charts import changes_figure
        from kernel_pipeline.report.charts import png

        write_picture(plot, png(changes_figure(compared.models)), guard)
        tell(f"wrote {plot}")
