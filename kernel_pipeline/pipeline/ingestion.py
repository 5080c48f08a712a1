"""Takes files from the inbox, in batches: first as raw drops, then as normalized parquet."""

import time
import traceback
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from kernel_pipeline.common.files import write_text
from kernel_pipeline.common.progress import SILENT, Observer, Work
from kernel_pipeline.common.settings import IngestSettings
from kernel_pipeline.common.text import as_one_line
from kernel_pipeline.pipeline.autotuning import collect_timings
from kernel_pipeline.pipeline.corrections import note_repeats
from kernel_pipeline.pipeline.notify import notify
from kernel_pipeline.pipeline.promotion import free_dated_builds, withdraw_relabelled
from kernel_pipeline.runtime.errors import (
    PipelineError,
    Unreadable,
    cause_of,
    is_full_disk,
    some_of,
)
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.workspace import inbox
from kernel_pipeline.workspace.drops import Drops, ReadAhead
from kernel_pipeline.workspace.ledger import InboxFile, IngestResult, Ledger, UnreadFile
from kernel_pipeline.workspace.workspace import Workspace

_STILL_SECONDS = 0.5
_READ_AHEAD = 1000
Scan = dict[str, inbox.ScannedFile]


def waiting(workspace: Workspace) -> dict[str, str]:
    """Finds the inbox paths that need work, each with a value that changes while the file does.

    What autotuned programs have timed since is put there first.
    """
    collect_timings(workspace)
    drops = workspace.drops
    ledger = drops.repaired_ledger()
    in_inbox = inbox.scan(workspace)

    def needs_work(name: str, file: inbox.ScannedFile) -> bool:
        if unread := ledger.unread.get(name):
            return unread.try_again or unread.stat_key != file.stat_key
        known = ledger.files.get(name)
        if known is None or known.stat_key != file.stat_key:
            return True
        return not drops.is_up_to_date(known.drop, ledger.drops[known.drop])

    changed = {
        name: file.stat_key + drops.settings_digest
        for name, file in in_inbox.items()
        if needs_work(name, file)
    }
    return changed | dict.fromkeys(_gone(workspace, ledger, in_inbox), "gone")


def _gone(workspace: Workspace, ledger: Ledger, in_inbox: Scan) -> set[str]:
    """Finds the paths that were removed. One that is only out of reach is not among them."""
    missing = ledger.unread.keys() - in_inbox.keys()
    is_mounted = inbox.is_mounted(workspace)
    for name in ledger.files.keys() - in_inbox.keys():
        if is_mounted or ledger.drops[ledger.files[name].drop].replaced_by:
            missing.add(name)
    closed = tuple(f"{name}/" for name, file in in_inbox.items() if file.fault)
    return {name for name in missing if not name.startswith(closed)}


class InboxScan(NamedTuple):
    """What was waiting in the inbox at one moment."""

    stat_keys: dict[str, str]
    time: float


def scan_inbox(workspace: Workspace) -> InboxScan:
    return InboxScan(waiting(workspace), time.monotonic())


def wait_until_still(workspace: Workspace, before: InboxScan) -> dict[str, str]:
    """Returns what is waiting once it holds still, less what still grows when patience runs out."""
    deadline = time.monotonic() + workspace.settings.ingest.batch_wait_seconds
    while before.stat_keys:
        time.sleep(max(0, before.time + _STILL_SECONDS - time.monotonic()))
        now = scan_inbox(workspace)
        if now.stat_keys == before.stat_keys or now.time > deadline:
            return dict(pair for pair in now.stat_keys.items() if pair in before.stat_keys.items())
        before = now
    return {}


def debounce(
    stat_keys: dict[str, str],
    seen: dict[str, tuple[str, float]],
    now: float,
    settings: IngestSettings,
) -> list[str]:
    """Returns the files that are ready. Still ones wait for the rest, so all go in one batch.

    It keeps in `seen`, by file, its stat key and when that was first seen.
    """
    for name in seen.keys() - stat_keys.keys():
        del seen[name]
    for name, stat_key in stat_keys.items():
        if name not in seen or seen[name][0] != stat_key:
            seen[name] = (stat_key, now)
    # Two scans are needed in any case: one says nothing of growth.
    still = {
        name: now - since
        for name, (_, since) in seen.items()
        if now > since and now - since >= settings.settle_seconds
    }
    out_of_patience = max(still.values(), default=0) >= settings.batch_wait_seconds
    return sorted(still) if len(still) == len(seen) or out_of_patience else []


@dataclass(frozen=True)
class ReceivedFile:
    name: str
    drop: str
    news: str


@dataclass(frozen=True)
class IngestedBatch:
    drops: dict[str, IngestResult]
    refused: list[tuple[str, str | None]]
    """Each file's name, and the reason."""
    failed: list[tuple[str, str | None]]
    """The same for the files that will be tried again."""


def receive(
    workspace: Workspace, names: Collection[str], observer: Observer = SILENT
) -> list[ReceivedFile]:
    """Keeps a copy of each file, and notes which drop it is."""
    drops = workspace.drops
    received = []
    with workspace.lock("intake"), drops.changing_ledger() as ledger:
        in_inbox = inbox.scan(workspace)
        gone = _gone(workspace, ledger, in_inbox)
        # Of two versions of a file that come together, the one written last is the correction.
        in_order = sorted(names, key=lambda n: (in_inbox[n].written if n in in_inbox else 0, n))
        for name in observer.following(Work("copying", "file"), in_order, len(names)):
            if name in in_inbox:
                received.append(_take(drops, ledger, name, in_inbox[name]))
            elif name in gone:
                received.append(_forget(ledger, name))
        _rename_after_moves(ledger)
        ledger.received = sorted({*ledger.received, *names})
    return sorted(received, key=lambda file: file.name)


