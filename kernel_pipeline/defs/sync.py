"""Brings what Dagster shows in line with the workspace, whose files are the truth.

A command, a person or another asset's step may change what an asset's last event says. Runs that
end out of order leave a check with no result. Both are put right by new events, outside any run.
"""

import time
from collections.abc import Callable, Collection, Iterator
from functools import partial

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationPlanned,
    AssetCheckEvaluationTargetMaterializationData,
)
from dagster._core.execution.backfill import BulkActionsFilter, BulkActionStatus

from kernel_pipeline.defs import metadata
from kernel_pipeline.defs.checks import CHECKS, WorkspaceCheck
from kernel_pipeline.defs.project import LATEST, Project
from kernel_pipeline.pipeline.stages import INGEST, REPORT, TRAIN
from kernel_pipeline.pipeline.status import read_snapshot, report_entry
from kernel_pipeline.pipeline.training_inputs import inputs_of
from kernel_pipeline.workspace.snapshot import ModelSnapshot, Snapshot

# Dagster gives a sensor a minute, and a model's charts may have to be drawn first.
_TIME_LIMIT_SECONDS = 20


def reconcile(project: Project, instance: dg.DagsterInstance) -> None:
    """Updates the partitions, the assets' metadata and the checks, except for what is running."""
    try:
        _reconcile_assets(project, instance)
    finally:  # what stops the rest is just what a check must show
        reconcile_checks(project, instance)


def _reconcile_assets(project: Project, instance: dg.DagsterInstance) -> None:
    deadline = time.monotonic() + _TIME_LIMIT_SECONDS
    under_way = project.under_way(instance)
    busy = set().union(*under_way.values())
    snapshot = read_snapshot(project.workspace)
    keys = _model_keys(snapshot)
    _reconcile_partitions(project, instance, keys, busy)
    idle = [key for key in keys if key not in busy]
    for event in _missing_events(project, instance, snapshot, idle):
        instance.report_runless_asset_event(event)
        if time.monotonic() > deadline:
            break
    if REPORT.name not in under_way:
        _reconcile_report(project, instance, snapshot)


def reconcile_checks(project: Project, instance: dg.DagsterInstance) -> None:
    # A new snapshot, as a run may have ended while the assets' charts were drawn.
    snapshot = read_snapshot(project.workspace)
    for check in CHECKS:
        _reconcile_check(project, instance, snapshot, check)


def _model_keys(snapshot: Snapshot) -> list[str]:
    """Lists the models that have files or a version, or whose exports are still to be removed."""
    with_exports = {model.key for model in snapshot.all_models if model.exports_folder.exists()}
    return sorted({model.key for model in snapshot.models} | with_exports | snapshot.fed_keys)


def _reconcile_partitions(
    project: Project, instance: dg.DagsterInstance, keys: list[str], busy: Collection[str]
) -> None:
    """Adds the partitions that are missing, and removes the others. Their events stay."""
    for stage, wanted in ((INGEST, [LATEST]), (TRAIN, keys)):
        name = str(project.partitions(stage).name)
        present = set(instance.get_dynamic_partitions(name))
        if missing := [key for key in wanted if key not in present]:
            instance.add_dynamic_partitions(name, missing)
        gone = present - {*wanted, *busy}
        if gone and stage is INGEST:  # a program may add one of its own, and then run it
            gone &= instance.get_materialized_partitions(project.key("normalized"))
        # A backfill fails if one of its partitions is taken away.
        if gone and not instance.get_backfills(
            BulkActionsFilter(statuses=[BulkActionStatus.REQUESTED, BulkActionStatus.CANCELING])
        ):
            for key in gone:
                instance.delete_dynamic_partition(name, key)


