"""The sensors and the nightly schedules. All of them go by the state of the workspace."""

import json
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dagster as dg

from kernel_pipeline.defs.history import end_dead_runs, report_failure
from kernel_pipeline.defs.metadata import inbox_metadata
from kernel_pipeline.defs.project import LATEST, UPDATE_ALL, Project
from kernel_pipeline.defs.sync import reconcile
from kernel_pipeline.pipeline import ingestion
from kernel_pipeline.pipeline.notify import send_queued
from kernel_pipeline.pipeline.pruning import prune
from kernel_pipeline.pipeline.scheduling import Due, awaited_sources
from kernel_pipeline.pipeline.stages import EXPORT, INGEST, REPORT, STAGES, TRAIN, VALIDATE, Stage
from kernel_pipeline.pipeline.validation.dispatch import due_again, unvalidated
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.workspace.inbox import is_mounted
from kernel_pipeline.workspace.workspace import Workspace

_WORK_TAG = "kernel_pipeline/work"
_PROBE_SECONDS = 60
_PRUNE_SECONDS = 3600
_DAY = 24 * 3600

WorkIds = dict[str, str]
"""Maps a partition to an id of its due work, by which the runs for that work are found again."""


@dataclass(frozen=True)
class _Tick:
    """One evaluation of a stage's sensor or schedule."""

    project: Project
    stage: Stage
    workspace: Workspace
    instance: dg.DagsterInstance
    under_way: Mapping[str, set[str]]

    def running(self, *stages: Stage) -> set[str]:
        """Returns the partitions of these stages' runs that have not ended."""
        return {key for stage in stages for key in self.under_way.get(stage.name, ())}

    def may_start(self, work: str) -> bool:
        """Whether work may be tried now: a few times a day, with a wait that doubles.

        Dagster's means fall short. A run key is spent for good, though the same state can come
        round again. A RetryPolicy dies with its run. `run_retries` does not wait, and is a setting
        of the instance, which in a user's project is not ours to change.
        """
        settings = self.workspace.settings.schedule
        tries = self._tries(work)
        ages = [time.time() - (run.end_time or run.update_timestamp.timestamp()) for run in tries]
        ages = [age for age in ages if age < _DAY]
        if not ages:
            return True
        if tries[0].dagster_run.is_success:
            return ages[0] >= settings.retry_wait_seconds
        wait = settings.retry_wait_seconds * 2 ** (len(ages) - 1)
        return len(ages) < settings.attempts and ages[0] >= wait

    def was_begun(self, work: str) -> bool:
        """Whether the schedule tried this work, or deferred it until other work was done."""
        deferring = dg.RunsFilter(tags={_deferral_tag(work): work})
        return bool(self._tries(work) or self.instance.get_run_ids(deferring, limit=1))

    def allowed(self, works: WorkIds) -> WorkIds:
        return {key: work for key, work in works.items() if self.may_start(work)}

    def request_allowed(self, works: WorkIds, *, if_none: str) -> dg.SensorResult:
        if not works:
            return _skip(if_none)
        allowed = self.allowed(works)
        return self.request(allowed) if allowed else _skip_failed(works)

    def request(self, works: WorkIds) -> dg.SensorResult:
        config = self.project.run_config(self.stage)
        requests = [
            dg.RunRequest(run_config=config, tags={_WORK_TAG: work}, partition_key=key or None)
            for key, work in works.items()
        ]
        additions = []
        if keys := list(filter(None, works)):
            additions.append(self.project.partitions(self.stage).build_add_request(keys))
        return dg.SensorResult(requests, dynamic_partitions_requests=additions)

    def request_nightly(self, works: WorkIds, deferred: Sequence[str] = ()) -> list[dg.RunRequest]:
        """Builds a schedule's requests. Their tags name the work that is left to the sensor."""
        self.project.add_partitions(self.instance, self.stage, list(works))
        config = self.project.run_config(self.stage)
        tags = {_deferral_tag(work): work for work in deferred}
        # A schedule's runs need run keys, which hold for one tick.
        return [
            dg.RunRequest(key, config, tags=tags | {_WORK_TAG: work}, partition_key=key)
            for key, work in works.items()
        ]

    def _tries(self, work: str) -> Sequence[dg.RunRecord]:
        """Finds the latest runs that were started for this work."""
        runs = dg.RunsFilter(job_name=self.project.job_name(self.stage), tags={_WORK_TAG: work})
        return self.instance.get_run_records(runs, limit=self.workspace.settings.schedule.attempts)


