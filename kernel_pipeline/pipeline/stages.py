"""The table of stages: what is due, in what order, and what does it.

The sensors, `run` and the tests all go by this table. A sensor asks what is due every few seconds,
so heavy libraries are imported only by the functions that do the work.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from kernel_pipeline.common.progress import SILENT, Observer, Work
from kernel_pipeline.pipeline import ingestion
from kernel_pipeline.pipeline.inputs import all_inputs
from kernel_pipeline.pipeline.ordering import awaited_sources, waves
from kernel_pipeline.pipeline.validation.dispatch import validate_model
from kernel_pipeline.pipeline.validation.readiness import (
    can_run_now,
    due_again,
    due_for_age,
    unvalidated,
)
from kernel_pipeline.workspace.drop_index import drop_index_path
from kernel_pipeline.workspace.exports import is_current, wanted_stamp
from kernel_pipeline.workspace.registry import Decision, read_registry
from kernel_pipeline.workspace.reports import has_stamp, report_path, report_stamp
from kernel_pipeline.workspace.workspace import Workspace

Due = dict[str, Any]
"""By partition, a stamp that identifies the work. For `ingest` it is by file, not yet by batch."""


@dataclass(frozen=True)
class Stage:
    name: str
    job: str
    """The Dagster job that does it."""
    due: Callable[[Workspace], Due]
    do: Callable[[Workspace, str, Observer], Any]
    """Does one partition, in this process."""
    work: Work
    waits_for: tuple[str, ...] = ()
    """While one of these stages runs, the sensor starts nothing."""
    waits_by_key: tuple[str, ...] = ()
    """While one of these runs for a model key, the sensor starts nothing for that key."""
    awaited: Callable[[Workspace, Collection[str]], dict[str, set[str]]] = lambda *_: {}
    """Gives, for some of these keys, the others among them that must be done first."""
    alone: Callable[[Workspace, Due], Collection[str]] = lambda _, due: due
    """Gives those of the due partitions beside which nothing else may run."""
    leaves: Callable[[Workspace], Collection[str]] = lambda _: ()
    """The keys that the sensor leaves alone, since another stage's job will do this too."""
    due_again: Callable[..., Due] = lambda _, back_off: {}
    """Work that could not be done when it was due, and can now. It is costly to find."""
    due_at_night: Callable[[Workspace], Due] = lambda _: {}
    """Work that the sensor does not look for."""
    is_left_to_the_night: Callable[[Workspace], bool] = lambda _: False
    """If so, the sensor only tries again what the night began."""

    def all_due(self, workspace: Workspace) -> Due:
        """Finds all its work, as `run` and the night do."""
        again = self.due_again(workspace, back_off=False)
        return self.due_at_night(workspace) | again | self.due(workspace)


def stale_models(workspace: Workspace) -> dict[str, str]:
    """Finds the keys whose data or settings changed since they were trained."""
    return {
        key: f"{inputs.fingerprint}:{len(inputs.entry.decisions)}"
        for key, inputs in all_inputs(workspace).items()
        if inputs.stale
    }


def unpublished(workspace: Workspace) -> dict[str, str]:
    """Finds, by key, the stamp that its exports should have and do not."""
    return {
        key: wanted_stamp(workspace, entry)
        for key, entry in read_registry(workspace).items()
        if not is_current(workspace, entry)
    }


def stale_report(workspace: Workspace) -> dict[str, str]:
    """Finds the stamp that the report should have and does not. An unused workspace needs none."""
    stamp = report_stamp(workspace)
    is_wanted = report_path(workspace).exists() or drop_index_path(workspace).exists()
    return {"": stamp} if is_wanted and not has_stamp(workspace, stamp) else {}


def _ingest(workspace: Workspace, batch: str, observer: Observer) -> ingestion.Ingested:
    ingestion.receive(workspace, batch, observer)
    return ingestion.ingest(workspace, batch, observer)


def _train(workspace: Workspace, key: str, observer: Observer) -> list[Decision]:
    from kernel_pipeline.pipeline.train import update_model

    return update_model(workspace, key, observer)


