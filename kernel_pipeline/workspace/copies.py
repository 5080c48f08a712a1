"""The copy of each drop in drops/: making it, checking it against its id, and restoring it."""

import shutil
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.streams import content_hash
from kernel_pipeline.libraries.miopen import timings
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.files import atomic
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.timings.companions import companion_of
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.workspace import inbox
from kernel_pipeline.workspace.drop_index import drop_folder
from kernel_pipeline.workspace.ledger import Drop, Ledger
from kernel_pipeline.workspace.records import read_if_intact, write_record
from kernel_pipeline.workspace.workspace import Workspace

CONTENT = "content"
COMPANION = "companion"
RECORD = "drop.json"


@dataclass(frozen=True)
class Original:
    """An inbox file, and the drop that it is."""

    drop: Drop
    files: dict[str, Path]
    """By the name of each one's copy."""
    file_hash: str


def identify(workspace: Workspace, path: Path, catalog: Catalog) -> Original:
    """Reads an inbox file and its sidecars to find which drop it is."""
    name = inbox.name_of(workspace, path)
    source = inbox.source_of(workspace, path, catalog)
    files = {CONTENT: path}
    if companion := companion_of(path):
        files[COMPANION] = companion
    modified_at = datetime.fromtimestamp(path.stat().st_mtime, UTC)
    hashes = [content_hash(file) for file in files.values()]
    drop = Drop(
        id=_drop_id(hashes, source, name),
        name=name,
        source=source,
        received_at=datetime.now(UTC),
        modified_at=modified_at,
    )
    return Original(drop, files, hashes[0])


def keep(workspace: Workspace, original: Original) -> None:
    """Copies the file to drops/, unless its drop is there already."""
    folder = drop_folder(workspace, original.drop.id)
    if folder.exists():
        return
    with atomic(folder) as draft:
        draft.mkdir()
        for stored, file in original.files.items():
            shutil.copyfile(file, draft / stored)
        if not _holds(draft, original.drop):
            raise PipelineError("it changed while it was read, and will be read again")
        write_record(draft / RECORD, original.drop)


def checked_drop(workspace: Workspace, drop_id: str, drop_index: Ledger) -> Drop:
    """Gives a drop's record once its copy is known to be whole, restoring it if need be."""
    folder = drop_folder(workspace, drop_id)
    record = read_if_intact(Drop, folder / RECORD)
    if record and record.id == drop_id and _holds(folder, record):
        return record
    result = drop_index.drops.get(drop_id)
    if original := _find_original(workspace, drop_id, drop_index):
        # The file may have been touched since, and a drop's time orders it among the others.
        first_seen = record.modified_at if record else result and result.time
        drop = original.drop
        drop.modified_at = first_seen or drop.modified_at
        _restore(folder, original.files, drop)
        if _holds(folder, drop):
            return drop
    known = result or record
    raise PipelineError(
        f"{folder / (CONTENT if record else RECORD)} is damaged or missing, and the inbox no"
        f" longer holds {known.name if known else 'its file'}. Restore {folder} from a backup, or"
        " add that file again with the same settings"
    )


def stated_space(workspace: Workspace, drop_ids: list[str]) -> int:
    """Gives the most kernels that any of these drops was chosen from, or 0 if none says."""
    records = (read_if_intact(Drop, drop_folder(workspace, each) / RECORD) for each in drop_ids)
    return max((record.source.space or 0 for record in records if record), default=0)


def _drop_id(hashes: list[str], source: Sidecar, name: str) -> str:
    # A find-db's name is its only word on the device, so it is part of what the drop is.
    in_name = timings.device_in_name(Path(name).name)
    if int(in_name.get("num_cus", 10)) < 10:  # stored ids were made without so short a count
        del in_name["num_cus"]
    return digest(hashes, source.given() | {"in_name": in_name})


def _holds(folder: Path, drop: Drop) -> bool:
    copies = [folder / name for name in (CONTENT, COMPANION) if (folder / name).is_file()]
    return _drop_id([content_hash(copy) for copy in copies], drop.source, drop.name) == drop.id


def _find_original(workspace: Workspace, drop_id: str, drop_index: Ledger) -> Original | None:
    catalog = Catalog.load(workspace.settings)
    for name, file in inbox.scan(workspace).items():
        if name in drop_index.files and drop_index.files[name].drop == drop_id and not file.fault:
            original = identify(workspace, Path(file.path), catalog)
            if original.drop.id == drop_id:
                return original
    return None


def _restore(folder: Path, files: dict[str, Path], drop: Drop) -> None:
    for stored, file in files.items():
        with atomic(folder / stored) as draft:
            shutil.copyfile(file, draft)
    write_record(folder / RECORD, drop)
