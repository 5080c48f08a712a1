"""TEMPORARY: use `metadata.report_view`."""

from kernel_pipeline.defs.metadata import View, report_view
from kernel_pipeline.defs.project import Project
from kernel_pipeline.pipeline.status import read_snapshot


def of_all_models(project: Project) -> View:
    return report_view(project, read_snapshot(project.workspace))
