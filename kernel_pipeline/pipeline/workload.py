"""Lists a workload's problems, and says which of the workspace's models each kind goes to."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.text import counted, csv_text
from kernel_pipeline.pipeline.served import served_models
from kernel_pipeline.problems.merging import read_workload
from kernel_pipeline.problems.problem_list import ProblemList
from kernel_pipeline.problems.routing import Share, route
from kernel_pipeline.runtime.errors import some_of
from kernel_pipeline.workspace.registry import read_registry
from kernel_pipeline.workspace.workspace import Workspace


@dataclass(frozen=True)
class Listing:
    csv: str
    summary: list[str]
    errors: list[str]


def list_workload(workspace: Workspace, paths: Sequence[Path], warn: Warn) -> Listing:
    given = read_workload(paths).as_list()
    for note in given.notes:
        warn(note)
    if not given.places:
        return Listing("", [], given.broken)
    summary = [
        f"{counted(len(given.places), 'problem')}, {counted(round(sum(given.counts)), 'call')}"
    ]
    summary += [
        f"  {share}: {some_of(share.models) or 'no model'}"
        for share in shares_of(workspace, given, warn)
    ]
    rows = zip(*given.columns.values(), strict=True)
    return Listing(csv_text(list(given.columns), rows), summary, given.broken)


def shares_of(workspace: Workspace, given: ProblemList, warn: Warn) -> list[Share]:
    """Gives each kind of problem with the models in service that suit it, most called first."""
    keys = [key for key, entry in read_registry(workspace).items() if entry.champion]
    readers = {key: each.reader for key, each in served_models(workspace, keys, warn).items()}
    return sorted(route(given, readers).shares, key=lambda share: -share.calls)
