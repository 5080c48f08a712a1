"""The assets for what the user runs, and for what they ship today."""

import dagster as dg

from kernel_pipeline.defs.metadata import baseline_view, workload_view
from kernel_pipeline.defs.steps import Step, asset
from kernel_pipeline.pipeline.status import read_snapshot


@asset("train", {"file"})
def workload(step: Step) -> dg.MaterializeResult:
    """The problems that you run, from workload.yaml. They weight the gate, exports and report."""
    return workload_view(read_snapshot(step.workspace)).result()


@asset("ship", {"pandas"}, deps_on_all=["hardware_validation"])
def baseline(step: Step) -> dg.MaterializeResult:
    """What you ship today, from workload.yaml, and the time that each version saves against it."""
    from kernel_pipeline.pipeline.evaluation.comparisons import update_comparisons

    update_comparisons(step.workspace)
    return baseline_view(read_snapshot(step.workspace)).result()


ASSETS = [workload, baseline]
