"""Takes files from the inbox, in batches: first as raw drops, then as normalized parquet."""

import logging
import shutil
import time
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from kernel_pipeline.errors import PipelineError, some_of
from kernel_pipeline.files import atomic, digest
from kernel_pipeline.hardware.devices import Catalog
from kernel_pipeline.ingest.companions import companion_of
from kernel_pipeline.ingest.formats import miopen
from kernel_pipeline.ingest.normalize import normalize_file
from kernel_pipeline.ingest.streams import content_hash, stored_hash
from kernel_pipeline.ingest.summary import summarize
from kernel_pipeline.settings import Settings
from kernel_pipeline.store import inbox
from kernel_pipeline.store.ledger import (
    Drop,
    InboxFile,
    Ledger,
    Outcome,
    changing_ledger,
    drop_folder,
    normalized_path,
    read_drop,
    read_ledger,
    summary_path,
)
from kernel_pipeline.store.notices import notify
from kernel_pipeline.store.workspace import Workspace, read_record, write_record

# Raise this when the same file would normalize differently: every drop is then read again.
NORMALIZATION = 1
_CONTENT, _COMPANION = "content", "companion"
_STILL_SECONDS = 0.5


class Batch(BaseModel):
    files: list[str]
    """Paths in the inbox: new, changed, gone, or ingested under other settings."""


def ingest_recipe(settings: Settings) -> str:
    rules = settings.ingest.model_dump(exclude={"settle_seconds", "batch_wait_seconds"})
    return digest(NORMALIZATION, rules, Catalog.load(settings).model_dump())


def waiting(workspace: Workspace) -> dict[str, str]:
    """The inbox paths that need work, each with a mark that holds still once the file does."""
    ledger, present = read_ledger(workspace), inbox.scan(workspace)
    recipe = ingest_recipe(workspace.settings)
    found = {}
    for name, mark in present.items():
        known = ledger.files.get(name)
        if known is None or known.mark != mark or ledger.drops[known.drop].recipe != recipe:
            found[name] = mark + recipe
        elif not _is_intact(workspace, known.drop, ledger.drops[known.drop]):
            found[name] = "lost"
    if inbox.is_mounted(workspace):
        found |= {name: "gone" for name in ledger.files if name not in present}
    return found


def wait_until_still(workspace: Workspace) -> dict[str, str]:
    """What is waiting, less the files that are still being written when patience runs out."""
    deadline = time.monotonic() + workspace.settings.ingest.batch_wait_seconds
    before = waiting(workspace)
    while before:
        time.sleep(_STILL_SECONDS)
        now = waiting(workspace)
        if now == before or time.monotonic() > deadline:
            return {name: mark for name, mark in now.items() if before.get(name) == mark}
        before = now
    return before


def open_batch(workspace: Workspace, files: list[str]) -> str:
    name = f"{datetime.now(UTC):%Y-%m-%d_%H.%M.%S}_{uuid.uuid4().hex[:4]}"
    write_record(workspace.root / "batches" / f"{name}.json", Batch(files=sorted(files)))
    return name


def _batch_files(workspace: Workspace, batch: str) -> list[str]:
    path = workspace.root / "batches" / f"{Path(batch).name}.json"
    # A partition that someone added by hand in the UI stands for whatever is waiting.
    if not path.exists():
        write_record(path, Batch(files=sorted(waiting(workspace))))
    return read_record(Batch, path).files


@dataclass(frozen=True)
class Received:
    name: str
    drop: str
    news: str


def receive(workspace: Workspace, batch: str) -> list[Received]:
    """Keep a copy of each file, and note which drop it is."""
    catalog, recipe = Catalog.load(workspace.settings), ingest_recipe(workspace.settings)
    received = []
    with workspace.lock("intake"), changing_ledger(workspace) as ledger:
        present = inbox.scan(workspace)
        for name in _batch_files(workspace, batch):
            known = ledger.files.get(name)
            if name not in present:
                if known and inbox.is_mounted(workspace):
                    received.append(Received(name, ledger.files.pop(name).drop, "removed"))
                continue
            try:
                drop = _keep(workspace, name, catalog)
                first = ledger.drops.get(drop)
                news = "new" if first is None else f"the same drop as {first.name}"
                ledger.drops.setdefault(drop, Outcome(name=name, status="received"))
            except PipelineError as error:
                drop, news = digest(name), "refused"
                ledger.drops[drop] = Outcome(
                    name=name, status="refused", reason=str(error), recipe=recipe
                )
            ledger.files[name] = InboxFile(mark=present[name], drop=drop)
            received.append(Received(name, drop, news))
        _rename_after_moves(ledger)
    return received


