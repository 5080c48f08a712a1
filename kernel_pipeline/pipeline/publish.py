"""Keeps the workspace's exports/ folder in step with the version in service."""

from collections.abc import Collection, Container, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernel_pipeline.common.checksums import checksums, first_fault
from kernel_pipeline.common.files import write_text
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.settings import ExportSettings, KeptFormat
from kernel_pipeline.export import FORMATS, USUAL_NAMESPACE, USUAL_SHARE
from kernel_pipeline.export.exporter import Exporter, Options, export_together, kernels_lacked
from kernel_pipeline.export.package import package_files
from kernel_pipeline.export.results import Export
from kernel_pipeline.libraries.ck.kernel_sets.declarations import identifier
from kernel_pipeline.libraries.ck.kernel_sets.folder import exported_kernels
from kernel_pipeline.pipeline.output_kinds import export_kind
from kernel_pipeline.pipeline.own_workload import own_calls, own_workload
from kernel_pipeline.pipeline.questions import own_part, read_candidates
from kernel_pipeline.problems.files import read_problems
from kernel_pipeline.runtime.errors import Damaged, PipelineError, Unreadable
from kernel_pipeline.runtime.files import atomic, draft_beside, move_over
from kernel_pipeline.runtime.model_file import SUFFIX
from kernel_pipeline.workspace.comparisons import setting_path
from kernel_pipeline.workspace.exports import (
    HEADER,
    RECORD,
    Published,
    as_setting,
    as_settings,
    candidates_path,
    exports_folder,
    is_current,
    note_failure,
    own_settings,
    read_published,
    read_settings,
    save_settings,
    wanted_stamp,
)
from kernel_pipeline.workspace.models import load_selector
from kernel_pipeline.workspace.records import write_record
from kernel_pipeline.workspace.registry import RegistryEntry, changing_entry, read_entry
from kernel_pipeline.workspace.validations import condemnation
from kernel_pipeline.workspace.versions import chosen_version
from kernel_pipeline.workspace.workspace import Workspace

_EARLIER_DEFAULTS = {"namespace": USUAL_NAMESPACE, "within": USUAL_SHARE}
_OF_FEW_KERNELS = ("kernel-set", "decl", "tile-engine")


def publish(workspace: Workspace, key: str, warn: Warn, **given: Any) -> Published | None:
    """Writes the exports, unless they are current. Only a complete set replaces an earlier one.

    `given` are export settings. They are saved as the model's own once they have worked.
    """
    try:
        return _publish(workspace, key, warn, given)
    except PipelineError as error:
        if not given:
            note_failure(workspace, read_entry(workspace, key), str(error))
        raise


def _publish(workspace: Workspace, key: str, warn: Warn, given: dict[str, Any]) -> Published | None:
    with workspace.lock(f"exports-{key}"), ExitStack() as on_failure:
        folder = exports_folder(workspace, key)
        entry = read_entry(workspace, key)
        given = as_settings(workspace, given)
        if not entry.champion:
            entry.check_is_whole(workspace)
            save_settings(workspace, key, given)
            withdraw(folder, read_published(workspace, key))
            return None
        before = read_published(workspace, key)
        if not given and is_current(workspace, entry):
            return before
        # To go on shipping a version that was withdrawn is worse than to ship none.
        if is_withdrawn := _is_withdrawn(workspace, entry, before):
            on_failure.callback(withdraw, folder, before)
        _keep_earlier_choices(workspace, entry, before)
        settings = read_settings(workspace, key, **given)
        record = Published(version=entry.champion, stamp=wanted_stamp(workspace, entry, settings))
        made, passed = _make(workspace, entry, settings, record, warn)
        if given and not made and not is_withdrawn:
            raise PipelineError(record.problem or "these settings give this model no export")
        if (
            before
            and not is_withdrawn
            and (lost := _lost(folder, before, settings, [*made, *passed]))
        ):
            why = f": {record.problem}" if record.problem else ""
            problem = f"exports/ keeps its set of version {before.version}, as a new one lacks"
            problem += f" {lost}{why}"
            if given:
                raise PipelineError(problem)
            changes = {"stamp": record.stamp, "problem": problem, "is_behind": True}
            record = before.model_copy(update=changes)
            write_record(folder / RECORD, record)
        else:
            with draft_beside(folder) as draft:
                _write(draft, key, made, record)
                save_settings(workspace, key, given)
                for path, kept in put_in_place(draft, folder, before).items():
                    warn(f"{path} was not as an export had left it, and is now {kept.name}")
        on_failure.pop_all()
    if record.problem:
        warn(f"{key}: {record.problem}")
    return record


