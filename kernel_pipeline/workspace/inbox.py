"""The inbox: which files are in it, what is said about each, and how to add one."""

import errno
import os
import shutil
import stat
from pathlib import Path
from typing import NamedTuple

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.files import file_hash
from kernel_pipeline.common.text import as_one_line
from kernel_pipeline.libraries.file_names import (
    companion_names,
    companion_of,
    is_cache_artifact,
    is_passed_over,
)
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.files import atomic
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.timings.sidecar import (
    FOLDER_SIDECAR,
    SIDECAR_SUFFIX,
    Sidecar,
    is_sidecar,
    read_sidecars,
    sidecar_for,
    sidecar_names,
    with_device_of_folders,
)
from kernel_pipeline.workspace.drop_writer import write_sidecar
from kernel_pipeline.workspace.ledger import Ledger
from kernel_pipeline.workspace.workspace import INBOX_MARKER, Workspace

# File systems allow 255 bytes, and the sidecar's name must fit too.
_LONGEST_NAME = 255 - len(SIDECAR_SUFFIX)


class ScannedFile(NamedTuple):
    path: str
    stat_key: str
    """It changes when the file or a sidecar does."""
    fault: str | None = None
    """Why it cannot be read. Only then may it be a folder."""
    written: int = 0


def scan(workspace: Workspace) -> dict[str, ScannedFile]:
    """Lists the inbox's files, by the names that `name_of` gives."""
    files: dict[str, ScannedFile] = {}
    try:
        _scan_folder(workspace.inbox, "", "", files, set())
    except OSError as error:  # to go on would take every file for removed
        raise PipelineError(f"{workspace.inbox} cannot be listed: {error.strerror}") from None
    return files


def name_of(workspace: Workspace, path: Path) -> str:
    """Returns a file's path in the inbox, as text that can be stored and printed."""
    return as_one_line(path.relative_to(workspace.inbox).as_posix())


def is_mounted(workspace: Workspace) -> bool:
    return (workspace.inbox / INBOX_MARKER).exists()


def sidecar_in_inbox(workspace: Workspace, path: Path, catalog: Catalog) -> Sidecar:
    """Reads the sidecars' settings, and failing those the device that a folder is named after."""
    sidecar = read_sidecars(path, top=workspace.inbox)
    return with_device_of_folders(sidecar, path.relative_to(workspace.inbox).parts[:-1], catalog)


def add(
    workspace: Workspace,
    path: Path,
    flags: Sidecar,
    name: str | None = None,
    *,
    overwrite: bool = True,
) -> Path:
    """Copies a file into the inbox, with a sidecar for its settings, and returns where it lies.

    Where the same content is there already, `overwrite` gives it these settings. Without it, an
    earlier file stays exactly as it is.
    """
    catalog = Catalog.load(workspace.settings)
    inside = workspace.inbox.resolve()
    location = path.parent.resolve() / path.name
    if location.is_relative_to(inside):
        return _amend(workspace, location.relative_to(inside), flags)
    sidecar = sidecar_for(path, flags, catalog)
    device = sidecar.device and catalog.find(sidecar.device)
    folder = workspace.inbox / device.name if device else workspace.inbox
    name = _usable_name(name or path.name)
    content = file_hash(path)
    companion = companion_of(path)
    with workspace.lock("inbox"):
        target = folder / name
        # Another night's file of the same name is more data. Only its rows can tell otherwise.
        while os.path.lexists(target) and not (
            _has_content(target, content) and (overwrite or _has_extras(target, sidecar, companion))
        ):
            target = target.parent / folder_apart(content) / name
        write_sidecar(target, sidecar)
        if companion:
            which = companion_names(path.name).index(companion.name)
            copy(companion, target.with_name(companion_names(name)[which]))
        copy(path, target)
        _drop_refused_copies(workspace, target, content)
    return target


def folder_apart(content: str) -> str:
    """Names the folder that sets a file with this hash apart from another of its name."""
    return content[:8]


def _usable_name(name: str) -> str:
    """Changes a name that the inbox would pass over, or that leaves no room for a sidecar."""
    name = name.lstrip(".~") or "unnamed"
    if is_passed_over(name):
        name += ".txt"
    if len(os.fsencode(name)) <= _LONGEST_NAME:
        return name
    # A character takes up to four bytes. Formats go by both ends of the name.
    return f"{name[:36]}-{digest(name)}-{name[-20:]}"


def _has_content(path: Path, content: str) -> bool:
    return os.access(path, os.R_OK) and path.is_file() and file_hash(path) == content


def _has_extras(path: Path, sidecar: Sidecar, companion: Path | None) -> bool:
    """Whether a file in the inbox has just these settings and this companion."""
    try:
        if read_sidecars(path) != sidecar:
            return False
    except PipelineError:
        return False
    present = companion_of(path)
    if present and companion:
        return _has_content(present, file_hash(companion))
    return present is None and companion is None


