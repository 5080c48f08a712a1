"""The drops: a copy of each benchmark file, the tables made from it, and the ledger of them all.

A copy cannot be rebuilt, and is checked against its id. Its tables and summary are one cache entry.
"""

import os
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.files import file_hash, stat_key
from kernel_pipeline.common.streams import content_hash
from kernel_pipeline.libraries.file_names import companion_of, device_in_name
from kernel_pipeline.runtime.errors import Damaged, PipelineError, Unreadable, cause_of
from kernel_pipeline.runtime.files import atomic
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.timings.summary import Summary
from kernel_pipeline.workspace import inbox
from kernel_pipeline.workspace.cache import CACHE_VERSION, CacheEntry, manifest_name
from kernel_pipeline.workspace.ledger import Drop, IngestResult, Ledger
from kernel_pipeline.workspace.records import read_if_intact, record_bytes, write_record

if TYPE_CHECKING:
    from kernel_pipeline.libraries.small_files import FileTables
    from kernel_pipeline.timings.measurements import Normalized
    from kernel_pipeline.workspace.workspace import Workspace

CONTENT = "content"
COMPANION = "companion"
_RECORD = "drop.json"
_CHECKPOINT_SECONDS = 0.5
_WORTH_JOINING = 6
ReadAhead = tuple[Drop, "FileTables | None"]


@dataclass(frozen=True)
class Original:
    """An inbox file, and the drop that it is."""

    drop: Drop
    files: dict[str, Path]
    """By the name of each one's copy."""
    file_hash: str