def follow_champion(workspace: Workspace, key: str, warn: Warn) -> Published | None:
    """Brings exports that exist up to date after a decision. A failure only warns: it is made."""
    entry = read_entry(workspace, key)
    if not exports_folder(workspace, key).exists() or is_current(workspace, entry):
        return None
    try:
        return publish(workspace, key, warn)
    except PipelineError as error:
        warn(f"{key} could not be exported again: {error}")
        return None


def _is_withdrawn(workspace: Workspace, entry: RegistryEntry, before: Published | None) -> bool:
    """Tells whether the folder's version was rolled back or failed, or with no record, may be."""
    if before is None:
        was_undone = entry.last_move is not None and entry.last_move.action == "rolled back"
        return was_undone or bool(condemnation(workspace, entry.key, entry.served[-1]))
    is_served = before.version in entry.served
    return not is_served or bool(condemnation(workspace, entry.key, before.version))


def _keep_earlier_choices(
    workspace: Workspace, entry: RegistryEntry, before: Published | None
) -> None:
    """Moves what an earlier release was told in the launchpad into the model's settings file."""
    options = entry.export_options or (before.options if before and before.formats is None else {})
    chosen = {
        name: as_setting(workspace, str(value)) if name == "candidates" else value
        for name, value in options.items()
        if value and value != _EARLIER_DEFAULTS.get(name)
    }
    save_settings(workspace, entry.key, chosen | own_settings(workspace, entry.key))
    if entry.export_options:
        with changing_entry(workspace, entry.key) as changing:
            changing.export_options = {}


def _lost(folder: Path, before: Published, settings: ExportSettings, made: Container[str]) -> str:
    """Names the wanted files that the folder's set has and the new one lacks, if that is whole."""
    lacking = [export_names(folder.name)[form] for form in settings.formats if form not in made]
    lost = ", ".join(name for name in lacking if name in before.files)
    return "" if first_fault(folder, before.checksums) else lost


def _make(
    workspace: Workspace,
    entry: RegistryEntry,
    settings: ExportSettings,
    record: Published,
    warn: Warn,
) -> tuple[dict[str, Export], list[str]]:
    """Makes each format that can be made, and fills in the record.

    It also lists the files of picks that are not for this model, and so are not missed.
    """
    record.options = settings.model_dump(include={"namespace", "within", "candidates"})
    if failed := condemnation(workspace, entry.key, record.version):
        record.problem = f"version {record.version} is not exported: it {failed.summary()}"
        return {}, []
    version = chosen_version(workspace, entry.key, record.version)
    selector = load_selector(workspace, version)
    listed = settings.candidates and str(candidates_path(workspace, settings.candidates))
    candidates = read_candidates(selector, [listed] if listed else [], workspace, warn)
    has_own = entry.has_own_namespace or version.has_own_namespace
    namespace = settings.namespace or (None if has_own else USUAL_NAMESPACE)
    workload = own_calls(workspace, selector.reader)
    options = Options(namespace, within=settings.within, workload=workload)
    exporter = Exporter(workspace, selector, candidates, options)
    # Few kernels can be declared, and only CK's have configurations. That is no fault.
    optional = ["decl"] if selector.features.key.family == "ck" else ["decl", "tile-engine"]
    made: dict[str, Export] = {}
    problems = []
    passed: list[str] = []
    for form in sorted(set(settings.formats), key=list(export_names(entry.key)).index):
        try:
            is_picks = FORMATS[form].kept_as
            export = (
                kept_picks(exporter, settings, form, warn) if is_picks else exporter.export(form)
            )
        except (Damaged, Unreadable):  # it may pass, so the exports must not count as current
            raise
        except PipelineError as error:
            if form not in optional:
                problems.append(str(error))
            continue
        if export is None:
            passed.append(form)
            continue
        if form == "cpp":
            record.header = export.header
            record.shortlist = export.scored_kernels
        elif form in _OF_FEW_KERNELS:
            record.kernels = exporter.few_kernels.names
            record.chosen_by = exporter.few_kernels.basis
            record.curve = export.curve
        if export.refusal:
            problems.append(export.refusal)
        else:
            made[form] = export
    if not made and not problems and not passed:
        raise PipelineError(
            f"formats: {', '.join(settings.formats)} can be made only for CK's kernels"
        )
    record.problem = "; ".join(dict.fromkeys(problems)) or None
    return made, passed


