"""What still waits to be done, as `status` tells it."""

from pydantic import Field

from kernel_pipeline.pipeline.stages import INGEST, TRAIN
from kernel_pipeline.runtime.errors import PipelineError, cause_of
from kernel_pipeline.workspace.status import Status, read_status
from kernel_pipeline.workspace.workspace import Workspace


class FullStatus(Status):
    waiting_files: list[str] = Field(default_factory=list)
    """In the inbox: new, changed or removed, and not yet read."""
    waiting_models: list[str] = Field(default_factory=list)
    """The keys that are untrained, or whose data or settings have changed."""


def full_status(workspace: Workspace) -> FullStatus:
    status = FullStatus(**dict(read_status(workspace)))
    for stage, names in ((INGEST, status.waiting_files), (TRAIN, status.waiting_models)):
        try:
            names += sorted(stage.due(workspace))
        except (PipelineError, OSError) as error:
            status.notes.append(f"it is not known what waits for {stage.name}: {cause_of(error)}")
    return status
