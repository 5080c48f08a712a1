"""The Dagster definitions: `defs` for `dagster dev` and `ui`, and `build_definitions` to merge."""

import os
from functools import cache

import dagster as dg

from kernel_pipeline.defs.assembly import assemble
from kernel_pipeline.defs.project import Project
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.workspace.workspace import Workspace


def build_definitions(
    workspace: str | os.PathLike[str] | None = None, prefix: str | None = None
) -> dg.Definitions:
    """Builds a workspace's assets, jobs and sensors, to be merged into another Dagster project.

    With the prefix `kp`, the asset `model` is `kp/model`, and the job `train` is `kp_train`.
    """
    if prefix and not (prefix.isascii() and prefix.isidentifier()):
        raise PipelineError(f"Dagster takes no prefix {prefix!r}: use one such as team_a")
    return assemble(Project(Workspace.at(workspace), prefix, is_merged=True, links_report=False))


@cache
def __getattr__(name: str) -> dg.Definitions:
    """Builds `defs` when it is first used, so that importing this module reads no workspace."""
    if name != "defs":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return assemble(Project(Workspace.at()))


def __dir__() -> list[str]:
    """Lists `defs` too, since that is how Dagster finds it."""
    return [*globals(), "defs"]
