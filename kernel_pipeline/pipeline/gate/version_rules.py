"""The rules for a new version. GATE_RULES orders them, and each may rely on those before it."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from kernel_pipeline.pipeline.gate.contest import (
    ENOUGH_TO_TRUST,
    LEAST_PROBLEMS,
    PICK_COLUMNS,
    Contest,
    Paired,
    most_loss,
    predict,
    standard_error,
)
from kernel_pipeline.runtime.code_hash import AUTOTUNE_FAMILY
from kernel_pipeline.runtime.errors import Damaged
from kernel_pipeline.runtime.plurals import counted
from kernel_pipeline.timings.drop_ref import DropRef
from kernel_pipeline.timings.figures import is_rough
from kernel_pipeline.timings.scoring import UNKNOWN, first_pick_efficiency
from kernel_pipeline.timings.suspects import without_suspects
from kernel_pipeline.timings.training_set import TrainingSet

_OVERRULE = "`promote` overrules this"
_MOSTLY = 0.5
_LEAST_KNOWN_KERNELS = 0.8  # of a drop's


@dataclass(frozen=True)
class GateVerdict:
    action: Literal["promoted", "held", "refused"]
    reason: str
    quarantine: dict[str, str] = field(default_factory=dict)
    """The reason for each drop to quarantine, by its id."""
    behind: int | None = None
    """The best earlier version, if the new one does not reach it."""
    awaits_validation: bool = False
    rule: str = ""
    """The id of the rule that decided. `judge` fills it in."""


def first_version(contest: Contest) -> GateVerdict | None:
    if contest.state.served_version is None:
        return GateVerdict("promoted", "the first version")
    return None


def undoes_rollback(contest: Contest) -> GateVerdict | None:
    """Holds a version that repeats a rejected training, but for an upgrade or a device profile."""
    state, inputs = contest.state, contest.inputs
    move = state.last_move
    if not (move and move.by == "person"):  # to promote an earlier version is to roll back too
        return None
    last = contest.store.version_if_intact(state.latest)
    if (
        last
        and last.number != state.served_version
        and {drop.id for drop in last.drops} == {drop.id for drop in inputs.drops}
        and last.settings == inputs.settings.model_dump()
        and last.retired == inputs.retired
    ):
        return GateVerdict(
            "held",
            f"it has the drops and settings of version {state.latest}, and a person rolled back"
            " from that. `promote` puts it in service",
        )
    return None


def served_is_damaged(contest: Contest) -> GateVerdict | None:
    """Replaces a damaged version, unless that could undo a rollback."""
    state = contest.state
    if state.served_version and not contest.store.damage(state.served_version):
        return None
    if state.last_move and state.last_move.action == "rolled back":
        return GateVerdict(
            "held",
            f"version {state.served_version} is damaged, but this one may have the data that"
            " the rollback to it rejected. `promote` puts it in service",
        )
    return GateVerdict("promoted", f"version {state.served_version} is damaged, and cannot serve")


def released_drops(contest: Contest) -> GateVerdict | None:
    """Accepts data that a person vouches for, unless new settings make it worse."""
    released = contest.state.released
    if contest.unproven_drops or not any(drop.id in released for drop in contest.new_drops):
        return None
    if contest.has_new_settings and len(contest.picks):
        new = contest.picks["first_known_efficiency"]
        old = contest.picks_under_old_settings()["first_known_efficiency"].reindex(new.index)
        paired = Paired.of(new.to_numpy(), old.to_numpy())
        if len(paired) and paired.is_worse(contest.limits):
            return GateVerdict(
                "refused",
                f"worse than under the settings of version {contest.served.version.number}:"
                f" {paired.new.mean():.1%} against {paired.old.mean():.1%} on the same data",
            )
    return GateVerdict("promoted", "a person released its new drops")


def unexplained_drops(contest: Contest) -> GateVerdict | None:
    """Quarantines the drops that no model can follow. Merely new timings can be learned."""
    served = contest.served.version
    if (
        not served.figures
        or served.figures.problems < ENOUGH_TO_TRUST
        or served.partial
        or contest.is_renumbered
        or contest.is_edited
    ):
        return None
    reasons = {}
    for drop in contest.blamable_drops:
        efficiency = _efficiency_on_drop(contest, drop) if drop.valid_rows else None
        if efficiency is not None and _is_far_below_usual(contest, efficiency):
            reasons[drop] = (
                f"no model, old or new, picks better than {efficiency.mean():.1%} on its"
                f" {len(efficiency)} problems, where {served.figures.mean:.1%} is usual: its"
                " timings look like noise, or contradict the others. If the compiler or library"
                " changed, give the drop its --toolchain; if it corrects a file, `run --replace` it"
            )
    if not reasons:
        return None
    return GateVerdict(
        "refused",
        "; ".join(f"{drop.name}: {reason}" for drop, reason in reasons.items()),
        quarantine={drop.id: reason for drop, reason in reasons.items()},
    )


def _efficiency_on_drop(contest: Contest, drop: DropRef) -> np.ndarray | None:
    """Scores the better of the two versions by one drop's timings. None if they cannot tell."""
    inputs, model = contest.inputs, contest.served.model
    timings = inputs.merge(contest.workspace, [drop])
    timings = without_suspects(timings, contest.data.about.suspects)
    # More kernels make the choice harder, so the usual figure would not apply.
    known = timings.find_kernels(model.kernels.names) >= 0
    if not timings.works.any() or known.sum() < _LEAST_KNOWN_KERNELS * len(timings.kernels):
        return None
    scorable = timings.scorable(max(2, inputs.settings.min_candidates))
    timings = timings.with_pairs(timings.works & scorable[timings.problem])
    if not len(timings.pairs):
        return None
    new = first_pick_efficiency(timings, _places_among_picks(contest, timings))
    old = first_pick_efficiency(timings, predict(model, timings).log_ms)
    new, old = new[np.isfinite(new)], old[np.isfinite(old)]
    if len(new) < LEAST_PROBLEMS:
        return None
    return old if len(old) >= LEAST_PROBLEMS and old.mean() > new.mean() else new


