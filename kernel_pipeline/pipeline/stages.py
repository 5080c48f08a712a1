"""The table of stages: what is due, in what order, and what does it.

The sensors, `run` and the tests all go by this table. A sensor asks what is due every few seconds,
so heavy libraries are imported only by the functions that do the work.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from kernel_pipeline.common.progress import SILENT, Observer, Work
from kernel_pipeline.pipeline import ingestion
from kernel_pipeline.pipeline.scheduling import awaited_sources
from kernel_pipeline.pipeline.scheduling import waves
from kernel_pipeline.pipeline.validation.dispatch import validate_model
from kernel_pipeline.pipeline.validation.readiness import (
    can_run_now,
    due_again,
    due_for_age,
    unvalidated,
)
from kernel_pipeline.workspace.registry import Decision
from kernel_pipeline.workspace.workspace import Workspace
from kernel_pipeline.pipeline.scheduling import Due, stale_models, stale_report, unpublished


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


# FORWARDS (temporary, written by rf)
# fmt: off
# ruff: noqa: E402, E501, I001, RUF100
_FORWARDS = {'stale_models': ('kernel_pipeline.pipeline.scheduling', 'stale_models'), 'stale_report': ('kernel_pipeline.pipeline.scheduling', 'stale_report'), 'unpublished': ('kernel_pipeline.pipeline.scheduling', 'unpublished')}
import typing as _typing
if _typing.TYPE_CHECKING:
    from kernel_pipeline.pipeline.scheduling import stale_models as stale_models  # noqa: F401, F811
    from kernel_pipeline.pipeline.scheduling import stale_report as stale_report  # noqa: F401, F811
    from kernel_pipeline.pipeline.scheduling import unpublished as unpublished  # noqa: F401, F811
else:
    def __getattr__(name: str) -> object:
        if name not in _FORWARDS:
            raise AttributeError(name)
        return getattr(__import__('importlib').import_module(_FORWARDS[name][0]), _FORWARDS[name][1])
