"""The ledger: which inbox file is which drop, and what came of ingesting each drop."""

from collections.abc import Collection
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.timings.drop_ref import DropRef
from kernel_pipeline.timings.sidecar import Sidecar, Writer


class Drop(BaseModel, defer_build=True):
    """One benchmark file, known by its content and its settings."""

    id: str
    name: str
    sidecar: Sidecar
    received_at: datetime
    modified_at: datetime


class IngestResult(BaseModel, defer_build=True):
    """What came of ingesting a drop. It can be worked out again from the drop."""

    name: str
    status: Literal["received", "ingested", "refused"]
    reason: str | None = None
    settings_digest: str = ""
    """Digests the settings that it was ingested under."""
    tables_digest: str = ""
    time: datetime | None = None
    toolchain: str | None = None
    """From the drop's settings, or else that of most of its rows."""
    valid_rows: dict[str, int] = {}
    """By model key."""
    stat_key: str = ""
    """The state of its copy, tables and summary when they were last found intact."""
    written_by: Writer | None = None
    barred_kernels: tuple[str, ...] = ()
    file_hash: str = ""
    """Hashes the file alone, and so is the same under any settings."""
    replaced_by: str | None = None
    """The drop that `run --replace` put in its place."""
    is_dated: bool = True
    """Its `time` is stated. A file's own time tells only when it was last written or copied."""
    arrived_at: datetime | None = None
    """When it first came, or was last named to `run`."""
    repeats: list[str] = []
    """The drops of the same name and device, most of whose rows it has too."""


class InboxFile(BaseModel, defer_build=True):
    stat_key: str
    drop: str
    is_replaced: bool = False
    """It no longer counts, but lies behind a link, and so is not ours to delete."""


class UnreadFile(BaseModel, defer_build=True):
    """Why something in the inbox could not be read. What it held before still counts."""

    stat_key: str
    reason: str
    try_again: bool
    """The cause is not in the file, so it may pass although the file stays the same."""


class Ledger(BaseModel, defer_build=True):
    files: dict[str, InboxFile] = {}
    drops: dict[str, IngestResult] = {}
    keys: dict[str, ModelKey] = {}
    unread: dict[str, UnreadFile] = {}
    received: list[str] = []
    """The inbox files that were received, and wait to be normalized."""
    uncompared: list[str] = []
    """The drops of an ingest that was interrupted, which may yet correct their namesakes."""

    def active(self) -> dict[str, IngestResult]:
        """Returns the drops that have a file in the inbox."""
        counting = (file for file in self.files.values() if not file.is_replaced)
        return {file.drop: self.drops[file.drop] for file in counting}

    def overwritten(self) -> dict[str, IngestResult]:
        """Returns the drops whose file now holds other timings, such as the next night's."""
        active = self.active()
        if len(active) == len(self.drops):
            return {}
        corrected = {
            drop
            for later in self.drops.values()
            for drop in later.repeats
            if later.arrived_at
            and (self.drops[drop].arrived_at or later.arrived_at) < later.arrived_at
        }
        contents = {result.file_hash for result in active.values()}
        earlier = {
            (result.file_hash, result.name): drop
            for drop, result in self.drops.items()
            if result.name in self.files
            and result.status == "ingested"
            and result.file_hash not in contents
        }
        gone = (drop for drop in earlier.values() if drop not in corrected and drop not in active)
        return {drop: self.drops[drop] for drop in gone if not self.drops[drop].replaced_by}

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
            if moved := [
                result for result in active.values() if content and result.file_hash == content
            ]:
                return moved
            drop = self.drops[drop].replaced_by or ""
        return []

    def corrections(self, distrusted: Collection[str] = ()) -> dict[str, str]:
        """Maps each drop to the later one that corrects it. A distrusted one corrects nothing."""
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
        """Returns the active drops of each model key that has a valid row."""
        fed: dict[str, dict[str, IngestResult]] = {}
        for drop, result in sorted(self.active().items()):
            for key in result.valid_rows:
                fed.setdefault(key, {})[drop] = result
        return {
            key: drops
            for key, drops in sorted(fed.items())
            if any(result.valid_rows[key] for result in drops.values())
        }


def drops_in_order(key: str, results: dict[str, IngestResult]) -> list[DropRef]:
    """Refers to one model key's drops, oldest first."""
    drops = [
        DropRef(
            id=drop,
            name=result.name,
            time=result.time,
            toolchain=result.toolchain,
            valid_rows=result.valid_rows[key],
            is_feedback=result.written_by == "validation" and not result.valid_rows[key],
            barred_kernels=result.barred_kernels,
        )
        for drop, result in results.items()
        if result.time
    ]
    return sorted(drops, key=lambda drop: (drop.time, drop.name))
