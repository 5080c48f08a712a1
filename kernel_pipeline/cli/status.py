"""The `status` command."""

from pathlib import Path
from typing import Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.progress import observing
from kernel_pipeline.cli.terminal import deliver, show_as_it_is, warn


def status(as_json: o.JsonOption = False, workspace: o.WorkspaceOption = None) -> None:
    """Show the models, their figures, the files, and what still waits."""
    from kernel_pipeline.cli.views import show_drops, show_models, show_waiting
    from kernel_pipeline.pipeline.settings_check import settings_mistakes
    from kernel_pipeline.pipeline.waiting import full_status
    from kernel_pipeline.workspace.workspace import Workspace

    opened = Workspace.open(workspace)
    for mistake in settings_mistakes(opened.settings):
        warn(mistake)
    found = full_status(opened)
    if as_json:
        print(found.model_dump_json(indent=1))
    else:
        show_models(found)
        show_drops(found)
        show_waiting(found)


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