def _places_among_picks(contest: Contest, timings: TrainingSet) -> np.ndarray:
    """Returns each pair's place among the new version's first held-out picks, or NaN."""
    picks = contest.picks[PICK_COLUMNS].reindex(timings.problems.index, fill_value=UNKNOWN)
    kernel = contest.data.find_kernels(timings.kernels.index)[timings.kernel]
    places = np.full(len(timings.pairs), np.nan)
    for place, picked in enumerate(picks.to_numpy().T):
        places[(picked[timings.problem] == kernel) & (kernel >= 0)] = place
    return places


def _is_far_below_usual(contest: Contest, efficiency: np.ndarray) -> bool:
    served, limits = contest.served.version, contest.limits
    if not (served.figures and served.figures.interval) or served.partial:
        return False
    usual = served.figures.interval[0]
    best_case = efficiency.mean() + limits.standard_errors * standard_error(efficiency)
    return bool(best_case < usual - max(limits.unexplained_loss, 2 * (1 - usual)))


def served_was_scored_leniently(contest: Contest) -> GateVerdict | None:
    served = contest.served.version
    if not served.is_comparable and not contest.new_drops:
        return GateVerdict(
            "promoted",
            f"version {served.number} was judged only among the kernels timed on each problem",
        )
    return None


def autotuned_source_changed(contest: Contest) -> GateVerdict | None:
    """Replaces a version that `autotune` no longer uses, however little data the new one has."""
    if contest.is_edited and contest.data.about.key.family == AUTOTUNE_FAMILY:
        number = contest.served.version.number
        reason = f"version {number} is of other source code or another Triton, and is not used"
        return GateVerdict("promoted", reason)
    return None


