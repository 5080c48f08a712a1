"""The assets, in graph order. Each makes one call to pipeline/, and shows the result.

Dagster shows each docstring as the asset's description.
"""

from typing import Literal, get_args

import dagster as dg
from pydantic import Field

from kernel_pipeline.common.config import Strict
from kernel_pipeline.defs import metadata
from kernel_pipeline.defs.metadata import Metadata, empty_view, table
from kernel_pipeline.defs.project import LATEST
from kernel_pipeline.defs.steps import Step, asset
from kernel_pipeline.pipeline import ingestion, stages
from kernel_pipeline.pipeline.comparisons import update_comparisons
from kernel_pipeline.pipeline.stages import EXPORT, INGEST, TRAIN, VALIDATE
from kernel_pipeline.pipeline.status import update_report
from kernel_pipeline.pipeline.training_inputs import TRAINING_VERSION, inputs_of
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.workspace.cache import CACHE_VERSION
from kernel_pipeline.workspace.exports import CLEARED, Namespace, PublishedFormat


class IngestOptions(Strict):
    files: tuple[str, ...] = Field(
        (), description="Paths in the inbox. If empty, whatever waits for this step."
    )


class TrainingOptions(Strict):
    even_if_unchanged: bool = Field(
        False, description="Train a new version although data and settings are the same."
    )


class ValidationOptions(Strict):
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


_IS_SAVED = " It is saved in assets_config/exports/KEY.yaml. If empty, what is set there stays."
_OR_CLEARED = f"{_IS_SAVED} `{CLEARED}` takes it away."


class ExportOptions(Strict):
    formats: list[PublishedFormat] | None = Field(
        None,
        min_length=1,
        description=f"A list of some of {', '.join(get_args(PublishedFormat))}.{_IS_SAVED}",
    )
    namespace: Namespace | None = Field(None, description=f"The header's C++ namespace.{_IS_SAVED}")
    within: float | None = Field(
        None,
        gt=0,
        le=1,
        description="The few kernels keep each problem within this share of its oracle, such as"
        f" 0.95.{_IS_SAVED}",
    )
    candidates: str | None = Field(
        None,
        description=f"A kernel set's name, or a path relative to assets_config.{_OR_CLEARED}",
    )
    problems: str | None = Field(
        None,
        description="For the files of picks: a workload, relative to assets_config. By default,"
        f" the workspace's workload.{_OR_CLEARED}",
    )
    like: str | None = Field(
        None,
        description=f"For a library's picks: a file that the target's build wrote.{_OR_CLEARED}",
    )


@asset("ingest", {"file"})
def inbox(step: Step) -> dg.MaterializeResult:
    """Drop files here. Job update_all does all that is due.

    "Materialize all" works too. Its notice about partition definitions only says that it takes
    every partition. A model that is new to it is left to the sensors.
    """
    step.project.add_partitions(step.context.instance, INGEST, [LATEST])
    waiting = list(ingestion.waiting(step.workspace))
    return dg.MaterializeResult(metadata=metadata.inbox_metadata(step.workspace, waiting))


@asset("ingest", {"file"}, INGEST, deps=["inbox"], options=IngestOptions)
def raw(step: Step) -> dg.MaterializeResult:
    """A stored copy of each file, known by its content.

    Files that come together form one batch. Earlier batches are under Events.
    """
    names = step.options.files or stages.settled_files(step.workspace, step.observer)
    if not names and (last := _last_batch(step)):
        return last
    received = ingestion.receive(step.workspace, names, step.observer)
    rows = ({"file": file.name, "drop": file.drop, "what": file.news} for file in received)
    return _new_batch(step, {"files": len(received), "received": table(rows)})


@asset(
    "ingest",
    {"pandas", "parquet"},
    INGEST,
    deps=["raw"],
    options=IngestOptions,
    code_version=CACHE_VERSION,
)
def normalized(step: Step) -> dg.MaterializeResult:
    """One row a measurement, with kernel parameters and the device's profile, as parquet."""
    workspace = step.workspace
    names = step.options.files or workspace.drops.ledger().received
    if not names and (last := _last_batch(step)):
        return last
    ingested = ingestion.ingest(workspace, names, step.observer)
    ledger = workspace.drops.ledger()
    step.project.add_partitions(step.context.instance, TRAIN, list(ledger.feeding()))
    refused = [f"{name}: {reason}" for name, reason in ingested.refused]
    for line in refused:
        step.context.log.error(f"refused {line}")
    # The other files are in by now. A run that fails is tried again, with a growing wait.
    if ingested.failed:
        raise PipelineError(some_of([f"{name}: {reason}" for name, reason in ingested.failed], 20))
    return _new_batch(step, metadata.batch_metadata(workspace, ledger, ingested.drops, refused))


def _new_batch(step: Step, entries: Metadata) -> dg.MaterializeResult:
    version = dg.DataVersion(step.context.run.run_id)
    return dg.MaterializeResult(metadata=entries, data_version=version)


def _last_batch(step: Step) -> dg.MaterializeResult | None:
    """Repeats the asset's last event, so that a run with no files leaves the last batch shown."""
    events = dg.AssetRecordsFilter(step.context.asset_key, asset_partitions=[step.partition])
    for record in step.context.instance.fetch_materializations(events, limit=1).records:
        if last := record.asset_materialization:
            version = dg.DataVersion((last.tags or {}).get(metadata.DATA_VERSION, "none"))
            return dg.MaterializeResult(metadata=last.metadata, data_version=version)
    return None


