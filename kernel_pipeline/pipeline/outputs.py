"""The use cases behind the `report` and `kernel_sets` assets."""

import os
from functools import lru_cache
from pathlib import Path

from kernel_pipeline.libraries.ck.kernel_sets.reading import Context, read_set
from kernel_pipeline.libraries.ck.kernel_sets.rules import sift
from kernel_pipeline.libraries.ck.kernel_sets.tables import Tables
from kernel_pipeline.pipeline.evaluation.findings import workload_findings
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.workspace.named_sets import named_sets, sets_stamp
from kernel_pipeline.workspace.reports import has_stamp, report_path, report_stamp
from kernel_pipeline.workspace.workspace import Workspace


def update_report(workspace: Workspace) -> Path:
    """Writes the report. A workspace that cannot be written to hands out its own, if current."""
    # Slow imports, which sensors do without.
    from kernel_pipeline.pipeline.evaluation.comparisons import update_comparisons
    from kernel_pipeline.report.page import write_report

    if not os.access(workspace.root, os.W_OK) and has_stamp(workspace, report_stamp(workspace)):
        return report_path(workspace)
    update_comparisons(workspace)
    return write_report(workspace, workload_findings(workspace))


def check_kernel_sets(workspace: Workspace) -> tuple[list[dict[str, object]], list[str]]:
    """Reads each named set. Gives a row on each that loads, and what is wrong with any."""
    return _check_kernel_sets(workspace, sets_stamp(workspace))


@lru_cache(maxsize=8)
def _check_kernel_sets(
    workspace: Workspace, stamp: str
) -> tuple[list[dict[str, object]], list[str]]:
    """A sensor asks every few seconds, so the answer is kept while `stamp` holds."""
    rows: list[dict[str, object]] = []
    faults = []
    rules = Tables.load(workspace.settings)
    for name, path in named_sets(workspace).items():
        try:
            found = read_set(path, rules, Context())
            sifted = sift(found, rules, 0)
        except PipelineError as error:
            faults.append(str(error))
            continue
        if not sifted.valid:
            faults.append(f"{name}: no kernel is valid")
        commonest = max(sifted.reasons, key=sifted.reasons.__getitem__, default=None)
        rows.append(
            {
                "set": name,
                "targets": ", ".join(found.targets),
                "kernels": f"{found.count:,}",
                "valid": f"{sifted.valid:,}",
                "commonest fault": commonest,
            }
        )
    return rows, faults
