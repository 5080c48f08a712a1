"""A workspace as Dagster sees it: its names, its partitions, its jobs and their runs."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import dagster as dg

from kernel_pipeline.common.progress import Observer
from kernel_pipeline.defs.wording import in_ui_terms
from kernel_pipeline.pipeline.stages import EXPORT, INGEST, REPORT, TRAIN, VALIDATE, Stage
from kernel_pipeline.runtime.errors import PipelineError, cause_of
from kernel_pipeline.workspace.leases import hold_lease
from kernel_pipeline.workspace.workspace import Workspace

BATCH = "batch"
MODEL_KEY = "model_key"
LATEST = "latest"
"""The one partition of batches. With one for each, a backfill would run them all again."""
PARTITION_TAG = "dagster/partition"
UPDATE_ALL = "update_all"
_PROJECT_TAG = "kernel_pipeline/project"
_UNDER_WAY = [
    dg.DagsterRunStatus[name]
    for name in ("NOT_STARTED", "QUEUED", "STARTING", "STARTED", "CANCELING")
]


class _StageJob(NamedTuple):
    name: str
    description: str
    assets: Sequence[str]
    configured: Sequence[str] = ()
    """The assets that take the options of `Project.run_config`."""


_JOBS = {
    INGEST: _StageJob(
        "ingest",
        "The files that wait in the inbox, to normalized parquet.",
        ["raw", "normalized"],
        configured=["raw", "normalized"],
    ),
    TRAIN: _StageJob(
        "train",
        "One model key, from its drops to a gated version.",
        ["training_set", "model", "analysis"],
    ),
    VALIDATE: _StageJob(
        "validate",
        "One model's picks, timed on the attached device; then its exports.",
        ["hardware_validation", "exports"],
        configured=["hardware_validation"],
    ),
    EXPORT: _StageJob(
        "export", "One model's exports, after a decision or a change of settings.", ["exports"]
    ),
    REPORT: _StageJob(
        "publish_report",
        "Each model's speed by night, the HTML report, and the table of all models.",
        ["report", "kernel_sets", "workload", "baseline", "speed_history"],
    ),
}


@dataclass(frozen=True)
class Project:
    workspace: Workspace
    prefix: str | None = None
    is_merged: bool = False
    """Whether the definitions may be merged with a user's, whose executor and loggers then hold."""
    links_report: bool = True
    """Only `ui` serves the report, and a page may not link to a file."""
    observer: Observer | None = None
    """The command's progress display. Without one, warnings go to the run's log."""

    def open(self) -> Workspace:
        return Workspace.open(self.workspace.location)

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

    def job_name(self, stage: Stage) -> str:
        return self.name(_JOBS[stage].name)

    def job(self, stage: Stage, executor: dg.ExecutorDefinition) -> Any:
        return dg.define_asset_job(
            self.job_name(stage),
            list(self._asset_keys(stage)),
            description=_JOBS[stage].description,
            config=self._logging("WARNING") or None,  # the UI has every event
            executor_def=executor,
            tags=self.tags(),
        )

    def tags(self) -> dict[str, str]:
        return {_PROJECT_TAG: self.name("pipeline")}

    def run_config(self, stage: Stage, level: str = "WARNING", **options: Any) -> dict[str, Any]:
        """Builds the config of a stage's run. By default, a validation keeps an earlier verdict."""
        options = {name: value for name, value in options.items() if value}
        if stage is VALIDATE and not options:
            options = {"only_if_missing": True}
        steps = {
            self.key(asset).to_python_identifier(): {"config": options}
            for asset in _JOBS[stage].configured
        }
        return self._logging(level) | {"ops": steps}

    def owns(self, run: dg.DagsterRun) -> bool:
        """Whether a run is of one of this project's jobs, or of its assets alone."""
        if run.tags.get(_PROJECT_TAG) == self.name("pipeline"):
            return True
        keys = {self.key("inbox")}.union(*map(self._asset_keys, _JOBS))
        return bool(run.asset_selection and run.asset_selection <= keys)

    def under_way(self, instance: dg.DagsterInstance) -> dict[str, set[str]]:
        """Returns, by stage name, the partitions of the runs that have not ended.

        A run that someone began from the graph counts for each stage whose assets it has.
        """
        partitions: dict[str, set[str]] = defaultdict(set)
        for run in instance.get_runs(dg.RunsFilter(statuses=_UNDER_WAY)):
            if run.job_name == self.name(UPDATE_ALL):
                partitions[UPDATE_ALL].add("")
            for stage in _JOBS:
                selected = self._asset_keys(stage).intersection(run.asset_selection or ())
                if selected or run.job_name == self.job_name(stage):
                    partitions[stage.name].add(run.tags.get(PARTITION_TAG, ""))
        return dict(partitions)

    def folder(self) -> dg.ResourceDefinition:
        """Defines the resource that opens the workspace, and holds a lease while a run uses it."""

        @dg.resource(description=f"The workspace at {self.workspace.root}.")
        def folder(context: dg.InitResourceContext) -> Iterator[Workspace]:
            run_id = context.run.run_id if context.run else "no-run"
            with plain_failures(), hold_lease(workspace := self.open(), run_id):
                yield workspace

        return folder

    def _asset_keys(self, stage: Stage) -> set[dg.AssetKey]:
        return {self.key(asset) for asset in _JOBS[stage].assets}

    def _logging(self, level: str) -> dict[str, Any]:
        """Builds the run config that sets how much reaches the terminal."""
        return {} if self.is_merged else {"loggers": {"console": {"config": {"log_level": level}}}}


@contextmanager
def plain_failures(settings: Collection[str] | None = None) -> Iterator[None]:
    """Turns an error that the user can fix into Dagster's `Failure`, with the way out.

    The run history keeps only an error's class name and text, so the wording is done here.
    With a launchpad's `settings`, it is in the UI's terms.
    """
    try:
        yield
    except (PipelineError, OSError) as error:
        cause = cause_of(error)
        raise dg.Failure(cause if settings is None else in_ui_terms(cause, settings)) from error
