"""Checks each new drop against what is already known, before anything is trained on it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats

from kernel_pipeline.common.settings import PromotionSettings
from kernel_pipeline.common.text import agreeing, counted
from kernel_pipeline.pipeline.gate.contest import ENOUGH_TO_TRUST, LEAST_PROBLEMS, predicted_log_ms
from kernel_pipeline.pipeline.inputs import Inputs
from kernel_pipeline.runtime.errors import Damaged, some_of
from kernel_pipeline.runtime.model import Model
from kernel_pipeline.runtime.names import is_bare_index
from kernel_pipeline.timings.drop_ref import DropRef
from kernel_pipeline.timings.scoring import first_pick_efficiency
from kernel_pipeline.timings.toolchains import differ_in_version
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.workspace.models import read_model
from kernel_pipeline.workspace.training_sets import gather
from kernel_pipeline.workspace.version_record import Version
from kernel_pipeline.workspace.workspace import Workspace

_CHANCE = 0.001
_CHANCE_OF_A_SHIFT = 0.02
_WIDEST_SPREAD = 0.12  # of the kernels' log times under a new toolchain
_LEAST_COMPANY = 3
_MOST_PROBLEMS_PREDICTED = 2000
# The shares of a kernel's pairs that may jump on a sound night. A prediction is wrong more often
# than a timing, above all for a slow kernel, which a model has little reason to learn well.
_USUAL_IF_RECORDED = 0.005
_USUAL_IF_IT_WINS = 0.03
_USUAL_IN_RANGE = 0.06
_USUAL_OUT_OF_RANGE = 0.3
_UNRELATED = 0.5  # a correlation
_KERNELS_TO_CORRELATE = 10
_NOISY_SHARE = 0.1
_NEARLY_EQUAL = 0.9
_DROPS_REMEMBERED = 8


@dataclass
class Screen:
    """The earlier timings of one model key, and the model in service if it can be trusted."""

    limits: PromotionSettings
    earlier: list[TrainingSet]
    """Oldest first. The first is what the model was trained on."""
    model: Model | None

    def objection(self, own: TrainingSet) -> str | None:
        """Says why this drop should not be trained on, if there is a reason."""
        if not own.works.any() or not self.earlier:
            return None
        recorded, fastest = recorded_log_ms(own, self.earlier)
        predicted, in_range = self._predicted(own, np.isnan(recorded))
        if reason := self._noise(own, np.where(np.isnan(recorded), predicted, recorded)):
            return reason
        return self._jumps(own, recorded, fastest, predicted, in_range)

    def objection_to_correction(self, own: TrainingSet) -> str | None:
        """Says why this drop should not replace the earlier ones: it only makes kernels jump."""
        recorded, fastest = recorded_log_ms(own, self.earlier)
        gain = np.where(own.works, recorded - _log_ms(own), np.nan)
        limit = np.log(self.limits.lone_jump)
        # Where rows were mixed up, some become slower as others become faster.
        if 2 * np.count_nonzero(gain < -limit) >= np.count_nonzero(gain > limit):
            return None
        return self._jumps(own, recorded, fastest, *self._predicted(own, np.isnan(recorded)))

    def _predicted(self, own: TrainingSet, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_ms = np.full(len(own.pairs), np.nan)
        in_range = np.zeros(len(own.pairs), bool)
        problems = np.unique(own.problem[wanted & own.works])[:_MOST_PROBLEMS_PREDICTED]
        wanted = wanted & own.works & np.isin(own.problem, problems)
        if self.model and wanted.any():
            model = replace(self.model, predictor=self.model.predictor.for_times())
            log_ms[wanted], in_range[wanted] = predicted_log_ms(own.with_pairs(wanted), model)
        return np.where(np.isfinite(log_ms), log_ms, np.nan), in_range

    def _noise(self, own: TrainingSet, expected: np.ndarray) -> str | None:
        """Finds timings that follow neither the earlier ones nor their own kernels.

        That may hold for the whole drop, or for a part of its problems.
        """
        usable = own.works & np.isfinite(expected)
        usable &= np.bincount(own.problem, usable)[own.problem] > 1
        if not usable.any():
            return _noise_among_indices(own)
        part = own.with_pairs(usable)
        expected = expected[usable]
        # By ranks, so that a spike or two does not pass for noise throughout.
        today, then = (_centred_ranks(values, part.problem) for values in (_log_ms(part), expected))
        products = [
            np.bincount(part.problem, a * b, len(part.problems))
            for a, b in ((today, then), (today, today), (then, then))
        ]
        present = part.timed_count > 0
        # Among a few kernels, one problem's correlation says nothing.
        alone = _is_unrelated(*products) & (part.timed_count >= _KERNELS_TO_CORRELATE)
        together = present & _is_unrelated(*np.sum(products, axis=1))
        for noisy in (together, alone):
            if noisy.sum() < max(LEAST_PROBLEMS, _NOISY_SHARE * present.sum()):
                continue
            efficiency = first_pick_efficiency(part, expected)[noisy].mean()
            costly = efficiency < 1 - 2 * self.limits.unexplained_loss
            if costly and not _follows_kernels(part.with_pairs(noisy[part.problem])):
                return (
                    f"its timings look like noise on {noisy.sum():,} of {present.sum():,} problems:"
                    " they do not depend on the kernel, and the kernels that should be fastest"
                    f" reach only {efficiency:.1%} of the best"
                )
        return None

    def _jumps(
        self,
        own: TrainingSet,
        recorded: np.ndarray,
        fastest: np.ndarray,
        predicted: np.ndarray,
        in_range: np.ndarray,
    ) -> str | None:
        """Finds kernels that became much faster, on all shapes or on some, while the rest held.

        A kernel that skips its work is fast, easy to learn, and looks like a success.
        """
        limit = np.log(self.limits.lone_jump)
        timed_gain = self._gain_on_record(own, recorded)
        predicted_gain = _gain(own, predicted)
        gain = np.where(np.isnan(timed_gain), predicted_gain, timed_gain)
        known = set(self.earlier[0].origins["toolchain"])
        if not own.origins["toolchain"].isin(known).all():
            gain = _beyond_toolchain(own, gain, limit)
        # It is no jump to return to an earlier speed, or to hold while the others slow down.
        fastest = np.where(np.isnan(fastest) & in_range, predicted, fastest)
        is_old_speed = fastest - _log_ms(own) < limit / 2
        jumped = (gain > limit) & ~is_old_speed & ~own.pairs["checked"].to_numpy(bool)
        was_predicted = np.isfinite(predicted_gain)
        suspects = _standing_out(own, np.isfinite(timed_gain), jumped, _USUAL_IF_RECORDED)
        if was_predicted.any():
            rest = pd.Series(np.where(jumped, np.inf, _log_ms(own))).groupby(own.problem)
            wins = jumped & (_log_ms(own) < rest.transform("min").to_numpy())
            habit = self._habit[self.earlier[0].find_kernels(own.kernels.index)]
            for pairs, happened, usual in (
                (was_predicted, wins, _USUAL_IF_IT_WINS),
                (was_predicted & in_range, jumped, _USUAL_IN_RANGE + 2 * habit),
                (was_predicted & ~in_range, jumped, _USUAL_OUT_OF_RANGE + 2 * habit),
            ):
                suspects |= _standing_out(own, pairs, happened, usual)
        if not suspects.any():
            return None
        theirs = suspects[own.kernel] & np.isfinite(gain)
        return (
            f"{some_of(own.kernels.index[suspects], 3)} became"
            f" {np.exp(np.median(gain[theirs & jumped])):.1f} times faster on"
            f" {len(np.unique(own.problem[theirs & jumped])):,} of"
            f" {len(np.unique(own.problem[theirs])):,} problems while the other kernels held,"
            " as a kernel that computes wrong results does. Time it with a check of its output, or"
            " `release` the file if you know that it is right"
        )

    def _gain_on_record(self, own: TrainingSet, recorded: np.ndarray) -> np.ndarray:
        """Measures each pair's gain on its earlier time, beyond what its whole problem gained."""
        raw = np.where(own.works, recorded - _log_ms(own), np.nan)
        by_problem = pd.Series(raw).groupby(own.problem)
        # The median follows the kernels that jumped once they are many; the slow side does not.
        slow_side = by_problem.quantile(0.2).reindex(own.problem).to_numpy()
        gain = np.fmax(_gain(own, recorded), raw - np.maximum(slow_side, 0))
        # Kernels that were not timed again keep their old times, and so have held.
        before = np.zeros(len(own.problems))
        for data in self.earlier:
            places = data.problems.index.get_indexer(own.problems.index)
            before = np.maximum(before, np.append(data.timed_count, 0)[places])
        few = 2 * by_problem.transform("count").to_numpy() <= before[own.problem]
        return np.where(few, raw, gain)

    @cached_property
    def _habit(self) -> np.ndarray:
        """Counts how often each kernel beats its prediction on the model's data; 0 if it is new."""
        data = self.earlier[0]
        gain = _gain(data, self._predicted(data, data.works)[0])
        tries = np.bincount(data.kernel, np.isfinite(gain), len(data.kernels))
        # Half the limit: a near miss on its own problems is a miss on new ones.
        jumps = np.bincount(data.kernel, gain > np.log(self.limits.lone_jump) / 2, len(tries))
        return np.append(jumps / np.maximum(tries, 1), 0)


