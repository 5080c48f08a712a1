"""The checks of report/findings.py, as Dagster shows them."""

import inspect
from dataclasses import dataclass

import dagster as dg

from kernel_pipeline.defs.metadata import as_markdown, bullets
from kernel_pipeline.report.findings import CHECKS_BY_ASSET, all_findings, run_check
from kernel_pipeline.runtime.errors import PipelineError, WrongSettings
from kernel_pipeline.workspace.snapshot import Snapshot

_MAX_LINES = 20


@dataclass(frozen=True)
class WorkspaceCheck:
    asset: str
    name: str
    description: str | None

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
    WorkspaceCheck(asset, check.__name__, inspect.getdoc(check))
    for asset, checks in CHECKS_BY_ASSET.items()
    for check in checks
]


def is_blocked(snapshot: Snapshot, asset: str, key: str, error: PipelineError) -> bool:
    """Returns whether a red check names a cause that stops an asset's step for this model."""
    for finding in all_findings(snapshot):
        is_its_mistake = finding.id == "settings_mistake" and isinstance(error, WrongSettings)
        if is_its_mistake or finding.id == "unreadable":
            return True
        stops_exports = (finding.check, finding.severity) == ("exports_complete", "error")
        if finding.key == key and (
            finding.id == "damaged" or (stops_exports and asset == "exports")
        ):
            return True
    return False
