"""Exports a version of a model to a place that the user names."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from kernel_pipeline.common.cpp_names import check_namespace
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.export import FORMATS
from kernel_pipeline.export.exporter import Export, Exporter, Options
from kernel_pipeline.pipeline.own_workload import own_calls
from kernel_pipeline.pipeline.questions import read_candidates, read_problem_file
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.store.registry import changing_entry
from kernel_pipeline.store.validations import condemnation
from kernel_pipeline.store.workspace import Workspace


@dataclass(frozen=True)
class ExportRequest:
    format: str
    output: Path
    options: Options
    candidates: str | None = None
    problems: Path | None = None
    force: bool = False


def export(
    workspace: Workspace,
    selector: Selector,
    request: ExportRequest,
    write_text: Callable[[str, Path], None],
    warn: Warn,
) -> tuple[Export, list[str]]:
    """Writes the export, and keeps its version from pruning. Also gives the problems' errors."""
    options = request.options
    if options.namespace is not None:
        check_namespace(options.namespace)
    failed = condemnation(workspace, selector.key, selector.version)
    if failed and FORMATS[request.format].ships and not request.force:
        raise PipelineError(
            f"version {selector.version} of {selector.key} is not exported: it {failed.summary()}."
            " Name another with --version, or pass --force"
        )
    candidates = read_candidates(selector, request.candidates, workspace, warn)
    if "within" in FORMATS[request.format].takes:
        options = replace(options, workload=own_calls(workspace, selector.reader))
    errors: list[str] = []
    if request.problems:
        asked = read_problem_file(selector.reader, request.problems, warn)
        errors = asked.errors
        options = replace(options, problems=asked.fields, places=asked.given.places)
    try:
        made = Exporter(workspace, selector, candidates, options).export(request.format)
    except PipelineError as error:
        if request.problems:
            raise PipelineError("; ".join([f"{request.problems}: {error}", *errors[:5]])) from None
        raise
    if made.refusal and not request.force:
        raise PipelineError(made.refusal)
    # What cannot be written to is not pruned from here either.
    if os.access(workspace.root, os.W_OK):
        with changing_entry(workspace, selector.key) as entry:
            entry.keep(selector.version)
    if isinstance(made.content, str):
        write_text(made.content, request.output)
    elif remark := made.content(request.output):
        made.summary += f"; {remark}"
    for warning in filter(None, [*made.warnings, selector.caveat]):
        warn(warning)
    return made, errors
