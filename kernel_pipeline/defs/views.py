"""TEMPORARY, for tests: use the views of defs/metadata.py."""

from kernel_pipeline.defs import metadata
from kernel_pipeline.defs.project import Project
from kernel_pipeline.pipeline.status import read_snapshot


def of_model(project: Project, key: str) -> metadata.View | None:
    return metadata.model_view(project, read_snapshot(project.workspace).model(key))
