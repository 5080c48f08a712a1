"""The assets that take files from the inbox to normalized tables."""

from collections.abc import Callable
from typing import Any

import dagster as dg

from kernel_pipeline.defs.metadata import bullets, table
from kernel_pipeline.defs.project import BATCH_TAG, LATEST
from kernel_pipeline.defs.steps import Step, asset
from kernel_pipeline.defs.views import DATA_VERSION, inbox_metadata
from kernel_pipeline.pipeline import ingestion
from kernel_pipeline.pipeline.stages import INGEST, TRAIN
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.workspace.drop_index import read_drop_index, read_summary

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
