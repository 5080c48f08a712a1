"""The `report` command."""

import os
from pathlib import Path
from typing import Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.terminal import deliver, show


def report(
    output: Annotated[
        Path | None,
        typer.Option(metavar="F.html", help="By default, reports/report.html in the workspace."),
    ] = None,
    workspace: o.WorkspaceOption = None,
) -> None:
    """One self-contained HTML page on every model. Prints its path."""
    from kernel_pipeline.report.page import write_report
    from kernel_pipeline.store.reports import report_path, stale_report
    from kernel_pipeline.store.workspace import Workspace

    place = Workspace.open(workspace)
    path = report_path(place)
    # A workspace that cannot be written to can still hand out its report, if that is current.
    if os.access(place.root, os.W_OK) or not path.exists() or stale_report(place):
        write_report(place)
    if output:
        deliver(path.read_text(encoding="utf-8"), output)
    if str(output) != "-":
        show(str(output or path))
