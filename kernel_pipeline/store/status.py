"""The state of a workspace, as `status --json` gives it."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel

from kernel_pipeline.files import digest
from kernel_pipeline.store.ledger import Ledger, read_ledger
from kernel_pipeline.store.service import Service, all_services
from kernel_pipeline.store.validations import latest_validation
from kernel_pipeline.store.versions import read_version
from kernel_pipeline.store.workspace import Workspace


class ValidationStatus(BaseModel):
    status: str = "not_run"
    reason: str | None = "it has not been validated yet"
    device: str | None = None
    problems: int = 0
    efficiency_mean: float | None = None
    grade: str | None = None
    sample: str | None = None
    interval: tuple[float, float] | None = None
    time: datetime | None = None


class ModelStatus(BaseModel):
    key: str
    version: int | None
    latest_version: int
    pinned: bool
    problems: int = 0
    """Those that the figures are of."""
    candidates: int = 0
    efficiency_mean: float | None = None
    efficiency_p10: float | None = None
    validation: ValidationStatus = ValidationStatus()
    figures: dict[str, Any] | None = None
    baselines: dict[str, Any] = {}
    drops: list[str] = []
    notes: list[str] = []


class DropStatus(BaseModel):
    name: str
    status: str
    reason: str | None
    id: str
    path: str
    """In the inbox."""
    models: list[str]


class Status(BaseModel):
    models: list[ModelStatus]
    drops: list[DropStatus]


def read_status(workspace: Workspace) -> Status:
    ledger, services = read_ledger(workspace), all_services(workspace)
    fed = ledger.feeding()
    models = [
        _model(workspace, service, key in fed)
        for key, service in services.items()
        if service.served or key in fed
    ]
    return Status(models=models, drops=_drops(ledger, services))


def _model(workspace: Workspace, service: Service, is_fed: bool) -> ModelStatus:
    number = service.in_service
    status = ModelStatus(
        key=service.key, version=number, latest_version=service.latest, pinned=service.pinned
    )
    last = service.decisions[-1] if service.decisions else None
    if last and last.action in ("refused", "held", "rolled back"):
        status.notes.append(last.describe())
    if not is_fed:
        status.notes.append("no file in the inbox feeds it any more")
    if number:
        version = read_version(workspace, service.key, number)
        status.notes += version.notes
        status.drops = [drop.name for drop in version.drops]
        status.baselines = {name: each.model_dump() for name, each in version.baselines.items()}
        if figures := version.figures:
            status.problems, status.candidates = figures.problems, figures.candidates
            status.efficiency_mean, status.efficiency_p10 = figures.mean, figures.p10
            status.figures = figures.model_dump()
    if (judged := number or service.awaiting_validation) and (
        found := latest_validation(workspace, service.key, judged)
    ):
        status.validation = ValidationStatus(
            **found.model_dump(include=set(ValidationStatus.model_fields))
        )
        status.notes += found.remarks()
    return status


def _drops(ledger: Ledger, services: dict[str, Service]) -> list[DropStatus]:
    drops = []
    for drop, outcome in ledger.active().items():
        held = [
            f"{key}: {s.quarantined[drop]}"
            for key in outcome.valid_rows
            if (s := services.get(key)) and drop in s.quarantined
        ]
        if outcome.status != "received":
            drops.append(
                DropStatus(
                    name=outcome.name.rpartition("/")[2],
                    status="quarantined" if held else outcome.status,
                    reason="; ".join(held) or outcome.reason,
                    id=drop,
                    path=outcome.name,
                    models=list(outcome.valid_rows),
                )
            )
    for path, unread in ledger.unread.items():
        drops.append(
            DropStatus(
                name=path.rpartition("/")[2],
                status="failed" if unread.try_again else "refused",
                reason=unread.reason,
                id=digest(path),
                path=path,
                models=[],
            )
        )
    return sorted(drops, key=lambda drop: drop.path)
