"""The `ui` command."""

from typing import Annotated

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.terminal import tell


def ui(
    port: Annotated[
        int, typer.Option(min=1, max=65535, metavar="P", help="The port to listen on.")
    ] = 3000,
    workspace: o.WorkspaceOption = None,
) -> None:
    """Start the Dagster UI, which trains on each file put in the inbox.

    It listens on 127.0.0.1, and runs the sensors and the nightly schedules. The address that it
    prints holds the token that lets you in.
    """
    from kernel_pipeline.defs.server import serve
    from kernel_pipeline.workspace.workspace import Workspace

    serve(Workspace.open(workspace), port, tell)
