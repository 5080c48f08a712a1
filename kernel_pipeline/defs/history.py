"""Opens Dagster's run history, and words its failures. No model or drop depends on it."""

import re
import shutil
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stderr
from traceback import walk_tb
from typing import Any, TextIO, cast

import dagster as dg
from dagster._core.instance.ref import InstanceRef
from dagster._serdes import ConfigurableClassData

from kernel_pipeline.defs.project import MODEL_KEY
from kernel_pipeline.runtime.errors import FREE_SPACE, PipelineError
from kernel_pipeline.workspace.workspace import Workspace

# SQLite calls a write that meets a quota an I/O error.
_FULL = re.compile("disk is full|disk I/O error|No space left|quota exceeded|File too large")
_LITTLE_BYTES = 2**20
_STORAGE = ("sqlalchemy.", "dagster._core.storage.event_log.", "dagster._core.storage.runs.")
# To capture a job's output, Dagster would take the terminal away from the command that runs it.
_NO_CAPTURE = ConfigurableClassData(
    "dagster._core.storage.noop_compute_log_manager", "NoOpComputeLogManager", "{}"
)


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
