"""The `workload` command."""

from pathlib import Path
from typing import Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.progress import observing
from kernel_pipeline.cli.terminal import deliver, tell, tell_errors, warn

_FILES = (
    "PyTorch profiler traces, logs of hipBLASLt, rocBLAS or MIOpen, find-dbs, TunableOp lists, or"
    " tables."
)


def workload(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help=_FILES)],
    output: Annotated[
        Path | None, typer.Option(metavar="F.csv", help="Write the list here.")
    ] = None,
    force: o.ForceOption = False,
    workspace: o.WorkspaceOption = None,
) -> None:
    """List the problems in a program's trace or log, with their calls."""
    from kernel_pipeline.pipeline.output_kinds import WORKLOAD
    from kernel_pipeline.pipeline.workload import list_workload
    from kernel_pipeline.runtime.files import Guard
    from kernel_pipeline.workspace.workspace import Workspace

    with observing("reading the workload"):
        listing = list_workload(Workspace.at(workspace), files, warn)
    if listing.csv:
        deliver(listing.csv, output, WORKLOAD(listing.csv), Guard(files, force))
    for line in listing.summary:
        tell(line)
    tell_errors(listing.errors)
    raise typer.Exit(1 if listing.errors else 0)
