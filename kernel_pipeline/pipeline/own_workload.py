"""Reads the workload and the baseline that a workspace's settings name."""

import os
from contextlib import suppress
from functools import lru_cache

import msgspec

from kernel_pipeline.common.files import write_text
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.pipeline.evaluation.baselines import Baseline, read_baseline
from kernel_pipeline.pipeline.questions import own_part
from kernel_pipeline.problems.calls import Calls
from kernel_pipeline.problems.merging import read_workload
from kernel_pipeline.problems.problem_list import ProblemList
from kernel_pipeline.runtime.errors import PipelineError, Unreadable
from kernel_pipeline.runtime.questions import ProblemReader
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.workspace.comparisons import setting_path, stamp_of
from kernel_pipeline.workspace.workspace import Workspace

_ORIGIN = "workload.yaml: "


def own_workload(workspace: Workspace) -> ProblemList | None:
    """Gives all the files' problems, if any is named. Raises if one cannot be read."""
    if not workspace.settings.workload.files:
        return None
    found = _read_once(workspace, stamp_of(workspace, "files"))
    if isinstance(found, str):
        raise PipelineError(found)
    return found


def own_calls(workspace: Workspace, reader: ProblemReader) -> Calls | None:
    """Gives one model's part of the workload, if it has one."""
    given = own_workload(workspace)
    asked = given and own_part(reader, given, _ORIGIN, lambda _: None)
    return (asked and Calls.of(asked.fields, asked.given.counts, reader.op)) or None


def own_baseline(
    workspace: Workspace, selector: Selector, warn: Warn
) -> tuple[Baseline, list[str]]:
    """Gives one model's baseline, and the entries of the setting that make it."""
    baseline = Baseline()
    used = []
    for entry in workspace.settings.workload.baseline:
        if os.path.isfile(path := setting_path(workspace, entry)):  # noqa: PTH113
            found = read_baseline(path, selector, workspace.settings, warn)
        else:
            # A kernel that was never measured is this model's if its name says so.
            found = Baseline(kernel=entry if selector.choose([entry]).names else None)
        if found:
            baseline |= found
            used.append(entry)
    return baseline, used


@lru_cache(maxsize=4)
def _read_once(workspace: Workspace, stamp: str) -> ProblemList | str:
    """A trace may take a minute, so what came of it is kept while `stamp` holds."""
    kept = workspace.root / "cache" / "workload.json"
    with suppress(OSError, msgspec.DecodeError):
        then, found = msgspec.json.decode(kept.read_bytes(), type=tuple[str, ProblemList])
        if then == stamp:
            return found
    paths = [setting_path(workspace, each) for each in workspace.settings.workload.files]
    try:
        found = read_workload(paths).as_list()
    except Unreadable as error:  # it may pass, so it is not kept
        raise Unreadable(f"{_ORIGIN}{error}") from None
    except PipelineError as error:
        return f"{_ORIGIN}{error}"
    with suppress(OSError):
        write_text(kept, msgspec.json.encode([stamp, found]).decode())
    return found
