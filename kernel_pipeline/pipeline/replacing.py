"""Puts a corrected file in the place of the inbox's earlier files of the same name."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from kernel_pipeline.common.files import file_hash
from kernel_pipeline.pipeline.promotion import withdraw_relabelled
from kernel_pipeline.workspace import inbox
from kernel_pipeline.workspace.corrections import timings_of
from kernel_pipeline.workspace.ledger import Ledger
from kernel_pipeline.workspace.workspace import Workspace


@dataclass
class Replacement:
    path: Path
    """Where the new file lies now."""
    removed: dict[str, Path] = field(default_factory=dict)
    """By path in the inbox, the folder that keeps a copy."""
    linked: list[str] = field(default_factory=list)
    """Those that count no more, but stay where they are."""
    kept: dict[str, str] = field(default_factory=dict)
    """By path in the inbox, the reason."""


def namesakes(workspace: Workspace, added: Collection[Path]) -> dict[Path, list[Path]]:
    """Finds, for each file just ingested, the inbox's earlier files that it may be correcting."""
    if not added:
        return {}
    new = set(added)
    drop_index = workspace.drops.ledger()
    earlier: dict[str, list[Path]] = {path.name: [] for path in added}
    for name, file in inbox.scan(workspace).items():
        path = Path(file.path)
        is_replaced = name in drop_index.files and drop_index.files[name].is_replaced
        if path.name in earlier and path not in new and not file.fault and not is_replaced:
            earlier[path.name].append(path)
    found = {
        path: [old for old in earlier[path.name] if _may_correct(workspace, drop_index, path, old)]
        for path in added
    }
    return {path: own for path, own in found.items() if own}


def _may_correct(workspace: Workspace, drop_index: Ledger, new: Path, old: Path) -> bool:
    """Tells a correction from a namesake of another device or model, with timings of its own."""
    drop, earlier = (_ingested_drop(workspace, drop_index, path) for path in (new, old))
    if not drop or not earlier:  # one of them feeds no model
        return True
    keys, its_keys = (drop_index.drops[each].valid_rows.keys() for each in (drop, earlier))
    devices, its_devices = ({drop_index.keys[k].device for k in own} for own in (keys, its_keys))
    if keys & its_keys and its_devices <= devices:
        return True
    times, its_times = (timings_of(workspace, drop_index, each) for each in (drop, earlier))
    is_same_file = drop_index.drops[drop].file_hash == drop_index.drops[earlier].file_hash
    return is_same_file or 2 * np.isin(its_times, times).sum() >= len(its_times)


def replace_namesakes(
    workspace: Workspace, added: list[Path]
) -> tuple[list[Path], list[Replacement]]:
    """Replaces the earlier files with those added, once ingested. Gives where these lie now."""
    done: dict[Path, Replacement] = {}
    for path, earlier in namesakes(workspace, added).items():
        # Another file of this call may have moved into an earlier one's place.
        taken = {each.path for each in done.values()}
        done[path] = _replace(workspace, path, [each for each in earlier if each not in taken])
    return [done[path].path if path in done else path for path in added], list(done.values())


def _replace(workspace: Workspace, new: Path, earlier: list[Path]) -> Replacement:
    """Takes out the earlier files if `new` was ingested."""
    done = Replacement(new)
    with workspace.lock("inbox"), workspace.drops.changing_ledger() as drop_index:
        drop = _ingested_drop(workspace, drop_index, new)
        for path in filter(Path.exists, earlier):
            name = inbox.name_of(workspace, path)
            old = drop_index.files.get(name)
            if drop is None:
                done.kept[name] = "its replacement was not ingested"
            elif old is None or name in drop_index.unread:
                done.kept[name] = "it could not be read, so there is no copy of it"
            elif not workspace.drops.folder(old.drop).exists():
                done.kept[name] = "its settings are refused, so there is no copy of it"
            else:
                if inbox.take_out(workspace, drop_index, path):
                    done.removed[name] = workspace.drops.folder(old.drop)
                else:
                    done.linked.append(name)
                if old.drop != drop:
                    drop_index.drops[old.drop].replaced_by = drop
        if done.removed:
            done.path = _move_up(workspace, drop_index, new)
    if drop and (done.removed or done.linked):
        _judge_afresh(workspace, drop)
    if done.linked:  # no file went, so no ingest follows
        withdraw_relabelled(workspace)
    return done


def _ingested_drop(workspace: Workspace, drop_index: Ledger, path: Path) -> str | None:
    name = inbox.name_of(workspace, path)
    if name not in drop_index.files or name in drop_index.unread:
        return None
    drop = drop_index.files[name].drop
    return drop if drop_index.drops[drop].status == "ingested" else None


def _move_up(workspace: Workspace, drop_index: Ledger, path: Path) -> Path:
    """Moves a file that was set apart from its namesake to the place that is now free."""
    folder = path.parent
    made_for_it = inbox.folder_apart(file_hash(path))
    while folder.name == made_for_it and folder != workspace.inbox:
        folder = folder.parent
    target = folder / path.name
    # An extra that is left there belongs to a neighbour, and would change what the file means.
    if any(os.path.lexists(folder / name) for name in (path.name, *inbox.extra_names(path.name))):
        return path
    for file in [*inbox.own_extras(path), path]:
        inbox.copy(file, folder / file.name)
    inbox.take_out(workspace, drop_index, path)
    return target


def _judge_afresh(workspace: Workspace, drop: str) -> None:
    """Lifts a quarantine that the replaced files may have caused. The gate then looks again."""
    for key, before in workspace.model_states().items():
        if drop in before.quarantined:
            with workspace.model(key).changing_state() as entry:
                entry.quarantined.pop(drop, None)
