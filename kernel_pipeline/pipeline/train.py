"""Brings a model up to date: trains a version, puts it before the gate, and records the outcome."""

from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import numpy as np

from kernel_pipeline.common.progress import SILENT, Observer, Work
from kernel_pipeline.pipeline.gate.contest import LEAST_PROBLEMS, on_workload, predicted_log_ms
from kernel_pipeline.pipeline.gate.drop_rules import suspect_drops, unordered_builds
from kernel_pipeline.pipeline.gate.version_rules import (
    Challenger,
    Champion,
    Gate,
    Verdict,
    repeated_failures,
)
from kernel_pipeline.pipeline.inputs import Inputs, all_inputs, training_set
from kernel_pipeline.pipeline.notices import notify
from kernel_pipeline.pipeline.own_workload import own_workload
from kernel_pipeline.pipeline.related import related_models, unmatched_setting
from kernel_pipeline.runtime.errors import Damaged
from kernel_pipeline.runtime.model import Model
from kernel_pipeline.timings.drop_ref import DropRef
from kernel_pipeline.timings.figures import Note
from kernel_pipeline.timings.scoring import OutOfFold, first_pick_efficiency
from kernel_pipeline.timings.suspects import leads_in_words, without_suspects
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.train import Trained, train
from kernel_pipeline.workspace.copies import stated_space
from kernel_pipeline.workspace.damage import damage_of
from kernel_pipeline.workspace.models import read_model, read_out_of_fold, write_version
from kernel_pipeline.workspace.registry import (
    NOTHING_VALID,
    Contradiction,
    Decision,
    RegistryEntry,
    changing_entry,
    numbers_on_disk,
    read_entry,
)
from kernel_pipeline.workspace.training_sets import gather
from kernel_pipeline.workspace.validations import standing_validation
from kernel_pipeline.workspace.version_record import Version
from kernel_pipeline.workspace.versions import read_version, version_numbers
from kernel_pipeline.workspace.workspace import Workspace


def update_model(
    workspace: Workspace, key: str, observer: Observer = SILENT, *, again: bool = False
) -> list[Decision]:
    """Trains the model if it is stale, or `again`. After a quarantine, the other drops try anew."""
    decisions = []
    with workspace.lock(f"train-{key}"):
        while (inputs := all_inputs(workspace).get(key)) and (inputs.stale or again):
            again = False
            inputs.entry.check_is_whole(workspace)
            data, unfit = _screen(workspace, inputs)
            if unfit or not data.works.any():
                decisions.append(_refuse_data(workspace, inputs, unfit))
            else:
                decisions.append(_attempt(workspace, inputs, data, observer))
    return decisions


def admit_drops(workspace: Workspace, key: str) -> Inputs | None:
    """Quarantines the new drops that fail the screen, and gives the inputs that are left."""
    with workspace.lock(f"train-{key}"):
        while (inputs := all_inputs(workspace).get(key)) and inputs.stale:
            inputs.entry.check_is_whole(workspace)
            _, unfit = _screen(workspace, inputs)
            if not unfit:
                break
            _refuse_data(workspace, inputs, unfit)
    return inputs


def _screen(workspace: Workspace, inputs: Inputs) -> tuple[TrainingSet, dict[DropRef, str]]:
    """Gives today's training set, and the new drops that are unfit for it."""
    data = training_set(workspace, inputs)
    if data.about.suspects or inputs.entry.suspects:
        # The version in service must heed them too, whatever becomes of the next one.
        with changing_entry(workspace, str(inputs.key)) as entry:
            entry.suspects = data.about.suspects
    champion = _champion(workspace, inputs.entry)
    if not (unordered := unordered_builds(inputs, data, champion)):
        return data, suspect_drops(workspace, inputs, data, champion)
    with changing_entry(workspace, str(inputs.key)) as entry:
        entry.awaiting_date |= {drop.id: undated.id for drop, (_, undated) in unordered.items()}
    return data, {
        drop: f"it is not known whether {first.toolchain} or {second.toolchain} is the newer build,"
        f" whose timings replace the other's. Date {second.name}, by --measured-at or a sidecar"
        for drop, (first, second) in unordered.items()
    }


def _tell_if_refused(workspace: Workspace, key: str, decision: Decision) -> Decision:
    if decision.action == "refused":
        notify(workspace, "promotion_refused", f"{key}: {decision.describe()}")
    return decision


def _refuse_data(workspace: Workspace, inputs: Inputs, suspects: dict[DropRef, str]) -> Decision:
    """Quarantines the suspects. With none, it records that there is nothing to train on."""
    with changing_entry(workspace, str(inputs.key)) as entry:
        if suspects:
            entry.quarantined |= {drop.id: why for drop, why in suspects.items()}
            reason = "; ".join(f"{drop.name}: {why}" for drop, why in suspects.items())
        else:
            inputs.mark_done(entry)
            reason = NOTHING_VALID
        decision = entry.record("refused", None, "gate", reason)
    return _tell_if_refused(workspace, entry.key, decision)


