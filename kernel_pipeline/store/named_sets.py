"""The kernel sets that lie in assets_config."""

from pathlib import Path

from kernel_pipeline.common.config import SUFFIXES, shipped
from kernel_pipeline.store.workspace import Workspace


def named_sets(workspace: Workspace) -> dict[str, Path]:
    """Lists the kernel sets by name. A workspace's set replaces a shipped one."""
    folders = (shipped("assets_config"), workspace.root / "assets_config")
    return {
        path.stem: path
        for folder in folders
        for path in sorted((folder / "kernel_sets").glob("*"))
        if path.suffix in SUFFIXES
    }
