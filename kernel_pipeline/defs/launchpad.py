"""Settings as the launchpad shows them. A bad one is refused before a run is created."""

from collections.abc import Mapping
from typing import Any, Literal, Self, get_args, get_origin

import dagster as dg
from pydantic.fields import FieldInfo

from kernel_pipeline.common.config import Strict, checked
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.values import digest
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