def served_is_obsolete(contest: Contest) -> GateVerdict | None:
    """Replaces a version whose kernels are gone, unless the new one's figures are far lower."""
    if not len(contest.picks):
        return None
    if contest.is_renumbered:
        cause = "its kernels are indices into the build of an older toolchain"
    elif contest.is_edited:
        cause = "the kernel's source has changed since"
    elif (contest.data.find_kernels(contest.served.model.kernels.names) < 0).all():
        cause = "none of its kernels is measured any more"
    else:
        return None
    reason = f"version {contest.served.version.number} cannot be compared, as {cause}"
    if shortfall := _shortfall(contest):
        return GateVerdict("held", f"{reason}; and {shortfall}. {_OVERRULE}")
    return GateVerdict("promoted", reason)


def _shortfall(contest: Contest) -> str | None:
    """Describes how the new version's figures are far below the served one's, if they are."""
    if (usual := contest.served.version.figures) is None:
        return None
    efficiency = contest.picks["first_known_efficiency"].to_numpy()
    if is_rough(len(efficiency)) and len(efficiency) < usual.problems:
        problems = counted(len(efficiency), "problem")
        return f"this one rests on {problems}, against {usual.problems:,}"
    if _is_far_below_usual(contest, efficiency):
        mean = efficiency.mean()
        return f"this one scores {mean:.1%} on its own problems, against {usual.mean:.1%}"
    return None


def sweep_cut_short(contest: Contest) -> GateVerdict | None:
    """Holds a version if a new toolchain leaves most of the served picks with no timing."""
    data, served = contest.data, contest.served
    if not data.about.quality.replaced_by_newer_toolchain:
        return None
    picks = served.held_out.picks
    names = pd.Index(served.model.kernels.names)[picks["pick_1"]]
    had_timing = np.isfinite(picks["pick_ms"].to_numpy()) & ~names.isin(contest.inputs.retired)
    timed = data.problems.index.isin(picks.index[had_timing])
    lost = int((timed & np.isnan(served.first_picks())).sum())
    if 2 * lost <= timed.sum():
        return None
    return GateVerdict(
        "held",
        f"the newest toolchain has no timing for {lost:,} of version {served.version.number}'s"
        f" {counted(timed.sum(), 'pick')}, as if its sweep was cut short. {_OVERRULE}",
    )


def too_few_problems(contest: Contest) -> GateVerdict | None:
    """Holds a version that cannot be compared, unless the served one was scored on as little."""
    shared = len(contest.against_served)
    if shared >= LEAST_PROBLEMS:
        return None
    number, served_picks = contest.served.version.number, len(contest.served.held_out.picks)
    if served_picks < LEAST_PROBLEMS and len(contest.picks) >= served_picks:
        return GateVerdict("promoted", f"version {number} rests on too little data to be compared")
    if shared < served_picks:
        return GateVerdict(
            "held",
            f"it cannot be compared with version {number}: {counted(shared, 'problem')}"
            f" can be scored for both, and {LEAST_PROBLEMS} are needed. {_OVERRULE}",
        )
    return None


def worse(contest: Contest) -> GateVerdict | None:
    paired = contest.against_served
    if paired.is_worse(contest.limits):
        return _refuse_new_drops(contest, paired.describe("worse", contest.served.version.number))
    return None


def worse_on_workload(contest: Contest) -> GateVerdict | None:
    """Holds a version that loses only on the workload. Its drops are valid, so none is blamed."""
    if not (contest.on_workload and contest.on_workload.is_worse):
        return None
    overall = contest.against_served.describe("no worse", contest.served.version.number)
    evidence = contest.on_workload.evidence
    return GateVerdict("held", f"{overall}; but worse on the workload: {evidence}. {_OVERRULE}")


def losses_add_up(contest: Contest) -> GateVerdict | None:
    """Refuses a version that small losses have put far behind the best one so far."""
    best, paired = contest.served.version.behind, contest.behind_best
    if best and paired and paired.loss > most_loss(len(paired), contest.limits):
        reason = f"small losses have added up: {paired.describe('worse', best)}"
        return _refuse_new_drops(contest, reason)
    return None


def _refuse_new_drops(contest: Contest, reason: str) -> GateVerdict:
    # With no other data left, a quarantine would free nothing to train on.
    if len(contest.unproven_drops) == len(contest.inputs.drops):
        return GateVerdict("refused", reason)
    quarantine = {drop.id: reason for drop in contest.blamable_drops}
    return GateVerdict("refused", reason, quarantine)


