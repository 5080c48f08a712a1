"""Dagster's run history: opens it, ends the runs that died, and words failures for a person.

No model or drop depends on the history.
"""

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
from kernel_pipeline.defs.sqlite_storage import kept_open
from kernel_pipeline.pipeline.notify import notify
from kernel_pipeline.runtime.errors import FREE_SPACE, PipelineError, is_full_disk
from kernel_pipeline.workspace.leases import clear_leases, count_leases
from kernel_pipeline.workspace.workspace import Workspace

_LOW_DISK_BYTES = 2**20
_SILENT_SECONDS = 600
_BEGUN = [dg.DagsterRunStatus[name] for name in ("NOT_STARTED", "STARTING", "STARTED", "CANCELING")]
_STORAGE_MODULES = (
    "sqlalchemy.",
    "dagster._core.storage.event_log.",
    "dagster._core.storage.runs.",
)
# The names that every database driver gives its errors (PEP 249).
_DATABASE_ERRORS = ("DatabaseError", "OperationalError", "IntegrityError", "InterfaceError")
# To capture a job's output, Dagster would take the terminal away from the command that runs it.
_NO_CAPTURE = ConfigurableClassData(
    "dagster._core.storage.noop_compute_log_manager", "NoOpComputeLogManager", "{}"
)


@contextmanager
def open_history(workspace: Workspace, ref: Any = None) -> Iterator[dg.DagsterInstance]:
    """Opens the workspace's instance, or `ref`. A failure of its storage gets a short message."""
    with workspace.lock("dagster-home"):  # two processes must not both create its tables
        home = workspace.dagster_home()
        try:
            ref = ref or InstanceRef.from_dir(str(home))._replace(compute_logs_data=_NO_CAPTURE)
            instance = dg.DagsterInstance.from_ref(kept_open(ref))
        except Exception as error:  # each storage has its own errors
            raise _storage_error(workspace, error) from None
    try:
        with instance, redirect_stderr(cast(TextIO, _StderrWithoutSql(sys.stderr))):
            yield instance
    except Exception as error:
        if any(map(_is_from_storage, _chain(error))):
            raise _storage_error(workspace, error) from None
        raise


def check_history(workspace: Workspace) -> None:
    """Raises if a database that the UI and the daemon need all the time is damaged."""
    with open_history(workspace) as instance:
        instance.get_dynamic_partitions(MODEL_KEY)  # an emptied database is valid, but lacks tables
        if workspace.settings.cluster.enabled:
            return
        for name in ("history/runs.db", "history/runs/index.db", "schedules/schedules.db"):
            if (path := workspace.dagster_home() / name).exists():
                with closing(sqlite3.connect(path)) as database:
                    (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
                if verdict != "ok":
                    raise sqlite3.DatabaseError(f"{name} is damaged")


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


def report_failure(workspace: Workspace, instance: dg.DagsterInstance, run: dg.DagsterRun) -> str:
    """Sends a failed run's first error to the webhook, and returns the text."""
    kinds = {dg.DagsterEventType.STEP_FAILURE, dg.DagsterEventType.RUN_FAILURE}
    failures = instance.all_logs(run.run_id, of_type=kinds)
    cause = _cause_in(workspace, failures[0]) if failures else f"see run {run.run_id} in the UI"
    partition = run.tags.get(PARTITION_TAG, LATEST)
    text = f"{run.job_name} failed{'' if partition == LATEST else f' for {partition}'}: {cause}"
    notify(workspace, "run_failed", text, occasion=run.run_id)
    return text


def _cause_in(workspace: Workspace, event: dg.EventLogEntry) -> str:
    """Words a recorded error, of which Dagster keeps a class name and the text "Class: cause"."""
    error = getattr(event.get_dagster_event().event_specific_data, "error", None)
    if error is None:
        return event.message
    if error.cause and error.cls_name != dg.Failure.__name__:
        error = error.cause  # Dagster wraps what a step or a resource raised
    message = error.message.strip()
    cause = message.partition(": ")[2]
    if error.cls_name == dg.Failure.__name__:
        return cause
    if error.cls_name in _DATABASE_ERRORS:
        return _storage_advice(workspace, cause, may_be_full=error.cls_name == "OperationalError")
    return message


def _storage_error(workspace: Workspace, error: Exception) -> PipelineError:
    chain = list(_chain(error))
    cause = next((link for link in chain if isinstance(link, sqlite3.Error)), chain[-1])
    # SQLite calls a write that meets a quota an I/O error. The low byte is the primary code.
    code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
    may_be_full = is_full_disk(cause) or code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
    text = str(cause) or type(cause).__name__
    return PipelineError(_storage_advice(workspace, text, may_be_full=may_be_full))


def _storage_advice(workspace: Workspace, cause: str, *, may_be_full: bool) -> str:
    """Words a failure of the history's storage, with the way out."""
    cause = cause.strip().partition("\n")[0][:200].rstrip(".")
    opening = f"Dagster's run history cannot be used: {cause}."
    if workspace.settings.cluster.enabled:
        return f"{opening} Check the PostgreSQL server that database_url in cluster.yaml names"
    if may_be_full or shutil.disk_usage(workspace.root).free < _LOW_DISK_BYTES:
        opening += f" The disk may be full, or failing. {FREE_SPACE}."
    return (
        f"{opening} Nothing needs the history, so you may delete {workspace.root}/dagster/ while"
        " `ui` is not running"
    )


def _is_from_storage(error: BaseException) -> bool:
    """Whether the storage raised the error. A damaged record can raise any type."""
    if isinstance(error, sqlite3.Error):
        return True
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
    return any(name.startswith(_STORAGE_MODULES) for name in modules)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


class _StderrWithoutSql:
    """Standard error, less the SQL that Dagster prints for each event that it cannot store.

    Dagster writes that straight to the stream, so only its text tells it apart.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        if text.startswith("Exception while writing logger call to event log"):
            return len(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
