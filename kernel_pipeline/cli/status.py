"""The `status` and `report` commands."""

from pathlib import Path
from typing import Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.progress import observing
from kernel_pipeline.cli.terminal import deliver, show_as_it_is, warn


def status(as_json: o.JsonOption = False, workspace: o.WorkspaceOption = None) -> None:
    """Show the models, their figures, the files, and what still waits."""
    from kernel_pipeline.cli.views import show_backlog, show_drops, show_models
    from kernel_pipeline.pipeline.status import read_backlog, read_snapshot
    from kernel_pipeline.report.status import status_json
    from kernel_pipeline.workspace.workspace import Workspace

    snapshot = read_snapshot(Workspace.open(workspace))
    for mistake in snapshot.settings_mistakes:
        warn(mistake)
    backlog = read_backlog(snapshot)
    if as_json:
        print(status_json(snapshot, backlog))
    else:
        show_models(snapshot)
        show_drops(snapshot)
        show_backlog(backlog)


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
    from kernel_pipeline.pipeline.status import update_report
    from kernel_pipeline.runtime.files import Guard
    from kernel_pipeline.workspace.workspace import Workspace

    with observing("writing the report"):
        path = update_report(Workspace.open(workspace))
    if output:
        deliver(path.read_text(encoding="utf-8"), output, REPORT, Guard(force=force))
    if str(output) != "-":
        show_as_it_is(output or path)
