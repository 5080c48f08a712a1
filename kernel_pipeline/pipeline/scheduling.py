"""Which work is due in each stage, and which of it may run side by side.

Sensors ask every few seconds, so nothing here imports a heavy library.
"""

from collections.abc import Collection, Mapping
from typing import Any

from kernel_pipeline.common.settings import AUTOMATIC, TrainingSettings
from kernel_pipeline.pipeline.status import read_snapshot, report_entry, report_path
from kernel_pipeline.pipeline.training_inputs import all_inputs
from kernel_pipeline.pipeline.validation.dispatch import can_run_now
from kernel_pipeline.workspace.exports import are_exports_current, exports_entry
from kernel_pipeline.workspace.keys import keys_with
from kernel_pipeline.workspace.workspace import Workspace

# With more timings than this, a related model adds less than its training costs.
_MOST_PAIRS = 5000
_TIMES_LARGER = 2
_ROWS_FOR_ALL_MEMORY = 1_000_000

Due = Mapping[str, Any]
"""Maps each due model key or inbox name to a value that changes when its work does."""


def stale_models(workspace: Workspace) -> dict[str, str]:
    """Finds the keys whose data or settings changed since they were trained."""
    return {
        key: f"{inputs.inputs_digest}:{len(inputs.state.decisions)}"
        for key, inputs in all_inputs(workspace).items()
        if inputs.stale
    }


def unpublished(workspace: Workspace) -> dict[str, str]:
    """Finds the keys whose exports are out of date, each with the digest of their inputs."""
    return {
        key: exports_entry(workspace, state).inputs_digest
        for key, state in workspace.model_states().items()
        if not are_exports_current(workspace, state)
    }


def stale_report(workspace: Workspace) -> dict[str, str]:
    """Returns the report's inputs digest under the key "", if the report is out of date."""
    if not (report_path(workspace).exists() or workspace.drops.ledger_path.exists()):
        return {}  # an unused workspace needs no report
    report = report_entry(read_snapshot(workspace))
    return {} if report.is_current() else {"": report.inputs_digest}


def training_waves(workspace: Workspace, due: Due) -> list[list[str]]:
    """Puts each model after those that it may start from."""
    return waves(workspace, due, awaited_sources(workspace, due))


def validation_waves(workspace: Workspace, due: Due) -> list[list[str]]:
    """Runs each validation that has a device alone: other work would disturb its timings."""
    timed = can_run_now(workspace, dict(due)) if len(due) > 1 else due
    return [[key] for key in timed] + waves(workspace, [key for key in due if key not in timed])


def waves(
    workspace: Workspace, keys: Collection[str], awaited: Mapping[str, set[str]] | None = None
) -> list[list[str]]:
    """Groups the keys, so that each group can run side by side once those before it are done."""
    awaited = awaited or {}
    rows = _valid_rows(workspace, keys)
    left = sorted(keys, key=lambda key: -rows[key])  # the longest first, so that all end together
    groups = []
    while left:
        ready = [key for key in left if awaited.get(key, set()).isdisjoint(left)]
        groups.append(ready[:1] if rows[ready[0]] > _ROWS_FOR_ALL_MEMORY else ready)
        left = [key for key in left if key not in groups[-1]]
    return groups


def awaited_sources(workspace: Workspace, keys: Collection[str]) -> dict[str, set[str]]:
    """Maps each key to the others among `keys` that it may start from, and so waits for."""
    if len(keys) < 2:
        return {}
    settings = workspace.settings.training
    rows = _valid_rows(workspace, keys)
    model_keys = workspace.drops.ledger().keys

    def precedes(source: str, key: str) -> bool:
        if key not in model_keys or not model_keys[key].is_related_to(model_keys.get(source)):
            return False
        is_wanted = is_worth_trying(settings, source, rows[source], rows[key])
        is_mutual = is_worth_trying(settings, key, rows[key], rows[source])
        return is_wanted and (not is_mutual or (rows[source], source) > (rows[key], key))

    return {key: {source for source in keys if precedes(source, key)} for key in keys}


def is_worth_trying(settings: TrainingSettings, source: str, source_pairs: int, pairs: int) -> bool:
    """Whether a model with `pairs` timings should try to start from the related model `source`."""
    if settings.start_from == AUTOMATIC:
        return pairs <= _MOST_PAIRS and source_pairs >= _TIMES_LARGER * pairs
    return settings.start_from is not None and bool(keys_with(settings.start_from, [source]))


def _valid_rows(workspace: Workspace, keys: Collection[str]) -> dict[str, int]:
    feeding = workspace.drops.ledger().feeding()
    return {
        key: sum(drop.valid_rows[key] for drop in feeding.get(key, {}).values()) for key in keys
    }
