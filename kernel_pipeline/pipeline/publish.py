"""Keeps the workspace's exports/ folder in step with the version in service."""

import shutil
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from kernel_pipeline.common.checksums import checksums
from kernel_pipeline.common.cpp_names import check_namespace
from kernel_pipeline.common.files import write_text
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.records import write_record
from kernel_pipeline.data.exports import Published
from kernel_pipeline.export import USUAL_NAMESPACE, USUAL_SHARE
from kernel_pipeline.export.exporter import Export, Exporter, Options
from kernel_pipeline.export.package import is_package
from kernel_pipeline.kernel_sets.declarations import identifier
from kernel_pipeline.pipeline.questions import read_candidates
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.model_file import SUFFIX
from kernel_pipeline.store.exports import exports_folder, is_current, read_published, wanted_stamp
from kernel_pipeline.store.models import load_selector
from kernel_pipeline.store.registry import changing_entry, read_entry
from kernel_pipeline.store.validations import condemnation
from kernel_pipeline.store.versions import chosen_version
from kernel_pipeline.store.workspace import Workspace

_USUAL_OPTIONS = {"namespace": USUAL_NAMESPACE, "within": USUAL_SHARE, "candidates": None}
_RECORD = "exports.json"
_FULL = ("model", "python")


def publish(
    workspace: Workspace, key: str, warn: Warn, **given: str | float | None
) -> Published | None:
    """Writes the exports, unless they are current. The record goes last, so a killed run repeats.

    `given` may set the namespace, within and candidates. They last until they are set again.
    """
    with workspace.lock(f"exports-{key}"):
        folder = exports_folder(workspace, key)
        entry = read_entry(workspace, key)
        if not entry.champion:
            entry.check_is_whole(workspace)
            shutil.rmtree(folder, ignore_errors=True)
            return None
        before = read_published(workspace, key)
        lasting = entry.export_options or (before.options if before else {})
        options: dict[str, Any] = _USUAL_OPTIONS | lasting
        options |= {name: value or None for name, value in given.items() if value is not None}
        check_namespace(options["namespace"] or "")
        if before and before.options == options and is_current(workspace, entry):
            return before
        stamp = wanted_stamp(workspace, entry)
        record = Published(version=entry.champion, stamp=stamp, options=options)
        names = _names(key)
        with ExitStack() as unless_made:
            if before is None or before.version != record.version:
                # Those are of a version that left. A program may load the full model at any
                # time, so that stays until the next one takes its place.
                _remove(folder, [_RECORD, *(names[form] for form in names if form not in _FULL)])
                unless_made.callback(_remove, folder, names.values())
            made = {names[form]: each for form, each in _make(workspace, key, record, warn).items()}
            unless_made.pop_all()
        if options != (entry.export_options or _USUAL_OPTIONS):
            with changing_entry(workspace, key) as changing:
                changing.export_options = options
        _remove(folder, [_RECORD, *(name for name in names.values() if name not in made)])
        _write(folder, made, record)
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


def _names(key: str) -> dict[str, str]:
    """Names each format's file. A package goes by its key, so that several can be imported."""
    return {
        "cpp": "selector.hpp",
        "kernel-set": "kernel_set.json",
        "decl": "kernel_set.inc",
        "model": f"selector{SUFFIX}",
        "python": identifier(key),
    }


def _make(workspace: Workspace, key: str, record: Published, warn: Warn) -> dict[str, Export]:
    """Makes each format's export, and fills in the record."""
    given: dict[str, Any] = record.options
    if failed := condemnation(workspace, key, record.version):
        record.problem = f"version {record.version} is not exported: it {failed.summary()}"
        return {}
    selector = load_selector(workspace, chosen_version(workspace, key, record.version))
    candidates = read_candidates(selector, given["candidates"], workspace, warn)
    options = Options(given["namespace"], within=given["within"])
    exporter = Exporter(workspace, selector, candidates, options)
    made = {}
    try:
        for form in (*_FULL, "kernel-set"):
            made[form] = exporter.export(form)
        record.kernels = exporter.few_kernels.names
        record.curve = exporter.few_kernels.curve
        with suppress(PipelineError):  # only CK's kernels have declarations
            made["decl"] = exporter.export("decl")
        header = exporter.export("cpp")
        record.header = header.header
        record.shortlist = header.scored_kernels
        record.problem = header.refusal
        if not header.refusal:
            made["cpp"] = header
    except PipelineError as error:
        record.problem = str(error)
    return {form: made[form] for form in _names(key) if form in made}


def _write(folder: Path, made: dict[str, Export], record: Published) -> None:
    for name, export in made.items():
        if isinstance(export.content, str):
            write_text(folder / name, export.content)
        else:
            if (folder / name).is_dir() and not is_package(folder / name):
                shutil.rmtree(folder / name)  # its mark is damaged
            export.content(folder / name)
    record.files = list(made)
    record.checksums = {
        name: checksum
        for name, checksum in checksums(folder).items()
        if name.partition("/")[0] in made and "__pycache__" not in name
    }
    write_record(folder / _RECORD, record)


def _remove(folder: Path, names: Iterable[str]) -> None:
    for path in (folder / name for name in names):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