def _validate(workspace: Workspace, key: str, observer: Observer) -> object:
    return validate_model(workspace, key, observer, only_if_missing=True)


def _export(workspace: Workspace, key: str, observer: Observer) -> object:
    from kernel_pipeline.pipeline.publish import publish

    return publish(workspace, key, observer.warn)


def _report(workspace: Workspace, *_: object) -> object:
    from kernel_pipeline.pipeline.outputs import update_report

    return update_report(workspace)


INGEST = Stage(
    "ingest", "ingest", ingestion.waiting, _ingest, Work("ingesting"), waits_for=("ingest",)
)
TRAIN = Stage(
    "train",
    "train",
    stale_models,
    _train,
    Work("training", "model"),
    waits_for=("ingest",),
    waits_by_key=("train",),
    awaited=awaited_sources,
    alone=lambda *_: (),
    is_left_to_the_night=lambda workspace: workspace.settings.schedule.train_only_at_night,
)
VALIDATE = Stage(
    "validate",
    "validate",
    unvalidated,
    _validate,
    Work("validating", "model"),
    waits_by_key=("train", "validate"),
    alone=can_run_now,  # other work would disturb the timings
    due_again=due_again,
    due_at_night=due_for_age,
)
EXPORT = Stage(
    "export",
    "export",
    unpublished,
    _export,
    Work("exporting", "model"),
    waits_by_key=("train", "validate", "export"),
    alone=lambda *_: (),
    leaves=unvalidated,
)
REPORT = Stage(
    "report",
    "publish_report",
    stale_report,
    _report,
    Work("writing the report"),
    waits_for=("ingest", "train", "validate", "export", "report"),
)
STAGES = {stage.name: stage for stage in (INGEST, TRAIN, VALIDATE, EXPORT, REPORT)}

Execute = Callable[[Stage, list[str]], Iterable[tuple[str, Any]]]
"""Does partitions that may run side by side in another way, such as by their Dagster jobs.

It yields each partition with its result, as soon as that is done.
"""


@dataclass(frozen=True)
class StageRun:
    stage: Stage
    due: Due
    results: list[Any]
    """What each partition gave."""


def run_stage(
    workspace: Workspace,
    stage: Stage,
    execute: Execute | None = None,
    *,
    look: ingestion.Look | None = None,
    observer: Observer = SILENT,
) -> StageRun:
    """Does all that is due in a stage. After an earlier `look`, it waits for files to settle."""
    if look and stage is INGEST:
        with observer.doing("waiting for the files to stop changing"):
            due = ingestion.wait_until_still(workspace, look)
    else:
        due = stage.all_due(workspace)
    partitions = list(due)
    if stage is INGEST:
        partitions = [ingestion.open_batch(workspace, due)] if due else []
    groups = [[partition] for partition in partitions]
    if len(groups) > 1:
        alone = stage.alone(workspace, due)
        rest = [partition for partition in partitions if partition not in alone]
        groups = [[each] for each in alone] + waves(workspace, rest, stage.awaited(workspace, rest))

    def here(_: Stage, group: list[str]) -> Iterator[tuple[str, Any]]:
        return ((partition, stage.do(workspace, partition, observer)) for partition in group)

    done = (each for group in groups for each in (execute or here)(stage, group))
    place = f"step {list(STAGES).index(stage.name) + 1} of {len(STAGES)}"
    work = stage.work._replace(doing=f"{place}, {stage.work.doing}", is_even=False)
    results = dict(observer.following(work, done, len(partitions)))
    return StageRun(stage, due, [results[partition] for partition in partitions])


def each_stage(
    workspace: Workspace,
    execute: Execute | None = None,
    *,
    skip: Collection[Stage] = (),
    look: ingestion.Look | None = None,
    observer: Observer = SILENT,
) -> Iterator[StageRun]:
    """Does the stages in order, and yields after each."""
    for stage in STAGES.values():
        if stage not in skip:
            yield run_stage(workspace, stage, execute, look=look, observer=observer)


def run_until(workspace: Workspace, last: Stage) -> list[Any]:
    """Does the stages up to `last` without Dagster, and gives the results of that one."""
    return next(done.results for done in each_stage(workspace) if done.stage is last)
