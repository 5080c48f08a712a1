"""The `status` command."""

from kernel_pipeline.cli import options as o
from kernel_pipeline.cli.terminal import warn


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
