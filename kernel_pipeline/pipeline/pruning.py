"""Removes what is old and can be made again. Drops, verdicts and decisions are never removed."""

import time
from contextlib import suppress
from pathlib import Path

from kernel_pipeline.runtime.files import draft_beside, remove_abandoned_drafts
from kernel_pipeline.workspace.models import ModelStore
from kernel_pipeline.workspace.workspace import Workspace

_DAY = 24 * 3600


def _prune_versions(store: ModelStore) -> None:
    """Removes the models of old versions. Their records and figures stay."""
    with store.lock("service"):
        state = store.state()
        store.repair_state(state)
        if state.is_lost:  # which versions were pinned or exported is not known
            return
        in_use = {state.served_version, state.awaiting_validation}
        spared = {*in_use, state.fallback, *state.kept}
        for number in in_use:
            if version := store.version_if_intact(number):
                spared.add(version.behind)
                if version.source and version.source.key == store.key:  # the next starts there too
                    spared.add(version.source.version)
        for number in store.version_numbers()[: -store.workspace.settings.upkeep.keep_versions]:
            if number not in spared:
                _remove(store.version_folder(number) / "model")
                store.workspace.cache.discard(f"plots/{store.key}/v{number}")


def prune(workspace: Workspace) -> None:
    for key in workspace.model_states():
        _prune_versions(workspace.model(key))
    builds = [path for path in workspace.build_cache.glob("*/*") if path.suffix != ".json"]
    _remove_older(builds, workspace.settings.upkeep.keep_builds_days)
    folders = {workspace.root}
    for path in workspace.root.iterdir():
        if path.is_dir() and not path.name.startswith("dagster"):
            folders |= {draft.parent for draft in path.rglob(".*.tmp")}
    for folder in folders:
        remove_abandoned_drafts(folder)


def _remove_older(paths: list[Path], days: float) -> None:
    for path in paths:
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > days * _DAY:
                path.with_name(f"{path.name}.json").unlink(missing_ok=True)
                _remove(path)


def _remove(path: Path) -> None:
    """Removes a file, or a folder all at once, so that nobody reads half of it."""
    if path.is_dir():
        with draft_beside(path) as draft:
            path.rename(draft)
    else:
        path.unlink()
