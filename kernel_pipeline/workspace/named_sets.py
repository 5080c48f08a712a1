"""The kernel sets that lie in assets_config."""

from collections.abc import Iterable
from pathlib import Path

from kernel_pipeline.common.checksums import content_mark
from kernel_pipeline.common.config import SUFFIXES, override_files, shipped
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.workspace.workspace import Workspace


def named_sets(workspace: Workspace) -> dict[str, Path]:
    """Lists the kernel sets by name. A workspace's set replaces a shipped one."""
    folders = (shipped("assets_config"), workspace.root / "assets_config")
    return {
        path.stem: path
        for folder in folders
        for path in sorted((folder / "kernel_sets").glob("*"))
        if path.suffix in SUFFIXES
    }


def sets_stamp(workspace: Workspace, paths: Iterable[Path] | None = None) -> str:
    """Digests some lists of kernels, by default the named sets, and the rules that sift them."""
    paths = named_sets(workspace).values() if paths is None else paths
    rules = override_files("ck_rules", workspace.settings.overrides)
    return digest([(path.name, content_mark(path)) for path in (*paths, *rules)])
