"""The workspace's list of kernels that must be no oracle, pick or export."""

from pathlib import Path

from kernel_pipeline.common import streams
from kernel_pipeline.common.files import errors_name
from kernel_pipeline.common.text import from_spreadsheet, is_numbered
from kernel_pipeline.workspace.workspace import Workspace

RETIRED_FILE = "retired_kernels.txt"


def retired_kernels(workspace: Workspace) -> list[str]:
    path = workspace.root / RETIRED_FILE
    return read_names(path) if path.exists() else []


def read_names(path: Path) -> list[str]:
    """Reads one kernel name a line, passing over blank lines and comments."""
    with errors_name(path):
        lines = [line.strip() for line in streams.read_text(path).split("\n")]
    names = (line for line in lines if is_numbered(line) or not line.startswith("#"))
    return list(dict.fromkeys(filter(None, map(from_spreadsheet, names))))
