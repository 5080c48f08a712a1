"""The assets that take files from the inbox to normalized tables."""

from collections.abc import Callable
from typing import Any, Literal

import dagster as dg
from pydantic import Field

from kernel_pipeline.defs import views
from kernel_pipeline.defs.metadata import bullets, table
from kernel_pipeline.defs.project import BATCH_TAG, LATEST
from kernel_pipeline.defs.steps import Options, Step, asset
from kernel_pipeline.defs.views import DATA_VERSION, inbox_metadata
from kernel_pipeline.pipeline import ingestion
from kernel_pipeline.pipeline.inputs import TRAINING_VERSION, all_inputs
from kernel_pipeline.pipeline.stages import INGEST, TRAIN, VALIDATE
from kernel_pipeline.pipeline.validation.dispatch import validate_model
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.workspace.drop_index import read_drop_index, read_summary
from kernel_pipeline.workspace.registry import read_entry, read_registry
from kernel_pipeline.workspace.workspace import Workspace

_DETAILED = 20


@asset("ingest", {"file"})
def inbox(step: Step) -> dg.MaterializeResult:
    """Drop files here. Job update_all does all that is due.

    "Materialize all" works too. Its notice about partition definitions only says that it takes
    every partition. A model that is new to it is left to the sensors.
    """
    step.project.add_partitions(step.context.instance, INGEST, [LATEST])
    waiting = list(ingestion.waiting(step.workspace))
    return dg.MaterializeResult(metadata=inbox_metadata(step.workspace, waiting))


@asset("ingest", {"file"}, INGEST, deps=["inbox"])
def raw(step: Step) -> dg.MaterializeResult:
    """A kept copy of each file, known by its content.

    Files that come together form one batch. Earlier batches are under Events.
    """
    return _one_batch(step, _receive)


@asset(
    "ingest",
    {"pandas", "parquet"},
    INGEST,
    deps=["raw"],
    code_version=ingestion.NORMALIZATION_VERSION,
)
def normalized(step: Step) -> dg.MaterializeResult:
    """One row a measurement, with kernel parameters and the device's profile, as parquet."""
    return _one_batch(step, _normalize)


def _one_batch(step: Step, take: Callable[[Step, str], dict[str, Any]]) -> dg.MaterializeResult:
    """Takes the run's batch, or else whatever waits. With no work, the last batch stays shown."""
    run = step.context.run
    batch = run.tags.get(BATCH_TAG) or run.root_run_id or run.run_id
    own = dg.AssetRecordsFilter(step.context.asset_key, asset_partitions=[step.partition])
    for record in step.context.instance.fetch_materializations(own, limit=1).records:
        # Any other partition is a finished batch from when each had its own.
        is_idle = step.partition != LATEST or not ingestion.batch_files(step.workspace, batch)
        if is_idle and (last := record.asset_materialization):
            version = dg.DataVersion((last.tags or {}).get(DATA_VERSION, batch))
            return dg.MaterializeResult(metadata=last.metadata, data_version=version)
    shown = {"batch": batch, **take(step, batch)}
    return dg.MaterializeResult(metadata=shown, data_version=dg.DataVersion(batch))


def _receive(step: Step, batch: str) -> dict[str, Any]:
    received = ingestion.receive(step.workspace, batch, step.observer)
    rows = ({"file": each.name, "drop": each.drop, "what": each.news} for each in received)
    return {"files": len(received), "received": table(rows)}


