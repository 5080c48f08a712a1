"""What the workspace's workload holds, and what is amiss with it."""

from functools import lru_cache

from kernel_pipeline.pipeline.own_workload import own_workload
from kernel_pipeline.pipeline.workload import shares_of
from kernel_pipeline.problems.routing import Share
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.workspace.comparisons import stamp_of
from kernel_pipeline.workspace.registry import read_registry
from kernel_pipeline.workspace.workspace import Workspace


def shares_stamp(workspace: Workspace) -> str:
    """Digests all that `own_shares` depends on."""
    files = stamp_of(workspace, "files")
    served = files and {key: each.champion for key, each in read_registry(workspace).items()}
    return digest(files, served)


def own_shares(workspace: Workspace) -> list[Share]:
    """Gives each kind of problem in the workload, with its models. Raises if it cannot be read."""
    return _own_shares(workspace, shares_stamp(workspace))


def workload_findings(workspace: Workspace) -> list[str]:
    """Tells of a workload that cannot be read, whole or in part, and of what has no model."""
    try:
        given = own_workload(workspace)
        unserved = [share for share in own_shares(workspace) if not share.models]
    except PipelineError as error:
        return [str(error)]
    found = [f"left out of the workload: {each}" for each in given.broken[:20]] if given else []
    if unserved:
        found.append(f"no model serves the workload's {some_of(unserved, 20)}")
    return found


@lru_cache(maxsize=8)
def _own_shares(workspace: Workspace, stamp: str) -> list[Share]:
    """A sensor asks every few seconds, so the answer is kept while `stamp` holds."""
    given = own_workload(workspace)
    return shares_of(workspace, given, lambda _: None) if given and given.places else []
