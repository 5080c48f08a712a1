"""Decides whether a new version may replace the one in service, and which drops to blame if not."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from kernel_pipeline.common.settings import AUTOMATIC, PromotionSettings, TrainingSettings
from kernel_pipeline.common.text import counted
from kernel_pipeline.pipeline.gate.contest import (
    ENOUGH_TO_TRUST,
    LEAST_PROBLEMS,
    OnWorkload,
    in_words,
    is_worse,
    most_loss,
    paired,
    predicted_log_ms,
)
from kernel_pipeline.runtime.errors import Damaged
from kernel_pipeline.runtime.model import Model
from kernel_pipeline.runtime.names import is_bare_index
from kernel_pipeline.runtime.sources import AUTOTUNE_FAMILY, newest_stamp
from kernel_pipeline.timings.drop_ref import DropRef
from kernel_pipeline.timings.figures import FEW_PROBLEMS
from kernel_pipeline.timings.scoring import TOP, OutOfFold, first_pick_efficiency, folds_of
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.training.cross_validation import (
    cross_validate,
    method_to_serve,
    standard_error,
)
from kernel_pipeline.training.fit import Trainer, warm_started
from kernel_pipeline.training.warm_start import RelatedModel
from kernel_pipeline.workspace.models import read_model
from kernel_pipeline.workspace.registry import RegistryEntry
from kernel_pipeline.workspace.validations import standing_validation
from kernel_pipeline.workspace.version_record import Version
from kernel_pipeline.workspace.versions import read_version
from kernel_pipeline.workspace.workspace import Workspace

_OVERRULE = "`promote` overrules this"
_MOSTLY = 0.5


@dataclass(frozen=True)
class Verdict:
    accepted: bool
    reason: str
    suspects: dict[str, str] = field(default_factory=dict)
    """Drops to quarantine, with the reason for each."""
    can_be_judged: bool = True
    behind: int | None = None
    """The best earlier version, if the new one does not reach it."""


@dataclass(frozen=True)
class Challenger:
    """What the new version was trained on."""

    data: TrainingSet
    drops: list[DropRef]
    released: list[str]
    """The ids of the drops that a person vouched for."""
    retired: list[str]
    settings: TrainingSettings
    read_drop: Callable[[DropRef], TrainingSet]
    related_under: Callable[[TrainingSettings], list[RelatedModel]]
    workload: OnWorkload | None = None


@dataclass(frozen=True)
class Champion:
    """The version in service."""

    version: Version
    model: Model
    held_out: OutOfFold
    read_best: Callable[[], tuple[Model, OutOfFold] | None]
    """Gives the earlier version that it is `behind`, if that still counts."""


class Gate:
    def __init__(
        self, challenger: Challenger, champion: Champion, limits: PromotionSettings
    ) -> None:
        self._challenger = challenger
        self._champion = champion
        self._limits = limits
        self._data = challenger.data
        self._version = champion.version
        known = {drop.id for drop in champion.version.drops}
        self._new = [drop for drop in challenger.drops if drop.id not in known]
        self._unproven = [
            drop
            for drop in self._new
            if drop.id not in challenger.released and not drop.is_feedback
        ]

    def judge(self, picks: pd.DataFrame) -> Verdict:
        """Judges the challenger by its out-of-fold picks."""
        same_settings = self._version.settings == self._challenger.settings.model_dump()
        if not self._unproven and any(drop.id in self._challenger.released for drop in self._new):
            return self._of_released_drops(picks, same_settings)
        verdict = self._verdict(picks)
        if verdict.suspects and not same_settings:
            # Drops are to blame only if they also fail under the settings that used to work.
            control = self._verdict(self._picks_under_old_settings())
            if not control.accepted:
                return control
            return Verdict(False, f"{verdict.reason}. The new settings are the cause, not the data")
        return verdict

    def _of_released_drops(self, picks: pd.DataFrame, same_settings: bool) -> Verdict:
        """Accepts data that a person vouches for, unless new settings make it worse."""
        if not same_settings and len(picks):
            control = self._picks_under_old_settings().reindex(picks.index)
            new, old = paired(*(t["first_known_efficiency"].to_numpy() for t in (picks, control)))
            if len(new) and is_worse(new, old, self._limits):
                return Verdict(
                    False,
                    f"worse than under the settings of version {self._version.number}:"
                    f" {new.mean():.1%} against {old.mean():.1%} on the same data",
                )
        return Verdict(True, "a person released its new drops")

    def _verdict(self, picks: pd.DataFrame) -> Verdict:
        replaced = self._data.replaced(self._challenger.drops)
        used = [drop for drop in self._unproven if drop not in replaced]
        found = {drop: self._unexplained(drop, picks) for drop in used if drop.valid_rows}
        if suspects := {drop: why for drop, why in found.items() if why}:
            reason = "; ".join(f"{drop.name}: {why}" for drop, why in suspects.items())
            return Verdict(False, reason, {drop.id: why for drop, why in suspects.items()})
        verdict = self._compare(picks)
        # With no other data left, a quarantine would free nothing to train on.
        if (
            verdict.accepted
            or not verdict.can_be_judged
            or len(self._unproven) == len(self._challenger.drops)
        ):
            return verdict
        return Verdict(False, verdict.reason, {drop.id: verdict.reason for drop in used})

    def _compare(self, picks: pd.DataFrame) -> Verdict:
        """Compares both versions' picks on problems that neither saw, by today's timings."""
        number = self._version.number
        model = self._champion.model
        held_out = self._champion.held_out
        if self._version.rules == 1 and self._version.partial and not self._new:
            return Verdict(
                True, f"version {number} was judged only among the kernels timed on each problem"
            )
        if self._is_edited and self._data.about.key.family == AUTOTUNE_FAMILY:
            reason = f"version {number} is of other source code or another Triton, and is not used"
            return Verdict(True, reason)
        if len(picks) and (why := self._why_obsolete()):
            reason = f"version {number} cannot be compared, as {why}"
            if shortfall := self._shortfall(picks):
                return Verdict(
                    False, f"{reason}; and {shortfall}. {_OVERRULE}", can_be_judged=False
                )
            return Verdict(True, reason)
        if why := self._lost_picks():
            return Verdict(False, f"{why}. {_OVERRULE}", can_be_judged=False)
        ours = picks["first_known_efficiency"].reindex(self._data.problems.index).to_numpy()
        theirs = self._todays_efficiency(model, held_out)
        if np.isfinite(ours + theirs).sum() < FEW_PROBLEMS:
            theirs = np.where(np.isnan(theirs), self._on_unseen_problems(model, held_out), theirs)
        new, old = paired(ours, theirs)
        if len(new) < LEAST_PROBLEMS:
            if len(held_out.picks) < LEAST_PROBLEMS and len(picks) >= len(held_out.picks):
                return Verdict(True, f"version {number} rests on too little data to be compared")
            if len(new) < len(held_out.picks):
                reason = (
                    f"it cannot be compared with version {number}: {counted(len(new), 'problem')}"
                    f" can be scored for both, and {LEAST_PROBLEMS} are needed. {_OVERRULE}"
                )
                return Verdict(False, reason, can_be_judged=False)
        worse = is_worse(new, old, self._limits)
        reason = in_words("worse" if worse else "no worse", number, new, old)
        if worse:
            return Verdict(False, reason)
        is_slower, on_workload = self._on_workload(picks)
        if is_slower:  # the drops are sound, so none is to blame
            reason += f"; but worse{on_workload}. {_OVERRULE}"
            return Verdict(False, reason, can_be_judged=False)
        reason += f"; and no worse{on_workload}" if on_workload else ""
        return self._beside_the_best(ours, reason) or Verdict(
            True, reason, behind=number if new.mean() < old.mean() else None
        )

    def _on_workload(self, picks: pd.DataFrame) -> tuple[bool, str]:
        """Tells whether the new picks are worse on the workload, with the figures if it has any."""
        if (workload := self._challenger.workload) is None:
            return False, ""
        model, held_out = self._champion.model, self._champion.held_out
        old = self._todays_efficiency(model, replace(held_out, picks=held_out.all_picks))
        unseen = self._on_unseen_problems(model, held_out, workload.calls > 0)
        return workload.judge(self._data, picks, np.where(np.isnan(old), unseen, old), self._limits)

    def _beside_the_best(self, ours: np.ndarray, reason: str) -> Verdict | None:
        """Keeps small losses from adding up. None if the new version reaches the best so far."""
        number = self._version.behind
        if number is None or (best := self._champion.read_best()) is None:
            return None
        theirs = self._todays_efficiency(*best)
        new, old = paired(ours, theirs)
        if len(new) < LEAST_PROBLEMS or new.mean() >= old.mean():
            return None
        if old.mean() - new.mean() > most_loss(len(new), self._limits):
            return Verdict(
                False, "small losses have added up: " + in_words("worse", number, new, old)
            )
        return Verdict(True, reason, behind=number)

    def _why_obsolete(self) -> str | None:
        """Says why the version in service no longer describes the data, if it does not."""
        if self._is_renumbered:
            return "its kernels are indices into the build of an older toolchain"
        if self._is_edited:
            return "the kernel's source has changed since"
        if (self._data.find_kernels(self._champion.model.kernels.names) < 0).all():
            return "none of its kernels is measured any more"
        return None

    def _shortfall(self, picks: pd.DataFrame) -> str | None:
        """Says so if the new version's own figures are far below those of the one in service."""
        figures = self._version.figures
        own = picks["first_known_efficiency"].to_numpy()
        if figures and len(own) < min(FEW_PROBLEMS, figures.problems):
            return f"this one rests on {counted(len(own), 'problem')}, against {figures.problems:,}"
        if figures and self._is_far_below_usual(own):
            return (
                f"this one scores {own.mean():.1%} on its own problems, against {figures.mean:.1%}"
            )
        return None

    def _lost_picks(self) -> str | None:
        """Says so if a new toolchain leaves most of the served picks with no timing."""
        data = self._data
        held_out = self._champion.held_out
        picks = held_out.picks[held_out.picks.index.isin(data.problems.index)]
        names = pd.Index(self._champion.model.kernels.names)[picks["pick_1"]]
        timed = np.isfinite(picks["pick_ms"].to_numpy()) & ~names.isin(self._challenger.retired)
        today = data.efficiency_of(
            data.problems.index.get_indexer(picks.index), data.find_kernels(names)
        )
        lost = int((timed & np.isnan(today)).sum())
        if not data.about.quality.replaced_by_newer_toolchain or 2 * lost <= timed.sum():
            return None
        return (
            f"the newest toolchain has no timing for {lost:,} of version {self._version.number}'s"
            f" {counted(timed.sum(), 'pick')}, as if its sweep was cut short"
        )

    def _is_far_below_usual(self, efficiency: np.ndarray) -> bool:
        figures = self._version.figures
        limits = self._limits
        if not (figures and figures.interval) or self._version.partial:
            return False
        usual = figures.interval[0]
        best_case = efficiency.mean() + limits.standard_errors * standard_error(efficiency)
        return bool(best_case < usual - max(limits.unexplained_loss, 2 * (1 - usual)))

    @cached_property
    def _is_edited(self) -> bool:
        then = newest_stamp(self._version.toolchains)
        return then is not None and then != newest_stamp(self._data.about.quality.toolchains)

    @cached_property
    def _is_renumbered(self) -> bool:
        newest = next(reversed(self._data.about.quality.toolchains), None)
        return newest != self._version.newest_toolchain and any(
            map(is_bare_index, self._champion.model.kernels.names)
        )

    def _todays_efficiency(self, model: Model, held_out: OutOfFold) -> np.ndarray:
        """Scores a version's out-of-fold picks by today's timings. NaN where it has none."""
        data = self._data
        found = np.full(len(self._data.problems), np.nan)
        picks = held_out.picks[held_out.picks.index.isin(data.problems.index)]
        p = data.problems.index.get_indexer(picks.index)
        today = np.append(data.find_kernels(model.kernels.names), -1)
        # A pick that is retired, or has no result, passes to the next one.
        for column in [*(f"pick_{place + 1}" for place in range(TOP)), "first_known"]:
            if column in picks:
                efficiency = data.efficiency_of(p, today[picks[column].to_numpy()])
                found[p] = np.where(np.isnan(found[p]), efficiency, found[p])
        found[p[picks["pick_1"].to_numpy() < 0]] = 0
        return found

    def _on_unseen_problems(
        self, model: Model, held_out: OutOfFold, among: np.ndarray | bool = True
    ) -> np.ndarray:
        """Scores the served model on the problems that it was not trained on."""
        unseen = ~self._data.problems.index.isin(held_out.problems.index) & among
        part = self._data.with_pairs(unseen[self._data.problem])
        return first_pick_efficiency(part, predicted_log_ms(part, model)[0])

    def _unexplained(self, drop: DropRef, picks: pd.DataFrame) -> str | None:
        """Says so if no model can follow a drop. Timings that are merely new can be learned."""
        figures = self._version.figures
        model = self._champion.model
        if (
            not figures
            or figures.problems < ENOUGH_TO_TRUST
            or self._version.partial
            or self._is_renumbered
            or self._is_edited
        ):
            return None
        own = self._challenger.read_drop(drop)
        # More kernels make the choice harder, so the usual figure would not apply.
        known = own.find_kernels(model.kernels.names) >= 0
        if not own.works.any() or known.sum() < 0.8 * len(own.kernels):
            return None
        own = own.with_pairs(
            own.works & own.scorable(max(2, self._challenger.settings.min_candidates))[own.problem]
        )
        if not len(own.pairs):
            return None
        by_new = first_pick_efficiency(own, self._ranks(own, picks))
        by_old = first_pick_efficiency(own, predicted_log_ms(own, model)[0])
        scores = [each[np.isfinite(each)] for each in (by_new, by_old)]
        if len(scores[0]) < LEAST_PROBLEMS:
            return None
        best = max((each for each in scores if len(each) >= LEAST_PROBLEMS), key=np.mean)
        if not self._is_far_below_usual(best):
            return None
        return (
            f"no model, old or new, picks better than {best.mean():.1%} on its {len(best)}"
            f" problems, where {figures.mean:.1%} is usual: its timings look like noise, or"
            " contradict the others. If the compiler or library changed, give the drop its"
            " --toolchain; if it corrects a file, `run --replace` it"
        )

    def _ranks(self, own: TrainingSet, picks: pd.DataFrame) -> np.ndarray:
        """Gives each of a drop's pairs its place among the challenger's first picks, or NaN."""
        columns = [f"pick_{place + 1}" for place in range(TOP)]
        first = picks[columns].reindex(own.problems.index, fill_value=-1).to_numpy()
        kernel = self._data.find_kernels(own.kernels.index)[own.kernel]
        ranks = np.full(len(own.pairs), np.nan)
        for place in range(TOP):
            ranks[(first[own.problem, place] == kernel) & (kernel >= 0)] = place
        return ranks

    def _picks_under_old_settings(self) -> pd.DataFrame:
        old = {"start_from": AUTOMATIC} | self._version.settings
        settings = self._challenger.settings.model_copy(update=old)
        trainer = warm_started(
            Trainer(self._data, settings), self._challenger.related_under(settings)
        )
        tables = cross_validate(trainer, folds_of(self._data, settings.folds))
        return tables[method_to_serve(tables)]


