"""Keeps the workspace's exports/ folder in step with the version in service."""

import shutil
from contextlib import suppress

from kernel_pipeline.errors import PipelineError
from kernel_pipeline.export.exporter import USUAL_NAMESPACE, USUAL_SHARE, Exporter
from kernel_pipeline.files import write_text
from kernel_pipeline.hardware.devices import Warn
from kernel_pipeline.model.listed_candidates import read_candidates
from kernel_pipeline.model.selector import Selector
from kernel_pipeline.store.published import Published, exports_folder, read_published, wanted_stamp
from kernel_pipeline.store.service import read_service
from kernel_pipeline.store.workspace import Workspace, write_record


def publish(
    workspace: Workspace,
    key: str,
    warn: Warn,
    *,
    namespace: str = USUAL_NAMESPACE,
    within: float = USUAL_SHARE,
    candidates: str | None = None,
) -> Published | None:
    """Does nothing if the folder is current. The record goes last, so a killed run repeats."""
    with workspace.lock(f"exports-{key}"):
        folder, service = exports_folder(workspace, key), read_service(workspace, key)
        if not service.in_service:
            shutil.rmtree(folder, ignore_errors=True)
            return None
        record = Published(version=service.in_service, stamp=wanted_stamp(workspace, service))
        record.options = {"namespace": namespace, "within": within, "candidates": candidates}
        before = read_published(workspace, key)
        if before and (before.stamp, before.options) == (record.stamp, record.options):
            return before
        selector, texts = Selector.load(key, workspace.root, service.in_service), {}
        exporter = Exporter(
            workspace, selector, read_candidates(selector, candidates, workspace, warn)
        )
        try:
            texts["selector.hpp"], choice = (
                exporter.header(namespace),
                exporter.choose(share=within),
            )
            texts["kernel_set.json"] = exporter.kernel_set(choice)
            record.shortlist, record.kernels = exporter.student.shortlist, choice.names
            record.curve = choice.curve
            with suppress(PipelineError):  # only CK's kernels have declarations
                texts["kernel_set.inc"] = exporter.declarations(choice)[0]
        except PipelineError as error:
            record.problem = str(error)
        (folder / "exports.json").unlink(missing_ok=True)
        for name in before.files if before else ():
            if name not in texts:
                (folder / name).unlink(missing_ok=True)
        for name, text in texts.items():
            write_text(folder / name, text)
        record.files = list(texts)
        write_record(folder / "exports.json", record)
        return record