def _normalize(step: Step, batch: str) -> dict[str, Any]:
    workspace = step.workspace
    done = ingestion.ingest(workspace, batch, step.observer)
    keys = list(read_drop_index(workspace).feeding())
    step.project.add_partitions(step.context.instance, TRAIN, keys)
    refused = [f"{name}: {reason}" for name, reason in done.refused]
    for line in refused:
        step.context.log.error(f"refused {line}")
    # The other files are in by now. A run that fails is tried again, with a growing wait.
    if done.failed:
        raise PipelineError(some_of([f"{name}: {reason}" for name, reason in done.failed], 20))
    summaries = {
        result.name: summary
        for drop, result in done.drops.items()
        if result.status == "ingested" and (summary := read_summary(workspace, drop))
    }
    warnings = [f"{name}: {text}" for name, s in summaries.items() for text in s.warnings]
    return {
        "dagster/row_count": sum(s.rows for s in summaries.values()),
        "valid rows": sum(s.valid_rows for s in summaries.values()),
        "rows changed by the pad fix-up": sum(s.pad_fixup_rows for s in summaries.values()),
        "drops": table(
            {
                "file": name,
                "format": s.format,
                "rows": f"{s.rows:,}",
                "valid": f"{s.valid_rows:,}",
                "problems": f"{s.problems:,}",
                "kernels": f"{s.kernels:,}",
            }
            for name, s in summaries.items()
        ),
        "refused": bullets("file and cause", refused),
        "warnings": bullets("warning", warnings),
        "summaries": table(
            {"file": "" if place else name, "summary": line}
            for name, s in list(summaries.items())[:_DETAILED]
            for place, line in enumerate(s.lines())
        ),
    }


ASSETS = [inbox, raw, normalized]


class TrainingOptions(Options):
    even_if_unchanged: bool = Field(
        False, description="Train a new version although data and settings are the same."
    )


class ValidationOptions(Options):
    problems: int | None = Field(
        None, gt=0, description="How many, from 1. If empty, as in validation.yaml."
    )
    sample: Literal["default", "held_out", "training", "fresh"] = Field(
        "default",
        description="fresh times every kernel on problems that were never measured. default is as"
        " in validation.yaml.",
    )
    version: int | None = Field(
        None, ge=0, description="If empty, the one that waits for validation, or else serves."
    )
    only_if_missing: bool = Field(
        False, description="Keep an earlier verdict, unless another is due."
    )

    def check(self, workspace: Workspace) -> None:
        # The partition is not known before the run.
        newest = max((entry.latest for entry in read_registry(workspace).values()), default=0)
        if (self.version or 0) > newest:
            raise PipelineError(f"no model has a version {self.version}")


@asset("train", {"pandas", "parquet"}, TRAIN, deps_on_all=["normalized"])
def training_set(step: Step) -> dg.MaterializeResult:
    """One model key's drops that passed the screen: repeats merged, old toolchains replaced."""
    from kernel_pipeline.pipeline.train import admit_drops

    return views.of_training_set(
        step.workspace, admit_drops(step.workspace, step.partition)
    ).result()


@asset(
    "train",
    {"xgboost", "scikitlearn"},
    TRAIN,
    deps=["training_set", "workload"],
    config=TrainingOptions,
    code_version=TRAINING_VERSION,
)
def model(step: Step) -> dg.MaterializeResult:
    """The selector, judged on problems that it never saw. Unchanged data trains nothing."""
    from kernel_pipeline.pipeline.train import update_model

    workspace = step.workspace
    key = step.partition
    made = update_model(workspace, key, step.observer, again=step.config.even_if_unchanged)
    for decision in made:
        step.context.log.info(decision.describe())
    if any(decision.action == "refused" for decision in made):  # it may have quarantined a drop
        left = views.of_training_set(workspace, all_inputs(workspace).get(key))
        step.context.log_event(left.event(step.project.key("training_set"), key))
    view = views.of_model(step.project, key) or views.nothing("nothing was trained", views.UNFED)
    return view.result()


@asset("validate", {"gpu"}, VALIDATE, deps=["model"], config=ValidationOptions)
def hardware_validation(step: Step) -> dg.MaterializeResult:
    """The model's picks and their oracles, built just now and timed on the attached device."""
    key = step.partition
    options = step.config.model_dump()
    if options["sample"] == "default":
        options["sample"] = None
    # Asked for alone, it is meant. As a part of "Materialize all", it is done only if due.
    if not step.is_configured and (step.is_in_backfill or step.runs_with("model")):
        options["only_if_missing"] = True
    entry = read_entry(step.workspace, key)
    if not (options["version"] or entry.to_validate or entry.is_lost):
        return views.nothing("nothing to validate", views.UNSERVED).result()
    done = validate_model(step.workspace, key, step.observer, **options)
    outcome = f"; {done.decision.describe()}" if done.decision else ""
    step.context.log.info(done.validation.summary() + outcome)
    return views.of_validation(step.project, done.validation).result()


MODEL_ASSETS = [training_set, model, hardware_validation]
