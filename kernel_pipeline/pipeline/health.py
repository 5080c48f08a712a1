"""TEMPORARY, for tests: use `report.findings.run_check(read_snapshot(workspace), name)`."""

from functools import partial
from types import SimpleNamespace

from kernel_pipeline.pipeline.status import read_snapshot
from kernel_pipeline.report.findings import run_check
from kernel_pipeline.workspace.workspace import Workspace


def _run(name: str, workspace: Workspace) -> SimpleNamespace:
    findings, success = run_check(read_snapshot(workspace), name)
    errors = [finding.text for finding in findings if finding.severity == "error"]
    warnings = [finding.text for finding in findings if finding.severity == "warning"]
    return SimpleNamespace(all_well=success, errors=errors, warnings=warnings)


unused_baseline = partial(_run, "baseline_applies")
