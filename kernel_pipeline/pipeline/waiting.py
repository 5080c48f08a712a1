"""What still waits to be done, as `status` tells it."""

from contextlib import suppress

from pydantic import Field

from kernel_pipeline.pipeline.stages import INGEST, TRAIN
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.store.status import Status, read_status
from kernel_pipeline.store.workspace import Workspace


class FullStatus(Status):
    waiting_files: list[str] = Field(default_factory=list)
    """In the inbox: new, changed or removed, and not yet read."""
    waiting_models: list[str] = Field(default_factory=list)
    """The keys that are untrained, or whose data or settings have changed."""


def full_status(workspace: Workspace) -> FullStatus:
    status = FullStatus(**dict(read_status(workspace)))
    with suppress(PipelineError):  # the rest of the status tells of damage and mistaken settings
        status.waiting_files = sorted(INGEST.due(workspace))
        status.waiting_models = sorted(TRAIN.due(workspace))
    return status
