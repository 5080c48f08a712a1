"""Runs the jobs and waits, on the workspace's own Dagster instance, so the UI shows them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import dagster as dg

from kernel_pipeline.common.progress import Observer
from kernel_pipeline.defs import jobs
from kernel_pipeline.defs.assembly import assemble, job_named
from kernel_pipeline.defs.history import open_history
from kernel_pipeline.defs.liveness import end_dead_runs
from kernel_pipeline.defs.partitions import BATCH, MODEL_KEY
from kernel_pipeline.defs.upkeep import tell_of_failure
from kernel_pipeline.pipeline import ingestion
from kernel_pipeline.pipeline.inputs import stale_keys
from kernel_pipeline.pipeline.notices import send_queued
from kernel_pipeline.pipeline.pruning import prune
from kernel_pipeline.pipeline.validation.readiness import can_run_now
from kernel_pipeline.store.exports import unpublished
from kernel_pipeline.store.reports import stale_report
from kernel_pipeline.store.validations import unvalidated
from kernel_pipeline.store.workspace import Workspace

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@dataclass
class JobLauncher:
    workspace: Workspace
    instance: dg.DagsterInstance
    definitions: dg.Definitions
    failures: list[str] = field(default_factory=list)

    def ingest(self) -> list[str]:
        """Returns the inbox paths that were taken."""
        waiting = list(ingestion.wait_until_still(self.workspace))
        if waiting:
            batch = ingestion.open_batch(self.workspace, waiting)
            self.instance.add_dynamic_partitions(BATCH, [batch])
            self.instance.report_runless_asset_event(
                dg.AssetMaterialization(
                    "inbox", metadata={"new or changed": len(waiting), "batch": batch}
                )
            )
            self._run(jobs.ingest_job.name, batch)
        return waiting

    def train(self) -> list[str]:
        return self._for_keys(jobs.train_job.name, stale_keys(self.workspace))

    def validate(self) -> dict[str, int]:
        """Validates what is due. Returns those versions, by key."""
        due = unvalidated(self.workspace) | can_run_now(self.workspace, back_off=False)
        self._for_keys(jobs.validate_job.name, list(due), jobs.ONLY_IF_MISSING)
        return due

    def validate_one(self, key: str, **config: object) -> None:
        given = {name: value for name, value in config.items() if value}
        self._for_keys(
            jobs.validate_job.name, [key], {"ops": {"hardware_validation": {"config": given}}}
        )

    def publish(self) -> None:
        self._for_keys(jobs.export_job.name, list(unpublished(self.workspace)))
        if stale_report(self.workspace):
            self._run(jobs.report_job.name, None)

    def _for_keys(
        self, job: str, keys: list[str], config: dict[str, Any] | None = None
    ) -> list[str]:
        self.instance.add_dynamic_partitions(MODEL_KEY, keys)
        for key in keys:
            self._run(job, key, config)
        return keys

    def _run(self, job: str, partition: str | None, config: dict[str, Any] | None = None) -> None:
        config = (config or {}) | _QUIET
        result: dg.ExecuteInProcessResult | dg.JobExecutionResult
        if self.workspace.settings.cluster.enabled:
            remote = dg.build_reconstructable_job(
                job_named.__module__,
                job_named.__name__,
                reconstructable_kwargs={"root": str(self.workspace.root), "name": job},
                reconstructor_working_directory=str(self.workspace.dagster_home()),
            )
            tags = {"dagster/partition": partition} if partition else {}
            result = dg.execute_job(remote, self.instance, config, tags)
        else:
            result = self.definitions.resolve_job_def(job).execute_in_process(
                config, self.instance, partition_key=partition, raise_on_error=False
            )
        if not result.success:
            errors = (event.step_failure_data.error for event in result.get_step_failure_events())
            if any(error and "Interrupt" in (error.cls_name or "") for error in errors):
                raise KeyboardInterrupt
            self.failures.append(tell_of_failure(self.workspace, self.instance, result.dagster_run))


@contextmanager
def open_launcher(workspace: Workspace, observer: Observer) -> Iterator[JobLauncher]:
    send_queued(workspace, early=True)
    with open_history(workspace) as instance:
        end_dead_runs(workspace, instance)
        yield JobLauncher(workspace, instance, assemble(workspace, observer))
    prune(workspace)
