"""Each model's own export settings, in the workspace's assets_config/exports/."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernel_pipeline.common.config import SUFFIXES, checked, override_files, read_mapping, set_keys
from kernel_pipeline.common.settings import ExportSettings
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.workspace.comparisons import setting_path
from kernel_pipeline.workspace.named_sets import named_sets
from kernel_pipeline.workspace.workspace import Workspace

CLEARED = "none"
"""In the launchpad, where an empty setting keeps its saved value, this takes it away."""


def settings_files(workspace: Workspace) -> list[Path]:
    folder = workspace.root / "assets_config" / "exports"
    return sorted(path for path in folder.glob("[!.]*") if path.suffix in SUFFIXES)


def read_settings(workspace: Workspace, key: str, **changes: Any) -> ExportSettings:
    """Gives a model's export settings with `changes`. Raises if its candidates are not there."""
    own = workspace.settings.exports_of(key).model_dump()
    settings = checked(ExportSettings, own | changes, "the export's settings")
    if settings.candidates:
        check_candidates(workspace, settings.candidates)
    return settings


def check_candidates(workspace: Workspace, candidates: str) -> None:
    if not (path := candidates_path(workspace, candidates)).exists():
        known = some_of(named_sets(workspace), 20)
        raise PipelineError(
            f"candidates: no such file as {path}, and no such kernel set (there are {known})"
        )


def own_settings(workspace: Workspace, key: str) -> dict[str, Any]:
    """Reads what is set for this model alone."""
    paths = override_files(f"exports/{key}", workspace.settings.overrides)
    return {name: value for path in paths for name, value in read_mapping(path).items()}


def save_settings(workspace: Workspace, key: str, values: Mapping[str, Any]) -> None:
    """Writes the values into the model's own file, unless it has them."""
    if own_settings(workspace, key) | dict(values) != own_settings(workspace, key):
        paths = override_files(f"exports/{key}", workspace.settings.overrides)
        new = workspace.root / "assets_config" / "exports" / f"{key}.yaml"
        set_keys(paths[-1] if paths else new, values)


def candidates_path(workspace: Workspace, candidates: str) -> Path:
    """Finds what the `candidates` setting names, whatever the working directory."""
    return named_sets(workspace).get(candidates) or workspace.root / "assets_config" / candidates


def as_settings(workspace: Workspace, given: Mapping[str, Any]) -> dict[str, Any]:
    """Spells the launchpad's values as a file keeps them. Raises if one names a missing file."""
    found: dict[str, Any] = {n: None if each == CLEARED else each for n, each in given.items()}
    for name in filter(found.get, ("candidates", "problems", "like")):
        found[name] = as_setting(workspace, found[name])
        if name == "candidates":
            check_candidates(workspace, found[name])
        elif not (path := setting_path(workspace, found[name])).is_file():
            raise PipelineError(f"{name}: no such file as {path}")
    return found


def as_setting(workspace: Workspace, candidates: str) -> str:
    """Turns a path from the working directory into one that holds anywhere."""
    is_local = Path(candidates).exists() and not candidates_path(workspace, candidates).exists()
    return str(Path(candidates).resolve()) if is_local else candidates