def ingest(workspace: Workspace, batch: str) -> dict[str, Outcome]:
    """Normalize the batch's drops. One that is refused holds up no other."""
    settings = workspace.settings
    recipe = ingest_recipe(settings)
    with workspace.lock("intake"), changing_ledger(workspace) as ledger:
        names = [name for name in _batch_files(workspace, batch) if name in ledger.files]
        drops = list(dict.fromkeys(ledger.files[name].drop for name in names))
        for drop in drops:
            before = ledger.drops[drop]
            intact = _is_intact(workspace, drop, before)
            if drop_folder(workspace, drop).exists() and (before.recipe != recipe or not intact):
                ledger.drops[drop] = _ingest_one(workspace, drop, before.name, settings, ledger)
                ledger.drops[drop].recipe = recipe
    outcomes = {drop: ledger.drops[drop] for drop in drops}
    ids = [drop for drop, outcome in outcomes.items() if outcome.status == "refused"]
    if refused := [
        f"{o.name} is refused: {o.reason}" for o in outcomes.values() if o.status == "refused"
    ]:
        notify(workspace, "drop_refused", some_of(refused, 20), occasion=ids)
    return outcomes


def _is_intact(workspace: Workspace, drop: str, outcome: Outcome) -> bool:
    return all(normalized_path(workspace, key, drop).exists() for key in outcome.valid_rows)


def _keep(workspace: Workspace, name: str, catalog: Catalog) -> str:
    path, source = workspace.inbox / name, inbox.source_of(workspace, name, catalog)
    files = {_CONTENT: path} | ({_COMPANION: other} if (other := companion_of(path)) else {})
    # A find-db's name is its only word on the device, so it is part of what the drop is.
    settings = source.given() | {"in_name": miopen.device_in_name(path.name)}
    try:
        modified_at = datetime.fromtimestamp(path.stat().st_mtime, UTC)
        drop_id = digest([content_hash(file) for file in files.values()], settings)
    except OSError as error:
        raise PipelineError(f"cannot be read: {error.strerror}") from None
    if not drop_folder(workspace, drop_id).exists():
        drop = Drop(
            id=drop_id,
            name=name,
            source=source,
            received_at=datetime.now(UTC),
            modified_at=modified_at,
        )
        with atomic(drop_folder(workspace, drop_id)) as draft:
            draft.mkdir()
            copies = [shutil.copyfile(file, draft / stored) for stored, file in files.items()]
            if digest([content_hash(copy) for copy in copies], settings) != drop_id:
                raise PipelineError("it changed while it was read, and will be read again")
            write_record(draft / "drop.json", drop)
    return drop_id


def _rename_after_moves(ledger: Ledger) -> None:
    """A drop goes by the name of a file that is still in the inbox."""
    for name, file in ledger.files.items():
        outcome = ledger.drops[file.drop]
        if outcome.name not in ledger.files or ledger.files[outcome.name].drop != file.drop:
            outcome.name = name


def _ingest_one(
    workspace: Workspace, drop_id: str, name: str, settings: Settings, ledger: Ledger
) -> Outcome:
    drop = read_drop(workspace, drop_id)
    try:
        content, companion = (drop_folder(workspace, drop_id) / n for n in (_CONTENT, _COMPANION))
        table = normalize_file(
            content,
            drop.source,
            settings,
            name=Path(name).name,
            companion=companion if companion.exists() else None,
        )
        summary = summarize(table)
    except PipelineError as error:
        return Outcome(name=name, status="refused", reason=str(error))
    except (OSError, MemoryError):
        raise  # the machine's trouble, not the file's: the next run tries again
    except Exception as error:
        logging.getLogger(__name__).debug("reading %s", name, exc_info=True)
        return Outcome(name=name, status="refused", reason=f"could not be read: {error!r}")
    valid_rows, hashes = {}, []
    for key, part in table.by_key():
        path = normalized_path(workspace, str(key), drop_id)
        part.write(path)
        ledger.keys[str(key)] = key
        valid_rows[str(key)] = int(part.rows["is_valid"].sum())
        hashes.append(stored_hash(path))
    write_record(summary_path(workspace, drop_id), summary)
    return Outcome(
        name=name,
        status="ingested",
        content=digest(hashes),
        time=(table.measured_at or drop.modified_at).astimezone(UTC),
        toolchain=drop.source.toolchain,
        valid_rows=valid_rows,
    )
