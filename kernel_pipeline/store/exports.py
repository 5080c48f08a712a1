"""The exports, and whether they are current."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from kernel_pipeline.common.checksums import checksums, first_fault
from kernel_pipeline.common.files import mark_of
from kernel_pipeline.common.records import read_record, write_record
from kernel_pipeline.common.settings import ExportSettings
from kernel_pipeline.data.exports import FailedExport, Published
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.store.comparisons import setting_path, stamp_of
from kernel_pipeline.store.export_settings import candidates_path, read_settings
from kernel_pipeline.store.feedback import feedback_files
from kernel_pipeline.store.named_sets import sets_stamp
from kernel_pipeline.store.registry import RegistryEntry
from kernel_pipeline.store.retired import retired_kernels
from kernel_pipeline.store.validations import condemnation
from kernel_pipeline.store.workspace import Workspace

# Raise this when the folder should hold other files: every model is then exported again.
EXPORTS_VERSION = 4
RECORD = "exports.json"


def exports_folder(workspace: Workspace, key: str) -> Path:
    return workspace.root / "exports" / key


def read_published(workspace: Workspace, key: str) -> Published | None:
    """Reads the exports' record. If it is missing or damaged, they are due again."""
    with suppress(FileNotFoundError, PipelineError):
        return read_record(Published, exports_folder(workspace, key) / RECORD)
    return None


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
        return entry.is_lost or not folder.exists()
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
    with suppress(FileNotFoundError, PipelineError):
        failure = read_record(FailedExport, _failure_path(workspace, entry.key))
        if failure.stamp == wanted_stamp(workspace, entry) and not is_current(workspace, entry):
            return f"it cannot be exported: {failure.cause}"
    return None


def _failure_path(workspace: Workspace, key: str) -> Path:
    return workspace.root / "logs" / f"export-{key}.json"


def put_in_place(draft: Path, folder: Path, outdated: Iterable[str]) -> None:
    """Moves a finished set into the folder, and then removes the `outdated` files and folders.

    A program may read the folder at any time, so it is never away. A file that is the same keeps
    its time, and so causes no rebuild. The record goes last, so a killed run repeats.
    """
    held = checksums(folder)
    for name, checksum in checksums(draft).items():
        if name != RECORD and held.get(name) != checksum:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).replace(folder / name)
    remove_exports(folder, outdated)
    folder.mkdir(exist_ok=True)
    (draft / RECORD).replace(folder / RECORD)


def remove_exports(folder: Path, names: Iterable[str]) -> None:
    for path in (folder / name for name in names):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
