"""The `workload` command."""

from pathlib import Path
from typing import Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.progress import observing
from kernel_pipeline.cli.terminal import deliver, tell, tell_errors, warn
from kernel_pipeline.common.text import csv_text
from kernel_pipeline.runtime.errors import WrongCall

_FILES = (
    "PyTorch profiler traces, logs of AITER, hipBLASLt, rocBLAS or MIOpen, find-dbs, TunableOp"
    " lists, or tables."
)


def workload(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help=_FILES)],
    output: Annotated[
        Path | None, typer.Option(metavar="F.csv", help="Write the list here.")
    ] = None,
    rank: Annotated[
        bool,
        typer.Option(
            "--rank", help="Sort by calls times likely gain, and say what tuning would save."
        ),
    ] = False,
    model: o.ModelOrFileOption = None,
    force: o.ForceOption = False,
    workspace: o.WorkspaceOption = None,
) -> None:
    """List the problems in a program's trace or log, with their calls."""
    if model and not rank:
        raise WrongCall("--model goes only with --rank")
    from kernel_pipeline.pipeline.output_kinds import WORKLOAD
    from kernel_pipeline.pipeline.select import load_models
    from kernel_pipeline.pipeline.workload import list_workload
    from kernel_pipeline.runtime.files import Guard
    from kernel_pipeline.workspace.workspace import Workspace

    with observing("reading the workload"):
        opened = Workspace.at(workspace)
        selectors = load_models(opened, model, None, warn, only_one=False) if rank else None
        listing = list_workload(opened, files, warn, selectors)
    if columns := listing.columns:
        text = csv_text(list(columns), zip(*columns.values(), strict=True))
        deliver(text, output, WORKLOAD(text), Guard(files, force))
    for line in listing.summary:
        tell(line)
    tell_errors(listing.errors)
    raise typer.Exit(1 if listing.errors else 0)
