"""Exports a version of a model to a place that the user names."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from kernel_pipeline.common.cpp_names import check_namespace
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.export import FORMATS
from kernel_pipeline.export.exporter import (
    Export,
    Exporter,
    Options,
    export_together,
    kernels_lacked,
)
from kernel_pipeline.pipeline.export_places import check_nothing_is_lost, placed
from kernel_pipeline.pipeline.own_workload import own_calls
from kernel_pipeline.pipeline.questions import read_candidates, read_for_models, read_problem_file
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.store.registry import changing_entry
from kernel_pipeline.store.workspace import Workspace

WriteText = Callable[[str, Path], None]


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
    write_text: WriteText,
    warn: Warn,
) -> tuple[Export, list[str]]:
    """Writes the export, and keeps its version from pruning. Also gives the problems' errors."""
    options = request.options
    if options.namespace is not None:
        check_namespace(options.namespace)
    candidates = read_candidates(selector, request.candidates, workspace, warn)
    if "within" in FORMATS[request.format].takes:
        options = replace(options, workload=own_calls(workspace, selector.reader))
    errors: list[str] = []
    if request.problems:
        asked = read_problem_file(selector.reader, request.problems, warn)
        errors = asked.errors
        options = replace(options, problems=asked.fields, listed=asked.given)
    try:
        made = Exporter(workspace, selector, candidates, options).export(request.format)
    except PipelineError as error:
        if request.problems:
            raise PipelineError("; ".join([f"{request.problems}: {error}", *errors[:5]])) from None
        raise
    _deliver(workspace, [selector], made, request, write_text, warn)
    return made, errors


def export_picks(
    workspace: Workspace,
    selectors: Mapping[str, Selector],
    request: ExportRequest,
    write_text: WriteText,
    warn: Warn,
) -> tuple[Export, list[Selector], list[str]]:
    """Writes a file of picks, from those of the models that suit its library and its problems."""
    assert request.problems
    lacked = {key: kernels_lacked(request.format, each) for key, each in selectors.items()}
    readers = {key: selectors[key].reader for key, kernels in lacked.items() if not kernels}
    if not readers:
        raise PipelineError(
            f"--format {request.format} needs a model trained on {some_of(set(lacked.values()))},"
            f" unlike {some_of(lacked, 3)}"
        )
    by_model, errors = read_for_models(readers, request.problems, warn)
    exporters = []
    for key, asked in by_model.items():
        candidates = read_candidates(selectors[key], request.candidates, workspace, warn)
        options = replace(request.options, problems=asked.fields, listed=asked.given)
        exporters.append(Exporter(workspace, selectors[key], candidates, options))
        errors += asked.errors
    if not any(asked.rows for asked in by_model.values()):
        raise PipelineError(f"no problem can be read: {some_of(errors)}")
    made = export_together(request.format, exporters)
    used = [each.selector for each in exporters]

    def write_picks(text: str, path: Path) -> None:
        if not request.force:
            check_nothing_is_lost(path, filter(None, (request.problems, request.options.like)))
        write_text(text, path)

    _deliver(workspace, used, made, request, write_picks, warn)
    return made, used, errors


def _deliver(
    workspace: Workspace,
    selectors: list[Selector],
    made: Export,
    request: ExportRequest,
    write_text: WriteText,
    warn: Warn,
) -> None:
    if made.refusal and not request.force:
        raise PipelineError(made.refusal)
    # What cannot be written to is not pruned from here either.
    for selector in selectors if os.access(workspace.root, os.W_OK) else ():
        with changing_entry(workspace, selector.key) as entry:
            entry.keep(selector.version)
    if isinstance(made.content, str):
        write_text(made.content, request.output)
    elif isinstance(made.content, dict):
        for path, text in placed(made, made.content, request.output).items():
            write_text(text, path)
    elif remark := made.content(request.output):
        made.summary += f"; {remark}"
    caveats = (selector.caveat for selector in selectors)
    for warning in dict.fromkeys(filter(None, [*made.warnings, *caveats])):
        warn(warning)
