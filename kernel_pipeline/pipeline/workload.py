"""The `workload` use case, and the workload and baseline that a workspace's workload.yaml names."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from kernel_pipeline.common.progress import Warn
from kernel_pipeline.problems.problem_set import Cell, ProblemSet
from kernel_pipeline.problems.routing import Share, part_for_model, route
from kernel_pipeline.runtime.errors import PipelineError, Unreadable, some_of
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.runtime.questions import ProblemReader
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.workspace.comparisons import setting_digest, setting_path
from kernel_pipeline.workspace.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd

    from kernel_pipeline.pipeline.baselines import Baseline

_ORIGIN = "workload.yaml"
_CACHED_FILE = "problems.json"


@dataclass(frozen=True)
class WorkloadListing:
    columns: dict[str, list[Cell]]
    summary: list[str]
    errors: list[str]


def list_workload(
    workspace: Workspace,
    sources: Sequence["Path | pd.DataFrame"],
    warn: Warn,
    ranked_by: Mapping[str, Selector] | None = None,
) -> WorkloadListing:
    """Lists the files' problems, and says which served model each kind goes to."""
    from kernel_pipeline.libraries.workloads import read_workload

    problems = read_workload(sources)
    for note in problems.notes:
        warn(note)
    if not problems:
        return WorkloadListing({}, [], problems.errors)
    calls = round(problems.counts.sum())
    summary = [f"{counted(len(problems), 'problem')}, {counted(calls, 'call')}"]
    if ranked_by:
        from kernel_pipeline.pipeline.gains import ranked_workload  # which imports this module

        columns, saving = ranked_workload(workspace, ranked_by, problems, warn)
        return WorkloadListing(columns, [*summary, saving], problems.errors)
    summary += [
        f"  {share}: {some_of(share.models) or 'no model'}"
        for share in _shares(workspace, problems, warn)
    ]
    return WorkloadListing(problems.columns, summary, problems.errors)


def workspace_workload(workspace: Workspace) -> ProblemSet | None:
    """Returns the merged problems of the workload's files, or None if no file is named.

    Raises if a file cannot be read.
    """
    if not workspace.settings.workload.files:
        return None
    outcome = _read_workload_once(workspace, setting_digest(workspace, "files"))
    if isinstance(outcome, str):
        raise PipelineError(outcome)
    return outcome


def workload_for(workspace: Workspace, reader: ProblemReader) -> ProblemSet | None:
    """Returns one model's distinct problems in the workload, or None if it has none."""
    if (workload := workspace_workload(workspace)) is None:
        return None
    if (part := part_for_model(reader, workload)) is None:
        return None
    called = part.distinct()
    return called if called else None


def workspace_baseline(
    workspace: Workspace, selector: Selector, warn: Warn
) -> "tuple[Baseline, list[str]]":
    """Returns one model's baseline, and the entries of the setting that apply to the model."""
    from kernel_pipeline.pipeline.baselines import Baseline, read_baseline

    baseline = Baseline()
    used_entries = []
    for entry in workspace.settings.workload.baseline:
        if os.path.isfile(path := setting_path(workspace, entry)):  # noqa: PTH113
            part = read_baseline(path, selector, workspace.settings, warn)
        else:
            # A kernel that was never measured is this model's if its name says so.
            part = Baseline((entry,) if selector.choose([entry]).names else ())
        if part:
            baseline |= part
            used_entries.append(entry)
    return baseline, used_entries


def workload_shares(workspace: Workspace) -> list[Share]:
    """Returns each kind of problem in the workload, with its models. Raises if it is unreadable."""
    if not (files := setting_digest(workspace, "files")):
        return []
    served = {key: state.served_version for key, state in workspace.model_states().items()}
    return _workload_shares_once(workspace, digest(files, served))


def workload_findings(workspace: Workspace) -> list[str]:
    """Reports unreadable files and entries of the workload, and problems that have no model."""
    try:
        workload = workspace_workload(workspace)
        unserved = [share for share in workload_shares(workspace) if not share.models]
    except PipelineError as error:
        return [str(error)]
    if workload is None:
        return []
    findings = [f"left out of the workload: {error}" for error in workload.errors[:20]]
    if unserved:
        findings.append(f"no model serves the workload's {some_of(unserved, 20)}")
    return findings


def _shares(workspace: Workspace, problems: ProblemSet, warn: Warn) -> list[Share]:
    """Returns each kind of problem with the served models that suit it, most called first."""
    from kernel_pipeline.pipeline.select import served_models

    keys = [key for key, state in workspace.model_states().items() if state.served_version]
    selectors = served_models(workspace, keys, warn)
    readers = {key: selector.reader for key, selector in selectors.items()}
    return sorted(route(problems, readers).shares, key=lambda share: -share.calls)


# A sensor asks every few seconds, so a process remembers these answers while their inputs hold.


@lru_cache(maxsize=8)
def _workload_shares_once(workspace: Workspace, inputs_digest: str) -> list[Share]:
    workload = workspace_workload(workspace)
    return _shares(workspace, workload, lambda _: None) if workload else []


@lru_cache(maxsize=4)
def _read_workload_once(workspace: Workspace, inputs_digest: str) -> ProblemSet | str:
    """Returns the workload, or why its files are refused. A trace may take a minute to read."""
    entry = workspace.cache.entry("workload", inputs_digest)
    if entry.is_current():
        return ProblemSet(**json.loads((entry.folder / _CACHED_FILE).read_bytes()))
    from kernel_pipeline.libraries.workloads import read_workload

    paths = [setting_path(workspace, name) for name in workspace.settings.workload.files]
    try:
        workload = replace(read_workload(paths), origin=_ORIGIN)
    except Unreadable as error:  # it may pass, so it is not remembered
        raise Unreadable(f"{_ORIGIN}: {error}") from None
    except PipelineError as error:
        return f"{_ORIGIN}: {error}"
    with suppress(OSError):  # a read-only workspace does without the cache
        entry.get(lambda draft: (draft / _CACHED_FILE).write_text(json.dumps(asdict(workload))))
    return workload
