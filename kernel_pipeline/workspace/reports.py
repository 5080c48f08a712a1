"""Where the report lies, and whether it is current."""

from pathlib import Path

from kernel_pipeline.runtime.values import digest
from kernel_pipeline.workspace.comparisons import settings_stamps
from kernel_pipeline.workspace.registry import read_registry
from kernel_pipeline.workspace.status import read_status
from kernel_pipeline.workspace.workspace import Workspace

# Raise this when the page changes: it is then written again, with its charts.
REPORT_VERSION = 4
REPORT_ADDRESS = "/report.html"
"""Where `ui` serves it."""


def report_path(workspace: Workspace) -> Path:
    return workspace.root / "reports" / "report.html"


def report_stamp(workspace: Workspace) -> str:
    """Digests all that the report shows."""
    decided = {key: len(entry.decisions) for key, entry in read_registry(workspace).items()}
    good = workspace.settings.validation.good
    settings = settings_stamps(workspace)
    return digest(read_status(workspace).model_dump(), decided, good, settings, REPORT_VERSION)


def has_stamp(workspace: Workspace, stamp: str) -> bool:
    """Tells whether the report exists, and was written for this stamp."""
    if not report_path(workspace).exists():
        return False
    with report_path(workspace).open(errors="replace") as page:
        return stamp in page.read(1024)
