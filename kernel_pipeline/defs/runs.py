"""Which runs are under way, and whether a piece of work may be started again."""

import time

import dagster as dg

from kernel_pipeline.common.settings import ScheduleSettings

WORK_TAG = "kernel_pipeline/work"
UNDER_WAY = [
    dg.DagsterRunStatus[name]
    for name in ("NOT_STARTED", "QUEUED", "STARTING", "STARTED", "CANCELING")
]


def under_way(instance: dg.DagsterInstance, job: str) -> set[str]:
    """The partitions of the job's runs that have not ended."""
    runs = instance.get_runs(dg.RunsFilter(job_name=job, statuses=UNDER_WAY))
    return {run.tags.get("dagster/partition", "") for run in runs}


def may_start(instance: dg.DagsterInstance, work: str, settings: ScheduleSettings) -> bool:
    """Sensors go by the state of the workspace, not by run keys, so work that fails comes up again.

    This limits how often. Failures of over a day ago are forgiven.
    """
    records = instance.get_run_records(
        dg.RunsFilter(tags={WORK_TAG: work}), limit=settings.attempts
    )
    ages = [time.time() - (r.end_time or r.update_timestamp.timestamp()) for r in records]
    ages = [age for age in ages if age < 24 * 3600]
    if records and records[0].dagster_run.is_success:  # the same state has come round again
        return ages[0] >= settings.retry_wait_seconds if ages else True
    return not ages or (
        len(ages) < settings.attempts
        and ages[0] >= settings.retry_wait_seconds * 2 ** (len(ages) - 1)
    )
