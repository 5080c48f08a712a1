"""What `run` does: adds files, does every stage that is due, and judges what came of it."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.progress import SILENT, Observer, Warn
from kernel_pipeline.common.text import as_one_line
from kernel_pipeline.pipeline.ingestion import Look, look
from kernel_pipeline.pipeline.replacing import Replacement, replace_namesakes
from kernel_pipeline.pipeline.stages import INGEST, VALIDATE, Execute, each_stage, run_stage
from kernel_pipeline.runtime.errors import PipelineError, cause_of
from kernel_pipeline.timings.companions import companion_of
from kernel_pipeline.timings.folders import files_of
from kernel_pipeline.timings.sidecar import Sidecar
from kernel_pipeline.timings.sidecars import is_sidecar
from kernel_pipeline.timings.summary import Summary
from kernel_pipeline.workspace import inbox
from kernel_pipeline.workspace.drop_index import (
    DropIndex,
    changing_drop_index,
    read_drop_index,
    read_summary,
)
from kernel_pipeline.workspace.registry import Decision, read_registry
from kernel_pipeline.workspace.status import read_status
from kernel_pipeline.workspace.validation_record import Validation
from kernel_pipeline.workspace.validations import standing_validation
from kernel_pipeline.workspace.workspace import Workspace


@dataclass(frozen=True)
class FileResult:
    """What became of an inbox file. One that was removed, or whose run failed, has only a name."""

    name: str
    refusal: str | None = None
    same_as: str | None = None
    summary: Summary | None = None
    corrects: Sequence[str] = ()
    """The earlier files that no longer count."""


@dataclass
class RunResult:
    added: list[str] = field(default_factory=list)
    """The files that were named, by their paths in the inbox."""
    replacements: list[Replacement] = field(default_factory=list)
    files: list[FileResult] = field(default_factory=list)
    verdicts: list[Validation] = field(default_factory=list)
    decisions: list[tuple[str, Decision]] = field(default_factory=list)
    quarantined: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    @property
    def succeeded(self) -> bool:
        """Tells whether no file or version was refused, and no job or validation failed."""
        return not (
            self.failures
            or any(file.refusal is not None for file in self.files)
            or any(verdict.status != "passed" for verdict in self.verdicts)
            or any(decision.action == "refused" for _, decision in self.decisions)
            or set(self.added) & set(self.quarantined)
        )


def add_files(
    workspace: Workspace, files: list[Path], source: Sidecar, warn: Warn, *, replace: bool
) -> tuple[list[Path], list[str]]:
    """Copies files into the inbox. Gives where they lie, and why any could not be added."""
    added = []
    errors = []
    companions = {companion_of(path) for path in filter(os.path.isfile, files)}

    @contextmanager
    def costing_only(path: Path) -> Iterator[None]:
        try:
            yield
        except (PipelineError, OSError) as error:
            cause = cause_of(error)
            errors.append(as_one_line(cause if str(path) in cause else f"{path}: {cause}"))

    for path in files:
        with costing_only(path):
            for file, name, flags in files_of(path, source, Catalog.load(workspace.settings), warn):
                if not is_sidecar(name) and file not in companions:
                    with costing_only(file):
                        added.append(inbox.add(workspace, file, flags, name, overwrite=not replace))
    return added, errors


def bring_up_to_date(
    workspace: Workspace,
    execute: Execute,
    added: list[Path],
    on_ingested: Callable[[RunResult], None],
    *,
    validate: bool,
    replace: bool = False,
    first_look: Look | None = None,
    observer: Observer = SILENT,
) -> RunResult:
    """Does every stage that is due, through `execute`, which gives a job's failure if any.

    With `replace`, the files that were `added` take the place of those that they correct.
    """
    # A job may decide on another host, so decisions are read from the registry's log afterwards.
    decided = {key: len(entry.decisions) for key, entry in read_registry(workspace).items()}
    result = RunResult()
    skip = [] if validate else [VALIDATE]
    first_look = first_look or look(workspace)
    for done in each_stage(workspace, execute, skip=skip, look=first_look, observer=observer):
        result.failures += filter(None, done.results)
        if done.stage is INGEST:
            taken = list(done.due)
            if replace:
                added, result.replacements = replace_namesakes(workspace, added)
                again = run_stage(
                    workspace, INGEST, execute, look=look(workspace), observer=observer
                )
                result.failures += filter(None, again.results)
                taken += again.due
            result.added = [inbox.name_of(workspace, path) for path in added]
            index = _note_arrival(workspace, result.added)
            names = dict.fromkeys([*result.added, *taken])
            corrected = index.corrections()
            result.files = [_file_result(workspace, index, name, corrected) for name in names]
            on_ingested(result)
        elif done.stage is VALIDATE:
            verdicts = (standing_validation(workspace, *version) for version in done.due.items())
            result.verdicts = [each for each in verdicts if each and each.status != "not_run"]
    for key, entry in read_registry(workspace).items():
        result.decisions += [(key, each) for each in entry.decisions[decided.get(key, 0) :]]
    drops = read_status(workspace).drops
    result.quarantined = [drop.path for drop in drops if drop.status == "quarantined"]
    return result


def _note_arrival(workspace: Workspace, names: list[str]) -> DropIndex:
    """Makes each named file the latest of its versions, even if it was here before."""
    index = read_drop_index(workspace)
    named = {index.files[name].drop for name in names if name in index.files}
    corrections = index.corrections()
    again = [old for old in named & corrections.keys() if corrections[old] not in named]
    replaced = [name for name in names if name in index.files and index.files[name].is_replaced]
    if again or replaced:
        with changing_drop_index(workspace) as index:
            for name in replaced:
                index.files[name].is_replaced = False
            for drop in again:
                index.drops[drop].arrived_at = datetime.now(UTC)
    return index


def _file_result(
    workspace: Workspace, index: DropIndex, name: str, corrected: dict[str, str]
) -> FileResult:
    if unread := index.unread.get(name):
        # One that is tried again is told of with the job that it failed.
        return FileResult(name, refusal=None if unread.try_again else unread.reason)
    if name not in index.files or index.files[name].is_replaced:
        return FileResult(name)
    drop = index.files[name].drop
    result = index.drops[drop]
    if result.status == "refused":
        return FileResult(name, refusal=str(result.reason))
    if result.name != name:
        return FileResult(name, same_as=result.name)
    corrects = [index.drops[old].name for old, new in corrected.items() if new == drop]
    return FileResult(name, summary=read_summary(workspace, drop), corrects=corrects)
