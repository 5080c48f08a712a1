"""The `demo` command."""

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.progress import observing
from kernel_pipeline.cli.run import run_and_show
from kernel_pipeline.cli.terminal import show


def demo(workspace: o.WorkspaceOption = None) -> None:
    """Train on bundled GPU timings, and on a live sweep of this machine."""
    from kernel_pipeline.pipeline.demo import add_examples, sweep_this_machine
    from kernel_pipeline.store.reports import report_path
    from kernel_pipeline.store.workspace import Workspace

    opened = Workspace.open(workspace)
    with observing() as observer:
        live = sweep_this_machine(opened, observer)
    succeeded = run_and_show(opened, [*add_examples(opened), live], validate=True)
    show(f"\nOpen {report_path(opened)}, or browse the pipeline with `kernel-pipeline ui`.")
    raise typer.Exit(0 if succeeded else 1)
