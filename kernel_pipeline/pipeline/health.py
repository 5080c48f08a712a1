"""What is wrong in a workspace now. Each function looks at all of it, whatever ran last."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from kernel_pipeline.common.text import counted
from kernel_pipeline.pipeline.outputs import check_kernel_sets
from kernel_pipeline.pipeline.own_workload import own_workload
from kernel_pipeline.pipeline.settings_check import settings_mistakes
from kernel_pipeline.runtime.errors import Damaged, some_of
from kernel_pipeline.timings.figures import TOO_LITTLE_DATA
from kernel_pipeline.workspace.comparisons import baseline_findings, read_comparisons
from kernel_pipeline.workspace.damage import damage_of
from kernel_pipeline.workspace.drop_index import read_drop_index, read_summary
from kernel_pipeline.workspace.export_settings import settings_files
from kernel_pipeline.workspace.exports import is_current, read_published, why_not_exported
from kernel_pipeline.workspace.registry import NOTHING_VALID, Decision, RegistryEntry, read_registry
from kernel_pipeline.workspace.status import drop_statuses, read_status, verdict_on
from kernel_pipeline.workspace.training_sets import stored_quality
from kernel_pipeline.workspace.validation_record import Validation
from kernel_pipeline.workspace.validations import standing_validation
from kernel_pipeline.workspace.versions import read_version
from kernel_pipeline.workspace.workspace import Workspace


@dataclass(frozen=True)
class Findings:
    all_well: str | None
    """What to say if nothing is wrong. None where nothing was judged."""
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def wrong_settings(workspace: Workspace) -> Findings:
    return Findings("every settings file can be read", settings_mistakes(workspace.settings))


def refused_files(workspace: Workspace) -> Findings:
    drops = drop_statuses(read_drop_index(workspace), {})
    errors = [f"{drop.path}: {drop.reason}" for drop in drops if drop.status != "ingested"]
    return Findings(f"{counted(len(drops), 'drop')} ingested, and no file refused", errors)


def unreadable_rows(workspace: Workspace) -> Findings:
    found = (
        f"{result.name}: {fault}"
        for drop, result in read_drop_index(workspace).active().items()
        if result.status == "ingested" and (fault := _unread(workspace, drop, result.stored_mark))
    )
    return Findings("every row was read", warnings=sorted(found))


def odd_timings(workspace: Workspace) -> Findings:
    qualities = {
        key: stored_quality(workspace, key) for key in read_drop_index(workspace).feeding()
    }
    found = [f"{key}: {odd}" for key, each in qualities.items() if each for odd in each.oddities()]
    return Findings("nothing stands out", warnings=found)


def refused_by_the_gate(workspace: Workspace) -> Findings:
    """Finds quarantined drops, refused data that a model still has, and damaged versions."""
    drop_index = read_drop_index(workspace)
    registry = read_registry(workspace)
    fed = drop_index.feeding()
    errors = [
        f"{drop.path} is in quarantine for {drop.reason}"
        for drop in drop_statuses(drop_index, registry)
        if drop.status == "quarantined"
    ]
    for key, entry in registry.items():
        if key in fed and (refusal := _standing_refusal(workspace, entry)):
            errors.append(f"{key}: {refusal.describe()}")
        try:
            entry.check_is_whole(workspace)
        except Damaged as error:
            errors.append(str(error))
        if entry.champion and (damage := damage_of(workspace, key, entry.champion)):
            errors.append(damage)
    return Findings("no drop is in quarantine, and no model's data is refused", errors)


def thin_data(workspace: Workspace) -> Findings:
    found = []
    for key, entry in read_registry(workspace).items():
        with suppress(Damaged):
            if number := entry.champion or entry.awaiting_validation:
                version = read_version(workspace, key, number)
                notes = [*version.notes_of(TOO_LITTLE_DATA), version.caveat()]
                found += [f"{key}: {note}" for note in notes if note]
    return Findings("each model had enough problems to hold out", warnings=found)


def failed_on_hardware(workspace: Workspace) -> Findings:
    """Finds the versions in service that were timed on their device, and have not earned a yes."""
    errors: list[str] = []
    warnings: list[str] = []
    passed = []
    not_run = []
    for model in read_status(workspace).models:
        if not model.version:
            continue
        verdict = verdict_on(workspace, model.key, model.version)
        if verdict is None or verdict.status == "not_run":
            not_run.append(model.key)
        elif model.ship.answer == "Yes":
            passed.append(model.key)
        else:
            line = f"{model.key}, version {verdict.version}, {verdict.summary()}"
            line += "" if verdict.condemns else f". {model.ship.reason}"
            (errors if model.ship.answer == "No" else warnings).append(line)
    rest = f". Not run: {some_of(not_run)}" if not_run else ""
    return Findings(f"Passed: {some_of(passed)}{rest}" if passed else None, errors, warnings)


def drifted_timings(workspace: Workspace) -> Findings:
    drifts = {key: each.drift for key, each in _verdicts(workspace) if each and each.drift}
    found = [
        f"{key}: {drift.drifted} of {counted(drift.timings, 'timing')} moved beyond the noise"
        for key, drift in drifts.items()
        if drift.stale
    ]
    return Findings(f"no drift on {some_of(drifts)}" if drifts else None, warnings=found)


def incomplete_exports(workspace: Workspace) -> Findings:
    registry = read_registry(workspace)
    errors = []
    warnings = [
        f"{path} is not used: it is named after no model key"
        for path in settings_files(workspace)
        if path.stem not in registry
    ]
    for key, entry in registry.items():
        if cause := why_not_exported(workspace, entry):
            errors.append(f"{key}: {cause}")
        record = read_published(workspace, key)
        if record and record.problem and is_current(workspace, entry):
            is_usable = record.files and not record.is_behind
            (warnings if is_usable else errors).append(f"{key}: {record.problem}")
    return Findings("no export was refused or held back", list(dict.fromkeys(errors)), warnings)


def unsound_sets(workspace: Workspace) -> Findings:
    rows, faults = check_kernel_sets(workspace)
    return Findings(f"{counted(len(rows), 'set')}, each with a valid kernel", warnings=faults)


def unread_workload(workspace: Workspace) -> Findings:
    if (given := own_workload(workspace)) is None:
        return Findings(None)
    return Findings(f"{counted(len(given.places), 'problem')} read", warnings=given.broken)


def unused_baseline(workspace: Workspace) -> Findings:
    found = read_comparisons(workspace)
    errors = [f"{key}: {each.error}" for key, each in found.items() if each and each.error]
    used = sum(bool(each and each.baselines) for each in found.values())
    all_well = f"it applies to {counted(used, 'model')}" if used else None
    return Findings(all_well, errors, baseline_findings(workspace))


def _verdicts(workspace: Workspace) -> Iterator[tuple[str, Validation | None]]:
    for key, entry in read_registry(workspace).items():
        if entry.champion:
            yield key, standing_validation(workspace, key, entry.champion)


def _standing_refusal(workspace: Workspace, entry: RegistryEntry) -> Decision | None:
    """Finds the refusal of the data that the model has now, unless a promotion overruled it."""
    for decision in reversed(entry.decisions):
        if decision.action in ("promoted", "held", "withdrawn"):
            return None
        if decision.reason == NOTHING_VALID:
            return decision
        if decision.action == "refused" and decision.version:
            with suppress(Damaged):
                refused = read_version(workspace, entry.key, decision.version)
                if refused.fingerprint == entry.trained_on:
                    return decision
    return None


@lru_cache(maxsize=16384)
def _unread(workspace: Workspace, drop: str, mark: str) -> str | None:
    """Says what could not be read in a drop. `mark` keys the cache."""
    summary = read_summary(workspace, drop)
    if summary and summary.unreadable_rows:
        rows = counted(summary.unreadable_rows, "row")
        return f"{rows} cannot be read, such as {summary.unreadable_examples[0]}"
    return "no row is valid" if summary and not summary.valid_rows else None