def lost_timings(before: TrainingSet, after: TrainingSet, own: TrainingSet) -> str | None:
    """Says so if a drop's failures wipe out most of what worked, or whole problems.

    That tells of a broken night, such as a lost device, and not of the kernels.
    """
    rows = after.rows_of(before)
    mine = own.rows_of(before)
    lost = before.works & (mine >= 0) & ~own.works[mine] & ~((rows >= 0) & after.works[rows])
    ran = before.timed_count > 0
    emptied = int((ran & (np.bincount(before.problem, lost, len(ran)) == before.timed_count)).sum())
    if emptied >= max(LEAST_PROBLEMS, ran.sum() / 5) or emptied == ran.sum() > 0:
        return (
            f"{emptied:,} of the {counted(ran.sum(), 'earlier problem')} no longer"
            f" {agreeing(emptied, 'has')} enough valid timings: every kernel failed there"
        )
    # A wrong result among kernels that ran well is the kernel's, and must never be set aside.
    lost &= ~own.pairs["wrong"].to_numpy()[mine]
    if 2 * lost.sum() > before.works.sum() >= LEAST_PROBLEMS:
        return f"{lost.sum():,} of the {before.works.sum():,} pairs that worked before failed in it"
    return None


def _beyond_toolchain(own: TrainingSet, gain: np.ndarray, limit: float) -> np.ndarray:
    """Takes out of each kernel's gain what a new toolchain explains: a shift like the others'."""
    by_kernel = pd.Series(gain).dropna().groupby(own.kernel[np.isfinite(gain)])
    if by_kernel.ngroups < _LEAST_COMPANY:
        return gain
    # The lower quartile still shows a kernel's own shift if it jumped on half of the shapes.
    shift = by_kernel.quantile(0.25)
    shift += (by_kernel.median() - shift).median()
    # Kernels that jumped would widen the spread, so it is measured on the slow side.
    spread = min(shift.median() - shift.quantile(stats.norm.cdf(-1)), _WIDEST_SPREAD)
    allowed = max(limit, spread * stats.norm.isf(_CHANCE_OF_A_SHIFT / len(shift)))
    explained = shift.where(shift - shift.median() <= allowed, 0)
    return gain - explained.reindex(own.kernel).to_numpy()


