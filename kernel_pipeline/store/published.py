"""The exports, and whether they are current."""

from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from kernel_pipeline.common.checksums import first_fault
from kernel_pipeline.common.files import digest
from kernel_pipeline.common.records import read_record
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.store.feedback import feedback_files
from kernel_pipeline.store.retired import retired_kernels
from kernel_pipeline.store.service import Service, all_services
from kernel_pipeline.store.validations import condemnation
from kernel_pipeline.store.workspace import Workspace


class CurvePoint(BaseModel):
    """With this many kernels, chosen without the problem: the best of them against its oracle."""

    kernels: int
    mean: float
    p10: float
    worst: float


class HeaderFigure(BaseModel):
    """How a header picks on problems that it was not distilled from."""

    problems: int
    efficiency_mean: float | None = None
    """By the recorded timings. None where too few of its picks have one."""
    full_model: float | None = None
    """On the same problems."""
    predicted_share: float | None = None
    """Its picks' speed over that of the full model's, both as the full model predicts them."""
    partial: bool = False

    @property
    def gap(self) -> float | None:
        if self.efficiency_mean is not None and self.full_model is not None:
            return self.full_model - self.efficiency_mean
        return None if self.predicted_share is None else 1 - self.predicted_share

    def describe(self) -> str:
        where = f"on {self.problems:,} problems that it was not distilled from"
        if self.efficiency_mean is not None and self.full_model is not None:
            oracle = "the best kernel timed (a partial figure)" if self.partial else "the oracle"
            text = (
                f"{self.efficiency_mean:.1%} of {oracle} {where}, against"
                f" {self.full_model:.1%} for the full model"
            )
            if round(self.efficiency_mean, 3) > round(self.full_model, 3):
                text += ". Its teacher had seen them, so expect the lower figure on new problems"
            return text
        if self.predicted_share is None:
            return "not known, as no problem could be kept back to score it"
        return (
            f"too few of its picks have a timing; {where}, they are predicted to reach"
            f" {self.predicted_share:.1%} of the speed of the full model's"
        )


class Published(BaseModel):
    version: int
    stamp: str
    options: dict[str, str | float | None] = {}
    files: list[str] = []
    checksums: dict[str, str] = {}
    header: HeaderFigure | None = None
    shortlist: int = 0
    kernels: list[str] = []
    curve: list[CurvePoint] = []
    problem: str | None = None
    """Why the header, or everything, was not exported."""


def exports_folder(workspace: Workspace, key: str) -> Path:
    return workspace.root / "exports" / key


def read_published(workspace: Workspace, key: str) -> Published | None:
    """None if the record is missing or damaged. The exports are then made again."""
    with suppress(FileNotFoundError, PipelineError):
        return read_record(Published, exports_folder(workspace, key) / "exports.json")
    return None


def wanted_stamp(workspace: Workspace, service: Service) -> str:
    """A digest of all that the exports depend on."""
    failed = service.in_service and condemnation(workspace, service.key, service.in_service)
    return digest(
        service.in_service,
        retired_kernels(workspace),
        bool(failed),
        [path.name for path in feedback_files(workspace, service.key)],
        workspace.settings.exports.model_dump(),
    )


def is_current(workspace: Workspace, service: Service) -> bool:
    """Whether the folder holds just what the version in service calls for, undamaged."""
    folder, found = exports_folder(workspace, service.key), read_published(workspace, service.key)
    if not service.served:
        return service.is_lost or not folder.exists()
    return bool(
        found
        and found.stamp == wanted_stamp(workspace, service)
        and not first_fault(folder, found.checksums)
    )


def unpublished(workspace: Workspace) -> dict[str, str]:
    """By key, the stamp that its exports should have and do not."""
    return {
        key: wanted_stamp(workspace, service)
        for key, service in all_services(workspace).items()
        if not is_current(workspace, service)
    }
