"""Removes what is old and can be made again. Drops, verdicts and decisions are never removed."""

import shutil
import time
import uuid
from contextlib import suppress
from pathlib import Path

from kernel_pipeline.runtime.errors import Damaged
from kernel_pipeline.store.registry import mend_record, read_entry, read_registry
from kernel_pipeline.store.versions import read_version, version_folder, version_numbers
from kernel_pipeline.store.workspace import Workspace

_DAY = 24 * 3600


def prune_versions(workspace: Workspace, key: str) -> list[int]:
    """Removes the models of old versions. Their records and figures stay."""
    with workspace.lock(f"service-{key}"):
        entry = read_entry(workspace, key)
        safe = {entry.champion, entry.fallback, entry.awaiting_validation, *entry.kept}
        mend_record(workspace, entry)
        if entry.is_lost:  # which versions were pinned or exported is not known
            return []
        for number in {entry.champion, entry.awaiting_validation}:
            with suppress(Damaged):
                safe.add(number and read_version(workspace, key, number).behind)
        old = [
            n
            for n in version_numbers(workspace, key)[: -workspace.settings.upkeep.keep_versions]
            if n not in safe
        ]
        for number in old:
            for path in (
                version_folder(workspace, key, number) / "model",
                *(workspace.root / "cache" / "plots" / key).glob(f"v{number}-*"),
            ):
                _remove(path)
    return old


def prune(workspace: Workspace) -> None:
    for key in read_registry(workspace):
        prune_versions(workspace, key)
    _remove_older(
        [p for p in workspace.build_cache.glob("*/*") if p.suffix != ".json"],
        workspace.settings.upkeep.keep_builds_days,
    )
    # What a killed process was writing. The inbox is the user's, and is left alone.
    ours = [
        path
        for path in workspace.root.iterdir()
        if path.is_dir() and path != workspace.inbox and not path.name.startswith("dagster")
    ]
    _remove_older(
        [draft for path in ours for draft in path.rglob(f".{'?' * 32}.tmp")]
        + list(workspace.root.glob(f".{'?' * 32}.tmp")),
        1,
    )


def _remove_older(paths: list[Path], days: float) -> None:
    for path in paths:
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > days * _DAY:
                path.with_name(f"{path.name}.json").unlink(missing_ok=True)
                _remove(path)


def _remove(path: Path) -> None:
    """Removes a file, or a folder all at once, so that nobody reads half of it."""
    if path.is_dir():
        shutil.rmtree(path.rename(path.with_name(f".{uuid.uuid4().hex}.tmp")))
    else:
        path.unlink()