@asset("ship", {"file"})
def workload(step: Step) -> dg.MaterializeResult:
    """The problems that you run, from workload.yaml. They weight the gate, exports and report."""
    return metadata.workload_view(step.snapshot).result()


@asset("train", {"pandas", "parquet"}, TRAIN, deps_on_all=["normalized"])
def training_set(step: Step) -> dg.MaterializeResult:
    """One model key's drops that passed the screen: repeats merged, old toolchains replaced."""
    from kernel_pipeline.pipeline.train import admit_drops

    inputs = admit_drops(step.workspace, step.partition)
    return metadata.training_set_view(step.workspace, inputs).result()


@asset(
    "train",
    {"xgboost", "numpy"},
    TRAIN,
    deps=["training_set"],
    options=TrainingOptions,
    code_version=TRAINING_VERSION,
)
def model(step: Step) -> dg.MaterializeResult:
    """The selector, judged on problems that it never saw. Unchanged data trains nothing."""
    workspace, key = step.workspace, step.partition
    again = step.options.even_if_unchanged
    decisions = stages.train_model(workspace, key, step.observer, again=again)
    for decision in decisions:
        step.context.log.info(decision.describe())
    if any(decision.action == "refused" for decision in decisions):  # it may quarantine a drop
        remaining = metadata.training_set_view(workspace, inputs_of(workspace, key))
        step.context.log_event(remaining.event(step.project.key("training_set"), key))
    view = metadata.model_view(step.project, step.snapshot.model(key))
    return (view or empty_view("nothing was trained", metadata.UNFED)).result()


@asset("train", {"pandas", "matplotlib"}, TRAIN, deps=["training_set"])
def analysis(step: Step) -> dg.MaterializeResult:
    """Arithmetic intensity, occupancy and work imbalance of each problem's best kernel."""
    analyzed = stages.analyze_model(step.workspace, step.partition)
    if analyzed is None:
        return dg.MaterializeResult(metadata={"nothing to analyze": "there is no valid timing"})
    return dg.MaterializeResult(metadata=metadata.analysis_metadata(*analyzed))


@asset("validate", {"gpu"}, VALIDATE, deps=["model"], options=ValidationOptions)
def hardware_validation(step: Step) -> dg.MaterializeResult:
    """The model's picks and their oracles, built just now and timed on the attached device."""
    options = step.options.model_dump()
    if options["sample"] == "default":
        options["sample"] = None
    # Materialized alone, it always validates. As a part of "Materialize all", only if that is due.
    if not step.is_configured and (step.is_in_backfill or step.runs_with("model")):
        options["only_if_missing"] = True
    validated = stages.validate_version(step.workspace, step.partition, step.observer, **options)
    if validated is None:
        return empty_view("nothing to validate", metadata.UNSERVED).result()
    outcome = f"; {validated.decision.describe()}" if validated.decision else ""
    step.context.log.info(validated.validation.summary() + outcome)
    validated_model = step.snapshot.model(step.partition)
    return metadata.validation_view(validated_model, validated.validation).result()


@asset("ship", {"json"})
def kernel_sets(step: Step) -> dg.MaterializeResult:
    """The sets in assets_config/kernel_sets, which give candidates to select, export and sweep."""
    return metadata.kernel_sets_view(step.snapshot).result()


@asset(
    "ship",
    {"cplusplus", "python"},
    EXPORT,
    deps=["model", "hardware_validation", "kernel_sets"],
    options=ExportOptions,
    code_version=CACHE_VERSION,
)
def exports(step: Step) -> dg.MaterializeResult:
    """The served version as a header, a package or a library's picks; the kernels to build."""
    settings = step.options.model_dump(exclude_none=True)
    log = step.context.log.warning
    stages.export_model(step.workspace, step.partition, step.observer, log, **settings)
    view = metadata.exports_view(step.snapshot.model(step.partition))
    return (view or empty_view("nothing to export", metadata.UNSERVED)).result()


@asset("ship", {"pandas"}, deps=["workload"], deps_on_all=["hardware_validation"])
def baseline(step: Step) -> dg.MaterializeResult:
    """What you ship today, from workload.yaml, and the time that each version saves against it."""
    update_comparisons(step.workspace)
    return metadata.baseline_view(step.snapshot).result()


@asset("ship", {"pandas", "matplotlib"}, deps_on_all=["model"])
def speed_history(step: Step) -> dg.MaterializeResult:
    """Did anything get slower? Each model's best times, night by night."""
    from kernel_pipeline.pipeline.speed_history import update_histories

    for failure in update_histories(step.workspace, step.observer).values():
        step.observer.warn(failure)
    return metadata.speed_view(step.snapshot).result()


@asset(
    "ship",
    {"html"},
    deps=["baseline", "speed_history"],
    deps_on_all=["hardware_validation", "exports"],
)
def report(step: Step) -> dg.MaterializeResult:
    """All models in one table, and the report: can I ship them?"""
    update_report(step.workspace)
    return metadata.report_view(step.project, step.snapshot).result()


ASSETS = [
    inbox,
    raw,
    normalized,
    workload,
    training_set,
    model,
    analysis,
    hardware_validation,
    kernel_sets,
    exports,
    baseline,
    speed_history,
    report,
]
