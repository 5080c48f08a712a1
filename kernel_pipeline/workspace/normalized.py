"""Each drop's normalized tables and summary: made from its copy, checked, and made again."""

import os
from collections import Counter
from contextlib import suppress
from datetime import UTC
from functools import lru_cache, partial
from pathlib import Path

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.files import file_hash, stat_key
from kernel_pipeline.runtime.errors import Damaged, PipelineError, Unreadable, cause_of
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.timings.measurements import Normalized, read_columns
from kernel_pipeline.timings.normalize import normalize_file
from kernel_pipeline.timings.summary import Summary, summarize
from kernel_pipeline.workspace.copies import COMPANION, CONTENT, RECORD, checked_drop
from kernel_pipeline.workspace.drop_index import (
    changing_drop_index,
    drop_folder,
    drop_index_path,
    normalized_path,
    read_drop_index,
    read_summary,
    summary_path,
)
from kernel_pipeline.workspace.ledger import Drop, IngestResult, Ledger
from kernel_pipeline.workspace.records import write_record
from kernel_pipeline.workspace.workspace import Workspace


def read_normalized(workspace: Workspace, key: str, drop: str, also: tuple[str, ...]) -> Normalized:
    """Reads a drop's problem and kernel columns for a key, and those in `also`."""
    return Normalized.read(sound_table(workspace, key, drop), also)


def sound_table(workspace: Workspace, key: str, drop: str) -> Path:
    """Gives the path of a drop's table for a key, made again if it is damaged."""
    path = normalized_path(workspace, key, drop)
    result = _results(workspace, stat_key(drop_index_path(workspace))).get(drop)
    if not (result and _is_whole(workspace, key, drop, result)):
        result = _make_again(workspace, drop, path)
        if key not in result.valid_rows:
            raise Damaged(
                f"{path} is damaged or missing, and under today's settings {result.name} no"
                f" longer feeds {key}. Restore it from a backup, or undo the change of settings"
            )
    return path


def summary_of(workspace: Workspace, drop: str) -> Summary | None:
    """Reads an ingested drop's summary, made again if it is damaged."""
    if summary := read_summary(workspace, drop):
        return summary
    _make_again(workspace, drop, summary_path(workspace, drop))
    return read_summary(workspace, drop)


def normalize_drop(workspace: Workspace, drop: Drop, drop_index: Ledger) -> IngestResult:
    """Writes a drop's tables and summary, and gives the result, which may be a refusal."""
    before = drop_index.drops.get(drop.id) or IngestResult(name=drop.name, status="received")
    result = IngestResult(
        name=before.name,
        status="ingested",
        file_hash=before.file_hash,
        replaced_by=before.replaced_by,
        arrived_at=before.arrived_at or drop.received_at,
        repeats=before.repeats,
        # Older versions may still read a key that it no longer feeds.
        hashes=before.hashes or _hashes_if_whole(workspace, drop.id, before),
    )
    try:
        devices = {drop_index.keys[key].device for key in before.valid_rows}
        table = _read_keeping_devices(workspace, drop, Path(before.name).name, devices)
        summary = summarize(table)
    except Unreadable:
        raise
    except PipelineError as error:
        return result.model_copy(update={"status": "refused", "reason": str(error)})
    for key, part in table.by_key():
        part.write(normalized_path(workspace, str(key), drop.id))
        drop_index.keys[str(key)] = key
        result.valid_rows[str(key)] = int(part.rows["is_valid"].sum())
    write_record(summary_path(workspace, drop.id), summary)
    result.time = (table.measured_at or drop.modified_at).astimezone(UTC)
    result.is_dated = table.measured_at is not None
    note_stored_files(workspace, drop.id, result)
    return result


def _read_keeping_devices(
    workspace: Workspace, drop: Drop, name: str, devices: set[str]
) -> Normalized:
    """Normalizes a drop. A part that was listed after it came does not take it from `devices`."""
    folder = drop_folder(workspace, drop.id)
    catalog = Catalog.load(workspace.settings)
    companion = folder / COMPANION if (folder / COMPANION).exists() else None
    read = partial(normalize_file, folder / CONTENT, drop.source, workspace.settings, name=name)
    table = read(catalog=catalog, companion=companion)
    if devices and set(table.rows["device"].unique()) != devices:
        with suppress(PipelineError):
            as_before = read(catalog=catalog.without_rarer_parts(), companion=companion)
            if set(as_before.rows["device"].unique()) == devices:
                return as_before
    return table


