"""The table of stages: what is due in each, and the function that does it.

A stage's Dagster job calls the same functions as `run_stage`, which tests and benchmarks use.
Sensors import this module, so heavy libraries are imported only by the functions that need them.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from kernel_pipeline.common.progress import SILENT, Observer, Warn, Work
from kernel_pipeline.pipeline import ingestion
from kernel_pipeline.pipeline.scheduling import (
    Due,
    stale_models,
    stale_report,
    training_waves,
    unpublished,
    validation_waves,
    waves,
)
from kernel_pipeline.pipeline.status import update_analysis, update_report
from kernel_pipeline.pipeline.training_inputs import inputs_of, training_set
from kernel_pipeline.pipeline.validation.dispatch import Validated, due_validations, validate_model
from kernel_pipeline.workspace.state import Decision
from kernel_pipeline.workspace.workspace import Workspace

if TYPE_CHECKING:
    from kernel_pipeline.report.analysis_metrics import Analysis

StageTask = str | tuple[str, ...]
"""One run's share of a stage: a model key, a batch of inbox names, or "" for the report."""


@dataclass(frozen=True)
class Stage:
    name: str
    work: Work
    due: Callable[[Workspace], Due]
    waves: Callable[[Workspace, Due], Sequence[Sequence[StageTask]]]
    """Splits the due work into groups of tasks. The tasks of a group may run side by side."""
    do: Callable[[Workspace, Any, Observer], Any]
    """Does one task, in this process."""


def settled_files(
    workspace: Workspace, observer: Observer, first_scan: ingestion.InboxScan | None = None
) -> dict[str, str]:
    """Finds the inbox files that wait, once they have stopped growing."""
    with observer.doing("waiting for the files to stop changing"):
        return ingestion.wait_until_still(workspace, first_scan or ingestion.scan_inbox(workspace))


def ingest_files(
    workspace: Workspace, names: Collection[str], observer: Observer
) -> ingestion.IngestedBatch:
    ingestion.receive(workspace, names, observer)
    return ingestion.ingest(workspace, names, observer)


def train_model(
    workspace: Workspace, key: str, observer: Observer, *, again: bool = False
) -> list[Decision]:
    from kernel_pipeline.pipeline.train import update_model

    return update_model(workspace, key, observer, again=again)


def analyze_model(workspace: Workspace, key: str) -> tuple["Analysis", Path] | None:
    """Analyzes a model's training set. Returns None if that has no valid timing.

    Only the job `train` does this, since no other stage reads the result.
    """
    inputs = inputs_of(workspace, key)
    if inputs is None or not (data := training_set(workspace, inputs)).works.any():
        return None
    return update_analysis(workspace, data, inputs.data_digest)


def validate_version(
    workspace: Workspace,
    key: str,
    observer: Observer,
    *,
    only_if_missing: bool = True,
    **options: Any,
) -> Validated | None:
    """Validates a model on this host. Returns None if no version is served, waiting or named."""
    state = workspace.model(key).state()
    if not (options.get("version") or state.to_validate or state.is_lost):
        return None
    return validate_model(workspace, key, observer, only_if_missing=only_if_missing, **options)


def export_model(
    workspace: Workspace, key: str, observer: Observer, log: Warn | None = None, **settings: Any
) -> object:
    from kernel_pipeline.pipeline.publish import publish

    return publish(workspace, key, observer.warn, log, **settings)


INGEST = Stage(
    "ingest",
    Work("ingesting"),
    due=ingestion.waiting,
    waves=lambda _, due: [[tuple(sorted(due))]],
    do=ingest_files,
)
TRAIN = Stage(
    "train", Work("training", "model"), due=stale_models, waves=training_waves, do=train_model
)
VALIDATE = Stage(
    "validate",
    Work("validating", "model"),
    due=due_validations,
    waves=validation_waves,
    do=validate_version,
)
EXPORT = Stage("export", Work("exporting", "model"), due=unpublished, waves=waves, do=export_model)
REPORT = Stage(
    "report",
    Work("writing the report"),
    due=stale_report,
    waves=lambda *_: [[""]],
    do=lambda workspace, *_: update_report(workspace),
)
STAGES = {stage.name: stage for stage in (INGEST, TRAIN, VALIDATE, EXPORT, REPORT)}

Execute = Callable[[Stage, Sequence[StageTask]], Iterable[tuple[StageTask, Any]]]
"""Does one wave of tasks, such as by Dagster jobs, and yields each with its result as it ends."""


class StageRun(NamedTuple):
    due: Due
    results: list[Any]
    """The result of each task."""


def run_stage(
    workspace: Workspace,
    stage: Stage,
    execute: Execute | None = None,
    *,
    due: Due | None = None,
    observer: Observer = SILENT,
) -> StageRun:
    """Does the work in `due`, by default all that is due, and by default in this process."""

    def execute_here(_: Stage, tasks: Sequence[StageTask]) -> Iterator[tuple[StageTask, Any]]:
        return ((task, stage.do(workspace, task, observer)) for task in tasks)

    if due is None:
        due = stage.due(workspace)
    groups = stage.waves(workspace, due) if due else []
    tasks = [task for group in groups for task in group]
    outcomes = (outcome for group in groups for outcome in (execute or execute_here)(stage, group))
    place = f"step {list(STAGES).index(stage.name) + 1} of {len(STAGES)}"
    work = stage.work._replace(doing=f"{place}, {stage.work.doing}", is_even=False)
    results = dict(observer.following(work, outcomes, len(tasks)))
    return StageRun(due, [results[task] for task in sorted(tasks)])


def run_until(workspace: Workspace, last: Stage) -> list[Any]:
    """Does the stages up to `last` without Dagster, and returns the results of `last`."""
    for stage in STAGES.values():
        results = run_stage(workspace, stage).results
        if stage is last:
            break
    return results
