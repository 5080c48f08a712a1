"""The assets that take files from the inbox to normalized tables."""

from collections.abc import Iterator

import dagster as dg

from kernel_pipeline.defs.metadata import bullets, check, table
from kernel_pipeline.defs.project import Step, asset
from kernel_pipeline.pipeline import ingestion
from kernel_pipeline.pipeline.stages import INGEST, TRAIN, run_stage
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.store.drop_index import read_drop_index, read_summary
from kernel_pipeline.store.inbox import scan


@asset("ingest", {"file"})
def inbox(step: Step) -> dg.MaterializeResult:
    """The folder that benchmark files are dropped in. Materialize it to open a batch by hand."""
    opened = run_stage(step.workspace, INGEST, lambda _, batch: batch, debounce=True)
    step.project.add_partitions(step.context.instance, INGEST, opened.results)
    return dg.MaterializeResult(
        metadata={
            "path": dg.MetadataValue.path(step.workspace.inbox),
            "files": len(scan(step.workspace)),
            "new or changed": len(opened.due),
            "batch": opened.results[0] if opened.results else "none was needed",
        }
    )


@asset("ingest", {"file"}, INGEST, deps=["inbox"])
def raw(step: Step) -> dg.MaterializeResult:
    """A kept copy of each file, known by its content. Files that come together form one batch."""
    received = ingestion.receive(step.workspace, step.partition)
    rows = ({"file": each.name, "drop": each.drop, "what": each.news} for each in received)
    return dg.MaterializeResult(metadata={"files": len(received), "received": table(rows)})


@asset(
    "ingest",
    {"pandas", "parquet"},
    INGEST,
    deps=["raw"],
    checks={
        "drops_accepted": "Passes if no file was refused.",
        "rows_readable": "Passes if every row could be read, and each file has a valid one.",
    },
    code_version=ingestion.NORMALIZATION_VERSION,
)
def normalized(step: Step) -> Iterator[dg.MaterializeResult]:
    """One row a measurement, with kernel parameters and the device's profile, as parquet."""
    workspace = step.workspace
    done = ingestion.ingest(workspace, step.partition)
    keys = list(read_drop_index(workspace).feeding())
    step.project.add_partitions(step.context.instance, TRAIN, keys)
    refused = [f"{name}: {reason}" for name, reason in done.refused]
    for line in refused:
        step.context.log.error(f"refused {line}")
    ingested = {
        o.name: read_summary(workspace, d) for d, o in done.drops.items() if o.status == "ingested"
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
    if done.failed:
        raise PipelineError(some_of([f"{name}: {reason}" for name, reason in done.failed], 20))


ASSETS = [inbox, raw, normalized]
