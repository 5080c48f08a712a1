"""A workspace as Dagster sees it: its names, its jobs, and the way to define its assets."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import dagster as dg

from kernel_pipeline.common.progress import Observer
from kernel_pipeline.pipeline.stages import EXPORT, INGEST, REPORT, TRAIN, VALIDATE, Stage
from kernel_pipeline.store.leases import hold_lease
from kernel_pipeline.store.workspace import Workspace

BATCH = "batch"
MODEL_KEY = "model_key"
_PROJECT_TAG = "kernel_pipeline/project"
_JOBS = {
    INGEST: (["raw", "normalized"], "One batch of files, to normalized parquet."),
    TRAIN: (
        ["training_set", "model", "analysis"],
        "One model key, from its drops to a gated version.",
    ),
    VALIDATE: (
        ["hardware_validation", "exports"],
        "One model's picks, timed on the attached device; then its exports.",
    ),
    EXPORT: (["exports"], "One model's header and kernel set, after a decision by hand."),
    REPORT: (["report", "kernel_sets"], "The HTML report."),
}


@dataclass(frozen=True)
class Project:
    workspace: Workspace
    prefix: str | None = None
    is_merged: bool = False
    """The definitions may lie beside a user's own, whose executor and loggers then hold."""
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
            tags={_PROJECT_TAG: self.name("pipeline")},
        )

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

    def folder(self) -> dg.ResourceDefinition:
        """Defines the resource that opens the workspace, and holds a lease while a run uses it."""

        @dg.resource(description=f"The workspace at {self.workspace.root}.")
        def folder(context: dg.InitResourceContext) -> Iterator[Workspace]:
            workspace = self.open()
            with hold_lease(workspace, context.run.run_id if context.run else "no-run"):
                yield workspace

        return folder


@dataclass(frozen=True)
class Step:
    """What an asset's function is given."""

    project: Project
    context: dg.AssetExecutionContext
    workspace: Workspace
    observer: Observer
    config: Any

    @property
    def partition(self) -> str:
        return self.context.partition_key


Compute = Callable[[Step], dg.MaterializeResult | Iterator[dg.MaterializeResult]]
DefineAsset = Callable[[Project], dg.AssetsDefinition]


@dataclass(frozen=True)
class asset:
    """Like `dg.asset`, but gives a function that defines the asset under a project's names."""

    group: str
    kinds: set[str]
    stage: Stage | None = None
    """The stage whose partitions it has."""
    deps: Sequence[str] = ()
    deps_on_all: Sequence[str] = ()
    """Assets with other partitions. The store knows which feed which; Dagster needs the lineage."""
    checks: Mapping[str, str] = field(default_factory=dict)
    config: type[dg.Config] | None = None
    code_version: int | None = None

    def __call__(self, compute: Compute) -> DefineAsset:
        return lambda project: self._define(compute, project)

    def _define(self, compute: Compute, project: Project) -> dg.AssetsDefinition:
        key = project.key(compute.__name__)
        folder = project.name("folder")
        every = dg.AllPartitionMapping()

        @dg.asset(
            key=key,
            description=compute.__doc__,
            group_name=project.name(self.group),
            kinds=self.kinds,
            partitions_def=project.partitions(self.stage) if self.stage else None,
            deps=[
                *map(project.key, self.deps),
                *(dg.AssetDep(project.key(d), partition_mapping=every) for d in self.deps_on_all),
            ],
            check_specs=[
                dg.AssetCheckSpec(name, asset=key, description=description)
                for name, description in self.checks.items()
            ],
            config_schema=self.config.to_config_schema().as_field() if self.config else None,
            code_version=str(self.code_version) if self.code_version else None,
            required_resource_keys={folder},
        )
        def materialize(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult]:
            config = self.config and self.config(**context.op_execution_context.op_config)
            observer = project.observer or Observer(context.log.warning)
            workspace = getattr(context.resources, folder)
            results = compute(Step(project, context, workspace, observer, config))
            yield from [results] if isinstance(results, dg.MaterializeResult) else results

        return materialize
