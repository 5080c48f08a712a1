import dagster as dg

from kernel_pipeline.store.workspace import Workspace


class WorkspaceFolder(dg.ConfigurableResource):
    """The folder that holds the inbox, the models and their verdicts."""

    path: str

    def open(self) -> Workspace:
        return Workspace.open(self.path)
