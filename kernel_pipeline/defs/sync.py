"""Brings what Dagster shows in line with the workspace, whose files are the truth.

A command, a person or another asset's step may change what an asset's last event says. Runs that
end out of order leave a check with no result. Both are put right by new events, outside any run.
"""

import time
from collections.abc import Collection, Iterator

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationPlanned,
    AssetCheckEvaluationTargetMaterializationData,
)
from dagster._core.execution.backfill import BulkActionsFilter, BulkActionStatus

from kernel_pipeline.defs import metadata
from kernel_pipeline.defs.checks import CHECKS, Check
from kernel_pipeline.defs.metadata import of_all_models
from kernel_pipeline.defs.project import LATEST, Project
from kernel_pipeline.defs.workload_assets import of_baseline, of_workload
from kernel_pipeline.pipeline.stages import INGEST, REPORT, TRAIN
from kernel_pipeline.workspace.drop_index import read_drop_index
from kernel_pipeline.workspace.exports import exports_folder
from kernel_pipeline.workspace.registry import read_registry
from kernel_pipeline.workspace.reports import has_stamp

_BY_MODEL = {
    "model": metadata.of_model,
    "hardware_validation": metadata.of_newest_validation,
    "exports": metadata.of_exports,
}
# Dagster gives a sensor a minute, and a model's charts may have to be drawn first.
_PATIENCE_SECONDS = 20


def reconcile(project: Project, instance: dg.DagsterInstance) -> None:
    """Mends the partitions, the assets' metadata and the checks, but for what is being run."""
    try:
        _reconcile_assets(project, instance)
    finally:  # what stops the rest is just what a check must show
        reconcile_checks(project, instance)


def _reconcile_assets(project: Project, instance: dg.DagsterInstance) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    under_way = project.under_way(instance)
    busy = set().union(*under_way.values())
    keys = _model_keys(project)
    _reconcile_partitions(project, instance, keys, busy)
    for event in _missing_events(project, instance, [key for key in keys if key not in busy]):
        instance.report_runless_asset_event(event)
        if time.monotonic() > deadline:
            break
    if REPORT.name not in under_way:
        _reconcile_report(project, instance)


def reconcile_checks(project: Project, instance: dg.DagsterInstance) -> None:
    for check in CHECKS:
        _reconcile_check(project, instance, check)


def _model_keys(project: Project) -> list[str]:
    """Lists the models that have files or a version, or whose exports are still to be removed."""
    workspace = project.workspace
    kept = [
        key
        for key, entry in read_registry(workspace).items()
        if entry.served or entry.is_lost or exports_folder(workspace, key).exists()
    ]
    return sorted({*kept, *read_drop_index(workspace).feeding()})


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
    project: Project, instance: dg.DagsterInstance, keys: list[str]
) -> Iterator[dg.AssetMaterialization]:
    for asset, view_of in _BY_MODEL.items():
        shown = instance.event_log_storage.get_latest_tags_by_partition(
            project.key(asset), dg.DagsterEventType.ASSET_MATERIALIZATION, [metadata.DATA_VERSION]
        )
        for key in keys:
            view = view_of(project, key)
            if view is None and asset == "exports" and shown.get(key):
                view = metadata.empty_view("nothing is exported", "see the check exports_complete")
            if view and view.stamp != shown.get(key, {}).get(metadata.DATA_VERSION):
                yield view.event(project.key(asset), key)


def _reconcile_report(project: Project, instance: dg.DagsterInstance) -> None:
    """Shows a report that a command wrote, and sets or a workload that were edited."""
    current = {"kernel_sets": metadata.of_kernel_sets(project.workspace)}
    current["workload"] = of_workload(project.workspace)
    overview = of_all_models(project)
    if has_stamp(project.workspace, overview.stamp):  # otherwise its own job is due
        current |= {"report": overview, "baseline": of_baseline(project.workspace)}
    for asset, view in current.items():
        last = _last_materialization(instance, project.key(asset))
        shown = last and last.asset_materialization
        if not shown or (shown.tags or {}).get(metadata.DATA_VERSION) != view.stamp:
            instance.report_runless_asset_event(view.event(project.key(asset)))


def _reconcile_check(project: Project, instance: dg.DagsterInstance, check: Check) -> None:
    asset = project.key(check.asset)
    record = instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(asset, check.name))
    run = instance.get_run_by_id(record.run_id) if record and record.run_id else None
    if run and not run.is_finished:
        return
    shown = record.evaluation if record and record.status.name != "PLANNED" else None
    wanted = check.evaluate(project.workspace)
    if wanted is None:
        # Dagster draws a check red if its run failed, and grey if no run goes with it.
        if shown or (run and not run.is_success):
            _report_planned(instance, asset, check.name)
        return
    last = _last_materialization(instance, asset)
    if shown:
        about = shown.target_materialization_data
        is_visible = not last or (about and about.storage_id == last.storage_id)
        if is_visible and _gist(shown) == _gist(wanted):
            return
    elif not last and wanted.passed and not record:
        return  # there is nothing yet to call green
    instance.report_runless_asset_event(
        dg.AssetCheckEvaluation(
            asset,
            check.name,
            wanted.passed,
            wanted.metadata,
            last
            and AssetCheckEvaluationTargetMaterializationData(
                storage_id=last.storage_id, run_id=last.run_id, timestamp=last.timestamp
            ),
            wanted.severity,
            wanted.description,
        )
    )


def _gist(result: dg.AssetCheckEvaluation | dg.AssetCheckResult) -> tuple[object, ...]:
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
