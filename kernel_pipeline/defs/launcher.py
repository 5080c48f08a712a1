"""Runs the stages' jobs for a command, in the run history that the UI shows."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib import import_module
from typing import Any

import dagster as dg

from kernel_pipeline.common.cores import Workers, can_start_workers, core_count
from kernel_pipeline.common.progress import SILENT, Observer
from kernel_pipeline.defs.history import end_dead_runs, open_history, report_failure
from kernel_pipeline.defs.metadata import inbox_metadata, validation_view
from kernel_pipeline.defs.project import LATEST, PARTITION_TAG, Project
from kernel_pipeline.defs.sync import reconcile, reconcile_checks
from kernel_pipeline.pipeline.stages import STAGES, TRAIN, VALIDATE, Stage, StageTask
from kernel_pipeline.pipeline.status import read_snapshot
from kernel_pipeline.pipeline.validation.dispatch import Validated, has_worker, validate_on_request
from kernel_pipeline.runtime.errors import PipelineError, cause_of
from kernel_pipeline.workspace.validation_record import Validation
from kernel_pipeline.workspace.workspace import Workspace

# A worker takes seconds to import Dagster, and one key's folds fill several cores by themselves.
_FEW_KEYS = 2
_CORES_PER_KEY = 6
_INTERRUPTS = (KeyboardInterrupt.__name__, dg.DagsterExecutionInterruptedError.__name__)


@dataclass
class JobLauncher:
    project: Project
    instance: dg.DagsterInstance
    _workers: Workers | None = None

    @cached_property
    def definitions(self) -> dg.Definitions:
        from kernel_pipeline.defs.assembly import assemble  # one of its jobs uses this class

        return assemble(self.project)

    def execute_all(
        self, stage: Stage, tasks: Sequence[StageTask]
    ) -> Iterator[tuple[StageTask, str | None]]:
        """Runs a stage's job on each task, side by side where that is sooner."""
        if stage is TRAIN:
            _import_xgboost_alone()
        if not self._should_use_workers(len(tasks)):
            return ((task, self.execute(stage, task)) for task in tasks)
        count = min(core_count(), len(tasks))
        if self._workers is None or self._workers.count < count:
            self.close()
            self._workers = Workers(count)
        keys = list(map(str, tasks))  # only models come several at a time
        self.project.add_partitions(self.instance, stage, keys)
        project = replace(self.project, observer=None)
        work = partial(_execute_in_worker, project, self.instance.get_ref(), stage.name)
        return self._workers.as_completed(work, keys, self.project.observer or SILENT)

    def execute(self, stage: Stage, task: StageTask, **options: Any) -> str | None:
        """Runs a stage's job on one task. Returns the cause if it failed."""
        project = self.project
        if isinstance(task, str):
            partition = task
        else:
            partition = LATEST
            options["files"] = list(task)
            metadata = inbox_metadata(project.workspace, task)
            self.instance.report_runless_asset_event(
                dg.AssetMaterialization(project.key("inbox"), metadata=metadata)
            )
        if partition:
            project.add_partitions(self.instance, stage, [partition])
        config = project.run_config(stage, "CRITICAL", **options)
        result = self._run_job(project.job_name(stage), partition, config)
        if result.success:
            return None
        errors = (event.step_failure_data.error for event in result.get_step_failure_events())
        if any(error and error.cls_name in _INTERRUPTS for error in errors):
            raise KeyboardInterrupt
        return report_failure(project.workspace, self.instance, result.dagster_run)

    def close(self) -> None:
        if self._workers:
            self._workers.close()

    def _should_use_workers(self, tasks: int) -> bool:
        are_cheap = self._workers is not None or core_count() > _CORES_PER_KEY
        is_worth_it = tasks > (1 if are_cheap else _FEW_KEYS)
        return is_worth_it and can_start_workers() and self.instance.is_persistent

    def _run_job(
        self, name: str, partition: str, config: dict[str, Any]
    ) -> dg.ExecuteInProcessResult | dg.JobExecutionResult:
        workspace = self.project.workspace
        tags = {PARTITION_TAG: partition} if partition else {}
        if not workspace.settings.cluster.enabled:
            return self.definitions.resolve_job_def(name).execute_in_process(
                config, self.instance, partition or None, raise_on_error=False, tags=tags
            )
        address = {"root": str(workspace.root), "name": name, "prefix": self.project.prefix}
        job = dg.build_reconstructable_job(
            "kernel_pipeline.defs.assembly",
            "job_named",
            reconstructable_kwargs=address,
            reconstructor_working_directory=str(workspace.dagster_home()),
        )
        return dg.execute_job(job, self.instance, config, tags)


def _import_xgboost_alone() -> None:
    """Leaves out its scikit-learn wrappers, which take most of its import and serve no command."""
    if "sklearn" not in sys.modules:
        sys.modules["sklearn"] = None  # type: ignore[assignment]
        try:
            import_module("xgboost")
        finally:
            del sys.modules["sklearn"]


def _execute_in_worker(
    project: Project, ref: Any, stage: str, key: str, observer: Observer
) -> str | None:
    if stage == TRAIN.name:
        _import_xgboost_alone()
    with open_history(project.workspace, ref) as instance:
        launcher = JobLauncher(replace(project, observer=observer), instance)
        return launcher.execute(STAGES[stage], key)


@contextmanager
def open_launcher(workspace: Workspace, observer: Observer) -> Iterator[JobLauncher]:
    """Opens the history for a command's jobs, and keeps it up to date as the sensors would."""
    project = Project(workspace, observer=observer)
    with open_history(workspace) as instance:
        end_dead_runs(project, instance)
        with closing(JobLauncher(project, instance)) as launcher:
            yield launcher
        with suppress(PipelineError):  # the command itself reports a mistake in the workspace
            reconcile(project, instance)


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

    def record(validated: Validated) -> None:
        announce(validated)
        try:
            with open_history(workspace) as instance:
                _show_validation(Project(workspace), instance, validated.validation)
        except (PipelineError, OSError) as error:
            observer.warn(f"the verdict is stored, but the UI will not show it: {cause_of(error)}")

    # Not as a job, so that no verdict depends on the history.
    return validate_on_request(workspace, key, observer, record, **options)


def _show_validation(
    project: Project, instance: dg.DagsterInstance, validation: Validation
) -> None:
    """Shows a validation that was made outside any run, just as the asset would."""
    project.add_partitions(instance, VALIDATE, [validation.key])
    view = validation_view(read_snapshot(project.workspace).model(validation.key), validation)
    instance.report_runless_asset_event(
        view.event(project.key("hardware_validation"), validation.key)
    )
    reconcile_checks(project, instance)