def _write(draft: Path, key: str, made: dict[str, Export], record: Published) -> None:
    names = export_names(key)
    for form, export in made.items():
        if isinstance(export.content, str):
            write_text(draft / names[form], export.content)
        elif isinstance(export.content, bytes):
            with atomic(draft / names[form]) as file:
                file.write_bytes(export.content)
        elif isinstance(export.content, dict):
            for name, text in export.content.items():
                write_text(draft / names[form] / name, text)
        else:
            export.content(draft / names[form])
    record.formats = list(made)
    record.files = [names[form] for form in made]
    record.checksums = {
        name: checksum for name, checksum in checksums(draft).items() if "__pycache__" not in name
    }
    write_record(draft / RECORD, record)


def export_names(key: str) -> dict[str, str]:
    """Names each format's file. A package goes by its key, so that several can be imported."""
    return {
        "cpp": HEADER,
        "kernel-set": "kernel_set.json",
        "decl": "kernel_set.inc",
        "tile-engine": "tile_engine",
        "model": f"selector{SUFFIX}",
        "python": identifier(key),
        **{name: form.kept_as for name, form in FORMATS.items() if form.kept_as},
    }


def put_in_place(draft: Path, folder: Path, before: Published | None) -> dict[Path, Path]:
    """Moves a finished set into the folder, and removes what is left of the earlier one.

    A program may read the folder at any time, so it is never away. A file that is the same keeps
    its time, and so causes no rebuild. The record goes last, so a killed run repeats. Gives the
    files that were in the way, each with its new name.
    """
    held, new = checksums(folder), checksums(draft)
    own = _own_files(folder, held, before)
    moved = {}
    for name, checksum in new.items():
        path = folder / name
        if name == RECORD or held.get(name) == checksum:
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        if name in held and path not in own and path.stat().st_size:
            moved[path] = path.rename(path.with_name(f"{path.name}.kept-{held[name][:8]}"))
        move_over(draft / name, path)
    _remove(folder, own - {folder / name for name in new})
    folder.mkdir(exist_ok=True)
    move_over(draft / RECORD, folder / RECORD)
    return moved


def withdraw(folder: Path, before: Published | None) -> None:
    """Removes the exports, and the folder too unless it holds something else."""
    _remove(folder, _own_files(folder, checksums(folder), before))
    (folder / RECORD).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


def _own_files(folder: Path, held: Mapping[str, str], before: Published | None) -> set[Path]:
    """Finds the files that an export wrote, less those to which a library has added timings."""
    listed = before.checksums if before else {}
    own = {folder / name for name in listed if held.get(name) == listed[name]}
    for form, name in export_names(folder.name).items():
        place = folder / name
        if not (kind := export_kind(form)):
            own |= {*(package_files(place) if form == "python" else exported_kernels(place))}
            continue
        # In a library's folder, what the record does not list is the user's.
        inside = (p for p in place.glob("*") if not before or f"{name}/{p.name}" in listed)
        paths = [place] if place.is_file() else inside
        own |= {path for path in paths if path in own or kind.recognises(path)}
    return own


def _remove(folder: Path, paths: Collection[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
    for parent in sorted({parent for path in paths for parent in path.parents}, reverse=True):
        if folder in parent.parents and parent.is_dir() and not any(parent.iterdir()):
            parent.rmdir()


def kept_picks(
    exporter: Exporter, settings: ExportSettings, form: KeptFormat, warn: Warn
) -> Export | None:
    """Gives None if the model is of another library, or none of the problems is its own."""
    workspace, selector = exporter.workspace, exporter.selector
    if kernels_lacked(form, selector):
        return None
    named = settings.problems and setting_path(workspace, settings.problems)
    given = read_problems(named, selector.reader.words) if named else own_workload(workspace)
    if given is None:
        raise PipelineError(f"{form} needs problems: set `problems`, or the files of workload.yaml")
    origin = f"{settings.problems or 'workload.yaml'}: "
    if (asked := own_part(selector.reader, given, origin, lambda _: None)) is None:
        return None
    like = settings.like_for(form) if "like" in FORMATS[form].takes else None
    likes = [setting_path(workspace, like)] if like else []
    options = replace(exporter.options, problems=asked.fields, listed=asked.given, likes=likes)
    if "." not in FORMATS[form].kept_as:  # the library may have tuned into it since
        options = replace(
            options, folder=exports_folder(workspace, selector.key) / FORMATS[form].kept_as
        )
    made = export_together(form, [replace(exporter, options=options)])
    for warning in [*(origin + each for each in given.broken), *asked.errors, *made.warnings][:20]:
        warn(f"{selector.key}, {form}: {warning}")
    if isinstance(made.content, str) and "." not in FORMATS[form].kept_as:
        made.content = {"unnamed.txt": made.content}  # a warning has said what to call it
    if isinstance(made.content, dict):
        made.content |= made.beside
    return made
