"""The exports, and whether they are current."""

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from kernel_pipeline.common.checksums import first_fault
from kernel_pipeline.common.files import mark_of
from kernel_pipeline.common.settings import ExportSettings
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.workspace.comparisons import setting_path, stamp_of
from kernel_pipeline.workspace.export_record import FailedExport, Published
from kernel_pipeline.workspace.export_settings import candidates_path, read_settings
from kernel_pipeline.workspace.feedback import feedback_files
from kernel_pipeline.workspace.named_sets import sets_stamp
from kernel_pipeline.workspace.records import sound_record, write_record
from kernel_pipeline.workspace.registry import RegistryEntry
from kernel_pipeline.workspace.retired import retired_kernels
from kernel_pipeline.workspace.validations import condemnation
from kernel_pipeline.workspace.workspace import Workspace

# Raise this when the folder should hold other files: every model is then exported again.
EXPORTS_VERSION = 4
RECORD = "exports.json"
HEADER = "selector.hpp"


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