@dataclass(frozen=True)
class Drops:
    """The settings are read once for each of these objects, so keep one for a batch of drops."""

    workspace: "Workspace"

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog.load(self.workspace.settings)

    @cached_property
    def settings_digest(self) -> str:
        """Digests all the settings that decide how a file is normalized."""
        waits = {"settle_seconds", "batch_wait_seconds"}
        ingest = self.workspace.settings.ingest.model_dump(exclude=waits)
        return digest(CACHE_VERSION, ingest, Catalog.load(self.workspace.settings).model_dump())

    # The ledger. It can be rebuilt from the inbox.

    @property
    def ledger_path(self) -> Path:
        return self.workspace.root / "ledger.json"

    def ledger(self) -> Ledger:
        if ledger := self._intact_ledger():
            return ledger
        raise PipelineError(
            f"{self.ledger_path} is damaged or missing: `kernel-pipeline run` makes it again from"
            " the inbox"
        )

    def repaired_ledger(self) -> Ledger:
        """Reads the ledger. A damaged one is begun again, so that every file is ingested anew."""
        if ledger := self._intact_ledger():
            return ledger
        with self.workspace.lock("ledger"):
            ledger = self._intact_ledger() or Ledger()
            write_record(self.ledger_path, ledger)
        return ledger

    @contextmanager
    def changing_ledger(self) -> Iterator[Ledger]:
        with self.workspace.lock("ledger"):
            ledger = self.repaired_ledger()
            if not self.ledger_path.exists():  # drops with no ledger would mean that it is lost
                write_record(self.ledger_path, ledger)
            yield ledger
            write_record(self.ledger_path, ledger)

    @contextmanager
    def checkpoints(self, ledger: Ledger) -> Iterator[Callable[[], None]]:
        """Saves a long change at an interruption, and now and then in case of a kill."""
        due = time.monotonic() + _CHECKPOINT_SECONDS

        def checkpoint() -> None:
            nonlocal due
            if (start := time.monotonic()) >= due:
                write_record(self.ledger_path, ledger)
                # A large ledger is saved less often, so that saving takes a twentieth of the time.
                due = start + max(_CHECKPOINT_SECONDS, 20 * (time.monotonic() - start))

        try:
            yield checkpoint
        except BaseException:
            with suppress(OSError):
                write_record(self.ledger_path, ledger)
            raise

    def _intact_ledger(self) -> Ledger | None:
        if not (self.workspace.root / "drops").exists() and not self.ledger_path.exists():
            return Ledger()
        return read_if_intact(Ledger, self.ledger_path)

    # The copies.

    def folder(self, drop_id: str) -> Path:
        return self.workspace.root / "drops" / drop_id

    def identify(self, path: Path) -> Original:
        """Reads an inbox file and its sidecars to find which drop it is."""
        name = inbox.name_of(self.workspace, path)
        sidecar = inbox.sidecar_in_inbox(self.workspace, path, self.catalog)
        files = {CONTENT: path}
        if companion := companion_of(path):
            files[COMPANION] = companion
        modified_at = datetime.fromtimestamp(path.stat().st_mtime, UTC)
        hashes = [content_hash(file) for file in files.values()]
        drop = Drop(
            id=_drop_id(hashes, sidecar, name),
            name=name,
            sidecar=sidecar,
            received_at=datetime.now(UTC),
            modified_at=modified_at,
        )
        return Original(drop, files, hashes[0])

    def store(self, original: Original) -> None:
        """Copies the file to drops/, unless its drop is there already."""
        folder = self.folder(original.drop.id)
        if folder.exists():
            return
        with atomic(folder) as draft:
            draft.mkdir()
            for name, file in original.files.items():
                shutil.copyfile(file, draft / name)
            if not _holds(draft, original.drop):
                raise PipelineError("it changed while it was read, and will be read again")
            (draft / _RECORD).write_bytes(record_bytes(original.drop))

    def intact_record(self, drop_id: str, ledger: Ledger) -> Drop:
        """Returns a drop's record once its copy is intact. A damaged one is restored."""
        folder = self.folder(drop_id)
        record = self._stored_record(drop_id)
        if record and record.id == drop_id and _holds(folder, record):
            return record
        result = ledger.drops.get(drop_id)
        if original := self._find_original(drop_id, ledger):
            drop = original.drop
            # The file may have been touched since, and a drop's time orders it among the others.
            if record:
                drop.modified_at = record.modified_at
            elif result and result.time:
                drop.modified_at = result.time
            for name, file in original.files.items():
                with atomic(folder / name) as draft:
                    shutil.copyfile(file, draft)
            write_record(folder / _RECORD, drop)
            if _holds(folder, drop):
                return drop
        known = result or record
        raise PipelineError(
            f"{folder / (CONTENT if record else _RECORD)} is damaged or missing, and the inbox no"
            f" longer holds {known.name if known else 'its file'}. Restore {folder} from a backup,"
            " or add that file again with the same settings"
        )

    def stated_space(self, drop_ids: list[str]) -> int:
        """Returns the most kernels that any of these drops was chosen from, or 0 if none says."""
        return max((sidecar.space or 0 for sidecar in self.sidecars(drop_ids)), default=0)

    def sidecars(self, drop_ids: Iterable[str]) -> Iterator[Sidecar]:
        """Reads the settings of those of these drops whose records are intact."""
        return (record.sidecar for record in map(self._stored_record, drop_ids) if record)

    def _stored_record(self, drop_id: str) -> Drop | None:
        return read_if_intact(Drop, self.folder(drop_id) / _RECORD)

    def _find_original(self, drop_id: str, ledger: Ledger) -> Original | None:
        for name, file in inbox.scan(self.workspace).items():
            if name in ledger.files and ledger.files[name].drop == drop_id and not file.fault:
                original = self.identify(Path(file.path))
                if original.drop.id == drop_id:
                    return original
        return None

    # The normalized tables, one for each model key, and the summary.

    def table_path(self, key: str, drop_id: str) -> Path:
        return self.workspace.root / _table_name(key, drop_id)

    def read_table(self, key: str, drop_id: str, also: tuple[str, ...]) -> "Normalized":
        """Reads a drop's problem and kernel columns for a key, and those in `also`."""
        from kernel_pipeline.timings.measurements import Normalized

        return Normalized.read(self.intact_table(key, drop_id), also)

    def toolchains_in(self, key: str, drop_id: str) -> list[str]:
        from kernel_pipeline.timings.measurements import read_columns

        rows = read_columns(self.intact_table(key, drop_id), ["toolchain"])
        counts = rows["toolchain"].value_counts()
        return list(counts.index[counts > 0])

    def intact_table(self, key: str, drop_id: str) -> Path:
        """Returns the path of a drop's table for a key, rebuilt if it is damaged."""
        path = self.table_path(key, drop_id)
        if not self._entry(drop_id).has_intact(_table_name(key, drop_id)):
            result = self._rebuild(drop_id, path)
            if key not in result.valid_rows:
                raise Damaged(
                    f"{path} is damaged or missing, and under today's settings {result.name} no"
                    f" longer feeds {key}. Restore it from a backup, or undo the change of settings"
                )
        return path

    def stored_summary(self, drop_id: str) -> Summary | None:
        """Reads a drop's summary, or returns None if it is missing or damaged."""
        return read_if_intact(Summary, self.workspace.root / _summary_name(drop_id))

    def summary(self, drop_id: str) -> Summary | None:
        """Reads an ingested drop's summary, rebuilt if it is damaged."""
        if summary := self.stored_summary(drop_id):
            return summary
        self._rebuild(drop_id, self.workspace.root / _summary_name(drop_id))
        return self.stored_summary(drop_id)

    def is_up_to_date(self, drop_id: str, result: IngestResult) -> bool:
        """Whether a drop needs no work. It opens no file, since a sensor asks of every drop."""
        if result.settings_digest != self.settings_digest:
            return False
        return result.status != "ingested" or result.stat_key == self._stat_key(drop_id, result)

    def update(self, drop_id: str, ledger: Ledger, ahead: ReadAhead | None = None) -> None:
        """Checks a drop's files, and normalizes it unless its tables are current."""
        result = ledger.drops[drop_id]
        if self.is_up_to_date(drop_id, result):
            return
        record, read = ahead or (self.intact_record(drop_id, ledger), None)
        if result.settings_digest == self.settings_digest and self._entry(drop_id).is_current():
            result.stat_key = self._stat_key(drop_id, result)
        else:
            ledger.drops[drop_id] = self._normalize(record, ledger, read)

    def read_ahead(self, drop_ids: Iterable[str], ledger: Ledger) -> dict[str, ReadAhead]:
        """Normalizes together those of these new drops that are small and alike."""
        from kernel_pipeline.libraries.small_files import MOST_BYTES, header_of, normalize_together

        alike: dict[object, list[Drop]] = {}
        new = [drop for drop in drop_ids if ledger.drops[drop].status == "received"]
        for drop_id in new if len(new) >= _WORTH_JOINING else ():
            with suppress(PipelineError, OSError):  # `update` reports it
                path = self.folder(drop_id) / CONTENT
                if path.stat().st_size <= MOST_BYTES and (header := header_of(path.read_bytes())):
                    drop = self.intact_record(drop_id, ledger)
                    settings = digest(drop.sidecar.identity() | {"measured_at": None})
                    alike.setdefault((header, settings), []).append(drop)
        ahead: dict[str, ReadAhead] = {}
        for drops in (drops for drops in alike.values() if len(drops) >= _WORTH_JOINING):
            paths = [self.folder(drop.id) / CONTENT for drop in drops]
            name, sidecar = Path(drops[0].name).name, drops[0].sidecar
            read = normalize_together(paths, name, sidecar, self.workspace.settings, self.catalog)
            for position, tables in read.items():
                drop = drops[position]
                ahead[drop.id] = drop, tables._replace(measured_at=drop.sidecar.measurement_time)
        return ahead

    def _entry(self, drop_id: str) -> CacheEntry:
        """Names a drop's cache entry. Its settings are in the ledger, which has refusals too."""
        return self.workspace.cache.entry(f"drops/{drop_id}", drop_id, self.workspace.root)

    def _normalize(
        self, drop: Drop, ledger: Ledger, read: "FileTables | None" = None
    ) -> IngestResult:
        """Writes a drop's tables and summary, and returns the result, which may be a refusal."""
        import pyarrow.compute as pc

        from kernel_pipeline.libraries.small_files import FileTables

        before = ledger.drops.get(drop.id) or IngestResult(name=drop.name, status="received")
        result = IngestResult(
            name=before.name,
            status="ingested",
            settings_digest=self.settings_digest,
            file_hash=before.file_hash,
            replaced_by=before.replaced_by,
            arrived_at=before.arrived_at or drop.received_at,
            repeats=before.repeats,
            written_by=drop.sidecar.written_by,
            barred_kernels=drop.sidecar.barred_kernels or (),
        )
        try:
            devices = {ledger.keys[key].device for key in before.valid_rows}
            name = Path(before.name).name
            tables, summary, measured_at = read or FileTables.of(
                self._read_keeping_devices(drop, name, devices)
            )
        except Unreadable:
            raise
        except PipelineError as error:
            return result.model_copy(update={"status": "refused", "reason": str(error)})

        toolchains: Counter[str] = Counter()

        def write(place: Callable[[str], Path]) -> None:
            for key, table in tables.items():
                table.write(place(_table_name(str(key), drop.id)))
                ledger.keys[str(key)] = key
                result.valid_rows[str(key)] = pc.sum(table.rows["is_valid"]).as_py()
                counts = pc.value_counts(table.rows["toolchain"].drop_null()).to_pylist()
                toolchains.update({count["values"]: count["counts"] for count in counts})
            place(_summary_name(drop.id)).write_bytes(record_bytes(summary))

        # Versions may have been trained on its table for a key that it no longer feeds.
        self._entry(drop.id).add_files(write)
        result.time = (measured_at or drop.modified_at).astimezone(UTC)
        result.is_dated = measured_at is not None
        result.toolchain = max(toolchains, key=toolchains.__getitem__, default=None)
        paths = (self.table_path(key, drop.id) for key in result.valid_rows)
        result.tables_digest = digest([file_hash(path) for path in paths])
        result.stat_key = self._stat_key(drop.id, result)
        return result

    def _read_keeping_devices(self, drop: Drop, name: str, devices: set[str]) -> "Normalized":
        """Normalizes a drop. A part that was listed later does not take it from `devices`."""
        from kernel_pipeline.libraries.benchmark_files import normalize_file

        folder = self.folder(drop.id)
        settings = self.workspace.settings
        catalog = Catalog.load(settings)
        companion = folder / COMPANION if (folder / COMPANION).exists() else None
        read = partial(normalize_file, folder / CONTENT, drop.sidecar, settings, name=name)
        table = read(catalog=catalog, companion=companion)
        if devices and set(table.rows["device"].unique()) != devices:
            with suppress(PipelineError):
                as_before = read(catalog=catalog.without_rarer_parts(), companion=companion)
                if set(as_before.rows["device"].unique()) == devices:
                    return as_before
        return table

    def _stat_key(self, drop_id: str, result: IngestResult) -> str:
        """Returns a value that changes when any stored file of the drop does."""
        names = [f"drops/{drop_id}/{name}" for name in (CONTENT, COMPANION, _RECORD)]
        names += [_summary_name(drop_id), *(_table_name(key, drop_id) for key in result.valid_rows)]
        names.append(manifest_name(f"drops/{drop_id}"))
        root = os.fspath(self.workspace.root)  # Path objects would cost more than the stat calls
        return digest([stat_key(f"{root}/{name}") for name in names])

    def _rebuild(self, drop_id: str, damaged: Path) -> IngestResult:
        try:
            with self.workspace.lock("intake"), self.changing_ledger() as ledger:
                result = self._normalize(self.intact_record(drop_id, ledger), ledger)
                if result.status == "refused":
                    raise PipelineError(
                        f"today's settings refuse {result.name} ({result.reason}). Restore it from"
                        " a backup, or undo the change of settings"
                    )
                before = ledger.drops.get(drop_id)
                if before is None or before.tables_digest != result.tables_digest:
                    result.settings_digest = ""  # so that an ingest follows up the new rows
                ledger.drops[drop_id] = result
        except (PipelineError, OSError) as error:
            raise Damaged(
                f"{damaged} is damaged or missing, and cannot be made again: {cause_of(error)}"
            ) from None
        return result


def _table_name(key: str, drop_id: str) -> str:
    return f"normalized/{key}/{drop_id}.parquet"


def _summary_name(drop_id: str) -> str:
    return f"summaries/{drop_id}.json"


def _drop_id(hashes: list[str], sidecar: Sidecar, name: str) -> str:
    # A find-db's name is its only word on the device, so it is part of what the drop is.
    in_name = device_in_name(Path(name).name)
    if int(in_name.get("num_cus", 10)) < 10:  # stored ids were made without so short a count
        del in_name["num_cus"]
    return digest(hashes, sidecar.identity() | {"in_name": in_name})


def _holds(folder: Path, drop: Drop) -> bool:
    copies = [folder / name for name in (CONTENT, COMPANION) if (folder / name).is_file()]
    return _drop_id([content_hash(copy) for copy in copies], drop.sidecar, drop.name) == drop.id
