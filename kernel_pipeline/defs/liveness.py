"""Ends the runs whose process was killed. Dagster would leave them running, holding a slot."""

import time

import dagster as dg

from kernel_pipeline.store.leases import clear_leases, count_leases
from kernel_pipeline.store.workspace import Workspace

_BEGUN = [dg.DagsterRunStatus[name] for name in ("NOT_STARTED", "STARTING", "STARTED", "CANCELING")]
_SILENT_SECONDS = 600


def end_dead_runs(workspace: Workspace, instance: dg.DagsterInstance) -> list[str]:
    ended = []
    for record in instance.get_run_records(dg.RunsFilter(statuses=_BEGUN)):
        run_id = record.dagster_run.run_id
        alive, dead = count_leases(workspace, run_id)
        # With no mark at all, it died before its first step or after its last.
        if not alive and (dead or time.time() - _last_word(instance, record) > _SILENT_SECONDS):
            instance.report_run_failed(record.dagster_run, "Its process was killed.")
            clear_leases(workspace, run_id)
            ended.append(run_id)
    return ended


def _last_word(instance: dg.DagsterInstance, record: dg.RunRecord) -> float:
    events = instance.get_records_for_run(
        record.dagster_run.run_id, limit=1, ascending=False
    ).records
    return events[0].timestamp if events else record.update_timestamp.timestamp()
