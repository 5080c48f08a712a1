"""What `run` does: adds files, does every stage that is due, and collects the outcome."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.progress import SILENT, Observer, Warn
from kernel_pipeline.common.text import as_one_line
from kernel_pipeline.libraries.file_names import companion_of
from kernel_pipeline.pipeline.corrections import Replacement, replace_namesakes
from kernel_pipeline.pipeline.ingestion import InboxScan
from kernel_pipeline.pipeline.notify import send_queued
from kernel_pipeline.pipeline.pruning import prune
from kernel_pipeline.pipeline.scheduling import Due
from kernel_pipeline.pipeline.stages import (
    EXPORT,
    INGEST,
    REPORT,
    TRAIN,
    VALIDATE,
    Execute,
    Stage,
    run_stage,
    settled_files,
)
from kernel_pipeline.pipeline.status import read_snapshot
from kernel_pipeline.runtime.errors import PipelineError, cause_of
from kernel_pipeline.timings.sidecar import Sidecar, is_sidecar
from kernel_pipeline.timings.summary import Summary
from kernel_pipeline.workspace import inbox
from kernel_pipeline.workspace.comparisons import comparison_entry
from kernel_pipeline.workspace.ledger import Ledger
from kernel_pipeline.workspace.snapshot import Snapshot
from kernel_pipeline.workspace.state import Decision
from kernel_pipeline.workspace.validation_record import Validation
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
    failures: list[str] = field(default_factory=list)
    touched: set[str] = field(default_factory=set)
    """The models that got a file, or were trained, validated, exported or compared."""
    snapshot: Snapshot = field(init=False)
    """The workspace after the last stage."""

    @property
    def quarantined(self) -> list[str]:
        return [drop.path for drop in self.snapshot.drops if drop.status == "quarantined"]

    @property
    def succeeded(self) -> bool:
        """Whether no file or version was refused, and no job or validation failed."""
        return not (
            self.failures
            or any(file.refusal is not None for file in self.files)
            or any(v.status != "passed" and not v.decides_nothing for v in self.verdicts)
            or any(decision.action == "refused" for _, decision in self.decisions)
            or set(self.added) & set(self.quarantined)
        )


class AddedFiles(NamedTuple):
    paths: list[Path]
    """The copies in the inbox."""
    errors: list[str]


def add_files(
    workspace: Workspace, files: list[Path], sidecar: Sidecar, warn: Warn, *, replace: bool
) -> AddedFiles:
    """Copies files and folders into the inbox. One that cannot be added holds up no other."""
    from kernel_pipeline.libraries.benchmark_files import files_of

    added = []
    errors = []
    catalog = Catalog.load(workspace.settings)
    companions = {companion_of(path) for path in filter(os.path.isfile, files)}

    @contextmanager
    def noting_errors(path: Path) -> Iterator[None]:
        try:
            yield
        except (PipelineError, OSError) as error:
            cause = cause_of(error)
            errors.append(as_one_line(cause if str(path) in cause else f"{path}: {cause}"))

    for path in files:
        with noting_errors(path):
            for file, name, flags in files_of(path, sidecar, catalog, warn):
                if not is_sidecar(name) and file not in companions:
                    with noting_errors(file):
                        added.append(inbox.add(workspace, file, flags, name, overwrite=not replace))
    return AddedFiles(added, errors)


def bring_up_to_date(
    workspace: Workspace,
    execute: Execute,
    added: list[Path],
    on_ingested: Callable[[RunResult], None],
    *,
    validate: bool,
    replace: bool = False,
    first_scan: InboxScan | None = None,
    observer: Observer = SILENT,
) -> RunResult:
    """Does every stage that is due through `execute`, whose result is a job's failure or None.

    It also does the upkeep that a daemon would: it sends missed notices, and prunes.
    With `replace`, the files that were `added` take the place of those that they correct.
    """
    send_queued(workspace, early=True)
    # A job may decide on another host, so decisions are read from the models' states afterwards.
    decided = {key: len(state.decisions) for key, state in workspace.model_states().items()}
    result = RunResult()

    def run(stage: Stage, due: Due | None = None) -> Due:
        stage_run = run_stage(workspace, stage, execute, due=due, observer=observer)
        result.failures += filter(None, stage_run.results)
        return stage_run.due

    ingested = list(run(INGEST, settled_files(workspace, observer, first_scan)))
    if replace:
        added, result.replacements = replace_namesakes(workspace, added)
        ingested += run(INGEST, settled_files(workspace, observer))
    result.added = [inbox.name_of(workspace, path) for path in added]
    ledger = _note_arrival(workspace, result.added)
    corrections = ledger.corrections()
    for name in dict.fromkeys([*result.added, *ingested]):
        result.files.append(_file_result(workspace, ledger, name, corrections))
    on_ingested(result)

    drops = {ledger.files[file.name].drop for file in result.files if file.name in ledger.files}
    result.touched = {key for drop in drops for key in ledger.drops[drop].valid_rows}
    result.touched |= run(TRAIN).keys()
    if validate:
        for key, version in run(VALIDATE).items():
            verdict = workspace.model(key).validations(version).standing()
            if verdict and verdict.status != "not_run":
                result.verdicts.append(verdict)
    result.touched |= run(EXPORT).keys() | {verdict.key for verdict in result.verdicts}
    for key, state in workspace.model_states().items():
        if (comparison := comparison_entry(workspace, state)) and not comparison.is_current():
            result.touched.add(key)
    run(REPORT)
    prune(workspace)

    for key, state in workspace.model_states().items():
        result.decisions += [(key, decision) for decision in state.decisions[decided.get(key, 0) :]]
    result.snapshot = read_snapshot(workspace)
    return result


def _note_arrival(workspace: Workspace, names: list[str]) -> Ledger:
    """Makes each named file the latest of its versions, even if it was here before."""
    ledger = workspace.drops.ledger()
    named = {ledger.files[name].drop for name in names if name in ledger.files}
    corrections = ledger.corrections()
    again = [old for old in named & corrections.keys() if corrections[old] not in named]
    replaced = [name for name in names if name in ledger.files and ledger.files[name].is_replaced]
    if again or replaced:
        with workspace.drops.changing_ledger() as ledger:
            for name in replaced:
                ledger.files[name].is_replaced = False
            for drop in again:
                ledger.drops[drop].arrived_at = datetime.now(UTC)
    return ledger


def _file_result(
    workspace: Workspace, ledger: Ledger, name: str, corrections: dict[str, str]
) -> FileResult:
    if unread := ledger.unread.get(name):
        # One that is tried again is reported with the job that it failed.
        return FileResult(name, refusal=None if unread.try_again else unread.reason)
    if name not in ledger.files or ledger.files[name].is_replaced:
        return FileResult(name)
    drop = ledger.files[name].drop
    result = ledger.drops[drop]
    if result.status == "refused":
        return FileResult(name, refusal=str(result.reason))
    if result.name != name:
        return FileResult(name, same_as=result.name)
    corrects = [ledger.drops[old].name for old, new in corrections.items() if new == drop]
    return FileResult(name, summary=workspace.drops.stored_summary(drop), corrects=corrects)
