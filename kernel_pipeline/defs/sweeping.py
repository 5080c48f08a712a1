"""Runs a sweep on the host that has its device. It imports no Dagster unless that is another."""

from kernel_pipeline.common.progress import Observer
from kernel_pipeline.measure.local_devices import NotAttached
from kernel_pipeline.pipeline.sweeps.spec import SweepSpec
from kernel_pipeline.pipeline.sweeps.sweep import SweepResult, run_sweep
from kernel_pipeline.workspace.workspace import Workspace


def sweep_where_attached(
    workspace: Workspace, spec: SweepSpec, observer: Observer, budget: int | None
) -> SweepResult:
    try:
        return run_sweep(workspace, spec, observer, budget)
    except NotAttached:
        if not workspace.settings.cluster.enabled:
            raise
    from kernel_pipeline.defs.cluster.worker import sweep_on_worker

    return sweep_on_worker(workspace, spec, budget)
