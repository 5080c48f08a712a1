"""Takes files from the inbox, in batches: first as raw drops, then as normalized parquet."""

import time
import traceback
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.files import digest, write_text
from kernel_pipeline.common.records import read_sealed, write_sealed
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.common.streams import content_hash
from kernel_pipeline.common.text import as_one_line
from kernel_pipeline.pipeline.notices import notify
from kernel_pipeline.runtime.errors import (
    PipelineError,
    Unreadable,
    cause_of,
    is_full_disk,
    some_of,
)
from kernel_pipeline.store import copies, inbox, normalized
from kernel_pipeline.store.drop_index import (
    InboxFile,
    Ledger,
    Outcome,
    Unread,
    changing_ledger,
    drop_folder,
    mended_ledger,
    read_ledger,
)
from kernel_pipeline.store.workspace import Workspace

# Raise this when the same file would normalize differently: every drop is then read again.
NORMALIZATION = 1
_STILL_SECONDS = 0.5


class Batch(BaseModel):
    files: list[str]
    """Paths in the inbox: new, changed, gone, or ingested under other settings."""


def ingest_recipe(settings: Settings) -> str:
    rules = settings.ingest.model_dump(exclude={"settle_seconds", "batch_wait_seconds"})
    return digest(NORMALIZATION, rules, Catalog.load(settings).model_dump())


def waiting(workspace: Workspace) -> dict[str, str]:
    """The inbox paths that need work, each with a mark that holds still once the file does."""
    ledger = mended_ledger(workspace)
    present = inbox.scan(workspace)
    recipe = ingest_recipe(workspace.settings)
    disturbed = {
        drop
        for drop, outcome in ledger.active().items()
        if outcome.status == "ingested"
        and outcome.stored_mark != normalized.stored_mark(workspace, drop, outcome)
    }
    found = {}
    for name, entry in present.items():
        known = ledger.files.get(name)
        if unread := ledger.unread.get(name):
            if unread.try_again or unread.mark != entry.mark:
                found[name] = entry.mark + recipe
        elif known is None or known.mark != entry.mark or ledger.drops[known.drop].recipe != recipe:
            found[name] = entry.mark + recipe
        elif known.drop in disturbed:
            found[name] = "lost"
    return found | dict.fromkeys(_gone(workspace, ledger, present), "gone")


def _gone(workspace: Workspace, ledger: Ledger, present: dict[str, inbox.Entry]) -> set[str]:
    """Find the paths that were removed. One that is only out of reach is not among them."""
    missing = ledger.unread.keys() - present.keys()
    is_mounted = inbox.is_mounted(workspace)
    for name in ledger.files.keys() - present.keys():
        if is_mounted or ledger.drops[ledger.files[name].drop].replaced_by:
            missing.add(name)
    closed = tuple(f"{name}/" for name, entry in present.items() if entry.fault)
    return {name for name in missing if not name.startswith(closed)}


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
    write_sealed(workspace.root / "batches" / f"{name}.json", Batch(files=sorted(files)))
    return name


def _batch_files(workspace: Workspace, batch: str) -> list[str]:
    path = workspace.root / "batches" / f"{Path(batch).name}.json"
    record = read_sealed(Batch, path)
    # One that is damaged, or that someone added by hand in the UI, stands for whatever is waiting.
    if record is None:
        record = Batch(files=sorted(waiting(workspace)))
        write_sealed(path, record)
    return record.files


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
        gone = _gone(workspace, ledger, present)
        for name in _batch_files(workspace, batch):
            if name in present:
                received.append(_take(workspace, ledger, name, present[name], catalog, recipe))
            elif name in gone:
                received.append(_forget(workspace, ledger, name))
        _rename_after_moves(ledger)
    return received


def ingest(workspace: Workspace, batch: str) -> dict[str, Outcome]:
    """Normalize the batch's drops. One that is refused, or that fails, holds up no other."""
    recipe = ingest_recipe(workspace.settings)
    with workspace.lock("intake"), changing_ledger(workspace) as ledger:
        names = _batch_files(workspace, batch)
        by_drop: dict[str, list[str]] = {}
        for name in names:
            if name in ledger.files and _was_received(ledger, name):
                ledger.unread.pop(name, None)
                by_drop.setdefault(ledger.files[name].drop, []).append(name)
        for drop, its_names in by_drop.items():
            try:
                _bring_up_to_date(workspace, ledger, drop, recipe)
            except Exception as error:
                reason = _why_it_failed(workspace, drop, error)
                for name in its_names:
                    mark = ledger.files[name].mark
                    ledger.unread[name] = Unread(mark=mark, reason=reason, try_again=True)
    outcomes = {drop: ledger.drops[drop] for drop in by_drop}
    refused = {drop: o for drop, o in outcomes.items() if o.status == "refused"}
    lines = [f"{o.name} is refused: {o.reason}" for o in refused.values()]
    lines += [
        f"{name} is refused: {ledger.unread[name].reason}"
        for name in names
        if name in ledger.unread and not ledger.unread[name].try_again
    ]
    if lines:
        notify(workspace, "drop_refused", some_of(lines, 20), occasion=list(refused))
    return outcomes


