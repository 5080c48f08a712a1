"""Puts a project's assets, jobs, sensors and schedule together."""

from typing import Any

import dagster as dg

from kernel_pipeline.defs import assets, output_assets, sensors, workload_assets
from kernel_pipeline.defs import assets as model_assets
from kernel_pipeline.defs import sensors as upkeep
from kernel_pipeline.defs.jobs import ACTIONS, action_job
from kernel_pipeline.defs.project import Project
from kernel_pipeline.pipeline.stages import STAGES, TRAIN, VALIDATE
from kernel_pipeline.workspace.workspace import Workspace

_ASSETS = [
    *assets.ASSETS,
    *model_assets.MODEL_ASSETS,
    *output_assets.OUTPUT_ASSETS,
    *workload_assets.ASSETS,
]


def assemble(project: Project) -> dg.Definitions:
    executor = _executor(project.workspace)
    resources: dict[str, Any] = {project.name("folder"): project.folder()}
    if not project.is_merged:  # its one setting could be made to show an environment variable
        resources["io_manager"] = dg.InMemoryIOManager()  # no step has an output
    jobs = {stage: project.job(stage, executor) for stage in STAGES.values()}
    return dg.Definitions(
        assets=[define(project) for define in _ASSETS],
        jobs=[*jobs.values(), *(action_job(project, name) for name in ACTIONS)],
        sensors=[
            *(sensors.stage_sensor(project, stage, job) for stage, job in jobs.items()),
            *upkeep.upkeep_sensors(project),
        ],
        schedules=[
            sensors.nightly_schedule(project, each, jobs[each]) for each in (TRAIN, VALIDATE)
        ],
        resources=resources,
        executor=None if project.is_merged else executor,  # for "Materialize all"
    )


def job_named(root: str, name: str, prefix: str | None = None) -> dg.JobDefinition:
    """Finds, on a cluster's worker, a job that `run` started."""
    return assemble(Project(Workspace.at(root), prefix)).resolve_job_def(name)


def _executor(workspace: Workspace) -> dg.ExecutorDefinition:
    if not workspace.settings.cluster.enabled:
        # A step is seconds of work, and a new process for each would cost as much again.
        return dg.in_process_executor
    from kernel_pipeline.defs.cluster.executor import cluster_executor

    return cluster_executor(workspace)
