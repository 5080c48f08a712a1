"""Brings a workspace of an older format up to today's. No other code knows those formats.

A migration only reads the workspace, and writes each file that changes to a draft. Renaming the
draft commits it, and its files are then copied into place, so a kill at any point loses nothing. A
workspace that cannot be written to gets a temporary overlay instead: the draft, with links to the
rest.

To add a format, raise FORMAT, give `_write_draft` its steps, and add a fixture to the tests.
"""

import errno
import json
import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from kernel_pipeline.common.files import stat_key, write_text
from kernel_pipeline.runtime.errors import Damaged, PipelineError
from kernel_pipeline.runtime.files import atomic, remove_abandoned_drafts

FORMAT = 3
FORMAT_FILE = "workspace.json"
_COMMITTED = ".migration"


class _FormatFile(BaseModel, defer_build=True):
    """The one record with no checksum, so that every release can read it."""

    format: int
    unconverted: dict[str, str] = {}
    """The stat key of each file that was damaged or missing. One that is restored is converted."""
    is_converting: bool = False
    """A draft is being put in place. Older releases keep out from then on."""


class Overlay(NamedTuple):
    """Stands in for a workspace that could not be converted in place, while this object lasts."""

    folder: TemporaryDirectory[str]
    error: OSError
    """Why the workspace could not be written to."""


def upgrade(root: Path) -> Overlay | None:
    """Migrates the workspace if it needs that. Returns an overlay if it cannot be written to."""
    if not _needs_migration(root):
        return None
    try:
        _migrate_in_place(root)
    except OSError as error:
        overlay = Overlay(TemporaryDirectory(prefix="kernel-pipeline-"), error.with_traceback(None))
    else:
        return None
    folder = Path(overlay.folder.name)
    if _has_committed_draft(root):
        shutil.copytree(root / _COMMITTED, folder, dirs_exist_ok=True)
    else:
        _write_draft(root, folder)
    _link_missing(root, folder)
    return overlay


def write_format(root: Path, **details: Any) -> None:
    content = _FormatFile(format=FORMAT, **details)
    write_text(root / FORMAT_FILE, json.dumps(content.model_dump(exclude_defaults=True)) + "\n")


def _read_format(root: Path) -> _FormatFile | None:
    path = root / FORMAT_FILE
    if not path.is_file():
        return None
    try:
        stored = _FormatFile.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise Damaged(f"{path} is damaged: {error.errors()[0]['msg']}. Delete it") from None
    if stored.format > FORMAT:
        raise PipelineError(
            f"{root} has workspace format {stored.format}, and this release reads up to format"
            f" {FORMAT}: upgrade kernel-pipeline"
        )
    return stored


def _needs_migration(root: Path) -> bool:
    if (stored := _read_format(root)) is None:
        return any(root.glob("drops/*/drop.json")) or any(root.glob("models/*/service*.json"))
    is_restored = any(_state_of(root / name) != key for name, key in stored.unconverted.items())
    return stored.format < FORMAT or stored.is_converting or is_restored


def _state_of(path: Path) -> str:
    """A file that one user could not read is converted by the next who can."""
    return stat_key(path) if os.access(path, os.R_OK) else ""


def _has_committed_draft(root: Path) -> bool:
    """A draft that outlived its migration does not count: it would undo later decisions."""
    stored = _read_format(root)
    return stored is not None and stored.is_converting and (root / _COMMITTED).exists()


def _write_draft(root: Path, draft: Path) -> None:
    from kernel_pipeline.workspace.migrations.to_format3 import Migration

    unconverted = Migration(root, draft).run()
    write_format(draft, unconverted={name: _state_of(root / name) for name in unconverted})


def _migrate_in_place(root: Path) -> None:
    from kernel_pipeline.workspace.migrations.to_format3 import remove_outdated_caches

    committed = root / _COMMITTED
    (root / "locks").mkdir(exist_ok=True)
    with FileLock(root / "locks" / "migration.lock", fallback_to_soft=False):
        if not _needs_migration(root):
            return
        if not _has_committed_draft(root):
            remove_abandoned_drafts(root)
            shutil.rmtree(committed, ignore_errors=True)
            with atomic(committed) as draft:
                draft.mkdir()
                _write_draft(root, draft)
                _require_writable(root, draft)
                write_format(root, is_converting=True)
        for path in sorted(committed.rglob("*")):
            target = root / path.relative_to(committed)
            if path.is_dir():
                target.mkdir(exist_ok=True)
            elif path != committed / FORMAT_FILE:
                _install(path, target)
        remove_outdated_caches(root)
        _install(committed / FORMAT_FILE, root / FORMAT_FILE)
        shutil.rmtree(committed)


def _install(path: Path, target: Path) -> None:
    """Copies, since a linked folder may lie on another file system. A link is written through."""
    with atomic(target.resolve()) as draft:
        shutil.copyfile(path, draft)


def _require_writable(root: Path, draft: Path) -> None:
    """Raises before anything is changed, if the migration could not be finished."""
    for path in draft.rglob("*/"):
        folder = root / path.relative_to(draft)
        if folder.exists() and not os.access(folder, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(folder))


def _link_missing(source: Path, overlay: Path) -> None:
    for path in source.iterdir():
        target = overlay / path.name
        if not target.exists():
            target.symlink_to(path)
        elif target.is_dir() and path.is_dir():
            _link_missing(path, target)
