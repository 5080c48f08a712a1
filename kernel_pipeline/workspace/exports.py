"""The exports, and whether they are current."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from kernel_pipeline.common.checksums import first_fault
from kernel_pipeline.common.config import SUFFIXES, checked, override_files, read_mapping, set_keys
from kernel_pipeline.common.files import mark_of
from kernel_pipeline.common.settings import ExportSettings
from kernel_pipeline.export.results import CurvePoint, HeaderFigure
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.workspace.comparisons import setting_path, stamp_of
from kernel_pipeline.workspace.feedback import feedback_files
from kernel_pipeline.workspace.named_sets import named_sets, sets_stamp
from kernel_pipeline.workspace.records import sound_record, write_record
from kernel_pipeline.workspace.registry import RegistryEntry
from kernel_pipeline.workspace.retired import retired_kernels
from kernel_pipeline.workspace.validations import condemnation
from kernel_pipeline.workspace.workspace import Workspace

# Raise this when the folder should hold other files: every model is then exported again.
EXPORTS_VERSION = 4
RECORD = "exports.json"
HEADER = "selector.hpp"
CLEARED = "none"
"""In the launchpad, where an empty setting keeps its saved value, this takes it away."""


class Published(BaseModel):
    version: int
    stamp: str
    options: dict[str, str | float | None] = {}
    formats: list[str] | None = None
    """Those that the folder holds. An earlier release did not note them."""
    files: list[str] = []
    checksums: dict[str, str] = {}
    header: HeaderFigure | None = None
    shortlist: int = 0
    kernels: list[str] = []
    chosen_by: str | None = None
    curve: list[CurvePoint] = []
    problem: str | None = None
    """Why the header, or everything, was not exported."""
    is_behind: bool = False
    """No complete set could take this one's place, so it is not what `stamp` calls for."""


class FailedExport(BaseModel):
    stamp: str
    """Of the exports that were wanted."""
    cause: str


def exports_folder(workspace: Workspace, key: str) -> Path:
    return workspace.root / "exports" / key


def read_published(workspace: Workspace, key: str) -> Published | None:
    """Reads the exports' record. If it is missing or damaged, they are due again."""
    return sound_record(Published, exports_folder(workspace, key) / RECORD)


def wanted_stamp(
    workspace: Workspace, entry: RegistryEntry, settings: ExportSettings | None = None
) -> str:
    """Digests all that the exports depend on: under `settings`, or else the model's own."""
    try:
        settings = settings or workspace.settings.exports_of(entry.key)
    except PipelineError as error:  # the export will tell of it, and other work goes on
        return digest(str(error))
    listed = settings.candidates and [candidates_path(workspace, settings.candidates)]
    named = [settings.problems, *map(settings.like_for, settings.formats)]
    failed = entry.champion and condemnation(workspace, entry.key, entry.champion)
    return digest(
        entry.champion,
        entry.served,
        retired_kernels(workspace),
        bool(failed),
        [path.name for path in feedback_files(workspace, entry.key)],
        # Left out where not set, so that an earlier release's exports stay current.
        settings.model_dump(exclude={n for n in ("problems", "like") if not getattr(settings, n)}),
        listed and sets_stamp(workspace, listed),
        EXPORTS_VERSION,
        *filter(None, [stamp_of(workspace, "files"), entry.suspects and asdict(entry.suspects)]),
        *(mark_of(setting_path(workspace, each)) for each in named if each),
    )


def is_current(workspace: Workspace, entry: RegistryEntry) -> bool:
    """Tells whether the folder holds just what the champion calls for, undamaged."""
    folder = exports_folder(workspace, entry.key)
    found = read_published(workspace, entry.key)
    if not entry.served:
        return entry.is_lost or not any((folder / name).exists() for name in (RECORD, HEADER))
    return bool(
        found
        and found.stamp == wanted_stamp(workspace, entry)
        and not first_fault(folder, found.checksums)
    )


def note_failure(workspace: Workspace, entry: RegistryEntry, cause: str) -> None:
    with suppress(OSError):
        failure = FailedExport(stamp=wanted_stamp(workspace, entry), cause=cause)
        write_record(_failure_path(workspace, entry.key), failure)


def why_not_exported(workspace: Workspace, entry: RegistryEntry) -> str | None:
    """Says so if a wrong setting or a failure keeps the exports from being brought up to date."""
    if not entry.champion:
        return None
    try:
        read_settings(workspace, entry.key)
    except PipelineError as error:
        return f"it cannot be exported: {error}"
    failure = sound_record(FailedExport, _failure_path(workspace, entry.key))
    is_recent = failure and failure.stamp == wanted_stamp(workspace, entry)
    if failure and is_recent and not is_current(workspace, entry):
        return f"it cannot be exported: {failure.cause}"
    return None


def _failure_path(workspace: Workspace, key: str) -> Path:
    return workspace.root / "logs" / f"export-{key}.json"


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
