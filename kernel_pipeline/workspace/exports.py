"""A model's folder in exports/: its settings, its record, and whether it is current.

The cache says whether the folder is current. The folder's record, exports.json, lists the files
that are ours, because users keep files there too and may delete what is derived.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field

from kernel_pipeline.common.config import (
    SUFFIXES,
    Strict,
    checked,
    load,
    override_files,
    read_mapping,
    set_keys,
    with_overrides,
)
from kernel_pipeline.common.cpp_names import is_namespace
from kernel_pipeline.common.files import stat_key
from kernel_pipeline.common.settings import Settings, Share
from kernel_pipeline.exporting.results import CurvePoint, HeaderFigure
from kernel_pipeline.libraries import FORMATS
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.workspace.cache import CacheEntry
from kernel_pipeline.workspace.comparisons import setting_digest, setting_path
from kernel_pipeline.workspace.feedback import feedback_files
from kernel_pipeline.workspace.kernel_lists import kernel_sets_digest, named_sets, retired_kernels
from kernel_pipeline.workspace.records import read_if_intact, write_record
from kernel_pipeline.workspace.state import ModelState
from kernel_pipeline.workspace.workspace import Workspace

RECORD = "exports.json"
CLEARED = "none"
"""The launchpad's word for taking a saved setting away. There, an empty one keeps its value."""

if TYPE_CHECKING:
    PublishedFormat = str
else:
    PublishedFormat = Literal[tuple(name for name, form in FORMATS.items() if form.published_as)]


def _checked_namespace(text: str) -> str:
    if not is_namespace(text):
        raise ValueError(f"{text!r} cannot name a C++ namespace")
    return text


Namespace = Annotated[str, AfterValidator(_checked_namespace)]


class ExportSettings(Strict):
    """The shape of exports.yaml, and of each model's file in assets_config/exports/."""

    formats: list[PublishedFormat] = Field(min_length=1)
    namespace: Namespace | None
    candidates: str | None
    within: Share
    largest_header_gap: Share
    problems: str | None
    like: str | dict[PublishedFormat, str] | None

    def like_for(self, form: str) -> str | None:
        return self.like.get(form) if isinstance(self.like, dict) else self.like


class ExportRecord(BaseModel, defer_build=True):
    version: int
    inputs_digest: str = ""
    options: dict[str, str | float | None] = {}
    files: list[str] = []
    """The name of each format's file or folder."""
    checksums: dict[str, str] = {}
    """The checksum of every file that the export wrote, by its path within the folder."""
    header: HeaderFigure | None = None
    shortlist: int = 0
    kernels: list[str] = []
    chosen_by: str | None = None
    curve: list[CurvePoint] = []
    problem: str | None = None
    """Why the header, or everything, was not exported."""
    bars: str = ""
    """The `bars_digest` that its files obey."""
    is_behind: bool = False
    """No complete set could take this one's place, so its files are of earlier inputs."""


class FailedExport(BaseModel, defer_build=True):
    """The last failure, for `status` to show. It never stands in for an export."""

    inputs_digest: str
    cause: str


def shared_export_settings(settings: Settings) -> ExportSettings:
    return load(ExportSettings, "exports", settings.overrides)


def export_settings(workspace: Workspace, key: str) -> ExportSettings:
    """Returns one model's settings: its file, laid over the settings of all models."""
    shared = shared_export_settings(workspace.settings)
    return with_overrides(shared, f"exports/{key}", workspace.settings.overrides)


def checked_settings(workspace: Workspace, key: str, **changes: Any) -> ExportSettings:
    """Returns a model's settings with `changes`. Raises if its candidates are not there."""
    values = export_settings(workspace, key).model_dump() | changes
    settings = checked(ExportSettings, values, "the export's settings")
    if settings.candidates:
        _check_candidates(workspace, settings.candidates)
    return settings


def model_settings_files(workspace: Workspace) -> list[Path]:
    folder = workspace.settings_folder / "exports"
    return sorted(path for path in folder.glob("[!.]*") if path.suffix in SUFFIXES)


def save_settings(workspace: Workspace, key: str, values: Mapping[str, Any]) -> None:
    """Writes the values into the model's settings file, unless it has them."""
    paths = override_files(f"exports/{key}", workspace.settings.overrides)
    saved = {name: value for path in paths for name, value in read_mapping(path).items()}
    if saved | dict(values) != saved:
        new_file = workspace.settings_folder / "exports" / f"{key}.yaml"
        set_keys(paths[-1] if paths else new_file, values)


