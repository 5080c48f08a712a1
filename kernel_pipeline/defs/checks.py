"""The asset checks. Each judges the whole workspace, since the graph shows only its last result."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import dagster as dg

from kernel_pipeline.defs.metadata import as_markdown, bullets
from kernel_pipeline.pipeline import health
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.workspace.workspace import Workspace

_NAMED = 20


@dataclass(frozen=True)
class Check:
    asset: str
    name: str
    find: Callable[[Workspace], health.Findings]
    description: str

    def evaluate(self, workspace: Workspace) -> dg.AssetCheckResult | None:
        """Gives the result, or None where nothing was judged: the check is then grey."""
        try:
            found = self.find(workspace)
        except PipelineError as error:  # a mistake elsewhere must not fail the step that asks
            found = health.Findings(None, [str(error)])
        faults = [*found.errors, *found.warnings]
        if not faults and found.all_well is None:
            return None
        lines = faults or [str(found.all_well)]
        more = [f"and {len(lines) - _NAMED:,} more"] if len(lines) > _NAMED else []
        return dg.AssetCheckResult(
            check_name=self.name,
            passed=not faults,
            severity=dg.AssetCheckSeverity.ERROR if found.errors else dg.AssetCheckSeverity.WARN,
            description="\n\n".join(map(as_markdown, [*lines[:_NAMED], *more])),
            metadata={"why": bullets("finding", lines)},
        )


CHECKS = [
    Check(
        "inbox",
        "settings_valid",
        health.wrong_settings,
        "Red while a file in assets_config has a mistake, which stops the work that needs it.",
    ),
    Check(
        "normalized",
        "drops_accepted",
        health.refused_files,
        "Red while a file in the inbox is refused. Mend or remove the file.",
    ),
    Check(
        "normalized",
        "rows_readable",
        health.unreadable_rows,
        "Yellow while a file in the inbox has rows that cannot be read, or no valid one.",
    ),
    Check(
        "training_set",
        "timings_plausible",
        health.odd_timings,
        "Yellow while a training set has lone spikes, or kernels that time alike.",
    ),
    Check(
        "model",
        "promotion",
        health.refused_by_the_gate,
        "Red while a drop is in quarantine, a model's newest data is refused, or a version in"
        " service is damaged. The jobs `release` and `promote` overrule the gate.",
    ),
    Check(
        "model",
        "enough_data",
        health.thin_data,
        "Yellow while a model has too few problems to hold out, or too few kernels timed on each.",
    ),
    Check(
        "hardware_validation",
        "hardware_verdict",
        health.failed_on_hardware,
        "Red while a version in service fails on its device, and yellow while it has not earned a"
        " yes there. Grey means not run: no version in service has been timed on its device.",
    ),
    Check(
        "hardware_validation",
        "timings_current",
        health.drifted_timings,
        "Yellow while a device's timings have drifted from the recorded ones: sweep again. A"
        " virtual machine's cores also drift with their host's load. Grey means not run.",
    ),
    Check(
        "exports",
        "exports_complete",
        health.incomplete_exports,
        "Red while a model's exports are behind or missing, since no complete set can be made."
        " Yellow while a first set lacks a file.",
    ),
    Check(
        "kernel_sets",
        "sets_valid",
        health.unsound_sets,
        "Yellow while a set does not load, or has no kernel that can be built.",
    ),
    Check(
        "workload",
        "workload_readable",
        health.unread_workload,
        "Red while a file of workload.yaml cannot be read, which stops the gate, validation and"
        " exports. Yellow while some of its lines cannot. Grey means that none is named.",
    ),
    Check(
        "baseline",
        "baseline_applies",
        health.unused_baseline,
        "Red while a model cannot be set against the baseline. Yellow while an entry of it applies"
        " to no model. Grey means that none is named.",
    ),
]


def is_shown_by_a_check(workspace: Workspace, error: PipelineError) -> bool:
    """Tells whether some check is red for this very cause."""
    for check in CHECKS:
        with suppress(PipelineError):
            if any(str(error) in line for line in check.find(workspace).errors):
                return True
    return False
