"""TEMPORARY, for tests: use `read_snapshot`, or `status_fields` of it."""

from types import SimpleNamespace
from typing import Any

from kernel_pipeline.pipeline.status import read_snapshot
from kernel_pipeline.report.status import status_fields
from kernel_pipeline.workspace.workspace import Workspace


def read_status(workspace: Workspace) -> Any:
    """Returns a snapshot whose models also have the keys of `status --json` as attributes."""
    snapshot: Any = read_snapshot(workspace)
    fields = status_fields(snapshot)
    snapshot.model_dump = lambda: fields
    snapshot.notes = fields["notes"]
    for model, keys in zip(snapshot.models, fields["models"], strict=True):
        nested = {name: SimpleNamespace(**keys[name]) for name in ("validation", "ship")}
        hidden = ("comparison", "damage")
        vars(model).update({name: keys[name] for name in keys if name not in hidden} | nested)
    return snapshot
