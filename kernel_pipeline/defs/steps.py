"""What every step shares: its options in the launchpad, and the decorator that defines an asset."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import dagster as dg
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from kernel_pipeline.common.config import checked
from kernel_pipeline.common.progress import Observer
from kernel_pipeline.defs.checks import CHECKS, is_blocked
from kernel_pipeline.defs.metadata import plain
from kernel_pipeline.defs.project import Project, plain_failures
from kernel_pipeline.pipeline.stages import INGEST, Stage
from kernel_pipeline.pipeline.status import read_snapshot
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.workspace.comparisons import setting_path
from kernel_pipeline.workspace.snapshot import Snapshot
from kernel_pipeline.workspace.workspace import Workspace

# The launchpad hides a setting whose default is null, so this stands for "not set".
_UNSET = ""
_PATH_OPTIONS = ("config", "problems", "candidates", "like")
_PROCESS_FILES = Path("/proc")
Options = TypeVar("Options", bound=BaseModel)


def config_schema(
    options: type[BaseModel], descriptions: Mapping[str, str | None] | None = None
) -> dict[str, dg.Field]:
    """Builds a step's schema from a model's fields: all, or those in `descriptions`.

    `dg.Config` will not do. It makes each string a StringSource, by which whoever fills in the
    launchpad could read any environment variable of the server, and a number cannot be left empty.
    """
    fields = options.model_fields
    if descriptions is None:
        descriptions = {name: field.description for name, field in fields.items()}
    return {name: _config_field(name, fields[name], text) for name, text in descriptions.items()}


def read_options(
    options: type[Options], config: Mapping[str, Any], workspace: Workspace
) -> Options:
    """Validates a step's config, of which Dagster has checked only the names and plain types."""
    values = {name: value for name, value in config.items() if value not in (_UNSET, None)}
    for name, value in values.items():
        if options.model_fields[name].default == () and not isinstance(value, list):
            values[name] = [value]  # as a flag that may be repeated, and is given once
        if name in _PATH_OPTIONS:
            for path in value if isinstance(value, list) else [value]:
                _refuse_process_file(workspace, str(path))
    return checked(options, values, "the launchpad")


def _refuse_process_file(workspace: Workspace, name: str) -> None:
    """Refuses a path that may lead to the server's environment, which a warning would quote."""
    for path in (Path(name), workspace.root / name, setting_path(workspace, name)):
        if path.exists() and path.resolve().is_relative_to(_PROCESS_FILES):
            raise PipelineError(f"the launchpad: {name}: no file in {_PROCESS_FILES} is read")


def _config_field(name: str, field: FieldInfo, description: str | None) -> dg.Field:
    kind: Any = dg.Any  # a number or a list may be unset, and Dagster has no unions
    if field.annotation is bool:
        kind = dg.Bool
    elif get_origin(field.annotation) is Literal:
        kind = dg.Enum(name, [dg.EnumValue(word) for word in (*get_args(field.annotation), _UNSET)])
    elif field.annotation in (str, str | None):
        kind = dg.Noneable(dg.String)
    default = _UNSET if field.default in (None, ()) else field.default
    return dg.Field(kind, default, description=description)


@dataclass(frozen=True)
class Step:
    """The argument of an asset's function."""

    project: Project
    context: dg.AssetExecutionContext
    workspace: Workspace
    observer: Observer
    options: Any

    @property
    def partition(self) -> str:
        return self.context.partition_key

    @cached_property
    def snapshot(self) -> Snapshot:
        """The workspace for the step's metadata and checks. Use it only after the step's work."""
        return read_snapshot(self.workspace)

    @property
    def is_in_backfill(self) -> bool:
        return "dagster/backfill" in self.context.run.tags

    @property
    def is_configured(self) -> bool:
        """Whether the run's config has any options for this step."""
        steps: Any = self.context.run.run_config.get("ops") or {}
        return bool((steps.get(self.context.op_def.name) or {}).get("config"))

    def runs_with(self, asset: str) -> bool:
        return self.project.key(asset) in self.context.job_def.asset_layer.executable_asset_keys


Compute = Callable[[Step], dg.MaterializeResult]


@dataclass(frozen=True)
class asset:
    """Like `dg.asset`, but returns a function that defines the asset under a project's names."""

    group: str
    kinds: set[str]
    stage: Stage | None = None
    """The stage whose partitions the asset has."""
    deps: Sequence[str] = ()
    deps_on_all: Sequence[str] = ()
    """Assets with other partitions, for the lineage. Only the ledger knows which feed which."""
    options: type[BaseModel] | None = None
    code_version: int | None = None

    def __call__(self, compute: Compute) -> Callable[[Project], dg.AssetsDefinition]:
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
                dg.AssetCheckSpec(check.name, asset=key, description=check.description)
                for check in checks
            ],
            config_schema=config_schema(self.options) if self.options else None,
            required_resource_keys={folder},
            can_subset=True,
        )
        def materialize(context: dg.AssetExecutionContext) -> Iterator[Any]:
            # A command's own runs keep the command line's words.
            settings = self.options.model_fields if self.options else ()
            with plain_failures(None if project.observer else settings):
                step = self._step(project, context, getattr(context.resources, folder))
                if key in context.selected_asset_keys:
                    yield self._result(compute, step)
                for check in checks:
                    if dg.AssetCheckKey(key, check.name) not in context.selected_asset_check_keys:
                        continue
                    if (result := check.result(step.snapshot)) is not None:
                        yield result

        return materialize

    def _spec(self, compute: Compute, project: Project) -> dg.AssetSpec:
        deps_on_all = [
            dg.AssetDep(project.key(name), partition_mapping=dg.AllPartitionMapping())
            for name in self.deps_on_all
        ]
        return dg.AssetSpec(
            project.key(compute.__name__),
            description=inspect.getdoc(compute),
            group_name=project.name(self.group),
            kinds=self.kinds,
            partitions_def=project.partitions(self.stage) if self.stage else None,
            deps=[*map(project.key, self.deps), *deps_on_all],
            code_version=str(self.code_version) if self.code_version else None,
        )

    def _step(
        self, project: Project, context: dg.AssetExecutionContext, workspace: Workspace
    ) -> Step:
        options = None
        if self.options:
            options = read_options(self.options, context.op_execution_context.op_config, workspace)
        observer = project.observer or Observer(context.log.warning)
        return Step(project, context, workspace, observer, options)

    def _result(self, compute: Compute, step: Step) -> dg.MaterializeResult:
        """Does the step. In a backfill, one model's trouble must not hold up the report on all."""
        if self.stage in (None, INGEST):
            return compute(step)
        key = step.partition
        workspace = step.workspace
        # Somebody may have added a partition by hand.
        is_known = key in workspace.drops.ledger().keys or key in workspace.model_states()
        try:
            if not is_known:
                raise PipelineError(f"there is no model {key}: one comes from a file in the inbox")
            return compute(step)
        except PipelineError as error:
            if not step.is_in_backfill:
                raise
            if is_known and not is_blocked(step.snapshot, compute.__name__, key, error):
                raise
            step.context.log.error(str(error))
            return dg.MaterializeResult(metadata={"nothing was done": plain(str(error))})
