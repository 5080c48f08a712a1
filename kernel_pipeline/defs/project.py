"""A workspace as Dagster sees it: its names, its partitions, its jobs and their runs."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import dagster as dg

from kernel_pipeline.common.progress import Observer
from kernel_pipeline.pipeline.stages import EXPORT, INGEST, REPORT, TRAIN, VALIDATE, Stage
from kernel_pipeline.workspace.leases import hold_lease
from kernel_pipeline.workspace.workspace import Workspace

BATCH = "batch"
MODEL_KEY = "model_key"
LATEST = "latest"
"""The one partition of batches. With one for each, a backfill would run them all again."""
BATCH_TAG = "kernel_pipeline/batch"
PARTITION_TAG = "dagster/partition"
UPDATE_ALL = "update_all"
_PROJECT_TAG = "kernel_pipeline/project"
_UNDER_WAY = [
    dg.DagsterRunStatus[name]
    for name in ("NOT_STARTED", "QUEUED", "STARTING", "STARTED", "CANCELING")
]
_JOBS = {
    INGEST: (["raw", "normalized"], "The files that wait in the inbox, to normalized parquet."),
    TRAIN: (
        ["training_set", "model", "analysis"],
        "One model key, from its drops to a gated version.",
    ),
    VALIDATE: (
        ["hardware_validation", "exports"],
        "One model's picks, timed on the attached device; then its exports.",
    ),
    EXPORT: (["exports"], "One model's exports, after a decision or a change of settings."),
    REPORT: (
        ["report", "kernel_sets", "workload", "baseline"],
        "The HTML report, and the table of all models.",
    ),
}


@dataclass(frozen=True)
class Project:
    workspace: Workspace
    prefix: str | None = None
    is_merged: bool = False
    """The definitions may lie beside a user's own, whose executor and loggers then hold."""
    links_report: bool = True
    """Only `ui` serves the report, and a page may not link to a file."""
    observer: Observer | None = None
    """With none, warnings go to the run's log."""

    def open(self) -> Workspace:
        return Workspace.open(self.workspace.root)

    def name(self, name: str) -> str:
        """Prefixes the name of a job, sensor, schedule, group, resource or set of partitions."""
        return f"{self.prefix}_{name}" if self.prefix else name

    def key(self, asset: str) -> dg.AssetKey:
        return dg.AssetKey([self.prefix, asset] if self.prefix else asset)

    def partitions(self, stage: Stage) -> dg.DynamicPartitionsDefinition:
        return dg.DynamicPartitionsDefinition(
            name=self.name(BATCH if stage is INGEST else MODEL_KEY)
        )

    def add_partitions(self, instance: dg.DagsterInstance, stage: Stage, keys: list[str]) -> None:
        instance.add_dynamic_partitions(str(self.partitions(stage).name), keys)

    def job(self, stage: Stage, executor: dg.ExecutorDefinition) -> Any:
        assets, description = _JOBS[stage]
        return dg.define_asset_job(
            self.name(stage.job),
            [self.key(asset) for asset in assets],
            description=description,
            config=self.logging("WARNING") or None,  # the UI has every event
            executor_def=executor,
            tags=self.tags(),
        )

    def tags(self) -> dict[str, str]:
        return {_PROJECT_TAG: self.name("pipeline")}

    def logging(self, level: str) -> dict[str, Any]:
        """Gives the run config that sets how much reaches the terminal."""
        return {} if self.is_merged else {"loggers": {"console": {"config": {"log_level": level}}}}

    def run_config(self, stage: Stage, level: str = "WARNING", **validation: Any) -> dict[str, Any]:
        """Gives the config of a stage's run. By default, a validation keeps an earlier verdict."""
        if stage is not VALIDATE:
            return self.logging(level)
        given = {name: value for name, value in validation.items() if value}
        op = self.key("hardware_validation").to_python_identifier()
        return self.logging(level) | {"ops": {op: {"config": given or {"only_if_missing": True}}}}

    def owns(self, run: dg.DagsterRun) -> bool:
        """Tells whether a run is of one of these jobs, or of these assets alone."""
        if run.tags.get(_PROJECT_TAG) == self.name("pipeline"):
            return True
        keys = {self.key("inbox")} | {self.key(a) for assets, _ in _JOBS.values() for a in assets}
        return bool(run.asset_selection and run.asset_selection <= keys)

    def under_way(self, instance: dg.DagsterInstance) -> dict[str, set[str]]:
        """Gives, by stage, the partitions of the runs that have not ended.

        A run that someone began from the graph counts for each stage whose assets it has.
        """
        found: dict[str, set[str]] = defaultdict(set)
        for run in instance.get_runs(dg.RunsFilter(statuses=_UNDER_WAY)):
            if run.job_name == self.name(UPDATE_ALL):
                found[UPDATE_ALL].add("")
            for stage, (assets, _) in _JOBS.items():
                is_selected = {*map(self.key, assets)} & {*(run.asset_selection or ())}
                if is_selected or run.job_name == self.name(stage.job):
                    found[stage.name].add(run.tags.get(PARTITION_TAG, ""))
        return dict(found)

    def folder(self) -> dg.ResourceDefinition:
        """Defines the resource that opens the workspace, and holds a lease while a run uses it."""

        @dg.resource(description=f"The workspace at {self.workspace.root}.")
        def folder(context: dg.InitResourceContext) -> Iterator[Workspace]:
            workspace = self.open()
            with hold_lease(workspace, context.run.run_id if context.run else "no-run"):
                yield workspace

        return folder