def ingest(
    workspace: Workspace, names: Collection[str] | None = None, observer: Observer = SILENT
) -> IngestedBatch:
    """Normalizes the drops of these inbox files, by default of all that were received.

    A drop that is refused, or that fails, holds up no other.
    """
    drops = workspace.drops
    with workspace.lock("intake"), drops.changing_ledger() as ledger:
        names = sorted(ledger.received if names is None else names)
        by_drop: dict[str, list[str]] = {}
        for name in names:
            if name in ledger.files and _was_received(ledger, name):
                ledger.unread.pop(name, None)
                by_drop.setdefault(ledger.files[name].drop, []).append(name)
        reading = Work("reading", "file", is_even=False)
        ledger.uncompared = sorted({*ledger.uncompared, *by_drop})
        with drops.checkpoints(ledger) as checkpoint:
            for drop, ahead in observer.following(
                reading, _reading_ahead(drops, [*by_drop], ledger), len(by_drop)
            ):
                checkpoint()
                try:
                    drops.update(drop, ledger, ahead)
                except Exception as error:
                    reason = _why_it_failed(workspace, drop, error)
                    for name in by_drop[drop]:
                        stat_key = ledger.files[name].stat_key
                        ledger.unread[name] = UnreadFile(
                            stat_key=stat_key, reason=reason, try_again=True
                        )
        note_repeats(workspace, ledger, set(ledger.uncompared))
        ledger.uncompared = []
        ledger.received = sorted({*ledger.received} - {*names})
    results = {drop: ledger.drops[drop] for drop in by_drop}
    refused = {drop: result for drop, result in results.items() if result.status == "refused"}
    batch = IngestedBatch(
        results, [(result.name, result.reason) for result in refused.values()], []
    )
    for name in names:
        if unread := ledger.unread.get(name):
            (batch.failed if unread.try_again else batch.refused).append((name, unread.reason))
    if lines := [f"{name} is refused: {reason}" for name, reason in batch.refused]:
        notify(workspace, "drop_refused", some_of(lines, 20), occasion=list(refused))
    withdraw_relabelled(workspace)
    free_dated_builds(workspace)
    return batch


def _reading_ahead(
    drops: Drops, ids: list[str], ledger: Ledger
) -> Iterator[tuple[str, ReadAhead | None]]:
    for start in range(0, len(ids), _READ_AHEAD):
        ahead = {}
        with suppress(Exception):  # each is then read alone, and only the one at fault fails
            ahead = drops.read_ahead(ids[start : start + _READ_AHEAD], ledger)
        yield from ((drop, ahead.get(drop)) for drop in ids[start : start + _READ_AHEAD])


def _take(drops: Drops, ledger: Ledger, name: str, file: inbox.ScannedFile) -> ReceivedFile:
    if file.fault:
        ledger.unread[name] = UnreadFile(stat_key=file.stat_key, reason=file.fault, try_again=False)
        return ReceivedFile(name, "", "refused")
    try:
        original = drops.identify(Path(file.path))
        drops.store(original)
    except Exception as error:
        if isinstance(error, Unreadable) or not isinstance(error, PipelineError):
            reason = _why_it_failed(drops.workspace, digest(name), error)
            ledger.unread[name] = UnreadFile(stat_key="", reason=reason, try_again=True)
            return ReceivedFile(name, "", "failed")
        drop = digest(name)
        news = "refused"
        refusal = IngestResult(name=name, status="refused", reason=as_one_line(str(error)))
        refusal.settings_digest = drops.settings_digest
        ledger.drops[drop] = refusal
    else:
        drop = original.drop.id
        first = ledger.drops.get(drop)
        news = "new" if first is None else f"the same drop as {first.name}"
        if first and first.name == name:
            news = "read again"
        result = ledger.drops.setdefault(drop, IngestResult(name=name, status="received"))
        result.file_hash = original.file_hash
        result.replaced_by = None
    ledger.unread.pop(name, None)
    known = ledger.files.get(name)
    is_replaced = bool(known and known.drop == drop and known.is_replaced)
    ledger.files[name] = InboxFile(stat_key=file.stat_key, drop=drop, is_replaced=is_replaced)
    return ReceivedFile(name, drop, news)


def _forget(ledger: Ledger, name: str) -> ReceivedFile:
    ledger.unread.pop(name, None)
    if name not in ledger.files:
        return ReceivedFile(name, "", "removed")
    return ReceivedFile(name, ledger.files.pop(name).drop, "removed")


def _was_received(ledger: Ledger, name: str) -> bool:
    """Whether the file's drop is what it holds now, and not what it held before."""
    return name not in ledger.unread or ledger.unread[name].stat_key == ledger.files[name].stat_key


def _why_it_failed(workspace: Workspace, drop: str, error: Exception) -> str:
    """Words a failure that is not the file's fault. A full disk is raised: all would meet it."""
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
    """Names each drop after a file that is still in the inbox."""
    for name, file in ledger.files.items():
        result = ledger.drops[file.drop]
        if result.name not in ledger.files or ledger.files[result.name].drop != file.drop:
            result.name = name
