"""Runs the jobs and waits, on the workspace's own Dagster instance, so the UI shows them."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import dagster as dg

from kernel_pipeline.common.cores import Workers, can_start_workers, core_count
from kernel_pipeline.common.progress import SILENT, Observer
from kernel_pipeline.defs import views
from kernel_pipeline.defs.history import end_dead_runs, open_history, tell_of_failure
from kernel_pipeline.defs.project import BATCH_TAG, LATEST, PARTITION_TAG, Project
from kernel_pipeline.defs.reconcile import reconcile, reconcile_checks
from kernel_pipeline.pipeline.ingestion import batch_files
from kernel_pipeline.pipeline.notify import send_queued
from kernel_pipeline.pipeline.pruning import prune
from kernel_pipeline.pipeline.stages import INGEST, STAGES, VALIDATE, Stage
from kernel_pipeline.pipeline.validation.dispatch import Validated, has_worker, validate_on_request
from kernel_pipeline.runtime.errors import PipelineError, cause_of
from kernel_pipeline.workspace.validation_record import Validation
from kernel_pipeline.workspace.workspace import Workspace

# A worker takes seconds to import Dagster, and one key's folds fill several cores by themselves.
_FEW_KEYS = 2
_CORES_A_KEY = 6


@dataclass
class JobLauncher:
    project: Project
    instance: dg.DagsterInstance
    _workers: Workers | None = None

    @cached_property
    def definitions(self) -> dg.Definitions:
        from kernel_pipeline.defs.assembly import assemble  # one of its jobs uses this class

        return assemble(self.project)

    def execute_all(self, stage: Stage, partitions: list[str]) -> Iterator[tuple[str, str | None]]:
        """Runs a stage's job on each partition, side by side where that is sooner."""
        count = min(core_count(), len(partitions))
        is_worth_it = len(partitions) > (
            1 if self._workers or core_count() > _CORES_A_KEY else _FEW_KEYS
        )
        if not (is_worth_it and can_start_workers() and self.instance.is_persistent):
            return ((partition, self.execute(stage, partition)) for partition in partitions)
        if self._workers is None or self._workers.count < count:
            self.close()
            self._workers = Workers(count)
        self.project.add_partitions(self.instance, stage, partitions)
        project = replace(self.project, observer=None)
        work = partial(_execute_apart, project, self.instance.get_ref(), stage.name)
        return self._workers.as_completed(work, partitions, self.project.observer or SILENT)

    def close(self) -> None:
        if self._workers:
            self._workers.close()

    def execute(self, stage: Stage, partition: str, **validation: Any) -> str | None:
        """Runs a stage's job on one partition, and gives the cause if it failed."""
        project = self.project
        workspace = project.workspace
        tags = {}
        if stage is INGEST:
            shown = views.inbox_metadata(workspace, batch_files(workspace, partition))
            self.instance.report_runless_asset_event(
                dg.AssetMaterialization(project.key("inbox"), metadata=shown)
            )
            tags[BATCH_TAG] = partition
            partition = LATEST
        if partition:
            project.add_partitions(self.instance, stage, [partition])
            tags[PARTITION_TAG] = partition
        config = project.run_config(stage, "CRITICAL", **validation)
        name = project.name(stage.job)
        result: dg.ExecuteInProcessResult | dg.JobExecutionResult
        if workspace.settings.cluster.enabled:
            where = {"root": str(workspace.root), "name": name, "prefix": project.prefix}
            remote = dg.build_reconstructable_job(
                "kernel_pipeline.defs.assembly",
                "job_named",
                reconstructable_kwargs=where,
                reconstructor_working_directory=str(workspace.dagster_home()),
            )
            result = dg.execute_job(remote, self.instance, config, tags)
        else:
            result = self.definitions.resolve_job_def(name).execute_in_process(
                config, self.instance, partition or None, raise_on_error=False, tags=tags
            )
        if result.success:
            return None
        errors = (event.step_failure_data.error for event in result.get_step_failure_events())
        if any(error and "Interrupt" in (error.cls_name or "") for error in errors):
            raise KeyboardInterrupt
        return tell_of_failure(workspace, self.instance, result.dagster_run)


def _execute_apart(
    project: Project, ref: Any, stage: str, partition: str, observer: Observer
) -> str | None:
    with open_history(project.workspace, ref) as instance:
        launcher = JobLauncher(replace(project, observer=observer), instance)
        return launcher.execute(STAGES[stage], partition)


@contextmanager
def open_launcher(workspace: Workspace, observer: Observer) -> Iterator[JobLauncher]:
    """Opens the history for a command's jobs, and does the upkeep that a daemon would."""
    project = Project(workspace, observer=observer)
    send_queued(workspace, early=True)
    with open_history(workspace) as instance:
        end_dead_runs(project, instance)
        with closing(JobLauncher(project, instance)) as launcher:
            yield launcher
        with suppress(PipelineError):  # a mistake in the workspace is for the command to tell of
            reconcile(project, instance)
    prune(workspace)


def validate_and_record(
    workspace: Workspace,
    key: str,
    observer: Observer,
    announce: Callable[[Validated], None],
    **options: Any,
) -> Validation:
    """Validates a model where its device is, and has Dagster show the verdict."""
    if has_worker(workspace, key):
        with open_launcher(workspace, observer) as launcher:
            run_job = partial(launcher.execute, VALIDATE, key)
            return validate_on_request(workspace, key, observer, announce, run_job, **options)

    def record(done: Validated) -> None:
        announce(done)
        try:
            with open_history(workspace) as instance:
                _show_validation(Project(workspace), instance, done.validation)
        except (PipelineError, OSError) as error:
            observer.warn(f"the verdict is stored, but the UI will not show it: {cause_of(error)}")

    # Not as a job, so that no verdict depends on the history.
    return validate_on_request(workspace, key, observer, record, **options)


def _show_validation(
    project: Project, instance: dg.DagsterInstance, validation: Validation
) -> None:
    """Shows a validation that was made outside any run, just as the asset would."""
    project.add_partitions(instance, VALIDATE, [validation.key])
    view = views.of_validation(project, validation)
    instance.report_runless_asset_event(
        view.event(project.key("hardware_validation"), validation.key)
    )
    reconcile_checks(project, instance)