def _hashes_if_whole(workspace: Workspace, drop: str, result: IngestResult) -> dict[str, str]:
    """Hashes the tables of a drop for which an older index has only one digest."""
    if not result.valid_rows or _content(workspace, drop, result) != result.content:
        return {}
    return {key: file_hash(normalized_path(workspace, key, drop)) for key in result.valid_rows}


def is_intact(workspace: Workspace, drop: str, result: IngestResult) -> bool:
    """Checks an ingested drop's tables and summary by reading them."""
    whole = _content(workspace, drop, result) == result.content
    return whole and read_summary(workspace, drop) is not None


def note_stored_files(workspace: Workspace, drop: str, result: IngestResult) -> None:
    """Records in `result` what its sound files hold, and what tells later that they changed."""
    paths = {key: normalized_path(workspace, key, drop) for key in result.valid_rows}
    result.hashes |= {key: file_hash(path) for key, path in paths.items()}
    result.content = digest([result.hashes[key] for key in paths])
    result.toolchain = _main_toolchain(list(paths.values()))
    result.stored_mark = stored_mark(workspace, drop, result)


def stored_mark(workspace: Workspace, drop: str, result: IngestResult) -> str:
    """Gives a mark that changes when any stored file of the drop does. It opens none of them."""
    # Plain text, since Path objects would cost more than the look itself.
    root = os.fspath(workspace.root)
    paths = [f"{root}/drops/{drop}/{name}" for name in (CONTENT, COMPANION, RECORD)]
    paths.append(f"{root}/summaries/{drop}.json")
    paths += [f"{root}/normalized/{key}/{drop}.parquet" for key in result.valid_rows]
    return digest([stat_key(path) for path in paths])


@lru_cache(maxsize=1)
def _results(workspace: Workspace, index_mark: str) -> dict[str, IngestResult]:
    """Reads the index once for all the drops of a training set. `index_mark` keys the cache."""
    return read_drop_index(workspace).drops


def _is_whole(workspace: Workspace, key: str, drop: str, result: IngestResult) -> bool:
    if key in result.hashes:
        return _hash(normalized_path(workspace, key, drop)) == result.hashes[key]
    # An older index has one digest for all of a drop's tables.
    return key in result.valid_rows and _content(workspace, drop, result) == result.content


def _content(workspace: Workspace, drop: str, result: IngestResult) -> str:
    return digest([_hash(normalized_path(workspace, key, drop)) for key in result.valid_rows])


def _hash(path: Path) -> str | None:
    return file_hash(path) if path.is_file() else None


def _make_again(workspace: Workspace, drop: str, damaged: Path) -> IngestResult:
    try:
        with workspace.lock("intake"), changing_drop_index(workspace) as drop_index:
            record = checked_drop(workspace, drop, drop_index)
            result = normalize_drop(workspace, record, drop_index)
            if result.status == "refused":
                raise PipelineError(
                    f"today's settings refuse {result.name} ({result.reason}). Restore it from a"
                    " backup, or undo the change of settings"
                )
            before = drop_index.drops.get(drop)
            if before and before.content == result.content:
                result.recipe = before.recipe
            drop_index.drops[drop] = result
    except (PipelineError, OSError) as error:
        raise Damaged(
            f"{damaged} is damaged or missing, and cannot be made again: {cause_of(error)}"
        ) from None
    return result


def _main_toolchain(tables: list[Path]) -> str | None:
    """Finds the toolchain of most rows, whether a setting or the file itself gave it."""
    rows: Counter[str] = Counter()
    for path in tables:
        counts = read_columns(path, ["toolchain"])["toolchain"].value_counts()
        rows.update(counts[counts > 0].to_dict())
    return rows.most_common(1)[0][0] if rows else None
