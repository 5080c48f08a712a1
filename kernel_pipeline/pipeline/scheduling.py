"""Which model keys wait for which, and which may be worked on side by side."""

from collections.abc import Collection, Mapping
from typing import Any

from kernel_pipeline.common.settings import AUTOMATIC, TrainingSettings
from kernel_pipeline.pipeline.inputs import all_inputs
from kernel_pipeline.runtime.model_key import op_and_family
from kernel_pipeline.workspace.drop_index import drop_index_path, read_drop_index
from kernel_pipeline.workspace.exports import is_current, wanted_stamp
from kernel_pipeline.workspace.registry import keys_with, read_registry
from kernel_pipeline.workspace.reports import has_stamp, report_path, report_stamp
from kernel_pipeline.workspace.workspace import Workspace

# With more timings than this, a related model adds less than its training costs.
_MOST_PAIRS = 5000
_TIMES_LARGER = 2
_ROWS_FOR_ALL_MEMORY = 1_000_000
Due = dict[str, Any]
"""By partition, a stamp that identifies the work. For `ingest` it is by file, not yet by batch."""


def is_worth_trying(settings: TrainingSettings, source: str, theirs: int, ours: int) -> bool:
    """Tells whether to try starting from a related model, given how many pairs each has."""
    if settings.start_from == AUTOMATIC:
        return ours <= _MOST_PAIRS and theirs >= _TIMES_LARGER * ours
    return settings.start_from is not None and bool(keys_with(settings.start_from, [source]))


def awaited_sources(workspace: Workspace, keys: Collection[str]) -> dict[str, set[str]]:
    """Gives, for each of these keys, those among them that it may start from, and so waits for."""
    if len(keys) < 2:
        return {}
    settings = workspace.settings.training
    rows = _rows(workspace, keys)

    def precedes(first: str, then: str) -> bool:
        is_wanted = is_worth_trying(settings, first, rows[first], rows[then])
        is_mutual = is_worth_trying(settings, then, rows[then], rows[first])
        return is_wanted and (not is_mutual or (rows[first], first) > (rows[then], then))

    return {
        key: {o for o in keys if op_and_family(o) == op_and_family(key) and precedes(o, key)}
        for key in keys
    }


def waves(
    workspace: Workspace, keys: Collection[str], awaited: Mapping[str, set[str]]
) -> list[list[str]]:
    """Groups the keys, so that each group can run side by side once those before it are done."""
    rows = _rows(workspace, keys)
    left = sorted(keys, key=lambda key: -rows[key])  # the longest first, so that all end together
    found = []
    while left:
        ready = [key for key in left if awaited.get(key, set()).isdisjoint(left)]
        found.append(ready[:1] if rows[ready[0]] > _ROWS_FOR_ALL_MEMORY else ready)
        left = [key for key in left if key not in found[-1]]
    return found


def _rows(workspace: Workspace, keys: Collection[str]) -> dict[str, int]:
    feeding = read_drop_index(workspace).feeding()
    return {k: sum(drop.valid_rows[k] for drop in feeding.get(k, {}).values()) for k in keys}


def stale_models(workspace: Workspace) -> dict[str, str]:
    """Finds the keys whose data or settings changed since they were trained."""
    return {
        key: f"{inputs.fingerprint}:{len(inputs.entry.decisions)}"
        for key, inputs in all_inputs(workspace).items()
        if inputs.stale
    }


def unpublished(workspace: Workspace) -> dict[str, str]:
    """Finds, by key, the stamp that its exports should have and do not."""
    return {
        key: wanted_stamp(workspace, entry)
        for key, entry in read_registry(workspace).items()
        if not is_current(workspace, entry)
    }


def stale_report(workspace: Workspace) -> dict[str, str]:
    """Finds the stamp that the report should have and does not. An unused workspace needs none."""
    stamp = report_stamp(workspace)
    is_wanted = report_path(workspace).exists() or drop_index_path(workspace).exists()
    return {"": stamp} if is_wanted and not has_stamp(workspace, stamp) else {}
