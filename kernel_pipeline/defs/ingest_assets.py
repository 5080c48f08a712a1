from collections.abc import Iterator

import dagster as dg

from kernel_pipeline.defs.metadata import bullets, check, table
from kernel_pipeline.defs.partitions import BATCH, MODEL_KEY, batches
from kernel_pipeline.defs.resources import WorkspaceFolder
from kernel_pipeline.pipeline import ingestion
from kernel_pipeline.pipeline.promotion import withdraw_relabelled
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.store.drop_index import read_drop_index, read_summary
from kernel_pipeline.store.inbox import scan


@dg.asset(group_name="ingest", kinds={"file"})
def inbox(context: dg.AssetExecutionContext, folder: WorkspaceFolder) -> dg.MaterializeResult:
    """The folder that benchmark files are dropped in. Materialize it to open a batch by hand."""
    workspace = folder.open()
    waiting = ingestion.wait_until_still(workspace)
    batch = ingestion.open_batch(workspace, list(waiting)) if waiting else None
    context.instance.add_dynamic_partitions(BATCH, [batch] if batch else [])
    return dg.MaterializeResult(
        metadata={
            "path": dg.MetadataValue.path(workspace.inbox),
            "files": len(scan(workspace)),
            "new or changed": len(waiting),
            "batch": batch or "none was needed",
        }
    )


@dg.asset(group_name="ingest", kinds={"file"}, partitions_def=batches, deps=[inbox])
def raw(context: dg.AssetExecutionContext, folder: WorkspaceFolder) -> dg.MaterializeResult:
    """A kept copy of each file, known by its content. Files that come together form one batch."""
    received = ingestion.receive(folder.open(), context.partition_key)
    rows = ({"file": each.name, "drop": each.drop, "what": each.news} for each in received)
    return dg.MaterializeResult(metadata={"files": len(received), "received": table(rows)})


@dg.asset(
    group_name="ingest",
    kinds={"pandas", "parquet"},
    partitions_def=batches,
    deps=[raw],
    check_specs=[
        dg.AssetCheckSpec(
            "drops_accepted", asset="normalized", description="Passes if no file was refused."
        ),
        dg.AssetCheckSpec(
            "rows_readable",
            asset="normalized",
            description="Passes if every row could be read, and each file has a valid one.",
        ),
    ],
)
def normalized(
    context: dg.AssetExecutionContext, folder: WorkspaceFolder
) -> Iterator[dg.MaterializeResult]:
    """One row a measurement, with kernel parameters and the device's profile, as parquet."""
    workspace = folder.open()
    outcomes = ingestion.ingest(workspace, context.partition_key)
    withdraw_relabelled(workspace)
    context.instance.add_dynamic_partitions(MODEL_KEY, list(read_drop_index(workspace).feeding()))
    refused = [f"{o.name}: {o.reason}" for o in outcomes.values() if o.status == "refused"]
    unread = ingestion.unread_in(workspace, context.partition_key)
    refused += [f"{name}: {each.reason}" for name, each in unread.items() if not each.try_again]
    for line in refused:
        context.log.error(f"refused {line}")
    ingested = {
        o.name: read_summary(workspace, d) for d, o in outcomes.items() if o.status == "ingested"
    }
    summaries = {name: summary for name, summary in ingested.items() if summary}
    damaged = [
        f"{n}: {s.unreadable_rows:,} rows cannot be read, such as {s.unreadable_examples[0]}"
        for n, s in summaries.items()
        if s.unreadable_rows
    ]
    damaged += [f"{name}: no row is valid" for name, s in summaries.items() if not s.valid_rows]
    drops = table(
        {
            "file": name,
            "format": s.format,
            "rows": f"{s.rows:,}",
            "valid": f"{s.valid_rows:,}",
            "problems": f"{s.problems:,}",
            "kernels": f"{s.kernels:,}",
        }
        for name, s in summaries.items()
    )
    details = {name: bullets(s.lines()) for name, s in list(summaries.items())[:20]}
    yield dg.MaterializeResult(
        metadata={
            "dagster/row_count": sum(s.rows for s in summaries.values()),
            "valid rows": sum(s.valid_rows for s in summaries.values()),
            "rows changed by the pad fix-up": sum(s.pad_fixup_rows for s in summaries.values()),
            "drops": drops,
            "refused": bullets(refused),
            "warnings": bullets(
                [f"{n}: {w}" for n, s in summaries.items() for w in s.warnings][:50]
            ),
        },
        check_results=[
            check("drops_accepted", refused, f"{len(summaries)} drops were ingested", severe=True),
            check(
                "rows_readable", damaged, "every row was read", details={"drops": drops, **details}
            ),
        ],
    )
    # The other files are in by now. A run that fails is tried again, with a growing wait.
    if failed := [f"{name}: {each.reason}" for name, each in unread.items() if each.try_again]:
        raise PipelineError(some_of(failed, 20))
