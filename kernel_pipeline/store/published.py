"""The exports and the report, and whether they are current."""

from pathlib import Path

from pydantic import BaseModel

from kernel_pipeline.files import digest
from kernel_pipeline.store.retired import retired_kernels
from kernel_pipeline.store.service import Service, all_services
from kernel_pipeline.store.status import read_status
from kernel_pipeline.store.workspace import Workspace, read_record


class CurvePoint(BaseModel):
    """With this many kernels, chosen without the problem: the best of them against its oracle."""

    kernels: int
    mean: float
    p10: float
    worst: float


class Published(BaseModel):
    version: int
    stamp: str
    options: dict[str, str | float | None] = {}
    files: list[str] = []
    shortlist: int = 0
    kernels: list[str] = []
    curve: list[CurvePoint] = []
    problem: str | None = None
    """Why nothing could be exported."""


def exports_folder(workspace: Workspace, key: str) -> Path:
    return workspace.root / "exports" / key


def read_published(workspace: Workspace, key: str) -> Published | None:
    path = exports_folder(workspace, key) / "exports.json"
    return read_record(Published, path) if path.exists() else None


def wanted_stamp(workspace: Workspace, service: Service) -> str:
    return digest(service.in_service, retired_kernels(workspace))


def unpublished(workspace: Workspace) -> dict[str, str]:
    """By key, the stamp that its exports should have and do not."""
    wanted = {
        key: wanted_stamp(workspace, s) for key, s in all_services(workspace).items() if s.served
    }
    return {
        key: stamp
        for key, stamp in wanted.items()
        if not (found := read_published(workspace, key)) or found.stamp != stamp
    }


def report_path(workspace: Workspace) -> Path:
    return workspace.root / "reports" / "report.html"


def report_stamp(workspace: Workspace) -> str:
    decided = {key: len(service.decisions) for key, service in all_services(workspace).items()}
    return digest(read_status(workspace).model_dump(), decided)


def stale_report(workspace: Workspace) -> str | None:
    """The stamp that the report should have, if it has another. An unused workspace needs none."""
    path, stamp = report_path(workspace), report_stamp(workspace)
    if not path.exists():
        return stamp if (workspace.root / "ledger.json").exists() else None
    with path.open(errors="replace") as page:
        return None if stamp in page.read(1024) else stamp
