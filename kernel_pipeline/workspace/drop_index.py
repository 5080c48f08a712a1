"""What is known of each drop, and which inbox file is which drop."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.timings.summary import Summary
from kernel_pipeline.workspace.records import sound_record, write_record
from kernel_pipeline.workspace.workspace import Workspace

_CHECKPOINT_SECONDS = 0.5


class Drop(BaseModel):
    """One benchmark file, known by its content and its settings. This record never changes."""

    id: str
    name: str
    source: Sidecar
    received_at: datetime
    modified_at: datetime


class IngestResult(BaseModel):
    """What came of ingesting a drop. It can be worked out again from the drop."""

    name: str
    status: Literal["received", "ingested", "refused"]
    reason: str | None = None
    recipe: str = ""
    """A digest of the settings that it was ingested under."""
    content: str = ""
    """A digest of the normalized rows."""
    time: datetime | None = None
    toolchain: str | None = None
    """From the drop's settings, or else that of most of its rows."""
    valid_rows: dict[str, int] = {}
    """By model key."""
    hashes: dict[str, str] = {}
    """Of the normalized tables, by model key."""
    stored_mark: str = ""
    """The mark of its copy, tables and summary when they were last found whole."""
    file_hash: str = ""
    """Of the file alone, so the same under any settings."""
    replaced_by: str | None = None
    """The drop that `run --replace` put in its place."""
    is_dated: bool = True
    """Its `time` is stated. A file's own time tells only when it was last written or copied."""
    arrived_at: datetime | None = None
    """When it first came, or was last named to `run`."""
    repeats: list[str] = []
    """The drops of the same name and device, most of whose rows it has too."""


class InboxFile(BaseModel):
    mark: str
    drop: str
    is_replaced: bool = False
    """It no longer counts, but lies behind a link, and so is not ours to delete."""


class Unread(BaseModel):
    """Why something in the inbox could not be read. What it held before still counts."""

    mark: str
    reason: str
    try_again: bool
    """The cause is not in the file, so it may pass although the file stays the same."""


class DropIndex(BaseModel):
    files: dict[str, InboxFile] = {}
    drops: dict[str, IngestResult] = {}
    keys: dict[str, ModelKey] = {}
    unread: dict[str, Unread] = {}
    received: list[str] = []
    """The inbox files that were received, and wait to be normalized."""
    uncompared: list[str] = []
    """The drops of an ingest that was interrupted, which may yet correct their namesakes."""

    def active(self) -> dict[str, IngestResult]:
        """Gives the drops that have a file in the inbox."""
        counting = (file for file in self.files.values() if not file.is_replaced)
        return {file.drop: self.drops[file.drop] for file in counting}

    def successors(self, drop: str, name: str) -> list[IngestResult]:
        """Finds what became of a drop that came as `name`: nothing, if it was merely removed.

        Its file may have been changed in place, replaced, or moved to another folder.
        """
        active = self.active()
        if drop in active:
            return [active[drop]]
        if name in self.files and not self.files[name].is_replaced:
            return [active[self.files[name].drop]]
        seen = set()
        while drop in self.drops and drop not in seen:
            seen.add(drop)
            content = self.drops[drop].file_hash
            if moved := [each for each in active.values() if content and each.file_hash == content]:
                return moved
            drop = self.drops[drop].replaced_by or ""
        return []

    def corrections(self, distrusted: Collection[str] = ()) -> dict[str, str]:
        """Gives, by drop, the later file that corrects it. One in `distrusted` corrects nothing."""
        active = self.active()
        corrected = {}
        for drop, later in active.items():
            for other in later.repeats if drop not in distrusted else ():
                if (earlier := active.get(other)) and earlier.arrived_at and later.arrived_at:
                    toolchains = {earlier.toolchain, later.toolchain} - {None}
                    if earlier.arrived_at < later.arrived_at and len(toolchains) < 2:
                        corrected[other] = drop
        return corrected

    def feeding(self) -> dict[str, dict[str, IngestResult]]:
        """Gives the active drops of each model key that has a valid row."""
        fed: dict[str, dict[str, IngestResult]] = {}
        for drop, result in sorted(self.active().items()):
            for key in result.valid_rows:
                fed.setdefault(key, {})[drop] = result
        return {
            key: drops
            for key, drops in sorted(fed.items())
            if any(result.valid_rows[key] for result in drops.values())
        }


def drop_index_path(workspace: Workspace) -> Path:
    return workspace.root / "ledger.json"


def read_drop_index(workspace: Workspace) -> DropIndex:
    if drop_index := _sound_drop_index(workspace):
        return drop_index
    raise PipelineError(
        f"{drop_index_path(workspace)} is damaged or missing: `kernel-pipeline run` makes it again"
        " from the inbox"
    )


def mended_drop_index(workspace: Workspace) -> DropIndex:
    """Reads the index. A damaged one is begun again, so that every file is ingested anew."""
    if drop_index := _sound_drop_index(workspace):
        return drop_index
    with workspace.lock("ledger"):
        drop_index = _sound_drop_index(workspace) or DropIndex()
        write_record(drop_index_path(workspace), drop_index)
    return drop_index


@contextmanager
def changing_drop_index(workspace: Workspace) -> Iterator[DropIndex]:
    with workspace.lock("ledger"):
        drop_index = mended_drop_index(workspace)
        if not drop_index_path(workspace).exists():  # drops with no index would mean it is lost
            write_record(drop_index_path(workspace), drop_index)
        yield drop_index
        write_record(drop_index_path(workspace), drop_index)


@contextmanager
def checkpoints(workspace: Workspace, drop_index: DropIndex) -> Iterator[Callable[[], None]]:
    """Keeps the work of a long change: at an interruption, and now and then in case of a kill."""
    due = time.monotonic() + _CHECKPOINT_SECONDS

    def checkpoint() -> None:
        nonlocal due
        if (start := time.monotonic()) >= due:
            write_record(drop_index_path(workspace), drop_index)
            # A large index is saved less often, so that saving takes a twentieth of the time.
            due = start + max(_CHECKPOINT_SECONDS, 20 * (time.monotonic() - start))

    try:
        yield checkpoint
    except BaseException:
        with suppress(OSError):
            write_record(drop_index_path(workspace), drop_index)
        raise


def _sound_drop_index(workspace: Workspace) -> DropIndex | None:
    if not (workspace.root / "drops").exists() and not drop_index_path(workspace).exists():
        return DropIndex()
    drop_index = sound_record(DropIndex, drop_index_path(workspace))
    if drop_index is None or not drop_index.model_fields_set >= {"files", "drops", "keys"}:
        return None
    drops = {file.drop for file in drop_index.files.values()}
    keys = {key for result in drop_index.drops.values() for key in result.valid_rows}
    is_whole = drops <= drop_index.drops.keys() and keys <= drop_index.keys.keys()
    return drop_index if is_whole else None


def drop_folder(workspace: Workspace, drop: str) -> Path:
    return workspace.root / "drops" / drop


def normalized_path(workspace: Workspace, key: str, drop: str) -> Path:
    return workspace.root / "normalized" / key / f"{drop}.parquet"


def summary_path(workspace: Workspace, drop: str) -> Path:
    return workspace.root / "summaries" / f"{drop}.json"


def read_summary(workspace: Workspace, drop: str) -> Summary | None:
    """Reads a drop's summary as it is stored, or gives None if it is missing or damaged."""
    return sound_record(Summary, summary_path(workspace, drop))