def _attempt(
    workspace: Workspace,
    inputs: Inputs,
    data: TrainingSet,
    observer: Observer,
) -> Decision:
    """Trains a version, puts it before the gate, and stores it with the decision."""
    key = str(inputs.key)
    if inputs.entry.champion:
        own_workload(workspace)  # the gate needs it, so a mistake is best found now
    related = related_models(workspace, data, inputs.settings)
    with observer.counting(Work(f"training {key}", "fit")) as progress:
        trained = train(data, inputs.settings, progress, related)
    while True:
        before = read_entry(workspace, key)
        champion = _champion(workspace, before)
        verdict = _verdict(workspace, inputs, data, trained, before, champion)
        failed = repeated_failures(workspace, before, data, inputs.drops)
        needs_validation = workspace.settings.promotion.require_validation or bool(failed)
        contradicted = contradictions(workspace, before, data)
        warnings = [Note("unchecked_lead", text) for text in _leads(inputs, data)]
        warnings += [Note("unused_drop", text) for text in _unused_drops(inputs, data, champion)]
        warnings += unmatched_setting(workspace, inputs)
        with changing_entry(workspace, key) as entry:
            if entry.champion != before.champion:
                continue  # a person or a validation moved it meanwhile, so the verdict is void
            version = trained.version(data, inputs.settings, warnings)
            version.fingerprint = inputs.fingerprint
            version.drops = inputs.drops
            version.space = stated_space(workspace, [drop.id for drop in inputs.drops])
            version.retired = inputs.retired
            version.behind = verdict.behind
            entry.has_own_namespace |= champion.has_own_namespace if champion else not entry.latest
            version.has_own_namespace = entry.has_own_namespace
            number = entry.latest = _store(workspace, entry, version, data, trained, champion)
            # After a quarantine the data is no longer this version's.
            if not verdict.suspects:
                inputs.mark_done(entry)
                entry.contradicted = contradicted
            for each in failed:
                entry.keep(each)
            decision = _decide(entry, number, verdict, needs_validation)
        for note in warnings:
            observer.warn(note.text)
        return _tell_if_refused(workspace, key, decision)


def _verdict(
    workspace: Workspace,
    inputs: Inputs,
    data: TrainingSet,
    trained: Trained,
    entry: RegistryEntry,
    champion: Version | None,
) -> Verdict:
    number = entry.champion
    move = entry.last_move
    if number is None:
        return Verdict(True, "the first version")
    if _undoes_a_rollback(workspace, inputs, entry):
        reason = (
            f"it has the drops and settings of version {entry.latest}, and a person rolled back"
            " from that. `promote` puts it in service"
        )
        return Verdict(False, reason, can_be_judged=False)
    if champion and not damage_of(workspace, entry.key, number):
        return _gate(workspace, inputs, data, trained, entry, champion).judge(trained.held_out)
    if move and move.action == "rolled back":
        reason = (
            f"version {number} is damaged, but this one may have the data that the rollback to it"
            " rejected. `promote` puts it in service"
        )
        return Verdict(False, reason, can_be_judged=False)
    return Verdict(True, f"version {number} is damaged, and cannot serve")


def _gate(
    workspace: Workspace,
    inputs: Inputs,
    data: TrainingSet,
    trained: Trained,
    entry: RegistryEntry,
    champion: Version,
) -> Gate:
    def read_drop(drop: DropRef) -> TrainingSet:
        own = gather(workspace, inputs.key, inputs.device, [drop], inputs.retired)
        return without_suspects(own, data.about.suspects)

    def read_best() -> tuple[Model, OutOfFold] | None:
        # A person's choice starts the count of small losses afresh.
        if champion.behind and not (entry.last_move and entry.last_move.by == "person"):
            with suppress(Damaged):
                best = read_version(workspace, champion.key, champion.behind)
                return read_model(workspace, best), read_out_of_fold(workspace, best)
        return None

    model = read_model(workspace, champion)
    workload = on_workload(workspace, data, trained, champion)
    trained_on = (data, inputs.drops, entry.released, inputs.retired, inputs.settings)
    return Gate(
        Challenger(*trained_on, read_drop, partial(related_models, workspace, data), workload),
        Champion(champion, model, read_out_of_fold(workspace, champion), read_best),
        workspace.settings.promotion,
    )


def _undoes_a_rollback(workspace: Workspace, inputs: Inputs, entry: RegistryEntry) -> bool:
    """Tells whether this repeats a rejected training, but for an upgrade or a device profile."""
    move = entry.last_move
    if not (move and move.action == "rolled back" and move.by == "person"):
        return False
    with suppress(Damaged):
        last = read_version(workspace, entry.key, entry.latest)
        return (
            last.number != entry.champion
            and {drop.id for drop in last.drops} == {drop.id for drop in inputs.drops}
            and last.settings == inputs.settings.model_dump()
            and last.retired == inputs.retired
        )
    return False


def _champion(workspace: Workspace, entry: RegistryEntry) -> Version | None:
    with suppress(Damaged):
        return read_version(workspace, entry.key, entry.champion) if entry.champion else None
    return None


