"""TEMPORARY: use the views of defs/metadata.py."""

from kernel_pipeline.defs.metadata import View, baseline_view, workload_view
from kernel_pipeline.pipeline.status import read_snapshot
from kernel_pipeline.workspace.workspace import Workspace


def of_workload(workspace: Workspace) -> View:
    return workload_view(read_snapshot(workspace))


def of_baseline(workspace: Workspace) -> View:
    return baseline_view(read_snapshot(workspace))
