"""The exports, and whether they are current."""

from contextlib import suppress
from pathlib import Path

from kernel_pipeline.common.checksums import first_fault
from kernel_pipeline.common.records import read_record
from kernel_pipeline.data.exports import Published
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.store.feedback import feedback_files
from kernel_pipeline.store.registry import RegistryEntry
from kernel_pipeline.store.retired import retired_kernels
from kernel_pipeline.store.validations import condemnation
from kernel_pipeline.store.workspace import Workspace

# Raise this when the folder should hold other files: every model is then exported again.
EXPORTS_VERSION = 2


def exports_folder(workspace: Workspace, key: str) -> Path:
    return workspace.root / "exports" / key


def read_published(workspace: Workspace, key: str) -> Published | None:
    """Reads the exports' record. If it is missing or damaged, they are due again."""
    with suppress(FileNotFoundError, PipelineError):
        return read_record(Published, exports_folder(workspace, key) / "exports.json")
    return None


def wanted_stamp(workspace: Workspace, entry: RegistryEntry) -> str:
    """Digests all that the exports depend on."""
    failed = entry.champion and condemnation(workspace, entry.key, entry.champion)
    return digest(
        entry.champion,
        retired_kernels(workspace),
        bool(failed),
        [path.name for path in feedback_files(workspace, entry.key)],
        workspace.settings.exports.model_dump(),
        EXPORTS_VERSION,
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
