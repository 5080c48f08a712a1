"""The files that workload.yaml names, and the cache entry of each model's comparison on them."""

import os
from pathlib import Path
from typing import Literal

from kernel_pipeline.common.files import stat_key
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.workspace.cache import CacheEntry
from kernel_pipeline.workspace.feedback import feedback_files
from kernel_pipeline.workspace.kernel_lists import retired_kernels
from kernel_pipeline.workspace.state import ModelState
from kernel_pipeline.workspace.workspace import Workspace

PICTURE_FILE = "comparison.png"


def setting_path(workspace: Workspace, name: str) -> Path:
    """Resolves a path that a settings file names."""
    # Unlike Path's, this one takes a name such as ~nobody.csv as it is.
    return workspace.settings_folder / os.path.expanduser(name)  # noqa: PTH111


def setting_digest(workspace: Workspace, setting: Literal["files", "baseline"]) -> str:
    """Digests a setting of workload.yaml and the state of its files. Empty if it is not set."""
    try:
        entries = getattr(workspace.settings.workload, setting)
    except PipelineError as error:  # whatever reads the setting will report it
        return digest(str(error))
    stat_keys = [stat_key(setting_path(workspace, entry)) for entry in entries]
    return digest(entries, stat_keys) if entries else ""


def comparison_entry(workspace: Workspace, state: ModelState) -> CacheEntry | None:
    """Returns None if the model has no served version, or there is nothing to compare it on."""
    settings = [setting_digest(workspace, "files"), setting_digest(workspace, "baseline")]
    if not (state.served_version and any(settings)):
        return None
    feedback = [path.name for path in feedback_files(workspace, state.key)]
    store = workspace.model(state.key)
    damaged = list(filter(store.damage, store.version_numbers()))
    versions = [state.served_version, state.latest, *damaged]
    inputs = [settings, versions, retired_kernels(workspace), feedback]
    return workspace.cache.entry(f"comparisons/{state.key}", inputs)


def comparison_picture(workspace: Workspace, state: ModelState) -> bytes | None:
    """Returns the PNG of a model's current comparison, if it has figures."""
    entry = comparison_entry(workspace, state)
    if entry and entry.is_current() and (entry.folder / PICTURE_FILE).exists():
        return (entry.folder / PICTURE_FILE).read_bytes()
    return None
