"""The `doctor` command."""

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.terminal import show


def doctor(workspace: o.WorkspaceOption = None) -> None:
    """Show what this machine can build and run, and what is missing."""
    from kernel_pipeline.pipeline.doctor import examine
    from kernel_pipeline.workspace.workspace import Workspace

    for finding in examine(Workspace.at(workspace)):
        show(f"{'ok     ' if finding.ok else 'missing'}  {finding.topic}: {finding.detail}")