def _work_ids(due: Due, busy: Collection[str] = ()) -> WorkIds:
    return {key: f"{key}:{state}" for key, state in due.items() if key not in busy}


def _deferral_tag(work: str) -> str:
    return f"kernel_pipeline/then-{digest(work)[:16]}"


def _skip(reason: str) -> dg.SensorResult:
    return dg.SensorResult(skip_reason=reason)


def _skip_failed(works: WorkIds) -> dg.SensorResult:
    return _skip(f"runs failed for {', '.join(works) or 'the report'}: see their logs")


def inbox_sensor(tick: _Tick, context: dg.SensorEvaluationContext) -> dg.SensorResult:
    """Ingests new, changed and removed files in one run, once they have stopped growing."""
    project, workspace = tick.project, tick.workspace
    waiting = ingestion.waiting(workspace)
    seen = json.loads(context.cursor or "{}")
    ready = ingestion.debounce(waiting, seen, time.time(), workspace.settings.ingest)
    context.update_cursor(json.dumps(seen))
    if not waiting:
        unmounted = f"{workspace.inbox} has lost its marker file, so nothing counts as removed"
        return _skip("nothing is new" if is_mounted(workspace) else unmounted)
    if tick.running(INGEST):
        return _skip("a batch is being ingested")
    if not ready:
        return _skip(f"waiting for {counted(len(waiting), 'file')} to stop changing")
    work = digest({name: waiting[name] for name in ready})
    if not tick.may_start(work):
        return _skip("ingesting these files failed: see the last ingest run")
    config = project.run_config(INGEST, files=ready)
    metadata = inbox_metadata(workspace, ready)
    return dg.SensorResult(
        [dg.RunRequest(run_config=config, tags={_WORK_TAG: work}, partition_key=LATEST)],
        dynamic_partitions_requests=[project.partitions(INGEST).build_add_request([LATEST])],
        asset_events=[dg.AssetMaterialization(project.key("inbox"), metadata=metadata)],
    )


def training_sensor(tick: _Tick, _: dg.SensorEvaluationContext) -> dg.SensorResult:
    """Retrains each model whose data or settings changed, once no file is being ingested."""
    if tick.running(INGEST):
        return _skip("a batch is being ingested")
    due = TRAIN.due(tick.workspace)
    training = tick.running(TRAIN).intersection(due)
    if not (works := _work_ids(due, busy=training)):
        return _skip("every model is up to date")
    if tick.workspace.settings.schedule.train_only_at_night:
        begun = {key: work for key, work in works.items() if tick.was_begun(work)}
        if not begun:
            return _skip(f"waiting for the night: {some_of(works)}")
        works = begun
    if not (allowed := tick.allowed(works)):
        return _skip_failed(works)
    awaited = awaited_sources(tick.workspace, {*allowed, *training})
    if not (ready := {key: work for key, work in allowed.items() if not awaited.get(key)}):
        return _skip(f"waiting for a model to start from: {some_of(allowed)}")
    return tick.request(ready)


def validation_sensor(tick: _Tick, context: dg.SensorEvaluationContext) -> dg.SensorResult:
    """Validates each new model on hardware, and again once an absent device is back."""
    due = unvalidated(tick.workspace)
    # To look for a GPU takes a new process, so not on every tick.
    if time.time() - float(context.cursor or 0) > _PROBE_SECONDS:
        due |= due_again(tick.workspace, back_off=True)
        context.update_cursor(str(time.time()))
    works = _work_ids(due, busy=tick.running(TRAIN, VALIDATE))
    return tick.request_allowed(works, if_none="no model is new")


