"""Puts a project's assets, jobs, sensors and schedules together."""

from typing import Any

import dagster as dg

from kernel_pipeline.defs.assets import ASSETS
from kernel_pipeline.defs.jobs import ACTIONS, action_job
from kernel_pipeline.defs.project import Project
from kernel_pipeline.defs.sensors import SCHEDULES, nightly_schedule, stage_sensor, upkeep_sensors
from kernel_pipeline.pipeline.stages import STAGES
from kernel_pipeline.workspace.workspace import Workspace


def assemble(project: Project) -> dg.Definitions:
    executor = _executor(project.workspace)
    resources: dict[str, Any] = {project.name("folder"): project.folder()}
    if not project.is_merged:
        # No step has an output, and the default's setting could show an environment variable.
        resources["io_manager"] = dg.InMemoryIOManager()
    jobs = {stage: project.job(stage, executor) for stage in STAGES.values()}
    return dg.Definitions(
        assets=[define(project) for define in ASSETS],
        jobs=[*jobs.values(), *(action_job(project, name) for name in ACTIONS)],
        sensors=[
            *(stage_sensor(project, stage, job) for stage, job in jobs.items()),
            *upkeep_sensors(project),
        ],
        schedules=[nightly_schedule(project, stage, jobs[stage]) for stage in SCHEDULES],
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
