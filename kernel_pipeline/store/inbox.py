"""The inbox: which files are in it, what is said about each, and how to add one."""

import os
import shutil
from pathlib import Path

import yaml

from kernel_pipeline.errors import PipelineError
from kernel_pipeline.files import atomic, digest, write_text
from kernel_pipeline.hardware.devices import Catalog
from kernel_pipeline.ingest.companions import companion_names, companion_of
from kernel_pipeline.ingest.placement import source_beside, with_folders
from kernel_pipeline.ingest.source import (
    FOLDER_SIDECAR,
    SIDECAR_SUFFIX,
    Source,
    read_sidecars,
    sidecar_names,
)
from kernel_pipeline.ingest.streams import stored_hash
from kernel_pipeline.store.ledger import read_ledger
from kernel_pipeline.store.workspace import INBOX_MARKER, Workspace

# What editors, browsers and copy tools leave while they work.
_UNFINISHED = (".tmp", ".part", ".filepart", ".crdownload", ".swp", "~")


def scan(workspace: Workspace) -> dict[str, str]:
    """Each file's path in the inbox, with a mark that changes when it or a sidecar does."""
    found: dict[str, str] = {}
    _scan_folder(workspace.inbox, "", "", found, set())
    return found


def is_mounted(workspace: Workspace) -> bool:
    return (workspace.inbox / INBOX_MARKER).exists()


def source_of(workspace: Workspace, name: str, catalog: Catalog) -> Source:
    """The sidecars' settings, and failing those the device that a folder is named after."""
    source = read_sidecars(workspace.inbox / name, top=workspace.inbox)
    return with_folders(source, Path(name).parts[:-1], catalog)


def add(workspace: Workspace, path: Path, flags: Source, name: str | None = None) -> Path:
    """Copy a file into the inbox, with a sidecar for its settings, and return where it lies."""
    catalog = Catalog.load(workspace.settings)
    inside = workspace.inbox.resolve()
    place = path.parent.resolve() / path.name
    if place.is_relative_to(inside):
        return _amend(workspace.inbox / place.relative_to(inside), flags)
    source = source_beside(path, flags, catalog)
    device = source.device and catalog.find(source.device)
    folder = workspace.inbox / device.name if device else workspace.inbox
    name = (name or path.name).lstrip(".~") + (".txt" if path.name.endswith(_UNFINISHED) else "")
    content = stored_hash(path)
    with workspace.lock("inbox"):
        target = folder / name
        # Another night's file of the same name is more data, not a correction.
        if target.exists() and stored_hash(target) != content:
            target = folder / content[:8] / name
        _write_sidecar(target, source)
        if companion := companion_of(path):
            _copy(companion, target.with_name(companion.name))
        _copy(path, target)
        _drop_refused_copies(workspace, target, content)
    return target


def _drop_refused_copies(workspace: Workspace, mended: Path, content: str) -> None:
    """The same file was added before, with flags that got it refused. This copy replaces that."""
    ledger = read_ledger(workspace)
    for name, file in ledger.files.items():
        path = workspace.inbox / name
        twin = path != mended and path.name == mended.name and path.is_file()
        if twin and ledger.drops[file.drop].status == "refused" and stored_hash(path) == content:
            path.unlink()
            path.with_name(path.name + SIDECAR_SUFFIX).unlink(missing_ok=True)


def _copy(path: Path, target: Path) -> None:
    if not (target.exists() and stored_hash(target) == stored_hash(path)):
        with atomic(target) as draft:
            shutil.copyfile(path, draft)
            os.utime(draft, ns=(path.stat().st_atime_ns, path.stat().st_mtime_ns))


def _amend(path: Path, flags: Source) -> Path:
    if flags.given():
        _write_sidecar(path, flags.over(read_sidecars(path)))
    return path


def _write_sidecar(path: Path, source: Source) -> None:
    sidecar = path.with_name(path.name + SIDECAR_SUFFIX)
    text = yaml.safe_dump(source.given(), sort_keys=False, allow_unicode=True)
    if source.given() and not (sidecar.exists() and sidecar.read_bytes() == text.encode()):
        write_text(sidecar, text)


def _scan_folder(
    folder: Path | str,
    prefix: str,
    inherited: str,
    found: dict[str, str],
    visited: set[tuple[int, int]],
) -> None:
    marks, folders = {}, []
    try:
        status = os.stat(folder)  # noqa: PTH116
        entries = [] if (status.st_dev, status.st_ino) in visited else list(os.scandir(folder))
        visited.add((status.st_dev, status.st_ino))
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:  # to go on would take its files for removed
        raise PipelineError(f"{folder} cannot be listed: {error.strerror}") from None
    for entry in entries:
        if entry.name.startswith((".", "~$")) or entry.name.endswith(_UNFINISHED):
            continue
        try:
            if entry.is_dir():
                folders.append(entry)
            elif entry.is_file():
                status = entry.stat()
                marks[entry.name] = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
        except FileNotFoundError:
            continue
    inherited += marks.pop(FOLDER_SIDECAR, "")
    companions = {other for name in marks for other in companion_names(name)}
    for name, mark in marks.items():
        if not name.endswith(SIDECAR_SUFFIX) and name not in companions:
            beside = [marks.get(other) for other in (*sidecar_names(name), *companion_names(name))]
            found[prefix + name] = digest(mark, inherited, beside)
    for entry in sorted(folders, key=lambda entry: entry.name):
        _scan_folder(entry.path, f"{prefix}{entry.name}/", inherited, found, visited)
