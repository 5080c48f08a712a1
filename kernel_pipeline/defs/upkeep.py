"""Sensors that look after the pipeline itself."""

import re
import time

import dagster as dg

from kernel_pipeline.common.text import counted
from kernel_pipeline.defs.history import history_trouble
from kernel_pipeline.defs.project import LATEST, PARTITION_TAG, Project
from kernel_pipeline.defs.reconcile import reconcile
from kernel_pipeline.pipeline.notices import notify, send_queued
from kernel_pipeline.pipeline.pruning import prune
from kernel_pipeline.runtime.errors import FREE_SPACE, FULL_DISK, PipelineError
from kernel_pipeline.workspace.leases import clear_leases, count_leases
from kernel_pipeline.workspace.workspace import Workspace

_BEGUN = [dg.DagsterRunStatus[name] for name in ("NOT_STARTED", "STARTING", "STARTED", "CANCELING")]
_SILENT_SECONDS = 600
_PRUNE_SECONDS = 3600


def upkeep_sensors(project: Project) -> list[dg.SensorDefinition]:
    @dg.sensor(
        name=project.name("upkeep_sensor"),
        description="Ends runs whose process was killed, sends missed notices, and prunes.",
        minimum_interval_seconds=15,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def upkeep(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        workspace = project.open()
        ended = end_dead_runs(project, context.instance)
        send_queued(workspace)
        if time.time() - float(context.cursor or 0) > _PRUNE_SECONDS:
            prune(workspace)
            context.update_cursor(str(time.time()))
        return dg.SkipReason(
            f"ended {counted(ended, 'run')} whose process was killed"
            if ended
            else "every run is alive"
        )

    @dg.sensor(
        name=project.name("status_sensor"),
        description="Keeps checks, partitions and metadata true to the workspace.",
        minimum_interval_seconds=project.workspace.settings.schedule.sensor_seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def status(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        project.open()
        try:
            reconcile(project, context.instance)
        except PipelineError as error:
            return dg.SkipReason(f"only the checks are up to date: {error}")
        return dg.SkipReason("the UI shows the workspace as it is")

    @dg.run_failure_sensor(
        name=project.name("failure_sensor"),
        description="Sends failed runs to the webhook, if one is set.",
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def failure(context: dg.RunFailureSensorContext) -> None:
        if project.owns(context.dagster_run):
            tell_of_failure(project.open(), context.instance, context.dagster_run)

    return [upkeep, status, failure]


def end_dead_runs(project: Project, instance: dg.DagsterInstance) -> int:
    """Fails and counts the runs whose process was killed. Dagster would let them hold a slot."""
    ended = 0
    for record in instance.get_run_records(dg.RunsFilter(statuses=_BEGUN)):
        run = record.dagster_run
        alive, dead = count_leases(project.workspace, run.run_id)
        # With no lease at all, one of ours died before its first step or after its last.
        if not alive and (dead or (project.owns(run) and _is_silent(instance, record))):
            instance.report_run_failed(run, "Its process was killed.")
            clear_leases(project.workspace, run.run_id)
            ended += 1
    return ended


def _is_silent(instance: dg.DagsterInstance, record: dg.RunRecord) -> bool:
    run_id = record.dagster_run.run_id
    events = instance.get_records_for_run(run_id, limit=1, ascending=False).records
    last = events[0].timestamp if events else record.update_timestamp.timestamp()
    return time.time() - last > _SILENT_SECONDS


def tell_of_failure(workspace: Workspace, instance: dg.DagsterInstance, run: dg.DagsterRun) -> str:
    """Sends a failed run to the webhook, and gives the text."""
    cause = f"see run {run.run_id} in the UI"
    kinds = {dg.DagsterEventType.STEP_FAILURE, dg.DagsterEventType.RUN_FAILURE}
    for event in instance.all_logs(run.run_id, of_type=kinds)[:1]:
        cause = event.message
        if error := getattr(event.get_dagster_event().event_specific_data, "error", None):
            cause = _in_plain_words(workspace, (error.cause or error).message.strip())
    partition = run.tags.get(PARTITION_TAG, LATEST)
    text = f"{run.job_name} failed{'' if partition == LATEST else f' for {partition}'}: {cause}"
    notify(workspace, "run_failed", text, occasion=run.run_id)
    return text


def _in_plain_words(workspace: Workspace, message: str) -> str:
    """Adds the way out to a step's error, which Dagster keeps only as text after its class."""
    kind, _, cause = message.partition(": ")
    if kind.startswith("kernel_pipeline.runtime.errors."):
        return cause
    if kind.startswith(("sqlalchemy.", "sqlite3.")):
        return history_trouble(workspace, cause)
    number = re.search(r"\[errno ([0-9]+)\]", cause, re.IGNORECASE)
    if number and int(number[1]) in FULL_DISK:
        return f"{cause}. {FREE_SPACE}"
    return message
