"""The asset checks. Dagster shows each function's name and docstring.

A check covers the whole workspace, since the graph shows only its last result.
"""

from typing import NamedTuple

from kernel_pipeline.report.changes import slowdown_line
from kernel_pipeline.report.status import ship_answer, standing_refusal, unused_baselines
from kernel_pipeline.runtime.errors import PipelineError, some_of
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.timings.figures import TOO_LITTLE_DATA
from kernel_pipeline.workspace.snapshot import Finding, ModelSnapshot, Severity, Snapshot


class CheckOutcome(NamedTuple):
    findings: list[Finding]
    success: str | None = None
    """What to say if there is no finding. None if there was nothing to check."""


def run_check(snapshot: Snapshot, name: str) -> CheckOutcome:
    """Runs one check. If what it needs cannot be read, that is its finding."""
    try:
        findings, success = _CHECKS[name](snapshot)
    except PipelineError as error:  # a mistake elsewhere must not fail the step that asks
        findings, success = [Finding("error", "unreadable", str(error))], None
    errors_first = sorted(findings, key=lambda finding: finding.severity != "error")
    return CheckOutcome([finding._replace(check=name) for finding in errors_first], success)


def all_findings(snapshot: Snapshot) -> list[Finding]:
    return [finding for name in _CHECKS for finding in run_check(snapshot, name).findings]


def _about(key: str, severity: Severity, id_: str, text: str) -> Finding:
    return Finding(severity, id_, f"{key}: {text}", key)


def settings_valid(snapshot: Snapshot) -> CheckOutcome:
    """Red while a file in assets_config has a mistake, which stops the work that needs it."""
    findings = [Finding("error", "settings_mistake", text) for text in snapshot.settings_mistakes]
    return CheckOutcome(findings, "every settings file can be read")


def drops_accepted(snapshot: Snapshot) -> CheckOutcome:
    """Red while a file in the inbox is refused. Mend or remove the file."""
    findings = [
        Finding("error", "drop_refused", f"{drop.path}: {drop.reason}")
        for drop in snapshot.drops
        if drop.status not in ("ingested", "quarantined")
    ]
    success = f"{counted(len(snapshot.drops), 'drop')} ingested, and no file refused"
    return CheckOutcome(findings, success)


def rows_readable(snapshot: Snapshot) -> CheckOutcome:
    """Yellow while a file in the inbox has rows that cannot be read, or no valid one."""
    findings = []
    for path, rows in sorted(snapshot.row_counts.items()):
        if rows.unreadable:
            count = counted(rows.unreadable, "row")
            text = f"{path}: {count} cannot be read, such as {rows.unreadable_examples[0]}"
            findings.append(Finding("warning", "unreadable_rows", text))
        elif not rows.valid:
            findings.append(Finding("warning", "no_valid_row", f"{path}: no row is valid"))
    return CheckOutcome(findings, "every row was read")


def timings_plausible(snapshot: Snapshot) -> CheckOutcome:
    """Yellow while a training set has lone spikes, or kernels that time alike."""
    findings = [
        _about(key, "warning", "odd_timings", oddity)
        for key, quality in snapshot.training_set_qualities.items()
        for oddity in quality.oddities()
    ]
    return CheckOutcome(findings, "nothing stands out")


def promotion(snapshot: Snapshot) -> CheckOutcome:
    """Red while a drop is in quarantine, a model's newest data is refused, or a version in service
    is damaged.

    The jobs `release` and `promote` overrule the gate.
    """
    findings = [
        Finding("error", "drop_quarantined", f"{drop.path} is in quarantine for {drop.reason}")
        for drop in snapshot.drops
        if drop.status == "quarantined"
    ]
    for model in snapshot.all_models:
        if model.key in snapshot.fed_keys and (refusal := standing_refusal(model)):
            findings.append(_about(model.key, "error", "data_refused", refusal.describe()))
        if model.damage:
            findings.append(Finding("error", "damaged", model.damage, model.key))
    return CheckOutcome(findings, "no drop is in quarantine, and no model's data is refused")


def enough_data(snapshot: Snapshot) -> CheckOutcome:
    """Yellow while a model has too few problems to hold out, or too few kernels timed on each."""
    findings = []
    for model in snapshot.all_models:
        if model.current_number and (version := model.version_record(model.current_number)):
            for note in version.notes_of(TOO_LITTLE_DATA):
                findings.append(_about(model.key, "warning", TOO_LITTLE_DATA, note))
            if caveat := version.caveat():
                findings.append(_about(model.key, "warning", "caveat", caveat))
    return CheckOutcome(findings, "each model had enough problems to hold out")


def hardware_verdict(snapshot: Snapshot) -> CheckOutcome:
    """Red while a version in service fails on its device, and yellow while it has not earned a yes
    there.

    Grey means not run: no version in service has been timed on its device.
    """
    findings = []  # each has the id of the rule that decided the answer
    passed = []
    not_run = []
    for model in snapshot.all_models:
        if not model.served_number:
            continue
        verdict = model.verdict
        if verdict is None or verdict.status == "not_run":
            not_run.append(model.key)
        elif (ship := ship_answer(model)).answer == "Yes":
            passed.append(model.key)
        else:
            text = f"{model.key}, version {verdict.version}, {verdict.summary()}"
            if not verdict.is_conclusive_failure:
                text += f". {ship.reason}"
            severity: Severity = "error" if ship.answer == "No" else "warning"
            findings.append(Finding(severity, ship.rule, text, model.key))
    rest = f". Not run: {some_of(not_run)}" if not_run else ""
    return CheckOutcome(findings, f"Passed: {some_of(passed)}{rest}" if passed else None)


