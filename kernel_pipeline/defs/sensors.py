"""A sensor for each stage, and the nightly schedule. They go by the state of the workspace."""

import json
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

import dagster as dg

from kernel_pipeline.defs.project import Project
from kernel_pipeline.pipeline import ingestion
from kernel_pipeline.pipeline.stages import (
    EXPORT,
    INGEST,
    REPORT,
    STAGES,
    TRAIN,
    VALIDATE,
    Due,
    Stage,
)
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.store.inbox import is_mounted

WORK_TAG = "kernel_pipeline/work"
_UNDER_WAY = [
    dg.DagsterRunStatus[name]
    for name in ("NOT_STARTED", "QUEUED", "STARTING", "STARTED", "CANCELING")
]
_PROBE_SECONDS = 60
_DAY = 24 * 3600


class _Wording(NamedTuple):
    name: str
    description: str
    idle: str


_SENSORS = {
    INGEST: _Wording(
        "inbox_sensor",
        "Ingests new, changed and removed files in one run, once they have stopped growing.",
        "nothing is new",
    ),
    TRAIN: _Wording(
        "training_sensor",
        "Retrains each model whose data or settings changed, once no file is being ingested.",
        "every model is up to date",
    ),
    VALIDATE: _Wording(
        "validation_sensor",
        "Starts a hardware validation for each new model, and again once an absent device is back.",
        "no model is new",
    ),
    EXPORT: _Wording(
        "export_sensor",
        "Exports again after a decision, a change to the retired kernels, or damage to the files.",
        "every export is current",
    ),
    REPORT: _Wording(
        "report_sensor",
        "Writes the report again once something has changed and the other jobs are idle.",
        "the report is current",
    ),
}


def stage_sensor(project: Project, stage: Stage, job: Any) -> dg.SensorDefinition:
    @dg.sensor(
        name=project.name(_SENSORS[stage].name),
        description=_SENSORS[stage].description,
        job=job,
        minimum_interval_seconds=project.workspace.settings.schedule.sensor_seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def tick(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        return _inbox_tick(project, context) if stage is INGEST else _tick(project, stage, context)

    return tick


def nightly_training(project: Project, job: Any) -> dg.ScheduleDefinition:
    settings = project.workspace.settings.schedule

    @dg.schedule(
        settings.nightly_cron,
        name=project.name("nightly_training"),
        description="Retrains the models that are stale, also those that the sensor gave up on.",
        job=job,
        execution_timezone=settings.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def night(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        busy = _under_way(project, context.instance, TRAIN.waits_by_key)
        keys = [key for key in TRAIN.due(project.open()) if key not in busy]
        project.add_partitions(context.instance, TRAIN, keys)
        requests = [dg.RunRequest(run_key=key, partition_key=key) for key in keys]
        return requests or dg.SkipReason("no model's data or settings have changed")

    return night


def _tick(project: Project, stage: Stage, context: dg.SensorEvaluationContext) -> dg.SensorResult:
    workspace = project.open()
    if _under_way(project, context.instance, stage.waits_for):
        return _skip("other jobs are running" if stage is REPORT else "a batch is being ingested")
    busy = {*_under_way(project, context.instance, stage.waits_by_key), *stage.leaves(workspace)}
    due = stage.due(workspace)
    # To look for a GPU takes a process of its own, so not on every tick.
    if time.time() - float(context.cursor or 0) > _PROBE_SECONDS:
        due |= stage.due_again(workspace, back_off=True)
        context.update_cursor(str(time.time()))
    works = {key: f"{key}:{stamp}" for key, stamp in due.items() if key not in busy}
    if not works:
        return _skip(_SENSORS[stage].idle)
    allowed = {k: w for k, w in works.items() if _may_start(project, context.instance, stage, w)}
    if not allowed:
        return _skip(f"runs failed for {', '.join(works) or 'the report'}: see their logs")
    return _request(project, stage, allowed)


def _inbox_tick(project: Project, context: dg.SensorEvaluationContext) -> dg.SensorResult:
    workspace = project.open()
    waiting = INGEST.due(workspace)
    seen = json.loads(context.cursor or "{}")
    ready = ingestion.debounce(waiting, seen, time.time(), workspace.settings.ingest)
    context.update_cursor(json.dumps(seen))
    if not waiting:
        unmounted = f"{workspace.inbox} has lost its marker file, so nothing counts as removed"
        return _skip(_SENSORS[INGEST].idle if is_mounted(workspace) else unmounted)
    if _under_way(project, context.instance, INGEST.waits_for):
        return _skip("a batch is being ingested")
    if not ready:
        return _skip(f"waiting for {len(waiting)} files to stop changing")
    work = digest({name: waiting[name] for name in ready})
    if not _may_start(project, context.instance, INGEST, work):
        return _skip("ingesting these files failed: see the last ingest run")
    return _request(project, INGEST, {ingestion.open_batch(workspace, ready): work})


def _request(project: Project, stage: Stage, works: Due) -> dg.SensorResult:
    config = project.run_config(stage)
    keys = list(filter(None, works))
    additions = [project.partitions(stage).build_add_request(keys)] if keys else []
    return dg.SensorResult(
        [
            dg.RunRequest(partition_key=key or None, run_config=config, tags={WORK_TAG: work})
            for key, work in works.items()
        ],
        dynamic_partitions_requests=additions,
    )


def _skip(reason: str) -> dg.SensorResult:
    return dg.SensorResult(skip_reason=reason)


def _under_way(project: Project, instance: dg.DagsterInstance, stages: Iterable[str]) -> set[str]:
    """Gives the partitions of these stages' runs that have not ended."""
    jobs = [project.name(STAGES[name].job) for name in stages]
    return {
        run.tags.get("dagster/partition", "")
        for job in jobs
        for run in instance.get_runs(dg.RunsFilter(job_name=job, statuses=_UNDER_WAY))
    }


def _may_start(project: Project, instance: dg.DagsterInstance, stage: Stage, work: str) -> bool:
    """Tells whether work may be tried now: a few times a day, with a wait that doubles.

    Dagster's own means fall short. A run key is spent for good, though the same state can come
    round again. A RetryPolicy dies with its run. `run_retries` does not wait, and is a setting of
    the instance, which in an older workspace or a user's own project is not ours to change.
    """
    settings = project.workspace.settings.schedule
    same_work = dg.RunsFilter(job_name=project.name(stage.job), tags={WORK_TAG: work})
    records = instance.get_run_records(same_work, limit=settings.attempts)
    ages = [time.time() - (r.end_time or r.update_timestamp.timestamp()) for r in records]
    ages = [age for age in ages if age < _DAY]
    if not ages:
        return True
    if records[0].dagster_run.is_success:
        return ages[0] >= settings.retry_wait_seconds
    wait = settings.retry_wait_seconds * 2 ** (len(ages) - 1)
    return len(ages) < settings.attempts and ages[0] >= wait
