"""Completes the values that come from the workspace. A shell's Tab key must never see an error."""

from contextlib import suppress
from typing import TYPE_CHECKING

import typer

from kernel_pipeline.runtime.errors import PipelineError

if TYPE_CHECKING:
    from kernel_pipeline.workspace.workspace import Workspace


def model_keys(context: typer.Context) -> list[str]:
    from kernel_pipeline.workspace.registry import read_registry

    with suppress(PipelineError, OSError):
        return list(read_registry(_workspace(context)))
    return []


def device_names(context: typer.Context) -> list[str]:
    from kernel_pipeline.common.devices import Catalog

    with suppress(PipelineError, OSError):
        return list(Catalog.load(_workspace(context).settings).root)
    return []


def _workspace(context: typer.Context) -> "Workspace":
    from kernel_pipeline.workspace.workspace import Workspace

    given = context.params.get("workspace") or context.find_root().params.get("workspace")
    return Workspace.at(given)
