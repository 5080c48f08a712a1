"""What is known of each drop, and which inbox file is which drop."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from kernel_pipeline.ingest.source import Source
from kernel_pipeline.ingest.summary import Summary
from kernel_pipeline.kernels.key import ModelKey
from kernel_pipeline.store.workspace import Workspace, read_record, write_record


class Drop(BaseModel):
    """One benchmark file, known by its content and its settings. This record never changes."""

    id: str
    name: str
    source: Source
    received_at: datetime
    modified_at: datetime


class Outcome(BaseModel):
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
    valid_rows: dict[str, int] = {}
    """By model key."""


class InboxFile(BaseModel):
    mark: str
    drop: str


class Ledger(BaseModel):
    files: dict[str, InboxFile] = {}
    drops: dict[str, Outcome] = {}
    keys: dict[str, ModelKey] = {}

    def active(self) -> dict[str, Outcome]:
        """The drops that have a file in the inbox."""
        return {file.drop: self.drops[file.drop] for file in self.files.values()}

    def feeding(self) -> dict[str, dict[str, Outcome]]:
        """For each model key that has a valid row, its active drops."""
        fed: dict[str, dict[str, Outcome]] = {}
        for drop, outcome in sorted(self.active().items()):
            for key in outcome.valid_rows:
                fed.setdefault(key, {})[drop] = outcome
        return {
            key: drops
            for key, drops in sorted(fed.items())
            if any(outcome.valid_rows[key] for outcome in drops.values())
        }


def read_ledger(workspace: Workspace) -> Ledger:
    path = workspace.root / "ledger.json"
    return read_record(Ledger, path) if path.exists() else Ledger()


@contextmanager
def changing_ledger(workspace: Workspace) -> Iterator[Ledger]:
    with workspace.lock("ledger"):
        ledger = read_ledger(workspace)
        yield ledger
        write_record(workspace.root / "ledger.json", ledger)


def drop_folder(workspace: Workspace, drop: str) -> Path:
    return workspace.root / "drops" / drop


def normalized_path(workspace: Workspace, key: str, drop: str) -> Path:
    return workspace.root / "normalized" / key / f"{drop}.parquet"


def read_drop(workspace: Workspace, drop: str) -> Drop:
    return read_record(Drop, drop_folder(workspace, drop) / "drop.json")


def summary_path(workspace: Workspace, drop: str) -> Path:
    return workspace.root / "summaries" / f"{drop}.json"


def read_summary(workspace: Workspace, drop: str) -> Summary | None:
    path = summary_path(workspace, drop)
    return read_record(Summary, path) if path.exists() else None
