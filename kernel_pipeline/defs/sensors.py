"""A sensor for each stage, and the nightly schedules. They go by the state of the workspace."""

import json
import time
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import dagster as dg

from kernel_pipeline.common.text import counted
from kernel_pipeline.defs.history import end_dead_runs, tell_of_failure
from kernel_pipeline.defs.project import BATCH_TAG, LATEST, UPDATE_ALL, Project
from kernel_pipeline.defs.reconcile import reconcile
from kernel_pipeline.defs.views import inbox_metadata
from kernel_pipeline.pipeline import ingestion
from kernel_pipeline.pipeline.notify import send_queued
from kernel_pipeline.pipeline.pruning import prune
from kernel_pipeline.pipeline.scheduling import Due
from kernel_pipeline.pipeline.stages import INGEST, REPORT, Stage
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.workspace.inbox import is_mounted
from kernel_pipeline.workspace.registry import read_registry

Context = dg.SensorEvaluationContext
_WORK_TAG = "kernel_pipeline/work"
_PROBE_SECONDS = 60
_DAY = 24 * 3600
# By stage: the sensor's name, and what it says when nothing is due.
_SENSORS = {
    "ingest": ("inbox_sensor", "nothing is new"),
    "train": ("training_sensor", "every model is up to date"),
    "validate": ("validation_sensor", "no model is new"),
    "export": ("export_sensor", "every export is current"),
    "report": ("report_sensor", "the report is current"),
}
_DESCRIPTIONS = {
    "ingest": "Ingests new, changed and removed files in one run, once they have stopped growing.",
    "train": "Retrains each model whose data or settings changed, once no file is being ingested.",
    "validate": "Validates each new model on hardware, and again once an absent device is back.",
    "export": "Exports again after a decision, a change of settings or kernels, or damage.",
    "report": "Writes the report again once something has changed and the other jobs are idle.",
}
# By stage: the schedule's name, what it does, and what it says when nothing is due.
_SCHEDULES = {
    "train": (
        "nightly_training",
        "Retrains the stale models: all of them with train_only_at_night in schedule.yaml, and"
        " otherwise those that the sensor gave up on.",
        "no model's data or settings have changed",
    ),
    "validate": (
        "nightly_validation",
        "Validates a served version again after revalidate_after_days in schedule.yaml, so that"
        " drift is found.",
        "no model whose device is attached is due",
    ),
}
_PRUNE_SECONDS = 3600


