"""The `report` command."""

from pathlib import Path
from typing import Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.progress import observing
from kernel_pipeline.cli.terminal import deliver, show_as_it_is


def report(
    output: Annotated[
        Path | None,
        typer.Option(metavar="F.html", help="By default, reports/report.html in the workspace."),
    ] = None,
    force: o.ForceOption = False,
    workspace: o.WorkspaceOption = None,
) -> None:
    """Write one HTML page on every model, and print its path."""
    from kernel_pipeline.pipeline.output_kinds import REPORT
    from kernel_pipeline.pipeline.outputs import update_report
    from kernel_pipeline.runtime.files import Guard
    from kernel_pipeline.workspace.workspace import Workspace

    with observing("writing the report"):
        path = update_report(Workspace.open(workspace))
    if output:
        deliver(path.read_text(encoding="utf-8"), output, REPORT, Guard(force=force))
    if str(output) != "-":
        show_as_it_is(output or path)
