"""The way to define an asset under a project's names, with its checks and its settings."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args, get_origin

import dagster as dg
from pydantic.fields import FieldInfo

from kernel_pipeline.common.config import Strict, checked
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.defs.checks import CHECKS, is_shown_by_a_check
from kernel_pipeline.defs.metadata import plain
from kernel_pipeline.defs.project import Project
from kernel_pipeline.pipeline.stages import INGEST, Stage
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.workspace.drop_index import read_drop_index
from kernel_pipeline.workspace.registry import read_registry
from kernel_pipeline.workspace.workspace import Workspace

# The launchpad hides a setting whose default is null, so this stands for "not given".
_EMPTY = ""


class Options(Strict):
    """The settings of one step. Each needs a description and a default."""

    @classmethod
    def read(cls, config: Mapping[str, Any]) -> Self:
        given = {name: value for name, value in config.items() if value not in (_EMPTY, None)}
        return checked(cls, given, "the launchpad")

    def check(self, workspace: Workspace) -> None:
        """Raises PipelineError for a value that this workspace has no use for."""


def config_schema(options: type[Options], workspace: Workspace) -> dg.Field:
    return dg.Field(_CheckedShape(options, workspace))


class _CheckedShape(dg.Shape):
    """Dagster's schemas know only types. It calls `post_process` when a launch is asked for."""

    def __new__(cls, *_: object) -> Self:
        made = object.__new__(cls)  # Shape hands out one object for all that look alike
        made._initialized = False
        return made

    def __init__(self, options: type[Options], workspace: Workspace) -> None:
        super().__init__({name: _field(name, info) for name, info in options.model_fields.items()})
        self.key += digest(options.__name__, str(workspace.root))
        self._options = options
        self._workspace = workspace

    def post_process(self, value: Mapping[str, Any]) -> Mapping[str, Any]:
        try:
            self._options.read(value).check(self._workspace)
        except PipelineError as error:
            raise dg.DagsterInvalidConfigError(str(error), [], value) from None
        return value


def _field(name: str, info: FieldInfo) -> dg.Field:
    kind: Any = dg.Any  # a number may be empty, and Dagster has no union of the two
    if info.annotation is bool:
        kind = dg.Bool
    elif get_origin(info.annotation) is Literal:
        kind = dg.Enum(name, [dg.EnumValue(word) for word in get_args(info.annotation)])
    elif info.annotation in (str, str | None):
        kind = dg.Noneable(dg.String)  # a StringSource would show any variable of the server
    default = _EMPTY if info.default is None else info.default
    return dg.Field(kind, default, description=info.description)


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