def as_settings(workspace: Workspace, launchpad: Mapping[str, Any]) -> dict[str, Any]:
    """Spells the launchpad's values as a file keeps them. Raises if one names a missing file."""
    values: dict[str, Any] = {
        name: None if value == CLEARED else value for name, value in launchpad.items()
    }
    for name in filter(values.get, ("candidates", "problems", "like")):
        if Path(values[name]).exists() and not candidates_path(workspace, values[name]).exists():
            values[name] = str(Path(values[name]).resolve())  # it is from the working directory
        if name == "candidates":
            _check_candidates(workspace, values[name])
        elif not (path := setting_path(workspace, values[name])).is_file():
            raise PipelineError(f"{name}: no such file as {path}")
    return values


def candidates_path(workspace: Workspace, candidates: str) -> Path:
    """Finds what the `candidates` setting names, whatever the working directory."""
    return named_sets(workspace).get(candidates, workspace.settings_folder / candidates)


def _check_candidates(workspace: Workspace, candidates: str) -> None:
    if not (path := candidates_path(workspace, candidates)).exists():
        known = some_of(named_sets(workspace), 20)
        raise PipelineError(
            f"candidates: no such file as {path}, and no such kernel set (the sets: {known})"
        )


def exports_folder(workspace: Workspace, key: str) -> Path:
    return workspace.root / "exports" / key


def read_export_record(workspace: Workspace, key: str) -> ExportRecord | None:
    """Reads the folder's record. If it is missing or damaged, the exports are due again."""
    return read_if_intact(ExportRecord, exports_folder(workspace, key) / RECORD)


def exports_entry(
    workspace: Workspace, state: ModelState, settings: ExportSettings | None = None
) -> CacheEntry:
    """Returns the cache's entry for the exports under `settings`, or else the saved settings."""
    inputs = _inputs(workspace, state, settings) if state.served_version else None
    folder = exports_folder(workspace, state.key)
    return workspace.cache.entry(f"exports/{state.key}", inputs, folder)


def _inputs(workspace: Workspace, state: ModelState, settings: ExportSettings | None) -> object:
    try:
        settings = settings or export_settings(workspace, state.key)
    except PipelineError as error:  # the export will report it, and other work goes on
        return str(error)
    candidates = [candidates_path(workspace, settings.candidates)] if settings.candidates else []
    files = filter(None, [settings.problems, *map(settings.like_for, settings.formats)])
    store = workspace.model(state.key)
    version = store.version_if_intact(state.served[-1])
    return {
        "served": state.served,
        "family size": version.space if version else None,
        "has failed": bool(store.validations(state.served[-1]).failure()),
        **_bars(workspace, state),
        "settings": settings.model_dump(),
        "candidates": kernel_sets_digest(workspace, candidates) if candidates else None,
        "workload": setting_digest(workspace, "files"),
        "files": [stat_key(setting_path(workspace, name)) for name in files],
    }


def _bars(workspace: Workspace, state: ModelState) -> dict[str, Any]:
    """Lists what no version may propose, whenever it was trained."""
    return {
        "suspects": asdict(state.suspects),
        "retired": retired_kernels(workspace),
        "feedback": [path.name for path in feedback_files(workspace, state.key)],
    }


def bars_digest(workspace: Workspace, state: ModelState) -> str:
    """Identifies what no version may propose. It is empty if nothing is barred."""
    bars = _bars(workspace, state)
    return digest(bars) if state.suspects or bars["retired"] or bars["feedback"] else ""


def are_exports_current(workspace: Workspace, state: ModelState) -> bool:
    """Returns whether the folder holds the served version's exports, or with none served, none."""
    entry = exports_entry(workspace, state)
    if state.served_version:
        return entry.is_current()
    return state.is_lost or not ((entry.folder / RECORD).exists() or entry.manifest())


def note_failure(workspace: Workspace, state: ModelState, cause: str) -> None:
    with suppress(OSError):
        inputs_digest = exports_entry(workspace, state).inputs_digest
        failure = FailedExport(inputs_digest=inputs_digest, cause=cause)
        write_record(_failure_path(workspace, state.key), failure)


def why_not_exported(workspace: Workspace, state: ModelState) -> str | None:
    """Names the wrong setting or the failure that keeps the exports from being current, if any."""
    if not state.served_version:
        return None
    try:
        settings = checked_settings(workspace, state.key)
    except PipelineError as error:
        return f"it cannot be exported: {error}"
    if failure := read_if_intact(FailedExport, _failure_path(workspace, state.key)):
        entry = exports_entry(workspace, state, settings)
        if failure.inputs_digest == entry.inputs_digest and not entry.is_current():
            return f"it cannot be exported: {failure.cause}"
    return None


def _failure_path(workspace: Workspace, key: str) -> Path:
    return workspace.root / "logs" / f"export-{key}.json"
