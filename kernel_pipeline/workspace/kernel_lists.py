"""The workspace's lists of kernels: its named sets, and the retired kernels.

A retired kernel must be no oracle, pick or export.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from kernel_pipeline.common import streams
from kernel_pipeline.common.config import SUFFIXES, override_files, shipped
from kernel_pipeline.common.files import content_checksum, errors_naming
from kernel_pipeline.common.text import from_spreadsheet, is_numbered
from kernel_pipeline.runtime.values import digest

if TYPE_CHECKING:
    from kernel_pipeline.workspace.workspace import Workspace

RETIRED_FILE = "retired_kernels.txt"


def retired_kernels(workspace: "Workspace") -> list[str]:
    path = workspace.root / RETIRED_FILE
    return read_names(path) if path.exists() else []


def read_names(path: Path) -> list[str]:
    """Reads one kernel name a line, passing over blank lines and comments."""
    with errors_naming(path):
        lines = [line.strip() for line in streams.read_text(path).split("\n")]
    names = (line for line in lines if is_numbered(line) or not line.startswith("#"))
    return list(dict.fromkeys(filter(None, map(from_spreadsheet, names))))


def named_sets(workspace: "Workspace") -> dict[str, Path]:
    """Lists the kernel sets by name. A workspace's set replaces a shipped one."""
    folders = (shipped("assets_config"), workspace.settings_folder)
    return {
        path.stem: path
        for folder in folders
        for path in sorted((folder / "kernel_sets").glob("*"))
        if path.suffix in SUFFIXES
    }


def kernel_sets_digest(workspace: "Workspace", paths: Iterable[Path] | None = None) -> str:
    """Digests some lists of kernels, by default the named sets, and the rules that sift them."""
    paths = named_sets(workspace).values() if paths is None else paths
    rules = override_files("ck_rules", workspace.settings.overrides)
    return digest([(path.name, content_checksum(path)) for path in (*paths, *rules)])
