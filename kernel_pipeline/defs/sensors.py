"""The sensors and the nightly schedule. Each asks the workspace what is stale."""

import json
import time

import dagster as dg

from kernel_pipeline.common.settings import ScheduleSettings
from kernel_pipeline.defs.debounce import settle
from kernel_pipeline.defs.jobs import (
    JOBS,
    ONLY_IF_MISSING,
    export_job,
    ingest_job,
    report_job,
    train_job,
    validate_job,
)
from kernel_pipeline.defs.partitions import MODEL_KEY, batches, model_keys
from kernel_pipeline.defs.resources import WorkspaceFolder
from kernel_pipeline.defs.runs import WORK_TAG, may_start, under_way
from kernel_pipeline.pipeline import ingestion
from kernel_pipeline.pipeline.inputs import all_inputs
from kernel_pipeline.pipeline.validation.readiness import can_run_now
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.store.exports import unpublished
from kernel_pipeline.store.inbox import is_mounted
from kernel_pipeline.store.reports import stale_report
from kernel_pipeline.store.validations import unvalidated
from kernel_pipeline.store.workspace import Workspace

_PROBE_SECONDS = 60


def inbox_sensor(context: dg.SensorEvaluationContext, folder: WorkspaceFolder) -> dg.SensorResult:
    """Ingests new, changed and removed files in one run, once they have stopped growing."""
    workspace = folder.open()
    waiting, settings = ingestion.waiting(workspace), workspace.settings
    state = settle(waiting, json.loads(context.cursor or "{}"), time.time(), settings.ingest)
    cursor, work = json.dumps(state.seen), digest({name: waiting[name] for name in state.ready})
    if not waiting:
        unmounted = f"{workspace.inbox} has lost its marker file, so nothing counts as removed"
        return _skip("nothing is new" if is_mounted(workspace) else unmounted, cursor)
    if under_way(context.instance, ingest_job.name):
        return _skip("a batch is being ingested", cursor)
    if not state.ready:
        return _skip(f"waiting for {len(waiting)} files to stop changing", cursor)
    if not may_start(context.instance, work, settings.schedule):
        return _skip("ingesting these files failed: see the last ingest run", cursor)
    batch = ingestion.open_batch(workspace, state.ready)
    return dg.SensorResult(
        [dg.RunRequest(partition_key=batch, tags={WORK_TAG: work})],
        cursor=cursor,
        dynamic_partitions_requests=[batches.build_add_request([batch])],
    )


def training_sensor(
    context: dg.SensorEvaluationContext, folder: WorkspaceFolder
) -> dg.SensorResult:
    """Retrains each model whose data or settings changed, once no file is being ingested."""
    workspace = folder.open()
    if under_way(context.instance, ingest_job.name):
        return _skip("a batch is being ingested")
    due = _stale_models(context.instance, workspace)
    return _requests(
        context.instance, due, workspace.settings.schedule, "every model is up to date"
    )


def validation_sensor(
    context: dg.SensorEvaluationContext, folder: WorkspaceFolder
) -> dg.SensorResult:
    """Starts a hardware validation for each new model, and again once an absent device is back."""
    workspace = folder.open()
    busy = under_way(context.instance, validate_job.name) | under_way(
        context.instance, train_job.name
    )
    waiting = unvalidated(workspace)
    # To look for a GPU takes a process of its own, so not on every tick.
    if time.time() - float(context.cursor or 0) > _PROBE_SECONDS:
        waiting |= can_run_now(workspace, back_off=True)
        context.update_cursor(str(time.time()))
    due = {key: f"{key}:v{number}" for key, number in waiting.items() if key not in busy}
    return _requests(
        context.instance, due, workspace.settings.schedule, "no model is new", ONLY_IF_MISSING
    )


def export_sensor(context: dg.SensorEvaluationContext, folder: WorkspaceFolder) -> dg.SensorResult:
    """Exports again after a decision, a change to the retired kernels, or damage to the files."""
    workspace = folder.open()
    busy = set(unvalidated(workspace)).union(
        *(under_way(context.instance, job.name) for job in (train_job, validate_job, export_job))
    )
    due = {
        key: f"{key}:export:{stamp}"
        for key, stamp in unpublished(workspace).items()
        if key not in busy
    }
    return _requests(context.instance, due, workspace.settings.schedule, "every export is current")


def report_sensor(context: dg.SensorEvaluationContext, folder: WorkspaceFolder) -> dg.SensorResult:
    """Writes the report again once something has changed and the other jobs are idle."""
    workspace = folder.open()
    if any(under_way(context.instance, job.name) for job in JOBS):
        return _skip("other jobs are running")
    stamp = stale_report(workspace)
    if stamp is None or not may_start(context.instance, stamp, workspace.settings.schedule):
        return _skip(
            "writing the report failed: see the last run" if stamp else "the report is current"
        )
    return dg.SensorResult([dg.RunRequest(tags={WORK_TAG: stamp})])


def nightly_training(
    context: dg.ScheduleEvaluationContext, folder: WorkspaceFolder
) -> list[dg.RunRequest] | dg.SkipReason:
    """Retrains the models whose data or settings changed, also those that the sensor gave up on."""
    due = _stale_models(context.instance, folder.open())
    context.instance.add_dynamic_partitions(MODEL_KEY, list(due))
    requests = [dg.RunRequest(run_key=key, partition_key=key) for key in due]
    return requests or dg.SkipReason("no model's data or settings have changed")


def sensors(settings: ScheduleSettings) -> list[dg.SensorDefinition]:
    return [
        dg.sensor(
            job=job,
            minimum_interval_seconds=settings.sensor_seconds,
            default_status=dg.DefaultSensorStatus.RUNNING,
            description=function.__doc__,
        )(function)
        for function, job in (
            (inbox_sensor, ingest_job),
            (training_sensor, train_job),
            (validation_sensor, validate_job),
            (export_sensor, export_job),
            (report_sensor, report_job),
        )
    ]


def nightly(settings: ScheduleSettings) -> dg.ScheduleDefinition:
    return dg.schedule(
        settings.nightly_cron,
        job=train_job,
        execution_timezone=settings.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING,
        description=nightly_training.__doc__,
    )(nightly_training)


def _stale_models(instance: dg.DagsterInstance, workspace: Workspace) -> dict[str, str]:
    busy = under_way(instance, train_job.name)
    return {
        key: f"{key}:{inputs.fingerprint}:{len(inputs.entry.decisions)}"
        for key, inputs in all_inputs(workspace).items()
        if inputs.stale and key not in busy
    }


def _requests(
    instance: dg.DagsterInstance,
    due: dict[str, str],
    settings: ScheduleSettings,
    idle: str,
    config: dict | None = None,
) -> dg.SensorResult:
    allowed = {key: work for key, work in due.items() if may_start(instance, work, settings)}
    if not allowed:
        return _skip(f"runs failed for {', '.join(due)}: see their logs" if due else idle)
    return dg.SensorResult(
        [
            dg.RunRequest(partition_key=key, run_config=config, tags={WORK_TAG: work})
            for key, work in allowed.items()
        ],
        dynamic_partitions_requests=[model_keys.build_add_request(list(allowed))],
    )


def _skip(reason: str, cursor: str | None = None) -> dg.SensorResult:
    return dg.SensorResult(skip_reason=reason, cursor=cursor)
