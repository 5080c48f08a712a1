"""The asset checks. Each judges the whole workspace, since the graph shows only its last result."""

from dataclasses import dataclass

import dagster as dg

from kernel_pipeline.defs.metadata import as_markdown, bullets
from kernel_pipeline.report.findings import all_findings, run_check
from kernel_pipeline.workspace.snapshot import Snapshot

_MAX_LINES = 20


@dataclass(frozen=True)
class WorkspaceCheck:
    """One of report/findings.py's checks, with the asset under which the UI shows it."""

    asset: str
    name: str
    description: str

    def result(self, snapshot: Snapshot) -> dg.AssetCheckResult | None:
        """Runs the check. Returns None where there was nothing to check: it is then grey."""
        findings, success = run_check(snapshot, self.name)
        if findings:
            lines = list(dict.fromkeys(finding.text for finding in findings))
        elif success:
            lines = [success]
        else:
            return None
        more = [f"and {len(lines) - _MAX_LINES:,} more"] if len(lines) > _MAX_LINES else []
        has_error = any(finding.severity == "error" for finding in findings)
        return dg.AssetCheckResult(
            check_name=self.name,
            passed=not findings,
            severity=dg.AssetCheckSeverity.ERROR if has_error else dg.AssetCheckSeverity.WARN,
            description="\n\n".join(map(as_markdown, [*lines[:_MAX_LINES], *more])),
            metadata={"why": bullets("finding", lines)},
        )


CHECKS = [
    WorkspaceCheck(
        "inbox",
        "settings_valid",
        "Red while a file in assets_config has a mistake, which stops the work that needs it.",
    ),
    WorkspaceCheck(
        "normalized",
        "drops_accepted",
        "Red while a file in the inbox is refused. Mend or remove the file.",
    ),
    WorkspaceCheck(
        "normalized",
        "rows_readable",
        "Yellow while a file in the inbox has rows that cannot be read, or no valid one.",
    ),
    WorkspaceCheck(
        "training_set",
        "timings_plausible",
        "Yellow while a training set has lone spikes, or kernels that time alike.",
    ),
    WorkspaceCheck(
        "model",
        "promotion",
        "Red while a drop is in quarantine, a model's newest data is refused, or a version in"
        " service is damaged. The jobs `release` and `promote` overrule the gate.",
    ),
    WorkspaceCheck(
        "model",
        "enough_data",
        "Yellow while a model has too few problems to hold out, or too few kernels timed on each.",
    ),
    WorkspaceCheck(
        "hardware_validation",
        "hardware_verdict",
        "Red while a version in service fails on its device, and yellow while it has not earned a"
        " yes there. Grey means not run: no version in service has been timed on its device.",
    ),
    WorkspaceCheck(
        "hardware_validation",
        "timings_current",
        "Yellow while a device's timings have drifted from the recorded ones: sweep again. A"
        " virtual machine's cores also drift with their host's load. Grey means not run.",
    ),
    WorkspaceCheck(
        "exports",
        "exports_complete",
        "Red while a model's exports are behind or missing, since no complete set can be made."
        " Yellow while a first set lacks a file.",
    ),
    WorkspaceCheck(
        "kernel_sets",
        "sets_valid",
        "Yellow while a set does not load, or has no kernel that can be built.",
    ),
    WorkspaceCheck(
        "workload",
        "workload_readable",
        "Red while a file of workload.yaml cannot be read, which stops the gate, validation and"
        " exports. Yellow while some of its lines cannot. Grey means that none is named.",
    ),
    WorkspaceCheck(
        "baseline",
        "baseline_applies",
        "Red while a model cannot be set against the baseline. Yellow while an entry of it applies"
        " to no model. Grey means that none is named.",
    ),
]


def is_blocked(snapshot: Snapshot, asset: str, key: str) -> bool:
    """Returns whether a red check names a cause that stops an asset's step for this model."""
    for finding in all_findings(snapshot):
        if finding.id in ("settings_mistake", "unreadable"):
            return True
        stops_exports = (finding.check, finding.severity) == ("exports_complete", "error")
        if finding.key == key and (
            finding.id == "damaged" or (stops_exports and asset == "exports")
        ):
            return True
    return False
