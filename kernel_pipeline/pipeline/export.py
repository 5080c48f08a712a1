"""Exports a version of a model to a place that the user names."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kernel_pipeline.common.cpp_names import check_namespace
from kernel_pipeline.common.progress import Warn
from kernel_pipeline.export import FORMATS
from kernel_pipeline.export.exporter import Exporter, Options, export_together, kernels_lacked
from kernel_pipeline.export.results import Export
from kernel_pipeline.pipeline.output_kinds import export_kind
from kernel_pipeline.pipeline.own_workload import own_calls
from kernel_pipeline.pipeline.questions import (
    lists_in,
    read_candidates,
    read_problem_files,
    share_out,
    words_of,
)
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.files import Guard
from kernel_pipeline.runtime.selector import Selector
from kernel_pipeline.workspace.registry import changing_entry
from kernel_pipeline.workspace.workspace import Workspace

Print = Callable[[str], None]


@dataclass(frozen=True)
class ExportRequest:
    format: str
    output: Path
    options: Options
    candidates: Sequence[str] = ()
    problems: Sequence[Path] = ()
    force: bool = False


def export(
    workspace: Workspace,
    selector: Selector,
    request: ExportRequest,
    to_stdout: Print,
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
        asked = read_problem_files(selector.reader, request.problems, warn)
        errors = asked.errors
        options = replace(options, problems=asked.fields, listed=asked.given)
    try:
        made = Exporter(workspace, selector, candidates, options).export(request.format)
    except PipelineError as error:
        if request.problems:
            files = some_of(map(str, request.problems))
            raise PipelineError("; ".join([f"{files}: {error}", *errors[:5]])) from None
        raise
    _deliver(workspace, [selector], made, request, to_stdout, warn)
    return made, errors


def export_picks(
    workspace: Workspace,
    selectors: Mapping[str, Selector],
    request: ExportRequest,
    to_stdout: Print,
    warn: Warn,
) -> tuple[Export, list[Selector], list[str]]:
    """Writes a file of picks, from those of the models that suit its library and its problems."""
    lacked = {key: kernels_lacked(request.format, each) for key, each in selectors.items()}
    readers = {key: selectors[key].reader for key, kernels in lacked.items() if not kernels}
    if not readers:
        raise PipelineError(
            f"--format {request.format} needs a model trained on {some_of(set(lacked.values()))},"
            f" unlike {some_of(lacked, 3)}"
        )
    lists = lists_in(request.problems, words_of(readers))
    by_model, errors = share_out(readers, lists, warn)
    answered = sum(len(asked.rows) for asked in by_model.values())
    unread = sum(len(listed.places) for _, listed in lists) - answered
    exporters = []
    for key, asked in by_model.items():
        candidates = read_candidates(selectors[key], request.candidates, workspace, warn)
        options = replace(request.options, problems=asked.fields, listed=asked.given)
        options = replace(options, unread=unread, folder=_folder(request.output))
        exporters.append(Exporter(workspace, selectors[key], candidates, options))
        errors += asked.errors
    if not answered:
        cause = some_of(errors) or "each is a computation that no model was trained on"
        raise PipelineError(f"no problem has a pick: {cause}")
    made = export_together(request.format, exporters)
    used = [each.selector for each in exporters]
    _deliver(workspace, used, made, request, to_stdout, warn)
    return made, used, errors


def _deliver(
    workspace: Workspace,
    selectors: list[Selector],
    made: Export,
    request: ExportRequest,
    to_stdout: Print,
    warn: Warn,
) -> None:
    if made.refusal and not request.force:
        raise PipelineError(made.refusal)
    inputs: list[str | Path] = [*request.candidates, *request.problems, *request.options.likes]
    guard = Guard([*inputs, workspace.root / "models"], request.force)
    files = _files(made, request.output)
    kinds = {path: export_kind(request.format, content) for path, content in files.items()}
    for path in files or [request.output]:
        guard.check(path, kinds.get(path))
    # What cannot be written to is not pruned from here either.
    for selector in selectors if os.access(workspace.root, os.W_OK) else ():
        with changing_entry(workspace, selector.key) as entry:
            entry.keep(selector.version)
    for path, content in files.items():
        if str(path) == "-" and isinstance(content, str):
            to_stdout(content)
        elif kind := kinds[path]:
            guard.write(path, content, kind)
    if callable(made.content) and (remark := made.content(request.output)):
        made.summary += f"; {remark}"
    caveats = (selector.caveat for selector in selectors)
    for warning in dict.fromkeys(filter(None, [*made.warnings, *caveats])):
        warn(warning)


def _folder(output: Path) -> Path | None:
    """Gives the folder that `output` names, or else the one that it lies in."""
    if str(output) == "-":
        return None
    is_new_folder = output.suffix in ("", ".d") and not output.exists()
    return output if output.is_dir() or is_new_folder else output.parent


def _files(made: Export, output: Path) -> dict[Path, str | bytes]:
    """Gives each file its place. Those that a library finds by name go into a folder, if given."""
    if callable(files := made.content):
        return {}
    folder = _folder(output) if isinstance(files, dict) else output.parent
    if made.beside and str(output) == "-":
        raise PipelineError(f"{some_of(made.beside)} must go beside these picks: name a folder")
    beside = {Path(folder or "", name): text for name, text in made.beside.items()}
    if not isinstance(files, dict):
        return {output: files, **beside}
    if folder == output:
        made.summary += f"; in {some_of(files)}"
        return {**{output / name: text for name, text in files.items()}, **beside}
    if len(files) > 1:
        raise PipelineError(
            f"these picks take several files, so --output must be a folder: {some_of(files)}"
        )
    ((name, text),) = files.items()
    if output.name != name:
        made.warnings.append(f"the library finds this file only under the name {name}")
    return {output: text, **beside}