def _drop_refused_copies(workspace: Workspace, corrected: Path, content: str) -> None:
    """Takes out earlier copies of the file that were refused for their flags."""
    ledger = workspace.drops.repaired_ledger()
    ending = f"/{as_one_line(corrected.name)}"
    for name, file in ledger.files.items():
        if f"/{name}".endswith(ending) and ledger.drops[file.drop].status == "refused":
            path = (workspace.inbox / name).with_name(corrected.name)
            if path != corrected and _has_content(path, content):
                with workspace.drops.changing_ledger() as changing:
                    take_out(workspace, changing, path)


def take_out(workspace: Workspace, ledger: Ledger, path: Path) -> bool:
    """Makes a file count no more, and tells whether it is gone. Behind a link it is the user's."""
    if path.resolve() != workspace.inbox.resolve() / path.relative_to(workspace.inbox):
        if file := ledger.files.get(name_of(workspace, path)):
            file.is_replaced = True
        return False
    folder = path.parent
    folder_name = folder_apart(file_hash(path))
    for owned in [path, *unshared_extras(path)]:
        owned.unlink()
    while folder.name == folder_name and folder != workspace.inbox and not any(folder.iterdir()):
        folder.rmdir()
        folder = folder.parent
    return True


def unshared_extras(path: Path) -> list[Path]:
    """Lists a file's sidecars and companions, less those that a neighbour reads too."""
    names = extra_names(path.name)
    for neighbour in path.parent.iterdir():
        if neighbour != path and neighbour.name not in names:
            names -= extra_names(neighbour.name)
    return [extra for extra in map(path.with_name, names) if os.path.lexists(extra)]


def extra_names(name: str) -> set[str]:
    return {*sidecar_names(name), *companion_names(name)}


def copy(path: Path, target: Path) -> None:
    """Copies a file atomically, with its time, which is also its drop's."""
    if not (target.exists() and _has_content(target, file_hash(path))):
        with atomic(target) as draft:
            shutil.copyfile(path, draft)
            os.utime(draft, ns=(path.stat().st_atime_ns, path.stat().st_mtime_ns))


def _amend(workspace: Workspace, relative: Path, flags: Sidecar) -> Path:
    """Writes the flags beside a file that is in the inbox already."""
    path = workspace.inbox / relative
    if hidden := next(filter(is_passed_over, relative.parts), None):
        raise PipelineError(f"the inbox passes over a name such as {hidden}: rename it")
    if flags.given():
        if len(os.fsencode(path.name)) > _LONGEST_NAME:
            raise PipelineError("its name leaves no room for that of a sidecar: shorten it")
        write_sidecar(path, flags.over(read_sidecars(path)))
    return path


def _scan_folder(
    folder: Path | str,
    prefix: str,
    inherited: str,
    scanned: dict[str, ScannedFile],
    visited: set[tuple[int, int]],
) -> None:
    try:
        status = os.stat(folder)  # noqa: PTH116
        items = [] if (status.st_dev, status.st_ino) in visited else list(os.scandir(folder))
        visited.add((status.st_dev, status.st_ino))
    except (FileNotFoundError, NotADirectoryError):
        return
    here = os.path.basename(folder)  # noqa: PTH119
    files, folders = _files_and_folders(
        [item for item in items if not is_cache_artifact(here, item.name)]
    )
    stat_keys = {name: file.stat_key for name, file in files.items()}
    inherited += stat_keys.get(FOLDER_SIDECAR, "")
    companions = {other for name in files for other in companion_names(name)}
    for name, file in files.items():
        if file.fault:
            scanned[prefix + as_one_line(name)] = file
        elif not is_sidecar(name) and name not in companions:
            beside = [
                stat_keys.get(other) for other in (*sidecar_names(name), *companion_names(name))
            ]
            stat_key = digest(file.stat_key, inherited, beside)
            scanned[prefix + as_one_line(name)] = file._replace(stat_key=stat_key)
    for item in sorted(folders, key=lambda item: item.name):
        name = prefix + as_one_line(item.name)
        try:
            _scan_folder(item.path, f"{name}/", inherited, scanned, visited)
        except OSError as error:
            scanned[name] = _faulty(item, f"the folder cannot be listed: {error.strerror}")


def _files_and_folders(
    items: list[os.DirEntry[str]],
) -> tuple[dict[str, ScannedFile], list[os.DirEntry[str]]]:
    """Parts a folder's entries into its folders and the rest, each with its stat key."""
    files = {}
    folders = []
    for item in items:
        if is_passed_over(item.name):
            continue
        try:
            status = item.stat()
        except FileNotFoundError:
            if item.is_symlink():
                files[item.name] = _faulty(item, "it is a link to nothing")
            continue
        except OSError as error:
            files[item.name] = _faulty(item, f"it cannot be read: {error.strerror}")
            continue
        if stat.S_ISDIR(status.st_mode):
            folders.append(item)
        elif not stat.S_ISREG(status.st_mode):
            files[item.name] = _faulty(item, "it is a pipe, a socket or a device, not a file")
        elif not os.access(item.path, os.R_OK):
            files[item.name] = _faulty(item, f"it cannot be read: {os.strerror(errno.EACCES)}")
        else:
            stat_key = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
            files[item.name] = ScannedFile(item.path, stat_key, written=status.st_mtime_ns)
    return files, folders


def _faulty(item: os.DirEntry[str], fault: str) -> ScannedFile:
    return ScannedFile(item.path, stat_key=fault, fault=fault)
