"""Keeps each model's folder in exports/ in step with its served version.

1. Only a complete new set of files replaces an earlier one.
2. Files that must not ship go, even if nothing can replace them: those of a version that failed or
   was rolled back, and those from before a kernel was barred.
3. A file is ours only while it is as recorded. No other is ever overwritten or removed.
4. A program may read the folder at any time, so the folder is never away.
"""

from collections.abc import Collection, Container, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kernel_pipeline.common.cpp_names import identifier
from kernel_pipeline.common.files import checksums, first_damaged, write_text
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.exporting.results import Export
from kernel_pipeline.libraries import FORMATS, Format
from kernel_pipeline.libraries.workloads import read_problems
from kernel_pipeline.pipeline.export import Exporter, FormatOptions, has_kernels_for
from kernel_pipeline.pipeline.select import read_candidates
from kernel_pipeline.pipeline.workload import workload_for, workspace_workload
from kernel_pipeline.problems.routing import part_for_model
from kernel_pipeline.runtime.errors import Damaged, PipelineError, Unreadable
from kernel_pipeline.runtime.files import atomic, draft_beside, move_over
from kernel_pipeline.workspace.cache import CacheEntry
from kernel_pipeline.workspace.comparisons import setting_path
from kernel_pipeline.workspace.exports import (
    RECORD,
    ExportRecord,
    ExportSettings,
    are_exports_current,
    as_settings,
    bars_digest,
    candidates_path,
    checked_settings,
    exports_entry,
    exports_folder,
    note_failure,
    read_export_record,
    save_settings,
)
from kernel_pipeline.workspace.models import ModelStore
from kernel_pipeline.workspace.records import write_record
from kernel_pipeline.workspace.state import ModelState
from kernel_pipeline.workspace.workspace import Workspace

_BYTECODE = "__pycache__"  # Python rewrites it, so it is in no record
_MOST_WARNINGS = 20


def publish(
    workspace: Workspace, key: str, warn: Warn, log: Warn | None = None, **changes: Any
) -> ExportRecord | None:
    """Writes the exports, unless they are current.

    `changes` are export settings. They are saved for this model once they have worked.
    `log` takes what the record and the checks also show. By default that goes to `warn`.
    """
    try:
        with workspace.model(key).lock("exports"):
            return _publish(workspace, key, warn, log or warn, as_settings(workspace, changes))
    except PipelineError as error:
        if not changes:
            note_failure(workspace, workspace.model(key).state(), str(error))
        raise


def follow_served_version(workspace: Workspace, key: str, warn: Warn) -> ExportRecord | None:
    """Brings existing exports up to date after a decision, which stands even if this fails."""
    state = workspace.model(key).state()
    if not exports_folder(workspace, key).exists() or are_exports_current(workspace, state):
        return None
    try:
        return publish(workspace, key, warn)
    except PipelineError as error:
        warn(f"{key} could not be exported again: {error}")
        return None


def _publish(
    workspace: Workspace, key: str, warn: Warn, log: Warn, changes: dict[str, Any]
) -> ExportRecord | None:
    store = workspace.model(key)
    state = store.state()
    previous = read_export_record(workspace, key)
    entry = exports_entry(workspace, state)
    folder = _SharedFolder(entry, previous, warn)
    if not state.served_version:
        store.require_state(state)
        save_settings(workspace, key, changes)
        folder.withdraw()
        return None
    if not changes and entry.is_current():
        return previous
    with ExitStack() as on_failure:
        # To go on shipping a version that was withdrawn is worse than to ship none.
        bars = bars_digest(workspace, state)
        lacks_bars = bool(previous and bars and previous.bars != bars)
        if is_withdrawn := lacks_bars or _is_withdrawn(store, state, previous):
            folder.distrust_if_unrecorded()
            on_failure.callback(folder.withdraw)
        settings = checked_settings(workspace, key, **changes)
        entry = exports_entry(workspace, state, settings)
        new = _make_set(workspace, key, state.served_version, settings, log)
        record = new.record
        if changes and not new.exports and not is_withdrawn:
            raise PipelineError(record.problem or "these settings give this model no export")
        record.inputs_digest, record.bars = entry.inputs_digest, bars
        if previous and not is_withdrawn and (lost := _lost(entry.folder, previous, new.failed)):
            why = f": {record.problem}" if record.problem else ""
            problem = f"exports/ keeps its set of version {previous.version}, as a new one lacks"
            problem += f" {lost}{why}"
            if changes:
                raise PipelineError(problem)
            update = {"inputs_digest": entry.inputs_digest, "problem": problem, "is_behind": True}
            record = previous.model_copy(update=update)
            write_record(entry.folder / RECORD, record)
        else:
            with draft_beside(entry.folder) as draft:
                new.write(draft)
                save_settings(workspace, key, changes)
                folder.replace_with(draft)
        entry.record([*record.checksums, RECORD])
        on_failure.pop_all()
    if record.problem:
        log(f"{key}: {record.problem}")
    return record


