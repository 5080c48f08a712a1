"""Brings a model up to date: screens its drops, trains a version, and records the verdict."""

from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

from kernel_pipeline.common.progress import SILENT, Observer, Work
from kernel_pipeline.common.settings import TrainingSettings
from kernel_pipeline.pipeline.gate import judge, screen
from kernel_pipeline.pipeline.gate.contest import LEAST_PROBLEMS, Contest, EarlierVersion
from kernel_pipeline.pipeline.gate.drop_rules import Screening
from kernel_pipeline.pipeline.gate.version_rules import GateVerdict, repeated_failures
from kernel_pipeline.pipeline.notify import notify
from kernel_pipeline.pipeline.related import related_models, unmatched_setting
from kernel_pipeline.pipeline.training_inputs import TrainingInputs, inputs_of, training_set
from kernel_pipeline.pipeline.workload import workspace_workload
from kernel_pipeline.runtime.errors import Damaged
from kernel_pipeline.timings.figures import Note
from kernel_pipeline.timings.scoring import OutOfFold
from kernel_pipeline.timings.suspects import leads_in_words
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.train import Trained, train
from kernel_pipeline.workspace.cache import CacheEntry
from kernel_pipeline.workspace.evidence import held_out_files
from kernel_pipeline.workspace.models import ModelStore
from kernel_pipeline.workspace.state import NOTHING_VALID, Contradiction, Decision, ModelState
from kernel_pipeline.workspace.training_sets import drops_timing_files
from kernel_pipeline.workspace.version import ParentModel, Version
from kernel_pipeline.workspace.workspace import Workspace


def admit_drops(workspace: Workspace, key: str) -> TrainingInputs | None:
    """Quarantines the new drops that fail the screen, and returns the inputs that are left."""
    store = workspace.model(key)
    with store.lock("train"):
        while (inputs := inputs_of(workspace, key)) and inputs.stale:
            store.require_state(inputs.state)
            if not _quarantine_unfit_drops(workspace, inputs, training_set(workspace, inputs)):
                break
    return inputs


def update_model(
    workspace: Workspace, key: str, observer: Observer = SILENT, *, again: bool = False
) -> list[Decision]:
    """Trains the model if it is stale, or `again`. After a quarantine, the other drops try anew.

    It screens the drops first, unless `admit_drops` has already passed the same ones.
    """
    decisions = []
    store = workspace.model(key)
    with store.lock("train"):
        while (inputs := inputs_of(workspace, key)) and (inputs.stale or again):
            again = False
            store.require_state(inputs.state)
            data = training_set(workspace, inputs)
            if refusal := _quarantine_unfit_drops(workspace, inputs, data):
                decisions.append(refusal)
            elif not data.works.any():
                decisions.append(_refuse_empty_data(workspace, inputs))
            else:
                decisions.append(_train_and_judge(workspace, inputs, data, observer))
    return decisions


def _quarantine_unfit_drops(
    workspace: Workspace, inputs: TrainingInputs, data: TrainingSet
) -> Decision | None:
    """Screens the new drops, and returns the refusal if any is unfit."""
    store = workspace.model(str(inputs.key))
    if data.about.suspects or inputs.state.suspects:
        # They bind the served version too, whatever becomes of the next one.
        with store.changing_state() as state:
            state.suspects = data.about.suspects
    served = store.version_if_intact(inputs.state.served_version)
    screening = Screening(workspace, inputs, data, served)
    passed = _passed_screening(screening)
    if passed.is_current():
        return None
    if not (objections := screen(screening)):
        passed.record([])
        return None
    with store.changing_state() as state:
        for drop, objection in objections.items():
            state.quarantined[drop.id] = objection.reason
        for drop, builds in screening.unordered.items():
            state.awaiting_date[drop.id] = builds.undated.id
        reason = "; ".join(f"{drop.name}: {why.reason}" for drop, why in objections.items())
        first, *_ = objections.values()
        decision = state.record("refused", None, "gate", reason, rule=first.rule)
    return _notify_if_refused(workspace, state.key, decision)


