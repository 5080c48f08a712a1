"""Puts a corrected file in the place of the inbox's earlier files of the same name."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from kernel_pipeline.common.files import stored_hash
from kernel_pipeline.ingest.companions import companion_names
from kernel_pipeline.ingest.sidecars import sidecar_names
from kernel_pipeline.store import inbox
from kernel_pipeline.store.drop_index import DropIndex, changing_drop_index, drop_folder
from kernel_pipeline.store.registry import changing_entry, read_registry
from kernel_pipeline.store.workspace import Workspace


@dataclass
class Replacement:
    path: Path
    """Where the new file lies now."""
    removed: dict[str, Path] = field(default_factory=dict)
    """By path in the inbox, the folder that keeps a copy."""
    kept: dict[str, str] = field(default_factory=dict)
    """By path in the inbox, the reason."""


def namesakes(workspace: Workspace, added: Collection[Path]) -> dict[Path, list[Path]]:
    """Finds, for each file just added, the inbox's earlier files of that name."""
    new = set(added)
    earlier: dict[str, list[Path]] = {path.name: [] for path in added}
    for file in inbox.scan(workspace).values() if added else ():
        path = Path(file.path)
        if path.name in earlier and path not in new and not file.fault:
            earlier[path.name].append(path)
    return {path: earlier[path.name] for path in added if earlier[path.name]}


def replace_namesakes(
    workspace: Workspace, added: list[Path], originals: list[Path]
) -> tuple[list[Path], list[Replacement]]:
    """Replaces the earlier files with those added, once ingested. Gives where these lie now."""
    done: dict[Path, Replacement] = {}
    for path, earlier in namesakes(workspace, added).items():
        # Another file of this call may have moved into an earlier one's place.
        taken = {each.path for each in done.values()}
        left = [each for each in earlier if each not in taken]
        done[path] = _replace(workspace, path, left, originals)
    return [done[path].path if path in done else path for path in added], list(done.values())


def _replace(
    workspace: Workspace, new: Path, earlier: list[Path], originals: Collection[Path]
) -> Replacement:
    """Removes the earlier files if `new` was ingested. `originals` are the user's, and stay."""
    done = Replacement(new)
    with workspace.lock("inbox"), changing_drop_index(workspace) as drop_index:
        drop = _ingested_drop(workspace, drop_index, new)
        for path in filter(Path.exists, earlier):
            name = inbox.name_of(workspace, path)
            old = drop_index.files.get(name)
            if drop is None:
                done.kept[name] = "its replacement was not ingested"
            elif any(_is_same_file(path, original) for original in originals):
                done.kept[name] = "through a linked folder, it is the very file that you named"
            elif old is None or name in drop_index.unread:
                done.kept[name] = "it could not be read, so there is no copy of it"
            elif not drop_folder(workspace, old.drop).exists():
                done.kept[name] = "its settings are refused, so there is no copy of it"
            else:
                _remove(workspace, path)
                done.removed[name] = drop_folder(workspace, old.drop)
                if old.drop != drop:
                    drop_index.drops[old.drop].replaced_by = drop
        if done.removed:
            done.path = _move_up(workspace, new)
    if drop and done.removed:
        _judge_afresh(workspace, drop)
    return done


def _ingested_drop(workspace: Workspace, drop_index: DropIndex, path: Path) -> str | None:
    name = inbox.name_of(workspace, path)
    if name not in drop_index.files or name in drop_index.unread:
        return None
    drop = drop_index.files[name].drop
    return drop if drop_index.drops[drop].status == "ingested" else None


def _is_same_file(path: Path, other: Path) -> bool:
    return other.is_file() and path.parent.resolve() / path.name == other.resolve()


def _own_extras(path: Path) -> list[Path]:
    """Lists a file's sidecars and companions, less those that a neighbour reads too."""
    own = _extra_names(path.name)
    for neighbour in path.parent.iterdir():
        if neighbour != path and neighbour.name not in own:
            own -= _extra_names(neighbour.name)
    return [extra for extra in map(path.with_name, own) if os.path.lexists(extra)]


def _extra_names(name: str) -> set[str]:
    return {*sidecar_names(name), *companion_names(name)}


def _remove(workspace: Workspace, path: Path) -> None:
    """Removes a file, its extras, and the folders that were made only to set it apart."""
    folder = path.parent
    made_for_it = inbox.folder_apart(stored_hash(path))
    extras = _own_extras(path)
    path.unlink()
    for extra in extras:
        extra.unlink()
    while folder.name == made_for_it and folder != workspace.inbox and not any(folder.iterdir()):
        folder.rmdir()
        folder = folder.parent


def _move_up(workspace: Workspace, path: Path) -> Path:
    """Moves a file that was set apart from its namesake to the place that is now free."""
    folder = path.parent
    made_for_it = inbox.folder_apart(stored_hash(path))
    while folder.name == made_for_it and folder != workspace.inbox:
        folder = folder.parent
    target = folder / path.name
    # An extra that is left there belongs to a neighbour, and would change what the file means.
    if any(os.path.lexists(folder / name) for name in (path.name, *_extra_names(path.name))):
        return path
    for file in [*_own_extras(path), path]:
        inbox.copy(file, folder / file.name)
    _remove(workspace, path)
    return target


def _judge_afresh(workspace: Workspace, drop: str) -> None:
    """Lifts a quarantine that the replaced files may have caused. The gate then looks again."""
    for key, before in read_registry(workspace).items():
        if drop in before.quarantined:
            with changing_entry(workspace, key) as entry:
                entry.quarantined.pop(drop, None)
