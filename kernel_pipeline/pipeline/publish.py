"""Keeps the workspace's exports/ folder in step with the version in service."""

import shutil
from contextlib import suppress
from typing import Any

from kernel_pipeline.common.checksums import checksums
from kernel_pipeline.common.files import write_text
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.common.records import write_record
from kernel_pipeline.data.exports import Published
from kernel_pipeline.export.cpp.header import check_namespace
from kernel_pipeline.export.exporter import USUAL_NAMESPACE, USUAL_SHARE, Exporter
from kernel_pipeline.pipeline.candidates import read_candidates
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.store.exports import exports_folder, is_current, read_published, wanted_stamp
from kernel_pipeline.store.models import load_selector
from kernel_pipeline.store.registry import RegistryEntry, changing_entry, read_entry
from kernel_pipeline.store.validations import condemnation
from kernel_pipeline.store.versions import chosen_version
from kernel_pipeline.store.workspace import Workspace

_USUAL_OPTIONS = {"namespace": USUAL_NAMESPACE, "within": USUAL_SHARE, "candidates": None}
_NAMES = ("selector.hpp", "kernel_set.json", "kernel_set.inc")


def publish(
    workspace: Workspace, key: str, warn: Warn, **given: str | float | None
) -> Published | None:
    """Writes the exports, unless they are current. The record goes last, so a killed run repeats.

    `given` may set the namespace, within and candidates. They last until they are set again.
    """
    with workspace.lock(f"exports-{key}"):
        folder, entry = exports_folder(workspace, key), read_entry(workspace, key)
        if not entry.champion:
            entry.check_is_whole(workspace)
            shutil.rmtree(folder, ignore_errors=True)
            return None
        before = read_published(workspace, key)
        options: dict[str, Any] = _USUAL_OPTIONS | (
            entry.export_options or (before.options if before else {})
        )
        options |= {name: value or None for name, value in given.items() if value is not None}
        check_namespace(options["namespace"] or "")
        if before and before.options == options and is_current(workspace, entry):
            return before
        record = Published(
            version=entry.champion, stamp=wanted_stamp(workspace, entry), options=options
        )
        if before is None or before.version != record.version:
            _withdraw(workspace, key)  # whatever happens next, those are of a version that left
        texts = _texts(workspace, entry, record, warn)
        if options != (entry.export_options or _USUAL_OPTIONS):
            with changing_entry(workspace, key) as changing:
                changing.export_options = options
        (folder / "exports.json").unlink(missing_ok=True)
        for name in _NAMES:
            if name in texts:
                write_text(folder / name, texts[name])
            else:
                (folder / name).unlink(missing_ok=True)
        record.files = list(texts)
        record.checksums = {
            name: value for name, value in checksums(folder).items() if name in texts
        }
        write_record(folder / "exports.json", record)
        if record.problem:
            warn(f"{key}: {record.problem}")
        return record


def follow_champion(workspace: Workspace, key: str, warn: Warn) -> Published | None:
    """Brings exports that exist up to date after a decision. A failure only warns: it is made."""
    if not exports_folder(workspace, key).exists() or is_current(
        workspace, read_entry(workspace, key)
    ):
        return None
    try:
        return publish(workspace, key, warn)
    except PipelineError as error:
        warn(f"{key} could not be exported again: {error}")
        return None


def _withdraw(workspace: Workspace, key: str) -> None:
    for name in ("exports.json", *_NAMES):
        (exports_folder(workspace, key) / name).unlink(missing_ok=True)


def _texts(
    workspace: Workspace, entry: RegistryEntry, record: Published, warn: Warn
) -> dict[str, str]:
    """Makes each file's text, and fills in the record."""
    options: dict[str, Any] = record.options
    if failed := condemnation(workspace, entry.key, record.version):
        record.problem = f"version {record.version} is not exported: it {failed.summary()}"
        return {}
    version = chosen_version(workspace, entry.key, record.version)
    selector = load_selector(workspace, version)
    texts = {}
    exporter = Exporter(
        workspace, selector, read_candidates(selector, options["candidates"], workspace, warn)
    )
    try:
        choice = exporter.choose(share=options["within"])
        texts["kernel_set.json"] = exporter.kernel_set(choice)
        record.kernels, record.curve = choice.names, choice.curve
        with suppress(PipelineError):  # only CK's kernels have declarations
            texts["kernel_set.inc"] = exporter.declarations(choice)[0]
        record.header, record.shortlist = exporter.header_figure, exporter.student.shortlist
        exporter.check_header()
        texts = {"selector.hpp": exporter.header(options["namespace"]), **texts}
    except PipelineError as error:
        record.problem = str(error)
    return texts