def _is_withdrawn(store: ModelStore, state: ModelState, previous: ExportRecord | None) -> bool:
    """Returns whether the folder's version was rolled back or failed, or with no record, may be."""
    if previous is None:
        was_undone = state.last_move is not None and state.last_move.action == "rolled back"
        return was_undone or bool(store.validations(state.served[-1]).failure())
    is_served = previous.version in state.served
    return not is_served or bool(store.validations(previous.version).failure())


def _lost(folder: Path, previous: ExportRecord, failed: Collection[str]) -> str:
    """Names the files of an intact earlier set that could not be made again."""
    if first_damaged(folder, previous.checksums):
        return ""
    return ", ".join(name for name in failed if name in previous.files)


@dataclass
class _NewSet:
    """A version's exports, before they are written. Each goes by its name in the folder."""

    record: ExportRecord
    exports: dict[str, Export] = field(default_factory=dict)
    failed: list[str] = field(default_factory=list)

    def note_figures(self, export: Export) -> None:
        if export.header:
            self.record.header = export.header
            self.record.shortlist = export.scored_kernels
        if choice := export.few_kernels:
            self.record.kernels = choice.names
            self.record.chosen_by = choice.basis
            self.record.curve = choice.curve

    def write(self, draft: Path) -> None:
        for name, export in self.exports.items():
            if isinstance(export.content, str):
                write_text(draft / name, export.content)
            elif isinstance(export.content, bytes):
                with atomic(draft / name) as file:
                    file.write_bytes(export.content)
            elif isinstance(export.content, dict):
                for file_name, text in export.content.items():
                    write_text(draft / name / file_name, text)
            else:
                export.content(draft / name)
        self.record.files = list(self.exports)
        self.record.checksums = {
            name: checksum for name, checksum in checksums(draft).items() if _BYTECODE not in name
        }
        write_record(draft / RECORD, self.record)


def _make_set(
    workspace: Workspace, key: str, number: int, settings: ExportSettings, warn: Warn
) -> _NewSet:
    """Makes each format that can be made. The record says why any other could not."""
    forms = {
        FORMATS[name].published_as.format(key=identifier(key)): FORMATS[name]
        for name in settings.formats
    }
    options = settings.model_dump(include={"namespace", "within", "candidates"})
    new = _NewSet(ExportRecord(version=number, options=options))
    if verdict := workspace.model(key).validations(number).failure():
        new.record.problem = f"version {number} is not exported: it {verdict.summary()}"
        new.failed = list(forms)
        return new
    exporter = _exporter(workspace, key, number, settings, warn)
    family = exporter.selector.features.key.family
    causes = []
    for name, form in forms.items():
        try:
            if form.input == "picks":
                export = _picks(exporter, settings, form, warn)
            else:
                export = exporter.export(form)
        except (Damaged, Unreadable):  # it may pass, so the exports must not count as current
            raise
        except PipelineError as error:
            new.failed.append(name)
            if form.expected_for is None or family in form.expected_for:
                causes.append(str(error))
            continue
        if export is None:
            continue
        new.note_figures(export)
        if export.refusal:
            new.failed.append(name)
            causes.append(export.refusal)
        else:
            new.exports[name] = export
    if len(new.failed) == len(forms) and not causes:
        raise PipelineError(
            f"formats: {', '.join(settings.formats)} can be made only for CK's kernels"
        )
    new.record.problem = "; ".join(dict.fromkeys(causes)) or None
    return new


def _exporter(
    workspace: Workspace, key: str, number: int, settings: ExportSettings, warn: Warn
) -> Exporter:
    selector = workspace.model(key).load(number)
    lists = [str(candidates_path(workspace, settings.candidates))] if settings.candidates else []
    candidates = read_candidates(selector, lists, workspace, warn)
    workload = workload_for(workspace, selector.reader)
    options = FormatOptions(settings.namespace, within=settings.within, workload=workload)
    return Exporter(workspace, selector, candidates, options)


