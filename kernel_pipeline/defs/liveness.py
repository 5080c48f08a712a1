"""Ends the runs whose process was killed. Dagster would leave them running, with their slot held."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import dagster as dg
from filelock import FileLock, Timeout

from kernel_pipeline.store.workspace import Workspace

_BEGUN = [dg.DagsterRunStatus[name] for name in ("NOT_STARTED", "STARTING", "STARTED", "CANCELING")]
_SILENT_SECONDS = 600


@contextmanager
def sign_of_life(workspace: Workspace, run_id: str) -> Iterator[None]:
    """A mark that is locked while this process works on the run. Unlocked, it means a death."""
    mark = workspace.root / "running" / f"{run_id}.{uuid.uuid4().hex[:8]}"
    mark.parent.mkdir(exist_ok=True)
    with FileLock(f"{mark}.lock"):
        mark.touch()
        try:
            yield
        finally:
            mark.unlink(missing_ok=True)
    mark.with_name(f"{mark.name}.lock").unlink(missing_ok=True)


def end_dead_runs(workspace: Workspace, instance: dg.DagsterInstance) -> list[str]:
    ended = []
    for record in instance.get_run_records(dg.RunsFilter(statuses=_BEGUN)):
        run_id, died = record.dagster_run.run_id, False
        marks = list((workspace.root / "running").glob(f"{run_id}.{'?' * 8}"))
        for mark in marks:
            with suppress(Timeout), FileLock(f"{mark}.lock", blocking=False):
                died |= mark.exists()
        # With no mark at all, it died before its first step or after its last.
        if died or (not marks and time.time() - _last_word(instance, record) > _SILENT_SECONDS):
            instance.report_run_failed(record.dagster_run, "Its process was killed.")
            for path in (workspace.root / "running").glob(f"{run_id}.*"):
                path.unlink(missing_ok=True)
            ended.append(run_id)
    return ended


def _last_word(instance: dg.DagsterInstance, record: dg.RunRecord) -> float:
    events = instance.get_records_for_run(
        record.dagster_run.run_id, limit=1, ascending=False
    ).records
    return events[0].timestamp if events else record.update_timestamp.timestamp()
