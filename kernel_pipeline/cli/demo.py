"""The `demo` command."""

import typer

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.terminal import observing, show


def demo(workspace: o.WorkspaceOption = None) -> None:
    """The whole flow, on the bundled measurements and on a live sweep of this machine."""
    from kernel_pipeline.cli.catching_up import catch_up
    from kernel_pipeline.pipeline.demo import add_examples, sweep_this_machine
    from kernel_pipeline.store.reports import report_path
    from kernel_pipeline.store.workspace import Workspace

    place = Workspace.open(workspace)
    with observing() as observer:
        live = sweep_this_machine(place, observer)
        all_well = catch_up(place, [*add_examples(place), live], observer, validate=True)
    show(f"\nOpen {report_path(place)}, or browse the pipeline with `kernel-pipeline ui`.")
    raise typer.Exit(0 if all_well else 1)
