"""Where the report lies, and whether it is current."""

from pathlib import Path

from kernel_pipeline.runtime.values import digest
from kernel_pipeline.store.registry import read_registry
from kernel_pipeline.store.status import read_status
from kernel_pipeline.store.workspace import Workspace


def report_path(workspace: Workspace) -> Path:
    return workspace.root / "reports" / "report.html"


def report_stamp(workspace: Workspace) -> str:
    decided = {key: len(entry.decisions) for key, entry in read_registry(workspace).items()}
    return digest(read_status(workspace).model_dump(), decided, workspace.settings.validation.good)


def stale_report(workspace: Workspace) -> str | None:
    """The stamp that the report should have, if it has another. An unused workspace needs none."""
    path, stamp = report_path(workspace), report_stamp(workspace)
    if not path.exists():
        return stamp if (workspace.root / "ledger.json").exists() else None
    with path.open(errors="replace") as page:
        return None if stamp in page.read(1024) else stamp