def export_sensor(tick: _Tick, _: dg.SensorEvaluationContext) -> dg.SensorResult:
    """Exports again after a decision, a change of settings or kernels, or damage."""
    # The job that validates a new version exports it too.
    busy = {*tick.running(TRAIN, VALIDATE, EXPORT), *unvalidated(tick.workspace)}
    works = _work_ids(EXPORT.due(tick.workspace), busy)
    return tick.request_allowed(works, if_none="every export is current")


def report_sensor(tick: _Tick, _: dg.SensorEvaluationContext) -> dg.SensorResult:
    """Writes the report again once something has changed and the other jobs are idle."""
    if tick.running(*STAGES.values()):
        return _skip("other jobs are running")
    works = _work_ids(REPORT.due(tick.workspace))
    return tick.request_allowed(works, if_none="the report is current")


def nightly_training(tick: _Tick) -> list[dg.RunRequest] | dg.SkipReason:
    """Retrains the stale models that the sensor gave up on.

    With train_only_at_night in schedule.yaml, it retrains all the stale ones.
    """
    works = _work_ids(TRAIN.due(tick.workspace), busy=tick.running(TRAIN))
    served = {key for key, state in tick.workspace.model_states().items() if state.served_version}
    # A schedule cannot wait, so the sensor starts a model whose source has no version yet.
    # That is done once, since the source may never get one, and the sensor may be off.
    deferred = [
        works.pop(key)
        for key, sources in awaited_sources(tick.workspace, works).items()
        if sources - served and not tick.was_begun(works[key])
    ]
    if not works:
        return dg.SkipReason("no model's data or settings have changed")
    return tick.request_nightly(works, deferred)


def nightly_validation(tick: _Tick) -> list[dg.RunRequest] | dg.SkipReason:
    """Finds drift: validates a served version after revalidate_after_days in schedule.yaml."""
    works = _work_ids(VALIDATE.due(tick.workspace), busy=tick.running(TRAIN, VALIDATE))
    if not works:
        return dg.SkipReason("no model whose device is attached is due")
    return tick.request_nightly(works)


# Dagster shows each function's name and docstring.
_SENSORS = {
    INGEST: inbox_sensor,
    TRAIN: training_sensor,
    VALIDATE: validation_sensor,
    EXPORT: export_sensor,
    REPORT: report_sensor,
}
SCHEDULES = {TRAIN: nightly_training, VALIDATE: nightly_validation}


def stage_sensor(project: Project, stage: Stage, job: Any) -> dg.SensorDefinition:
    evaluate = _SENSORS[stage]

    @dg.sensor(
        name=project.name(evaluate.__name__),
        description=evaluate.__doc__,
        job=job,
        minimum_interval_seconds=project.workspace.settings.schedule.sensor_seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        under_way = project.under_way(context.instance)
        if UPDATE_ALL in under_way:
            return _skip(f"{project.name(UPDATE_ALL)} is running")
        return evaluate(_Tick(project, stage, project.open(), context.instance, under_way), context)

    return sensor


def nightly_schedule(project: Project, stage: Stage, job: Any) -> dg.ScheduleDefinition:
    evaluate = SCHEDULES[stage]
    settings = project.workspace.settings.schedule

    @dg.schedule(
        settings.nightly_cron,
        name=project.name(evaluate.__name__),
        description=evaluate.__doc__,
        job=job,
        execution_timezone=settings.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def schedule(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        under_way = project.under_way(context.instance)
        return evaluate(_Tick(project, stage, project.open(), context.instance, under_way))

    return schedule


def upkeep_sensors(project: Project) -> list[dg.SensorDefinition]:
    """Defines the sensors that start no job, and look after the pipeline itself."""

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
        if ended:
            return dg.SkipReason(f"ended {counted(ended, 'run')} whose process was killed")
        return dg.SkipReason("every run is alive")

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
            report_failure(project.open(), context.instance, context.dagster_run)

    return [upkeep, status, failure]
