"""The way to define an asset under a project's names, with its checks and its settings."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import dagster as dg

from kernel_pipeline.common.progress import Observer
from kernel_pipeline.defs.checks import CHECKS, is_shown_by_a_check
from kernel_pipeline.defs.launchpad import Options, config_schema
from kernel_pipeline.defs.metadata import plain
from kernel_pipeline.defs.project import Project
from kernel_pipeline.pipeline.stages import INGEST, Stage
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.workspace.drop_index import read_drop_index
from kernel_pipeline.workspace.registry import read_registry
from kernel_pipeline.workspace.workspace import Workspace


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

    @property
    def is_in_backfill(self) -> bool:
        return "dagster/backfill" in self.context.run.tags

    @property
    def is_configured(self) -> bool:
        """Tells whether whoever began the run gave this step any settings."""
        steps: Any = self.context.run.run_config.get("ops") or {}
        return bool((steps.get(self.context.op_def.name) or {}).get("config"))

    def runs_with(self, asset: str) -> bool:
        return self.project.key(asset) in self.context.job_def.asset_layer.executable_asset_keys


Compute = Callable[[Step], dg.MaterializeResult]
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
    config: type[Options] | None = None
    code_version: int | None = None

    def __call__(self, compute: Compute) -> DefineAsset:
        return lambda project: self._define(compute, project)

    def _define(self, compute: Compute, project: Project) -> dg.AssetsDefinition:
        key = project.key(compute.__name__)
        folder = project.name("folder")
        checks = [check for check in CHECKS if check.asset == compute.__name__]

        # Only an asset that can be subset may leave a check grey, or run its checks alone.
        @dg.multi_asset(
            name=key.to_python_identifier(),
            specs=[self._spec(compute, project)],
            check_specs=[
                dg.AssetCheckSpec(each.name, asset=key, description=each.description)
                for each in checks
            ],
            required_resource_keys={folder},
            can_subset=True,
        )
        def materialize(context: dg.AssetExecutionContext) -> Iterator[Any]:
            workspace = getattr(context.resources, folder)
            if key in context.selected_asset_keys:
                config = self.config and self.config.read(context.op_execution_context.op_config)
                observer = project.observer or Observer(context.log.warning)
                step = Step(project, context, workspace, observer, config)
                yield self._result(compute, step)
            for check in checks:
                is_selected = dg.AssetCheckKey(key, check.name) in context.selected_asset_check_keys
                if is_selected and (result := check.evaluate(workspace)) is not None:
                    yield result

        return _with_config(materialize, self.config, project) if self.config else materialize

    def _spec(self, compute: Compute, project: Project) -> dg.AssetSpec:
        every = dg.AllPartitionMapping()
        return dg.AssetSpec(
            project.key(compute.__name__),
            description=inspect.getdoc(compute),
            group_name=project.name(self.group),
            kinds=self.kinds,
            partitions_def=project.partitions(self.stage) if self.stage else None,
            deps=[
                *map(project.key, self.deps),
                *(dg.AssetDep(project.key(d), partition_mapping=every) for d in self.deps_on_all),
            ],
            code_version=str(self.code_version) if self.code_version else None,
        )

    def _result(self, compute: Compute, step: Step) -> dg.MaterializeResult:
        """Does the step. In a backfill, one model's trouble must not hold up the report on all."""
        if self.stage in (None, INGEST):
            return compute(step)
        key = step.partition
        workspace = step.workspace
        # Somebody may have added a partition by hand.
        is_known = key in read_drop_index(workspace).keys or key in read_registry(workspace)
        try:
            if not is_known:
                raise PipelineError(f"there is no model {key}: one comes from a file in the inbox")
            return compute(step)
        except PipelineError as error:
            if step.is_in_backfill and (not is_known or is_shown_by_a_check(workspace, error)):
                step.context.log.error(str(error))
                return dg.MaterializeResult(metadata={"nothing was done": plain(str(error))})
            raise


def _with_config(
    definition: dg.AssetsDefinition, options: type[Options], project: Project
) -> dg.AssetsDefinition:
    """Gives the asset's op its settings. `multi_asset` itself takes only a plain schema."""
    schema: Any = config_schema(options, project.workspace)
    op = definition.op.with_replaced_properties(definition.op.name, config_schema=schema)
    parts: Any = definition.get_attributes_dict() | {"node_def": op}
    return dg.AssetsDefinition.dagster_internal_init(**parts)