def _missing_events(
    project: Project, instance: dg.DagsterInstance, snapshot: Snapshot, keys: list[str]
) -> Iterator[dg.AssetMaterialization]:
    # In a new history, a model whose training set was never shown would read "Unsynced".
    training_sets = project.key("training_set")
    for key in sorted({*keys} - instance.get_materialized_partitions(training_sets)):
        if (inputs := inputs_of(project.workspace, key)) and not inputs.stale:
            yield metadata.training_set_view(project.workspace, inputs).event(training_sets, key)
    views: dict[str, Callable[[ModelSnapshot], metadata.View | None]] = {
        "model": partial(metadata.model_view, project),
        "hardware_validation": metadata.newest_validation_view,
        "exports": metadata.exports_view,
    }
    for asset, view_of in views.items():
        tags = instance.event_log_storage.get_latest_tags_by_partition(
            project.key(asset), dg.DagsterEventType.ASSET_MATERIALIZATION, [metadata.DATA_VERSION]
        )
        last = _last_materialization(instance, project.key(asset))
        # The asset's overview shows its last event, which must not be of a model that is gone.
        is_gone = last is not None and last.partition_key not in _model_keys(snapshot)
        for key in keys:
            view = view_of(snapshot.model(key))
            if view is None and asset == "exports" and tags.get(key):
                view = metadata.empty_view("nothing is exported", "see the check exports_complete")
            shown = tags.get(key, {}).get(metadata.DATA_VERSION)
            if view and (is_gone or view.data_version != shown):
                is_gone = False
                yield view.event(project.key(asset), key)


def _reconcile_report(project: Project, instance: dg.DagsterInstance, snapshot: Snapshot) -> None:
    """Shows a report that a command wrote, and sets or a workload that were edited."""
    views = {
        "kernel_sets": metadata.kernel_sets_view(snapshot),
        "workload": metadata.workload_view(snapshot),
    }
    if report_entry(snapshot).is_current():  # otherwise the report's job is due
        views["report"] = metadata.report_view(project, snapshot)
        views["baseline"] = metadata.baseline_view(snapshot)
        views["speed_history"] = metadata.speed_view(snapshot)
    for asset, view in views.items():
        last = _last_materialization(instance, project.key(asset))
        tags = last.asset_materialization.tags if last and last.asset_materialization else None
        if not tags or tags.get(metadata.DATA_VERSION) != view.data_version:
            instance.report_runless_asset_event(view.event(project.key(asset)))


def _reconcile_check(
    project: Project, instance: dg.DagsterInstance, snapshot: Snapshot, check: WorkspaceCheck
) -> None:
    asset = project.key(check.asset)
    record = instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(asset, check.name))
    run = instance.get_run_by_id(record.run_id) if record and record.run_id else None
    if run and not run.is_finished:
        return
    shown = record.evaluation if record and record.status.name != "PLANNED" else None
    wanted = check.result(snapshot)
    if wanted is None:
        # Dagster draws a check red if its run failed, and grey if no run goes with it.
        if shown or (run and not run.is_success):
            _report_planned(instance, asset, check.name)
        return
    last = _last_materialization(instance, asset)
    if shown:
        target = shown.target_materialization_data
        is_visible = not last or (target and target.storage_id == last.storage_id)
        if is_visible and _visible_parts(shown) == _visible_parts(wanted):
            return
    elif not last and wanted.passed and not record:
        return  # there is nothing yet to call green
    instance.report_runless_asset_event(
        dg.AssetCheckEvaluation(
            asset,
            check.name,
            wanted.passed,
            wanted.metadata,
            _as_target(last) if last else None,
            wanted.severity,
            wanted.description,
        )
    )


def _as_target(record: dg.EventLogRecord) -> AssetCheckEvaluationTargetMaterializationData:
    return AssetCheckEvaluationTargetMaterializationData(
        storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp
    )


def _visible_parts(result: dg.AssetCheckEvaluation | dg.AssetCheckResult) -> tuple[object, ...]:
    return result.passed, result.severity, result.description, result.metadata.get("why")


def _report_planned(instance: dg.DagsterInstance, asset: dg.AssetKey, name: str) -> None:
    event = dg.DagsterEvent(
        dg.DagsterEventType.ASSET_CHECK_EVALUATION_PLANNED.value,
        job_name="",
        event_specific_data=AssetCheckEvaluationPlanned(asset_key=asset, check_name=name),
    )
    instance.report_dagster_event(event, run_id="")


def _last_materialization(
    instance: dg.DagsterInstance, asset: dg.AssetKey
) -> dg.EventLogRecord | None:
    return next(iter(instance.fetch_materializations(asset, limit=1).records), None)
