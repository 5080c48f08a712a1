"""Opens Dagster's run history, and words its failures. No model or drop depends on it."""

import re
import shutil
import sqlite3
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stderr
from traceback import walk_tb
from typing import Any, TextIO, cast

import dagster as dg
from dagster._core.instance.ref import InstanceRef
from dagster._serdes import ConfigurableClassData

from kernel_pipeline.defs.project import LATEST, MODEL_KEY, PARTITION_TAG, Project
from kernel_pipeline.pipeline.notify import notify
from kernel_pipeline.runtime.errors import FREE_SPACE, FULL_DISK, PipelineError
from kernel_pipeline.workspace.leases import clear_leases, count_leases
from kernel_pipeline.workspace.workspace import Workspace

# SQLite calls a write that meets a quota an I/O error.
_FULL = re.compile("disk is full|disk I/O error|No space left|quota exceeded|File too large")
_LITTLE_BYTES = 2**20
_STORAGE = ("sqlalchemy.", "dagster._core.storage.event_log.", "dagster._core.storage.runs.")
# To capture a job's output, Dagster would take the terminal away from the command that runs it.
_NO_CAPTURE = ConfigurableClassData(
    "dagster._core.storage.noop_compute_log_manager", "NoOpComputeLogManager", "{}"
)
_BEGUN = [dg.DagsterRunStatus[name] for name in ("NOT_STARTED", "STARTING", "STARTED", "CANCELING")]
_SILENT_SECONDS = 600


class _WithoutSql:
    """Standard error, less the SQL that Dagster prints for each event that it cannot store."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        if text.startswith("Exception while writing logger call to event log"):
            return len(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def open_history(workspace: Workspace, ref: Any = None) -> Iterator[dg.DagsterInstance]:
    """Opens the workspace's instance, or `ref`. A failure of its storage gets a short message."""
    with workspace.lock("dagster-home"):  # two processes must not both create its tables
        home = workspace.dagster_home()
        try:
            ref = ref or InstanceRef.from_dir(str(home))._replace(compute_logs_data=_NO_CAPTURE)
            instance = dg.DagsterInstance.from_ref(ref)
        except Exception as error:  # each storage has errors of its own
            raise _trouble(workspace, error) from None
    try:
        with instance, redirect_stderr(cast(TextIO, _WithoutSql(sys.stderr))):
            yield instance
    except Exception as error:
        if any(map(_is_of_storage, _chain(error))):
            raise _trouble(workspace, error) from None
        raise


def check_history(workspace: Workspace) -> None:
    """Raises if a database that the UI and the daemon need all the time is damaged."""
    with open_history(workspace) as instance:
        instance.get_dynamic_partitions(MODEL_KEY)  # an emptied database is sound, but lacks tables
        if workspace.settings.cluster.enabled:
            return
        for name in ("history/runs.db", "history/runs/index.db", "schedules/schedules.db"):
            if (path := workspace.dagster_home() / name).exists():
                with closing(sqlite3.connect(path)) as database:
                    (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
                if verdict != "ok":
                    raise sqlite3.DatabaseError(f"{name} is damaged")


def history_trouble(workspace: Workspace, cause: str) -> str:
    """Words a failure of the history, with the way out."""
    cause = cause.strip().partition("\n")[0][:200].rstrip(".")
    opening = f"Dagster's run history cannot be used: {cause}."
    if workspace.settings.cluster.enabled:
        return f"{opening} Check the PostgreSQL server that database_url in cluster.yaml names"
    if _FULL.search(cause) or shutil.disk_usage(workspace.root).free < _LITTLE_BYTES:
        opening += f" The disk is full, or failing. {FREE_SPACE}."
    return (
        f"{opening} Nothing needs the history, so you may delete {workspace.root}/dagster/ while"
        " `ui` is not running"
    )


def _trouble(workspace: Workspace, error: Exception) -> PipelineError:
    chain = list(_chain(error))
    cause = next((each for each in chain if isinstance(each, sqlite3.Error)), chain[-1])
    return PipelineError(history_trouble(workspace, str(cause) or type(cause).__name__))


def _is_of_storage(error: BaseException) -> bool:
    """Tells whether storage raised the error. A damaged record can raise any type."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
    return isinstance(error, sqlite3.Error) or any(name.startswith(_STORAGE) for name in modules)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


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
