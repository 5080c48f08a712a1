"""Runs a sweep on the host that has its device. It imports no Dagster unless that is another."""

from collections.abc import Iterator

from kernel_pipeline.common.progress import Observer
from kernel_pipeline.measure.local_devices import NotAttached
from kernel_pipeline.pipeline.sweeps.request import SweepPlan, SweepRequest
from kernel_pipeline.pipeline.sweeps.sweep import Outcome, SweepResult, measure_plan, sweep
from kernel_pipeline.workspace.workspace import Workspace


def sweep_anywhere(
    workspace: Workspace, request: SweepRequest, observer: Observer
) -> Iterator[Outcome]:
    """Does a request, and yields each model key's outcome. A cluster's worker may measure it."""
    return sweep(workspace, request, observer, _measure_where_attached)


def _measure_where_attached(
    workspace: Workspace, plan: SweepPlan, observer: Observer
) -> SweepResult:
    try:
        return measure_plan(workspace, plan, observer)
    except NotAttached:
        if not workspace.settings.cluster.enabled:
            raise
    from kernel_pipeline.defs.cluster.worker import sweep_on_worker

    return sweep_on_worker(workspace, plan)