def timings_current(snapshot: Snapshot) -> CheckOutcome:
    """Yellow while a device's timings have drifted from the recorded ones: sweep again.

    A virtual machine's cores also drift with their host's load. Grey means not run.
    """
    drifts = {
        model.key: model.verdict.drift
        for model in snapshot.all_models
        if model.served_number and model.verdict and model.verdict.drift
    }
    findings = []
    for key, drift in drifts.items():
        if drift.stale:
            text = f"{drift.drifted} of {counted(drift.timings, 'timing')} moved beyond the noise"
            findings.append(_about(key, "warning", "drifted", text))
    return CheckOutcome(findings, f"no drift on {some_of(drifts)}" if drifts else None)


def exports_complete(snapshot: Snapshot) -> CheckOutcome:
    """Red while a model's exports are behind or missing, since no complete set can be made.

    Yellow while a first set lacks a file.
    """
    keys = {model.key for model in snapshot.all_models}
    findings = [
        Finding("warning", "unused_settings", f"{path} is not used: it is named after no model key")
        for path in snapshot.export_settings_files
        if path.stem not in keys
    ]
    for model in snapshot.all_models:
        if model.export_error:
            findings.append(_about(model.key, "error", "export_failed", model.export_error))
        exports = model.exports
        if exports and exports.problem and model.current_exports:
            severity: Severity = "warning" if exports.files and not exports.is_behind else "error"
            findings.append(_about(model.key, severity, "exports_incomplete", exports.problem))
    return CheckOutcome(findings, "no export was refused or held back")


def sets_valid(snapshot: Snapshot) -> CheckOutcome:
    """Yellow while a set does not load, or has no kernel that can be built."""
    findings = []
    for kernel_set in snapshot.kernel_sets:
        if kernel_set.error:
            findings.append(Finding("warning", "unreadable_set", kernel_set.error))
        elif not kernel_set.valid:
            text = f"{kernel_set.name}: no kernel is valid"
            findings.append(Finding("warning", "no_valid_kernel", text))
    success = f"{counted(len(snapshot.kernel_sets), 'set')}, each with a valid kernel"
    return CheckOutcome(findings, success)


def workload_readable(snapshot: Snapshot) -> CheckOutcome:
    """Red while a file of workload.yaml cannot be read, which stops the gate, validation and
    exports.

    Yellow while some of its lines cannot. Grey means that none is named.
    """
    workload = snapshot.workload
    if workload is None:
        return CheckOutcome([])
    findings = [Finding("warning", "unreadable_line", text) for text in workload.errors]
    return CheckOutcome(findings, f"{counted(len(workload), 'problem')} read")


def baseline_applies(snapshot: Snapshot) -> CheckOutcome:
    """Red while a model cannot be set against the baseline.

    Yellow while an entry of it applies to no model. Grey means that none is named.
    """
    findings = [
        _about(model.key, "error", "comparison_failed", model.comparison_error)
        for model in snapshot.all_models
        if model.comparison_error
    ]
    findings += [Finding("warning", "unused_baseline", text) for text in unused_baselines(snapshot)]
    compared = sum(map(_meets_a_baseline, snapshot.all_models))
    success = f"it applies to {counted(compared, 'model')}" if compared else None
    return CheckOutcome(findings, success)


def _meets_a_baseline(model: ModelSnapshot) -> bool:
    """Whether the served version and a baseline both have a time on some problem."""
    comparison, number = model.comparison, model.served_number
    if not (comparison and comparison.baselines and number):
        return False
    result = comparison.of_version(number)
    return bool(result and result.compared)


def no_slowdown(snapshot: Snapshot) -> CheckOutcome:
    """Red while a drop is slower than those before it, past slowdown_limit in upkeep.yaml.

    It ends when later timings recover, or by the job `accept`. Grey means nothing to compare yet.
    """
    histories = {model.key: model.speed_history for model in snapshot.fed_models}
    findings = [
        _about(key, "error", "slowdown", slowdown_line(history, night))
        for key, history in histories.items()
        if history
        for night in history.slowdowns
    ]
    compared = [key for key, history in histories.items() if history and history.last_compared]
    is_known = compared and all(model.is_speed_current for model in snapshot.fed_models)
    return CheckOutcome(
        findings, f"no slowdown stands in {some_of(compared)}" if is_known else None
    )


CHECKS_BY_ASSET = {
    "inbox": [settings_valid],
    "normalized": [drops_accepted, rows_readable],
    "training_set": [timings_plausible],
    "model": [promotion, enough_data],
    "hardware_validation": [hardware_verdict, timings_current],
    "exports": [exports_complete],
    "kernel_sets": [sets_valid],
    "workload": [workload_readable],
    "baseline": [baseline_applies],
    "speed_history": [no_slowdown],
}
_CHECKS = {check.__name__: check for checks in CHECKS_BY_ASSET.values() for check in checks}
