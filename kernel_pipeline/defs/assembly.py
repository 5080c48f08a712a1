import dagster as dg

from kernel_pipeline.common.progress import Observer
from kernel_pipeline.defs import ingest_assets, jobs, model_assets, output_assets, sensors, upkeep
from kernel_pipeline.defs.resources import WorkspaceFolder
from kernel_pipeline.store.workspace import Workspace


def assemble(workspace: Workspace, observer: Observer | None = None) -> dg.Definitions:
    """With no `observer`, warnings go to the run's log."""
    schedule = workspace.settings.schedule
    watching = dg.ResourceDefinition(lambda context: observer or Observer(context.log.warning))
    return dg.Definitions(
        assets=dg.load_assets_from_modules([ingest_assets, model_assets, output_assets]),
        jobs=jobs.JOBS,
        sensors=[*sensors.sensors(schedule), upkeep.upkeep_sensor, upkeep.failure_sensor],
        schedules=[sensors.nightly(schedule)],
        resources={"folder": WorkspaceFolder(path=str(workspace.root)), "observer": watching},
        executor=_executor(workspace),
    )


def job_named(root: str, name: str) -> dg.JobDefinition:
    """How a worker finds a job that `run` started."""
    return assemble(Workspace.at(root)).resolve_job_def(name)


def _executor(workspace: Workspace) -> dg.ExecutorDefinition:
    if not workspace.settings.cluster.enabled:
        # A step is seconds of work, and a new process for each would cost as much again.
        return dg.in_process_executor
    from kernel_pipeline.defs.cluster.executor import cluster_executor

    return cluster_executor(workspace)