def _passed_screening(screening: Screening) -> CacheEntry:
    """Names the cache entry, with no files, which says that this screening found nothing."""
    workspace, inputs, served = screening.workspace, screening.inputs, screening.served
    key = str(inputs.key)
    depends_on: dict[str, object] = {
        "data": inputs.data_digest,
        "drops": [drop.model_dump(mode="json") for drop in inputs.drops],
        "corrected": {new: [drop.id for drop in old] for new, old in inputs.corrected.items()},
        "undated": sorted(inputs.undated),
        "released": inputs.state.released,
        "quarantined": sorted(inputs.state.quarantined),
        "limits": workspace.settings.promotion.model_dump(),
    }
    if served:
        depends_on["served"] = served.model_dump(mode="json", include={"number", "drops"})
        depends_on["served_is_intact"] = not workspace.model(key).damage(served.number)
    return workspace.cache.entry(f"screenings/{key}", depends_on)


def _refuse_empty_data(workspace: Workspace, inputs: TrainingInputs) -> Decision:
    with workspace.model(str(inputs.key)).changing_state() as state:
        inputs.mark_done(state)
        decision = state.record("refused", None, "gate", NOTHING_VALID, rule="nothing_valid")
    return _notify_if_refused(workspace, state.key, decision)


def _notify_if_refused(workspace: Workspace, key: str, decision: Decision) -> Decision:
    if decision.action == "refused":
        notify(workspace, "promotion_refused", f"{key}: {decision.describe()}")
    return decision


def _train_and_judge(
    workspace: Workspace, inputs: TrainingInputs, data: TrainingSet, observer: Observer
) -> Decision:
    """Trains a version, puts it before the gate, and stores it with the decision."""
    key = str(inputs.key)
    store = workspace.model(key)
    if inputs.state.served_version:
        workspace_workload(workspace)  # the gate needs it, so a mistake is best found now
    related = related_models(workspace, data, inputs.settings)
    with observer.counting(Work(f"training {key}", "fit")) as progress:
        trained = train(data, inputs.settings, progress, related)
    while True:
        before = store.state()
        served = store.version_if_intact(before.served_version)
        contest = Contest(
            workspace, inputs, before, data, trained.model, trained.held_out, trained.shortlisted
        )
        verdict = judge(contest)
        failed_versions = repeated_failures(contest)
        contradicted = _contradicted_passes(workspace, before, data)
        warnings = [
            *_unchecked_leads(inputs, data),
            *_unused_drops(inputs, data, served),
            *unmatched_setting(workspace, inputs),
        ]
        with store.changing_state() as state:
            if (state.served_version, state.pinned) != (before.served_version, before.pinned):
                continue  # a person or a validation moved it meanwhile, so the verdict is void
            version = version_record(trained, data, inputs.settings, warnings)
            version.inputs_digest = inputs.inputs_digest
            version.drops = inputs.drops
            version.space = workspace.drops.stated_space([drop.id for drop in inputs.drops])
            version.retired = inputs.retired
            version.behind = verdict.behind
            number = state.latest = _write_version(store, state, version, data, trained, served)
            # After a quarantine the data is no longer this version's.
            if not verdict.quarantine:
                inputs.mark_done(state)
                state.contradicted = contradicted
            for failed in failed_versions:
                state.keep(failed)
            decision = _apply_verdict(state, number, verdict)
        for note in warnings:
            observer.warn(note.text)
        return _notify_if_refused(workspace, key, decision)


def _apply_verdict(state: ModelState, number: int, verdict: GateVerdict) -> Decision:
    if verdict.action == "promoted":
        return state.promote(number, "gate", verdict.reason, rule=verdict.rule)
    state.quarantined |= verdict.quarantine
    if verdict.awaits_validation:
        state.awaiting_validation = number
    return state.record(verdict.action, number, "gate", verdict.reason, rule=verdict.rule)


def version_record(
    trained: Trained, data: TrainingSet, settings: TrainingSettings, warnings: list[Note]
) -> Version:
    """Makes a training's record. What only a workspace knows, such as its number, is left empty."""
    notes = [*warnings, *trained.notes]
    parent = None
    if start := trained.warm_start:
        parent = ParentModel(key=start.related.key, version=start.related.number, share=start.share)
    return Version(
        key=str(data.about.key),
        model_key=data.about.key,
        number=0,
        created_at=datetime.now(UTC),
        settings=settings.model_dump(),
        drops=[],
        retired=[],
        problems=len(data.problems),
        kernels=len(data.kernels),
        pairs=len(data.pairs),
        predictor=trained.predictor,
        serves_fixed_ranking=trained.predictor == "fixed",
        figures=trained.figures,
        baselines=trained.baselines,
        notes=[note.text for note in notes],
        note_ids=[note.id for note in notes],
        source=parent,
        picks_timed=trained.picks_timed,
        partial=trained.partial,
        winners_only=data.is_winners_only,
        toolchains=data.about.quality.toolchains,
    )