def unread_in(workspace: Workspace, batch: str) -> dict[str, Unread]:
    """Give the batch's paths that could not be read, each with the cause."""
    unread = read_ledger(workspace).unread
    return {name: unread[name] for name in _batch_files(workspace, batch) if name in unread}


def _take(
    workspace: Workspace,
    ledger: Ledger,
    name: str,
    entry: inbox.Entry,
    catalog: Catalog,
    recipe: str,
) -> Received:
    if entry.fault:
        ledger.unread[name] = Unread(mark=entry.mark, reason=entry.fault, try_again=False)
        return Received(name, "", "refused")
    try:
        original = copies.identify(workspace, Path(entry.path), catalog)
        copies.keep(workspace, original)
    except Exception as error:
        if isinstance(error, Unreadable) or not isinstance(error, PipelineError):
            reason = _why_it_failed(workspace, digest(name), error)
            ledger.unread[name] = Unread(mark="", reason=reason, try_again=True)
            return Received(name, "", "failed")
        drop, news = digest(name), "refused"
        ledger.drops[drop] = Outcome(
            name=name, status="refused", reason=as_one_line(str(error)), recipe=recipe
        )
    else:
        drop = original.drop.id
        first = ledger.drops.get(drop)
        news = "new" if first is None else f"the same drop as {first.name}"
        outcome = ledger.drops.setdefault(drop, Outcome(name=name, status="received"))
        outcome.file_hash = original.file_hash
        outcome.replaced_by = None
    ledger.unread.pop(name, None)
    ledger.files[name] = InboxFile(mark=entry.mark, drop=drop)
    return Received(name, drop, news)


def _forget(workspace: Workspace, ledger: Ledger, name: str) -> Received:
    ledger.unread.pop(name, None)
    if name not in ledger.files:
        return Received(name, "", "removed")
    drop = ledger.files.pop(name).drop
    copy = drop_folder(workspace, drop) / copies.CONTENT
    # An older ledger lacks the hash by which a moved file is known again.
    if not ledger.drops[drop].file_hash and copy.is_file():
        ledger.drops[drop].file_hash = content_hash(copy)
    return Received(name, drop, "removed")


def _was_received(ledger: Ledger, name: str) -> bool:
    """Tell whether the file's drop is what it holds now, and not what it held before."""
    return name not in ledger.unread or ledger.unread[name].mark == ledger.files[name].mark


def _bring_up_to_date(workspace: Workspace, ledger: Ledger, drop: str, recipe: str) -> None:
    before = ledger.drops[drop]
    is_current = before.recipe == recipe
    if before.status == "refused" and is_current:
        return
    if is_current and before.stored_mark == normalized.stored_mark(workspace, drop, before):
        return
    record = copies.checked_drop(workspace, drop, ledger)
    if is_current and normalized.is_intact(workspace, drop, before):
        normalized.note_stored_files(workspace, drop, before)
    else:
        ledger.drops[drop] = normalized.normalize_drop(workspace, record, ledger)
        ledger.drops[drop].recipe = recipe


def _why_it_failed(workspace: Workspace, drop: str, error: Exception) -> str:
    """Word a failure that is not the file's fault. A full disk is raised: all would meet it."""
    if is_full_disk(error):
        raise error
    if isinstance(error, MemoryError):
        cause = "there was too little memory to read it"
    elif isinstance(error, PipelineError | OSError):
        cause = cause_of(error)
    else:
        log = workspace.root / "logs" / f"{drop}.txt"
        text = "".join(traceback.format_exception(error))
        write_text(log, text.encode(errors="backslashreplace").decode())
        cause = f"a bug in kernel-pipeline stopped it ({error!r}); please report it with {log}"
    return as_one_line(f"{cause}. It will be tried again")


def _rename_after_moves(ledger: Ledger) -> None:
    """A drop goes by the name of a file that is still in the inbox."""
    for name, file in ledger.files.items():
        outcome = ledger.drops[file.drop]
        if outcome.name not in ledger.files or ledger.files[outcome.name].drop != file.drop:
            outcome.name = name
