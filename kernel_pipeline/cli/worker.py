"""The `worker` command."""

from typing import Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.terminal import tell
from kernel_pipeline.runtime.errors import PipelineError, WrongCall


def worker(
    cpu_only: Annotated[bool, typer.Option("--cpu-only", help="Take no measurements.")] = False,
    devices_only: Annotated[
        bool, typer.Option("--devices-only", help="Take only validations and sweeps.")
    ] = False,
    workspace: o.WorkspaceOption = None,
) -> None:
    """Do a cluster's work on this host and its devices."""
    if cpu_only and devices_only:
        raise WrongCall("give either --cpu-only or --devices-only")
    from kernel_pipeline.workspace.workspace import Workspace

    opened = Workspace.open(workspace)
    if not opened.settings.cluster.enabled:
        raise PipelineError(
            f"set `enabled: true` in {opened.root}/assets_config/cluster.yaml first"
        )
    from kernel_pipeline.defs.cluster.worker import serve

    serve(opened, tell, cpu_steps=not devices_only, measuring=not cpu_only)