def _leads(inputs: Inputs, data: TrainingSet) -> list[str]:
    """Names the kernels that are withheld for their lead, and the file to release if it is real."""
    suspects = data.about.suspects
    if not suspects.unchecked_leads:
        return []
    rows = np.isin(data.kernel, data.find_kernels(suspects.unchecked_leads))
    drop = inputs.drops[data.pairs["drop"][rows].max()]
    return [leads_in_words(suspects, f"time it with a check, or `release {drop.name}`")]


def _unused_drops(inputs: Inputs, data: TrainingSet, champion: Version | None) -> list[str]:
    """Names the new drops of which an earlier drop's newer toolchain leaves nothing."""
    known = {drop.id for drop in champion.drops} if champion else set()
    quality = data.about.quality
    last_used = max(set(range(len(inputs.drops))) - set(quality.replaced_drops))
    return [
        f"{drop.name} is not used: its toolchain ({drop.toolchain or 'not given'}) counts as older"
        f" than {quality.toolchains[-1]}, which replaces all its rows. If it is not, correct its"
        " --toolchain"
        for position in quality.replaced_drops
        if (drop := inputs.drops[position]).id not in known
        and not drop.is_feedback
        and (champion or position > last_used)
    ]


def _decide(
    entry: RegistryEntry, number: int, verdict: Verdict, needs_validation: bool
) -> Decision:
    if not verdict.can_be_judged:
        return entry.record("held", number, "gate", verdict.reason)
    if not verdict.accepted:
        entry.quarantined |= verdict.suspects
        return entry.record("refused", number, "gate", verdict.reason)
    if entry.pinned:
        reason = f"{verdict.reason}, but version {entry.champion} is pinned"
        return entry.record("held", number, "gate", reason)
    if needs_validation:
        entry.awaiting_validation = number
        reason = f"{verdict.reason}; it needs a passed hardware validation"
        return entry.record("held", number, "gate", reason)
    return entry.promote(number, "gate", verdict.reason)


def _store(
    workspace: Workspace,
    entry: RegistryEntry,
    version: Version,
    data: TrainingSet,
    trained: Trained,
    champion: Version | None,
) -> int:
    """Writes the version under a number that no folder has, and returns that number."""
    last = max(entry.latest, *numbers_on_disk(workspace, version.key), 0)
    if last > entry.latest and _is_same(workspace, version, last):
        return last  # a run stored it, and was killed before its decision
    newest = data.problems.index[:0]
    with suppress(Damaged):
        if champion:
            known = read_out_of_fold(workspace, champion).problems.index
            newest = data.problems.index.difference(known)
    version.number = last + 1
    held_out = OutOfFold(trained.held_out, data.problems, newest, trained.shortlisted)
    write_version(workspace, version, trained.model, held_out, data.about.quality)
    return version.number


def _is_same(workspace: Workspace, version: Version, number: int) -> bool:
    return (
        not damage_of(workspace, version.key, number)
        and read_version(workspace, version.key, number).fingerprint == version.fingerprint
    )


def contradictions(
    workspace: Workspace, entry: RegistryEntry, data: TrainingSet
) -> dict[int, Contradiction]:
    """Finds those whose picks have fallen below the pass mark. Any of them may serve again."""
    good = workspace.settings.validation.good
    least = workspace.settings.promotion.least_loss
    found: dict[int, Contradiction] = {}
    for number in version_numbers(workspace, entry.key):
        verdict = standing_validation(workspace, entry.key, number)
        if not verdict or verdict.status != "passed":
            continue
        earlier = entry.contradicted.get(number)
        with suppress(Damaged):
            version = read_version(workspace, entry.key, number)
            scores = _todays_efficiency(workspace, version, data)
            if len(scores) < LEAST_PROBLEMS:
                found |= {number: earlier} if earlier else {}
                continue
            mean = float(scores.mean())
            if mean >= min(good, version.figures.mean - least if version.figures else good):
                continue
            # The same evidence on another night must not undo a validation that has answered it.
            if earlier and mean >= earlier.efficiency - least:
                found[number] = earlier
            else:
                found[number] = Contradiction(time=datetime.now(UTC), efficiency=mean)
    return found


def _todays_efficiency(workspace: Workspace, version: Version, data: TrainingSet) -> np.ndarray:
    """Scores its out-of-fold picks, and its picks on the problems that have come since."""
    model = read_model(workspace, version)
    held_out = read_out_of_fold(workspace, version)
    picks = held_out.picks[held_out.picks.index.isin(data.problems.index)]
    kernels = np.append(data.find_kernels(model.kernels.names), -1)[picks["pick_1"].to_numpy(int)]
    scores = data.efficiency_of(data.problems.index.get_indexer(picks.index), kernels)
    unseen = ~data.problems.index.isin(held_out.problems.index)
    if unseen.any():
        part = data.with_pairs(unseen[data.problem])
        scores = np.append(scores, first_pick_efficiency(part, predicted_log_ms(part, model)[0]))
    return scores[np.isfinite(scores)]