def _picks(exporter: Exporter, settings: ExportSettings, form: Format, warn: Warn) -> Export | None:
    """Makes a file of picks. None if the model is of another library, or has no listed problem."""
    workspace, selector = exporter.workspace, exporter.selector
    if not has_kernels_for(form, selector):
        return None
    if settings.problems:
        listed = read_problems(setting_path(workspace, settings.problems), selector.reader.words)
        listed = replace(listed, origin=settings.problems)
    elif (workload := workspace_workload(workspace)) is not None:
        listed = workload
    else:
        raise PipelineError(
            f"{form.name} needs problems: set `problems`, or the files of workload.yaml"
        )
    if (problems := part_for_model(selector.reader, listed)) is None:
        return None
    if "like" in form.options and (like := settings.like_for(form.name)):
        options = replace(exporter.options, likes=[setting_path(workspace, like)])
        exporter = replace(exporter, options=options)
    place = exports_folder(workspace, selector.key) / form.published_as
    folder = None if place.suffix else place  # the library may have tuned into it since
    export = exporter.export(form, problems, folder)
    unread = [listed.prefix + error for error in listed.errors]
    for warning in [*unread, *problems.errors, *export.warnings][:_MOST_WARNINGS]:
        warn(f"{selector.key}, {form.name}: {warning}")
    if folder and isinstance(export.content, str):
        export.content = {"unnamed.txt": export.content}  # a warning has said what to call it
    if isinstance(export.content, dict):
        export.content |= export.beside
    return export


class _SharedFolder:
    """A model's folder in exports/, where a user may keep files too."""

    def __init__(self, entry: CacheEntry, record: ExportRecord | None, warn: Warn) -> None:
        self._entry = entry
        self._folder = entry.folder
        self._warn = warn
        # The cache's manifest stands in for a record that is lost.
        manifest = entry.manifest()
        recorded = record.checksums if record else manifest.files if manifest else {}
        self._recorded = {name: value for name, value in recorded.items() if name != RECORD}

    def distrust_if_unrecorded(self) -> None:
        """With no record, any file at an export's name may be withdrawn, and will be set aside."""
        if not self._recorded:
            key = identifier(self._folder.name)
            places = {form.published_as.format(key=key) for form in FORMATS.values()}
            names = (name for name in checksums(self._folder) if name.partition("/")[0] in places)
            self._recorded = {n: "" for n in names if ".kept-" not in n and _BYTECODE not in n}

    def replace_with(self, draft: Path) -> None:
        """Moves a finished set in, and removes what is left of the earlier one.

        A file that is the same keeps its time, and so causes no rebuild.
        """
        present, new = checksums(self._folder), checksums(draft)
        for name, checksum in new.items():
            if name == RECORD or present.get(name) == checksum:
                continue
            if name in present and _BYTECODE not in name:
                self._set_aside_if_foreign(name, present[name])
            (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            move_over(draft / name, self._folder / name)
        self._remove_recorded(present, but=new)
        self._folder.mkdir(exist_ok=True)
        move_over(draft / RECORD, self._folder / RECORD)

    def withdraw(self) -> None:
        """Removes the exports, and the folder too unless it holds something else."""
        self._remove_recorded(checksums(self._folder))
        (self._folder / RECORD).unlink(missing_ok=True)
        self._entry.manifest_path.unlink(missing_ok=True)
        with suppress(OSError):
            self._folder.rmdir()

    def _remove_recorded(self, present: Mapping[str, str], but: Container[str] = ()) -> None:
        parents: set[Path] = set()
        for name in (name for name in present if name in self._recorded and name not in but):
            self._set_aside_if_foreign(name, present[name])
            path = self._folder / name
            for file in (path, *path.parent.glob(f"{_BYTECODE}/{path.stem}.*.pyc")):
                file.unlink(missing_ok=True)
                parents.update(file.parents)
        for parent in sorted(parents, reverse=True):
            if self._folder in parent.parents and not any(parent.iterdir()):
                parent.rmdir()

    def _set_aside_if_foreign(self, name: str, checksum: str) -> None:
        path = self._folder / name
        if checksum != self._recorded.get(name) and path.stat().st_size:
            renamed = path.rename(path.with_name(f"{path.name}.kept-{checksum[:8]}"))
            self._warn(f"{path} was not as an export had left it, and is now {renamed.name}")
