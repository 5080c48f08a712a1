"""The workspace's list of kernels that must be no oracle, pick or export."""

from pathlib import Path

from kernel_pipeline.common import streams
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.store.workspace import Workspace

RETIRED_FILE = "retired_kernels.txt"


def retired_kernels(workspace: Workspace) -> list[str]:
    path = workspace.root / RETIRED_FILE
    return read_names(path) if path.exists() else []


def read_names(path: Path) -> list[str]:
    """One kernel name a line. Blank lines, and lines that open with #, are passed over."""
    try:
        text = streams.read_text(path)
    except PipelineError as error:
        raise PipelineError(f"{path}: {error}") from None
    lines = (line.strip() for line in text.split("\n"))
    return list(dict.fromkeys(line for line in lines if line and not line.startswith("#")))