def _noise_among_indices(own: TrainingSet) -> str | None:
    """Finds noise in a renumbered build, of which nothing earlier can be expected."""
    part = own.with_pairs(own.works & (own.timed_count >= _KERNELS_TO_CORRELATE)[own.problem])
    if (
        not all(map(is_bare_index, own.kernels.index))
        or (part.timed_count > 0).sum() < LEAST_PROBLEMS
    ):
        return None
    # Kernels that are nearly equal may well have no order.
    if part.efficiency().mean() > _NEARLY_EQUAL or _follows_kernels(part):
        return None
    return "its timings look like noise: they do not depend on the kernel"


def _standing_out(
    own: TrainingSet, pairs: np.ndarray, happened: np.ndarray, usual: float | np.ndarray
) -> np.ndarray:
    """Marks the kernels to which it happened more often than chance allows.

    A disturbed machine hits all kernels alike, so the typical kernel's rate is allowed too.
    """
    tries = np.bincount(own.kernel, pairs, len(own.kernels))
    counts = np.bincount(own.kernel, pairs & happened, len(own.kernels))
    rates = (counts / np.maximum(tries, 1))[tries > 0]
    typical = np.quantile(rates, 0.25, method="lower") if len(rates) > _LEAST_COMPANY else 0
    rate = np.minimum(np.maximum(usual, min(3 * typical, 0.5)), 1)
    return (counts >= _LEAST_COMPANY) & (
        stats.binom.sf(counts - 1, tries, rate) * len(rates) < _CHANCE
    )