def repeated_failures(
    workspace: Workspace, entry: RegistryEntry, data: TrainingSet, drops: list[DropRef]
) -> list[int]:
    """Names the failed versions for whose sake a version of `data` must pass before it serves.

    Slow picks discredit a version's timings, until a later version with those timings passes or a
    person promotes it. A fatal failure tells only of a kernel.
    """
    good = workspace.settings.validation.good
    chosen = {d.version for d in entry.decisions if d.by == "person" and d.action == "promoted"}
    failed = []
    discredited = np.zeros(len(data.pairs), bool)
    trusted = None
    for number in range(entry.latest, 0, -1):
        verdict = standing_validation(workspace, entry.key, number)
        if not (verdict and verdict.condemns):
            if number in chosen or (verdict and verdict.is_conclusive):
                trusted = trusted or number
        elif verdict.has_slow_picks(good):
            own = _known_to(workspace, entry.key, number, data, drops)
            if trusted and own.any():
                own &= ~_known_to(workspace, entry.key, trusted, data, drops)
            if own.any():
                failed.append(number)
                discredited |= own
        elif number == entry.latest != entry.champion and _adds_no_drop(workspace, entry, drops):
            return [number]
    return failed if discredited[data.works].mean() > _MOSTLY else []


def _adds_no_drop(workspace: Workspace, entry: RegistryEntry, drops: list[DropRef]) -> bool:
    with suppress(Damaged):
        known = {drop.id for drop in read_version(workspace, entry.key, entry.latest).drops}
        return all(drop.is_feedback or drop.id in known for drop in drops)
    return True


def _known_to(
    workspace: Workspace, key: str, number: int, data: TrainingSet, drops: list[DropRef]
) -> np.ndarray:
    """Marks the pairs whose timing a version was trained on: all, if its record cannot tell."""
    try:
        version = read_version(workspace, key, number)
    except Damaged:
        return np.ones(len(data.pairs), bool)
    ids = {drop.id for drop in version.drops}
    known = np.array([drop.id in ids for drop in drops])[data.pairs["drop"].to_numpy()]
    # A file that is copied or added to is another drop, with the very same times.
    with suppress(Damaged):
        model = read_model(workspace, version)
        then = model.timings
        problem = data.problems.index.get_indexer(np.repeat(then.problem_id, np.diff(then.starts)))
        rows = data.find_pairs(problem, data.find_kernels(model.kernels.names)[then.kernel])
        is_same = np.isclose(data.pairs["latency_ms"].to_numpy()[rows], then.ms, 1e-6, 0)
        known[rows[is_same & (rows >= 0)]] = True
    return known
