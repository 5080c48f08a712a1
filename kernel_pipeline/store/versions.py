"""The record of each model version. A version never changes once it is decided on."""

from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from kernel_pipeline.errors import PipelineError, some_of
from kernel_pipeline.store.service import model_folder, read_service
from kernel_pipeline.store.workspace import Workspace, read_record

FEW_PROBLEMS = 30
"""With fewer scored problems than this, a figure is only rough."""


class Slice(BaseModel):
    """A quarter of the problems, by FLOPs or, with no FLOP count, by the oracle's time."""

    unit: str
    low: float
    high: float
    problems: int
    mean: float


class Figures(BaseModel):
    problems: int
    candidates: int
    """The median number of kernels tried on a problem."""
    mean: float
    interval: tuple[float, float] | None
    """95%, of the mean."""
    p10: float
    worst: float
    hit_rate: float
    failed_picks: int
    top_k: dict[int, float]
    slices: list[Slice]
    shortlist: int | None = None
    """The fewest kernels to time so that 9 problems in 10 reach 99% of the oracle."""
    speed_error_median: float | None = None
    speed_error_p90: float | None = None


class FedBy(BaseModel):
    id: str
    name: str
    time: datetime
    toolchain: str | None
    valid_rows: int


class Version(BaseModel):
    key: str
    number: int
    created_at: datetime
    fingerprint: str
    settings: dict[str, Any]
    drops: list[FedBy]
    """Oldest first."""
    retired: list[str]
    problems: int
    kernels: int
    pairs: int
    serves_fixed_ranking: bool
    figures: Figures | None
    """Of what is served, from out-of-fold picks. None where nothing could be held out."""
    baselines: dict[str, Figures]
    notes: list[str]

    def by_method(self) -> dict[str, Figures]:
        """What is served comes first."""
        served = "fixed" if self.serves_fixed_ranking else "model"
        return ({served: self.figures} if self.figures else {}) | self.baselines


def version_folder(workspace: Workspace, key: str, number: int) -> Path:
    return model_folder(workspace, key) / f"v{number}"


def version_numbers(workspace: Workspace, key: str) -> list[int]:
    """Those that still have their model. Pruning leaves the record alone."""
    decided = range(1, read_service(workspace, key).latest + 1)
    return [n for n in decided if (version_folder(workspace, key, n) / "model").exists()]


def read_version(workspace: Workspace, key: str, number: int) -> Version:
    return read_record(Version, version_folder(workspace, key, number) / "version.json")


def chosen_version(workspace: Workspace, key: str, number: int | None) -> Version:
    """The named version, or the one in service."""
    service = read_service(workspace, key)
    if number is None and service.in_service is None:
        why = f": {service.decisions[-1].reason}" if service.decisions else ""
        raise PipelineError(f"{key} has no version in service{why}")
    number = service.served[-1] if number is None else number
    if number not in (stored := version_numbers(workspace, key)):
        raise PipelineError(
            f"{key} has no version {number}; it has {some_of(reversed(stored), 10)}"
        )
    return read_version(workspace, key, number)