def no_worse(contest: Contest) -> GateVerdict:
    """Promotes a version that no rule has stopped, and notes the version that it trails."""
    served = contest.served.version
    outcome = "not clearly worse" if contest.against_served.loss > 0 else "no worse"
    reason = contest.against_served.describe(outcome, served.number)
    if contest.on_workload:
        reason += f"; and no worse on the workload: {contest.on_workload.evidence}"
    if contest.behind_best:
        return GateVerdict("promoted", reason, behind=served.behind)
    behind = served.number if contest.against_served.loss > 0 else None
    return GateVerdict("promoted", reason, behind=behind)


def pinned(contest: Contest, verdict: GateVerdict) -> GateVerdict | None:
    if verdict.action == "promoted" and contest.state.pinned:
        reason = f"{verdict.reason}, but version {contest.state.served_version} is pinned"
        return GateVerdict("held", reason, behind=verdict.behind)
    return None


def needs_validation(contest: Contest, verdict: GateVerdict) -> GateVerdict | None:
    """Makes a version wait if the settings say so, or its timings failed on hardware before."""
    if verdict.action != "promoted":
        return None
    if contest.limits.require_validation or repeated_failures(contest):
        reason = f"{verdict.reason}; it needs a passed hardware validation"
        return GateVerdict("held", reason, behind=verdict.behind, awaits_validation=True)
    return None


def repeated_failures(contest: Contest) -> list[int]:
    """Lists the versions that failed on hardware, and whose failure the new one may repeat.

    Slow picks discredit a version's timings, until a later version with those timings passes or a
    person promotes it. A fatal failure tells only of a kernel.
    """
    state, data = contest.state, contest.data
    good = contest.workspace.settings.validation.good
    chosen = {d.version for d in state.decisions if d.by == "person" and d.action == "promoted"}
    failed = []
    discredited = np.zeros(len(data.pairs), bool)
    trusted = None
    for number in range(state.latest, 0, -1):
        validation = contest.store.validations(number).standing()
        if not (validation and validation.is_conclusive_failure):
            if trusted is None and (number in chosen or (validation and validation.is_conclusive)):
                trusted = number
        elif validation.has_slow_picks(good):
            shared = _pairs_known_to(contest, number)
            if trusted and shared.any():
                shared &= ~_pairs_known_to(contest, trusted)
            if shared.any():
                failed.append(number)
                discredited |= shared
        elif number == state.latest != state.served_version and _adds_no_drop(contest):
            return [number]
    return failed if discredited[data.works].mean() > _MOSTLY else []


def _adds_no_drop(contest: Contest) -> bool:
    """Whether the latest version had all of the new one's drops, or its record cannot tell."""
    if (latest := contest.store.version_if_intact(contest.state.latest)) is None:
        return True
    known = {drop.id for drop in latest.drops}
    return all(drop.is_feedback or drop.id in known for drop in contest.inputs.drops)


def _pairs_known_to(contest: Contest, number: int) -> np.ndarray:
    """Marks the pairs whose timing a version was trained on: all, if its record cannot tell."""
    data = contest.data
    if (version := contest.store.version_if_intact(number)) is None:
        return np.ones(len(data.pairs), bool)
    ids = {drop.id for drop in version.drops}
    is_known_drop = np.array([drop.id in ids for drop in contest.inputs.drops])
    known = is_known_drop[data.pairs["drop"].to_numpy()]
    # A file that is copied or added to is another drop, with the very same times.
    with suppress(Damaged):
        model = contest.store.read_model(version)
        old = model.timings
        problem = data.problems.index.get_indexer(np.repeat(old.problem_id, np.diff(old.starts)))
        rows = data.find_pairs(problem, data.find_kernels(model.kernels.names)[old.kernel])
        is_same = np.isclose(data.pairs["latency_ms"].to_numpy()[rows], old.ms, 1e-6, 0)
        known[rows[is_same & (rows >= 0)]] = True
    return known