def stage_sensor(project: Project, stage: Stage, job: Any) -> dg.SensorDefinition:
    name, idle = _SENSORS[stage.name]

    @dg.sensor(
        name=project.name(name),
        description=_DESCRIPTIONS[stage.name],
        job=job,
        minimum_interval_seconds=project.workspace.settings.schedule.sensor_seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def tick(context: Context) -> dg.SensorResult:
        under_way = project.under_way(context.instance)
        if UPDATE_ALL in under_way:
            return _skip(f"{project.name(UPDATE_ALL)} is running")
        evaluate = _inbox_tick if stage is INGEST else _tick
        return evaluate(project, stage, context, under_way, idle)

    return tick


def nightly_schedule(project: Project, stage: Stage, job: Any) -> dg.ScheduleDefinition:
    settings = project.workspace.settings.schedule
    name, description, idle = _SCHEDULES[stage.name]

    @dg.schedule(
        settings.nightly_cron,
        name=project.name(name),
        description=description,
        job=job,
        execution_timezone=settings.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def night(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        workspace = project.open()
        busy = _busy(project.under_way(context.instance), stage.waits_by_key)
        works = _works(stage.all_due(workspace), busy)
        # A schedule cannot wait, so the sensor starts a model whose source has no version yet.
        served = {key for key, entry in read_registry(workspace).items() if entry.champion}
        # That is done once, since the source may never get one, and the sensor may be off.
        put_off = [
            works.pop(key)
            for key, sources in stage.awaited(workspace, works).items()
            if sources - served and not _was_begun(project, context.instance, stage, works[key])
        ]
        project.add_partitions(context.instance, stage, list(works))
        requests = _run_requests(project, stage, works, keyed=True, then=put_off)
        return requests or dg.SkipReason(idle)

    return night


def _tick(
    project: Project, stage: Stage, context: Context, under_way: Mapping[str, set[str]], idle: str
) -> dg.SensorResult:
    workspace = project.open()
    if _busy(under_way, stage.waits_for):
        return _skip("other jobs are running" if stage is REPORT else "a batch is being ingested")
    busy = {*_busy(under_way, stage.waits_by_key), *stage.leaves(workspace)}
    due = stage.due(workspace)
    # To look for a GPU takes a process of its own, so not on every tick.
    if time.time() - float(context.cursor or 0) > _PROBE_SECONDS:
        due |= stage.due_again(workspace, back_off=True)
        context.update_cursor(str(time.time()))
    works = _works(due, busy)
    if works and stage.is_left_to_the_night(workspace):
        idle = f"waiting for the night: {some_of(works)}"
        works = {k: w for k, w in works.items() if _was_begun(project, context.instance, stage, w)}
    if not works:
        return _skip(idle)
    allowed = {k: w for k, w in works.items() if _may_start(project, context.instance, stage, w)}
    if not allowed:
        return _skip(f"runs failed for {', '.join(works) or 'the report'}: see their logs")
    running = _busy(under_way, [stage.name]) & set(due)
    awaited = stage.awaited(workspace, {*allowed, *running})
    if not (ready := {key: work for key, work in allowed.items() if not awaited.get(key)}):
        return _skip(f"waiting for a model to start from: {some_of(allowed)}")
    return _request(project, stage, ready)


def _inbox_tick(
    project: Project, stage: Stage, context: Context, under_way: Mapping[str, set[str]], idle: str
) -> dg.SensorResult:
    workspace = project.open()
    waiting = stage.due(workspace)
    seen = json.loads(context.cursor or "{}")
    ready = ingestion.debounce(waiting, seen, time.time(), workspace.settings.ingest)
    context.update_cursor(json.dumps(seen))
    if not waiting:
        unmounted = f"{workspace.inbox} has lost its marker file, so nothing counts as removed"
        return _skip(idle if is_mounted(workspace) else unmounted)
    if _busy(under_way, stage.waits_for):
        return _skip("a batch is being ingested")
    if not ready:
        return _skip(f"waiting for {counted(len(waiting), 'file')} to stop changing")
    work = digest({name: waiting[name] for name in ready})
    if not _may_start(project, context.instance, stage, work):
        return _skip("ingesting these files failed: see the last ingest run")
    tags = {_WORK_TAG: work, BATCH_TAG: ingestion.open_batch(workspace, ready)}
    shown = inbox_metadata(workspace, ready)
    return dg.SensorResult(
        [dg.RunRequest(run_config=project.run_config(stage), tags=tags, partition_key=LATEST)],
        dynamic_partitions_requests=[project.partitions(stage).build_add_request([LATEST])],
        asset_events=[dg.AssetMaterialization(project.key("inbox"), metadata=shown)],
    )


def _works(due: Due, busy: Container[str]) -> Due:
    """Names each piece of work, so that its runs can be found again."""
    return {key: f"{key}:{stamp}" for key, stamp in due.items() if key not in busy}


def _request(project: Project, stage: Stage, works: Due) -> dg.SensorResult:
    keys = list(filter(None, works))
    additions = [project.partitions(stage).build_add_request(keys)] if keys else []
    return dg.SensorResult(
        _run_requests(project, stage, works), dynamic_partitions_requests=additions
    )


def _run_requests(
    project: Project, stage: Stage, works: Due, *, keyed: bool = False, then: Sequence[str] = ()
) -> list[dg.RunRequest]:
    """Asks for a run for each. A schedule's runs must be `keyed`, which holds for one tick.

    `then` is the work that the sensor should start after these.
    """
    config = project.run_config(stage)
    tags = {name: value for work in then for name, value in _put_off_tag(work).items()}
    return [
        dg.RunRequest(
            key if keyed else None, config, tags=tags | {_WORK_TAG: work}, partition_key=key or None
        )
        for key, work in works.items()
    ]


def _skip(reason: str) -> dg.SensorResult:
    return dg.SensorResult(skip_reason=reason)


def _busy(under_way: Mapping[str, set[str]], stages: Iterable[str]) -> set[str]:
    """Gives the partitions of these stages' runs that have not ended."""
    return {partition for stage in stages for partition in under_way.get(stage, ())}


def _may_start(project: Project, instance: dg.DagsterInstance, stage: Stage, work: str) -> bool:
    """Tells whether work may be tried now: a few times a day, with a wait that doubles.

    Dagster's own means fall short. A run key is spent for good, though the same state can come
    round again. A RetryPolicy dies with its run. `run_retries` does not wait, and is a setting of
    the instance, which in an older workspace or a user's own project is not ours to change.
    """
    settings = project.workspace.settings.schedule
    records = _tries(project, instance, stage, work)
    ages = [time.time() - (r.end_time or r.update_timestamp.timestamp()) for r in records]
    ages = [age for age in ages if age < _DAY]
    if not ages:
        return True
    if records[0].dagster_run.is_success:
        return ages[0] >= settings.retry_wait_seconds
    wait = settings.retry_wait_seconds * 2 ** (len(ages) - 1)
    return len(ages) < settings.attempts and ages[0] >= wait


def _put_off_tag(work: str) -> dict[str, str]:
    return {f"kernel_pipeline/then-{digest(work)[:16]}": work}


def _was_begun(project: Project, instance: dg.DagsterInstance, stage: Stage, work: str) -> bool:
    """Tells whether the night tried this work, or put it off until another was done."""
    put_off = dg.RunsFilter(tags=_put_off_tag(work))
    return bool(_tries(project, instance, stage, work) or instance.get_run_ids(put_off, limit=1))


def _tries(
    project: Project, instance: dg.DagsterInstance, stage: Stage, work: str
) -> Sequence[dg.RunRecord]:
    """Finds the latest runs that were started for this work."""
    same_work = dg.RunsFilter(job_name=project.name(stage.job), tags={_WORK_TAG: work})
    return instance.get_run_records(same_work, limit=project.workspace.settings.schedule.attempts)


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
