"""The assets for what the user runs, and for what they ship today."""

import dagster as dg

from kernel_pipeline.common.text import percent
from kernel_pipeline.defs.metadata import (
    Metadata,
    View,
    as_markdown,
    bullets,
    empty_view,
    plain,
    table,
    wide_table,
)
from kernel_pipeline.defs.steps import Step, asset
from kernel_pipeline.pipeline.evaluation.findings import own_shares, shares_stamp
from kernel_pipeline.pipeline.own_workload import own_workload
from kernel_pipeline.report.tables import headlines, version_cells
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.values import digest
from kernel_pipeline.workspace.comparisons import baseline_findings, read_comparisons, stamp_of
from kernel_pipeline.workspace.status import read_status
from kernel_pipeline.workspace.versions import version_numbers
from kernel_pipeline.workspace.workspace import Workspace


@asset("train", {"file"})
def workload(step: Step) -> dg.MaterializeResult:
    """The problems that you run, from workload.yaml. They weight the gate, exports and report."""
    return of_workload(step.workspace).result()


@asset("ship", {"pandas"}, deps_on_all=["hardware_validation"])
def baseline(step: Step) -> dg.MaterializeResult:
    """What you ship today, from workload.yaml, and the time that each version saves against it."""
    from kernel_pipeline.pipeline.evaluation.comparisons import update_comparisons

    update_comparisons(step.workspace)
    return of_baseline(step.workspace).result()


def of_workload(workspace: Workspace) -> View:
    if not stamp_of(workspace, "files"):
        return empty_view("no workload", "name a trace or a log under files in workload.yaml")

    def metadata() -> Metadata:
        try:
            given, shares = own_workload(workspace), own_shares(workspace)
        except PipelineError as error:
            return {"it cannot be read": plain(str(error))}
        return {
            "files": ", ".join(workspace.settings.workload.files),
            "problems": sum(len(share.rows) for share in shares),
            "calls": sum(given.counts if given else ()),
            "kinds": table(
                {
                    "kind": str(share.kind),
                    "share of the calls": percent(share.calls),
                    "model": some_of(share.models) or "none",
                }
                for share in shares
            ),
            "remarks": bullets("remark", [*given.broken, *given.notes] if given else []),
        }

    return View(shares_stamp(workspace), metadata)


def of_baseline(workspace: Workspace) -> View:
    if not (stamp := stamp_of(workspace, "baseline")):
        return empty_view("no baseline", "name a kernel or a file of picks in workload.yaml")
    found = read_comparisons(workspace)

    def metadata() -> Metadata:
        try:
            entries = workspace.settings.workload.baseline
        except PipelineError as error:
            return {"it cannot be read": plain(str(error))}
        models = read_status(workspace).models
        versions = [
            {"model": as_markdown(key), "version": str(number), "over the baseline": speedup}
            for key, comparison in found.items()
            for number in reversed(version_numbers(workspace, key))
            if (speedup := version_cells(comparison, number).get("over the baseline"))
        ]
        return {
            "baseline": ", ".join(entries),
            "in service": table(
                {"model": " ".join([f"{each.key}:", *lines])}
                for each in models
                if (lines := headlines(each))
            ),
            "every version": wide_table(versions),
            "remarks": bullets("remark", baseline_findings(workspace)),
        }

    return View(digest(stamp, [each and each.stamp for each in found.values()]), metadata)


ASSETS = [workload, baseline]