def _write_version(
    store: ModelStore,
    state: ModelState,
    version: Version,
    data: TrainingSet,
    trained: Trained,
    served: Version | None,
) -> int:
    """Writes the version under a number that no folder has, and returns that number."""
    last = max(state.latest, *store.numbers_on_disk(), 0)
    is_undecided = last > state.latest and not store.damage(last)
    if is_undecided and store.version(last).inputs_digest == version.inputs_digest:
        return last  # a run stored it, and was killed before its decision
    newest = data.problems.index[:0]
    with suppress(Damaged):
        if served:
            known = store.out_of_fold(served).problems.index
            newest = data.problems.index.difference(known)
    version.number = last + 1
    held_out = OutOfFold(trained.held_out, data.problems, newest, trained.shortlisted)
    evidence = held_out_files(held_out) | drops_timing_files(store.workspace, version, data)
    store.write_version(version, trained.model, evidence, data.about.quality)
    return version.number


def _unchecked_leads(inputs: TrainingInputs, data: TrainingSet) -> list[Note]:
    """Names the kernels that are withheld for their lead, and the file to release if it is real."""
    suspects = data.about.suspects
    if not suspects.unchecked_leads:
        return []
    rows = np.isin(data.kernel, data.find_kernels(suspects.unchecked_leads))
    drop = inputs.drops[data.pairs["drop"][rows].max()]
    remedy = f"time it with a check, or `release {drop.name}`"
    return [Note("unchecked_lead", leads_in_words(suspects, remedy))]


def _unused_drops(inputs: TrainingInputs, data: TrainingSet, served: Version | None) -> list[Note]:
    """Names the new drops of which an earlier drop's newer toolchain leaves nothing."""
    known = {drop.id for drop in served.drops} if served else set()
    quality = data.about.quality
    last_used = max(set(range(len(inputs.drops))) - set(quality.replaced_drops))
    return [
        Note(
            "unused_drop",
            f"{drop.name} is not used: its toolchain ({drop.toolchain or 'not given'}) counts as"
            f" older than {quality.toolchains[-1]}, which replaces all its rows. If it is not,"
            " correct its --toolchain",
        )
        for position in quality.replaced_drops
        if (drop := inputs.drops[position]).id not in known
        and not drop.is_feedback
        and (served or position > last_used)
    ]


def _contradicted_passes(
    workspace: Workspace, state: ModelState, data: TrainingSet
) -> dict[int, Contradiction]:
    """Finds the versions that passed on hardware, and that today's timings put below the pass mark.

    Any of them may serve again, so all are scored.
    """
    contradicted = {}
    store = workspace.model(state.key)
    for number in store.version_numbers():
        validation = store.validations(number).standing()
        if validation and validation.status == "passed":
            with suppress(Damaged):
                passed = EarlierVersion.read(workspace, number, data)
                if latest := _contradiction(workspace, passed, state.contradicted.get(number)):
                    contradicted[number] = latest
    return contradicted


def _contradiction(
    workspace: Workspace, passed: EarlierVersion, previous: Contradiction | None
) -> Contradiction | None:
    """Scores a version's held-out picks, and its picks on the problems that have come since."""
    good = workspace.settings.validation.good
    least_loss = workspace.settings.promotion.least_loss
    efficiency = passed.with_unseen(passed.first_picks())
    efficiency = efficiency[np.isfinite(efficiency)]
    if len(efficiency) < LEAST_PROBLEMS:
        return previous
    mean = float(efficiency.mean())
    figures = passed.version.figures
    if mean >= good or (figures and mean >= figures.mean - least_loss):
        return None
    # The same evidence on another night must not undo a validation that has answered it.
    if previous and mean >= previous.efficiency - least_loss:
        return previous
    return Contradiction(time=datetime.now(UTC), efficiency=mean)