def _gain(own: TrainingSet, expected: np.ndarray) -> np.ndarray:
    """Measures each pair's gain on its expected log time, beyond its problem's median gain."""
    gain = np.where(own.works, expected - _log_ms(own), np.nan)
    has_company = np.bincount(own.problem, np.isfinite(gain))[own.problem] >= _LEAST_COMPANY
    return np.where(has_company, _less(gain, own.problem, "median"), np.nan)


def _is_unrelated(both: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Tells whether a correlation is low, given its sum of products and two sums of squares."""
    return both < _UNRELATED * np.sqrt(first * second)


def _follows_kernels(data: TrainingSet) -> bool:
    """Tells whether the kernel explains more of the timings than chance, by an F test on ranks."""
    centred = _centred_ranks(_log_ms(data), data.problem)
    kernels = len(np.unique(data.kernel))
    free = len(centred) - len(np.unique(data.problem)) - kernels + 1
    unexplained = (_less(centred, data.kernel, "mean") ** 2).sum()
    if free < 1 or unexplained == 0:
        return True
    ratio = ((centred**2).sum() - unexplained) / (kernels - 1) / (unexplained / free)
    return bool(stats.f.sf(ratio, kernels - 1, free) < _CHANCE)


def _centred_ranks(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return _less(pd.Series(values).groupby(groups).rank(pct=True).to_numpy(), groups, "mean")


def _less(values: np.ndarray, groups: np.ndarray, centre: str) -> np.ndarray:
    return values - pd.Series(values).groupby(groups).transform(centre).to_numpy()


def _log_ms(data: TrainingSet) -> np.ndarray:
    return np.log(data.pairs["latency_ms"].to_numpy())


def suspect_drops(
    workspace: Workspace, inputs: Inputs, data: TrainingSet, champion: Version | None
) -> dict[DropRef, str]:
    """Gives the new drops that are not fit to train on, each with the reason.

    `data` is the merge of all drops, and `champion` the version in service.
    """

    def merged(drops: Sequence[DropRef]) -> TrainingSet:
        return gather(workspace, inputs.key, inputs.device, drops, inputs.retired)

    trusted = {drop.id for drop in champion.drops} if champion else set()
    old = [drop for drop in inputs.drops if drop.id in trusted or drop.id in inputs.entry.released]
    replaced = data.replaced(inputs.drops)
    new = [
        drop for drop in inputs.drops if not (drop in old or drop in replaced or drop.is_feedback)
    ]
    limits = workspace.settings.promotion
    suspects = {}
    for drop in (drop for drop in new if drop.id in inputs.corrected):
        screen = Screen(limits, [merged(inputs.corrected[drop.id])], None)
        if jump := screen.objection_to_correction(merged([drop])):
            suspects[drop] = jump
    if suspects or not new or len(old) + len(new) == 1:
        return suspects
    earlier = [merged(old)] if any(drop.valid_rows for drop in old) else []
    model = _trusted_model(workspace, inputs, data, champion) if earlier else None
    screen = Screen(limits, earlier, model)
    for drop in new:
        if not len((own := merged([drop])).pairs):
            continue
        if reason := screen.objection(own) or (earlier and lost_timings(earlier[0], data, own)):
            suspects[drop] = reason
        elif own.works.any():
            earlier.append(own)
            del earlier[1:-_DROPS_REMEMBERED]
    return suspects


def unordered_builds(
    inputs: Inputs, data: TrainingSet, champion: Version | None
) -> dict[DropRef, tuple[DropRef, DropRef]]:
    """Finds the new drops whose build only a file's time would order. Copying changes that.

    Each comes with the last drops of the two builds, of which the second needs a date.
    """
    quality = data.about.quality
    if not (quality.replaced_by_newer_toolchain or quality.of_renumbered_kernels):
        return {}
    trusted = {*inputs.entry.released, *(drop.id for drop in (champion.drops if champion else ()))}
    new = [drop for drop in inputs.drops if drop.id not in trusted and not drop.is_feedback]
    other_builds = {drop.toolchain for drop in new} - {champion and champion.newest_toolchain}
    last = {drop.toolchain: drop for drop in inputs.drops if drop.toolchain and drop.valid_rows}
    found: dict[DropRef, tuple[DropRef, DropRef]] = {}
    for first, second in combinations(sorted(last.values(), key=inputs.drops.index), 2):
        builds = other_builds & {first.toolchain, second.toolchain}
        # A file's time is no earlier than its timings, so only the later one needs a date.
        if not builds or second.id not in inputs.undated or second.id in inputs.entry.released:
            continue
        if not differ_in_version(str(first.toolchain), str(second.toolchain)):
            found |= {drop: (first, second) for drop in new if drop.toolchain in builds}
    return found


def _trusted_model(
    workspace: Workspace, inputs: Inputs, data: TrainingSet, champion: Version | None
) -> Model | None:
    """Reads the champion's model, if its predictions can stand in for earlier timings."""
    if not champion or not champion.figures or champion.figures.problems < ENOUGH_TO_TRUST:
        return None
    # It learned times that were withdrawn since, or that nobody measured.
    withdrawn = {drop.id for drop in champion.drops} - {drop.id for drop in inputs.drops}
    if withdrawn or data.absent_means("slow").any():
        return None
    with suppress(Damaged):
        model = read_model(workspace, champion)
        newest = next(reversed(data.about.quality.toolchains), None)
        same_build = champion.newest_toolchain == newest
        return model if same_build or not any(map(is_bare_index, model.kernels.names)) else None
    return None


def recorded_log_ms(
    own: TrainingSet, earlier: Sequence[TrainingSet]
) -> tuple[np.ndarray, np.ndarray]:
    """Gives each pair's newest earlier log time, and its least one. NaN where it has none."""
    newest, fastest = np.full((2, len(own.pairs)), np.nan)
    toolchain = own.origins["toolchain"].to_numpy(object)[own.problem]
    is_index = np.array([is_bare_index(name) for name in own.kernels.index])[own.kernel]
    for data in earlier:
        rows = data.rows_of(own)
        alike = data.origins["toolchain"].to_numpy(object)[data.problem[rows]] == toolchain
        found = (rows >= 0) & data.works[rows] & (alike | ~is_index)
        times = np.log(data.pairs[["latency_ms", "fastest_ms"]].to_numpy(float)[rows[found]])
        newest[found] = times[:, 0]
        fastest[found] = np.fmin(fastest[found], times[:, 1])
    return newest, fastest
