"""Sensors that look after the pipeline itself."""

import re
import time

import dagster as dg

from kernel_pipeline.defs.history import history_trouble
from kernel_pipeline.defs.liveness import end_dead_runs
from kernel_pipeline.defs.resources import WorkspaceFolder
from kernel_pipeline.pipeline.notices import notify, send_queued
from kernel_pipeline.pipeline.pruning import prune
from kernel_pipeline.runtime.errors import FREE_SPACE, FULL_DISK
from kernel_pipeline.store.workspace import Workspace

_PRUNE_SECONDS = 3600


@dg.sensor(minimum_interval_seconds=15, default_status=dg.DefaultSensorStatus.RUNNING)
def upkeep_sensor(context: dg.SensorEvaluationContext, folder: WorkspaceFolder) -> dg.SkipReason:
    """Ends runs whose process was killed, sends missed notices, and prunes what is old."""
    workspace = folder.open()
    ended = end_dead_runs(workspace, context.instance)
    send_queued(workspace)
    if time.time() - float(context.cursor or 0) > _PRUNE_SECONDS:
        prune(workspace)
        context.update_cursor(str(time.time()))
    return dg.SkipReason(
        f"ended {len(ended)} runs whose process was killed" if ended else "every run is alive"
    )


@dg.run_failure_sensor(
    description="Sends failed runs to the webhook, if one is set.",
    default_status=dg.DefaultSensorStatus.RUNNING,
)
def failure_sensor(context: dg.RunFailureSensorContext, folder: WorkspaceFolder) -> None:
    tell_of_failure(folder.open(), context.instance, context.dagster_run)


def tell_of_failure(workspace: Workspace, instance: dg.DagsterInstance, run: dg.DagsterRun) -> str:
    cause = f"see run {run.run_id} in the UI"
    kinds = {dg.DagsterEventType.STEP_FAILURE, dg.DagsterEventType.RUN_FAILURE}
    for entry in instance.all_logs(run.run_id, of_type=kinds)[:1]:
        cause = entry.message
        if error := getattr(entry.get_dagster_event().event_specific_data, "error", None):
            cause = _in_plain_words(workspace, (error.cause or error).message.strip())
    partition = run.tags.get("dagster/partition")
    text = f"{run.job_name} failed{f' for {partition}' if partition else ''}: {cause}"
    notify(workspace, "run_failed", text, occasion=run.run_id)
    return text


def _in_plain_words(workspace: Workspace, message: str) -> str:
    """Add the way out to a step's error, which Dagster keeps only as text after its class."""
    kind, _, cause = message.partition(": ")
    if kind.startswith("kernel_pipeline.runtime.errors."):
        return cause
    if kind.startswith(("sqlalchemy.", "sqlite3.")):
        return history_trouble(workspace, cause)
    number = re.search(r"\[errno ([0-9]+)\]", cause, re.IGNORECASE)
    if number and int(number[1]) in FULL_DISK:
        return f"{cause}. {FREE_SPACE}"
    return message
