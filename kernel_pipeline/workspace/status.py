"""The state of a workspace, as `status --json` gives it."""

from contextlib import suppress
from datetime import datetime
from typing import Any
from pydantic import BaseModel
from kernel_pipeline.common.text import exact_percent
from kernel_pipeline.export.figures import HeaderFigure
from kernel_pipeline.runtime.errors import Damaged, PipelineError
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.training.evaluation_record import Comparison
from kernel_pipeline.workspace.comparisons import baseline_findings, read_comparison
from kernel_pipeline.workspace.damage import damage_of
from kernel_pipeline.workspace.drop_index import DropIndex, read_drop_index
from kernel_pipeline.workspace.exports import is_current, read_published, why_not_exported
from kernel_pipeline.workspace.registry import RegistryEntry, read_registry, record_damage
from kernel_pipeline.workspace.ship_answer import ShipAnswer, ship_answer
from kernel_pipeline.workspace.validation_record import Validation
from kernel_pipeline.workspace.validations import (
    evidence_since,
    read_validations,
    standing_validation,
)
from kernel_pipeline.workspace.version_record import ParentModel, Version
from kernel_pipeline.workspace.versions import read_version
from kernel_pipeline.workspace.workspace import Workspace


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
    spot_check: bool = False
    partial: bool = False
    unchecked: bool = False


class ModelStatus(BaseModel):
    key: str
    version: int | None
    latest_version: int
    pinned: bool
    problems: int = 0
    """Those that were held out and scored, which are all that the figures cover."""
    candidates: int = 0
    efficiency_mean: float | None = None
    efficiency_p10: float | None = None
    validation: ValidationStatus = ValidationStatus()
    figures: dict[str, Any] | None = None
    baselines: dict[str, Any] = {}
    drops: list[str] = []
    notes: list[str] = []
    picks_timed: float | None = None
    """The share of the held-out picks that had a timing."""
    partial: bool = False
    """The oracle is only the best of some of the kernels that apply."""
    at_most: bool = False
    """The figures are upper bounds: they are partial, or rest on assumed times."""
    winners_only: bool = False
    header: HeaderFigure | None = None
    """Of the header in exports/."""
    damage: str | None = None
    comparison: Comparison | None = None
    """Of the version in service, on the workspace's workload and against its baseline."""
    source: ParentModel | None = None
    """The related model that the version in service started from."""
    ship: ShipAnswer = ShipAnswer(answer="No", reason="No version is in service.")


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
    notes: list[str] = []
    """What is amiss, and is of no one model."""


def read_status(workspace: Workspace) -> Status:
    drop_index = read_drop_index(workspace)
    registry = read_registry(workspace)
    fed = drop_index.feeding()
    models = [
        _model(workspace, entry, key in fed)
        for key, entry in registry.items()
        if entry.served or entry.is_lost or key in fed
    ]
    drops = drop_statuses(drop_index, registry)
    return Status(models=models, drops=drops, notes=baseline_findings(workspace))


def verdict_on(workspace: Workspace, key: str, number: int) -> Validation | None:
    """Gives the standing verdict, marked as partial if the family has kernels that it never met."""
    verdict = standing_validation(workspace, key, number)
    with suppress(Damaged):
        if verdict and read_version(workspace, key, number).lacks_kernels:
            verdict.mark_partial()
    return verdict


def _model(workspace: Workspace, entry: RegistryEntry, is_fed: bool) -> ModelStatus:
    number = entry.champion
    status = ModelStatus(
        key=entry.key, version=number, latest_version=entry.latest, pinned=entry.pinned
    )
    last = entry.decisions[-1] if entry.decisions else None
    if last and last.action in ("refused", "held", "rolled back"):
        status.notes.append(last.describe())
    if not is_fed:
        status.notes.append("no file in the inbox feeds it any more")
    status.notes += filter(None, [record_damage(workspace, entry.key)])
    version = None
    try:
        entry.check_is_whole(workspace)
        if number:
            version = read_version(workspace, entry.key, number)
            _add_version(status, version)
            status.damage = damage_of(workspace, entry.key, number)
    except Damaged as error:
        status.damage = str(error)
    if status.damage:
        status.notes.insert(0, status.damage)
    verdict = None
    if shown := number or entry.awaiting_validation:
        verdict = verdict_on(workspace, entry.key, shown)
        _add_validation(status, workspace, shown, verdict)
    if version or status.damage:
        try:
            good = workspace.settings.validation.good
            since = evidence_since(workspace, entry, version.number) if version else None
            status.ship = ship_answer(version, status.damage, verdict, since, good)
        except PipelineError as error:  # a mistake in the settings must not hide the rest
            status.ship = ShipAnswer(answer="Not yet", reason=f"{error}.")
    if is_current(workspace, entry) and (published := read_published(workspace, entry.key)):
        status.header = published.header if "selector.hpp" in published.files else None
        if published.problem:
            status.notes.append(published.problem)
    if number and (comparison := read_comparison(workspace, entry)):
        status.comparison = comparison.of_one_version(number)
        for evaluation in filter(None, [status.comparison.held_out, status.comparison.served]):
            evaluation.partial |= bool(version and version.lacks_kernels)
        status.notes += filter(None, [comparison.error])
    status.notes += filter(None, [why_not_exported(workspace, entry)])
    return status


def _add_version(status: ModelStatus, version: Version) -> None:
    status.notes += filter(None, [version.caveat(), *version.notes])
    status.drops = [drop.name for drop in version.drops]
    status.baselines = {name: each.model_dump() for name, each in version.baselines.items()}
    status.picks_timed = version.picks_timed
    status.partial = version.has_partial_oracles
    status.at_most = version.at_most
    status.problems = version.scored
    status.source = version.source
    status.winners_only = version.winners_only
    if version.scored:
        status.candidates = round(version.pairs / version.problems)
    if figures := version.figures:
        status.candidates = figures.candidates
        status.efficiency_mean = figures.mean
        status.efficiency_p10 = figures.p10
        status.figures = figures.model_dump()


def _add_validation(
    status: ModelStatus, workspace: Workspace, number: int, found: Validation | None
) -> None:
    if found:
        status.validation = ValidationStatus.model_validate(found, from_attributes=True)
        status.notes += found.remarks()
        good = workspace.settings.validation.good
        if found.status == "passed" and not found.would_pass(good):
            status.notes.append(
                f"it passed under a lower pass mark than today's {exact_percent(good)}:"
                " `validate` judges it again"
            )
    status.notes += [
        f"{path} is damaged, so no earlier pass counts: `validate` again, and delete it"
        for path in read_validations(workspace, status.key, number)[1]
    ]


def drop_statuses(drop_index: DropIndex, registry: dict[str, RegistryEntry]) -> list[DropStatus]:
    drops = []
    corrected = drop_index.corrections({d for e in registry.values() for d in e.quarantined})
    for drop, result in drop_index.active().items():
        note = drop in corrected and f"{drop_index.drops[corrected[drop]].name} corrects it"
        held = [
            f"{key}: {entry.quarantined[drop]}"
            for key in result.valid_rows
            if (entry := registry.get(key)) and drop in entry.quarantined and not note
        ]
        if result.status != "received":
            drops.append(
                DropStatus(
                    name=result.name.rpartition("/")[2],
                    status="quarantined" if held else result.status,
                    reason="; ".join(held) or note or result.reason,
                    id=drop,
                    path=result.name,
                    models=list(result.valid_rows),
                )
            )
    for path, unread in drop_index.unread.items():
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
