"""TEMPORARY: use `pipeline.status.read_snapshot`, or `report.status.status_fields` of it."""

from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel

from kernel_pipeline.pipeline.status import read_snapshot
from kernel_pipeline.report.status import status_fields
from kernel_pipeline.workspace.workspace import Workspace

ModelStatus = Any


class Status(BaseModel):
    models: list[Any] = []
    drops: list[Any] = []
    notes: list[str] = []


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


# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'cautions': ('kernel_pipeline.report.tables', 'cautions')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.report.tables import cautions as cautions  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
