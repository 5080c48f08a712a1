"""The rules for a new drop, which compare it with what is known. DROP_RULES orders them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from kernel_pipeline.common.settings import PromotionSettings
from kernel_pipeline.pipeline.gate.contest import (
    ENOUGH_TO_TRUST,
    LEAST_PROBLEMS,
    PairPredictions,
    is_renumbered,
    predict,
)
from kernel_pipeline.pipeline.training_inputs import TrainingInputs
from kernel_pipeline.runtime.errors import Damaged, some_of
from kernel_pipeline.runtime.model import Model
from kernel_pipeline.runtime.names import is_bare_index
from kernel_pipeline.runtime.plurals import agreeing, counted
from kernel_pipeline.timings.drop_ref import DropRef
from kernel_pipeline.timings.measurements import DROP
from kernel_pipeline.timings.noise import LEAST_COMPANY, beyond_chance, centred
from kernel_pipeline.timings.scoring import first_pick_efficiency
from kernel_pipeline.timings.toolchains import differ_in_version
from kernel_pipeline.timings.training_set import TrainingSet
from kernel_pipeline.workspace.drop_tables import FEW_ROWS, DropTables
from kernel_pipeline.workspace.version import Version
from kernel_pipeline.workspace.workspace import Workspace

_DROPS_REMEMBERED = 8
_CHANCE = 0.001
_CHANCE_OF_A_SHIFT = 0.02
_WIDEST_SPREAD = 0.12  # of the kernels' log times under a new toolchain
_MOST_PROBLEMS_PREDICTED = 2000
# The shares of a kernel's pairs that may jump on a good night. A prediction is wrong more often
# than a timing, above all for a slow kernel, which a model has little reason to learn well.
_USUAL_IF_RECORDED = 0.005
_USUAL_IF_IT_WINS = 0.03
_USUAL_IN_RANGE = 0.06
_USUAL_OUT_OF_RANGE = 0.3
_UNRELATED = 0.5  # a correlation
_KERNELS_TO_CORRELATE = 10
_NOISY_SHARE = 0.1
_NEARLY_EQUAL = 0.9


class Expected(NamedTuple):
    """The log times that a history expects of a drop's pairs. NaN where it has none."""

    newest: np.ndarray
    fastest: np.ndarray
    predicted: np.ndarray
    """Only for the pairs that were never timed."""
    in_range: np.ndarray


@dataclass
class History:
    """What a new drop is compared with."""

    limits: PromotionSettings
    merged: TrainingSet
    """Today's training set, with the new drops in it."""
    earlier: list[TrainingSet]
    """Earlier timings, oldest first. The first is what the model was trained on."""
    model: Model | None = None
    """The served model, if its predictions can stand in for earlier timings."""
    _last: tuple[TrainingSet, Expected] | None = field(default=None, init=False)

    def add(self, timings: TrainingSet) -> None:
        """Remembers a drop that has passed, for the drops after it."""
        if timings.works.any():
            self.earlier.append(timings)
            del self.earlier[1:-_DROPS_REMEMBERED]

    def expects(self, timings: TrainingSet) -> Expected:
        # Predictions are dear, and several rules in a row ask about the same drop.
        if self._last is None or self._last[0] is not timings:
            self._last = timings, self._expected(timings)
        return self._last[1]

    def _expected(self, timings: TrainingSet) -> Expected:
        newest, fastest = np.full((2, len(timings.pairs)), np.nan)
        for data in self.earlier:
            rows = data.same_pairs(timings)
            known = (rows >= 0) & data.works[rows]
            times = np.log(data.pairs[["latency_ms", "fastest_ms"]].to_numpy(float)[rows[known]])
            newest[known] = times[:, 0]
            fastest[known] = np.fmin(fastest[known], times[:, 1])
        return Expected(newest, fastest, *self._predicted(timings, np.isnan(newest)))

    def _predicted(self, timings: TrainingSet, wanted: np.ndarray) -> PairPredictions:
        log_ms = np.full(len(timings.pairs), np.nan)
        in_range = np.zeros(len(timings.pairs), bool)
        problems = np.unique(timings.problem[wanted & timings.works])[:_MOST_PROBLEMS_PREDICTED]
        wanted = wanted & timings.works & np.isin(timings.problem, problems)
        if self.model and wanted.any():
            asked = timings.with_pairs(wanted)
            log_ms[wanted], in_range[wanted] = predict(self.model, asked, for_times=True)
        return PairPredictions(np.where(np.isfinite(log_ms), log_ms, np.nan), in_range)

    @cached_property
    def usual_jump_rate(self) -> np.ndarray:
        """How often each kernel beats its prediction on the model's data, and 0 for a new one."""
        data = self.earlier[0]
        gain = _gain(data, self._predicted(data, data.works).log_ms)
        tries = np.bincount(data.kernel, np.isfinite(gain), len(data.kernels))
        # Half the limit: a near miss on its training problems is a miss on new ones.
        jumps = np.bincount(data.kernel, gain > np.log(self.limits.lone_jump) / 2, len(tries))
        return np.append(jumps / np.maximum(tries, 1), 0)


class UnorderedBuilds(NamedTuple):
    """The last drops of two builds, of which it is not known which is the newer."""

    first: DropRef
    undated: DropRef


@dataclass(frozen=True)
class Screening:
    """One model's drops before a training, and all that the rules ask about them."""

    workspace: Workspace
    inputs: TrainingInputs
    data: TrainingSet
    """The merge of all the drops."""
    served: Version | None

    def read(self, drops: Sequence[DropRef]) -> TrainingSet:
        return self.inputs.merge(self.workspace, drops)

    @cached_property
    def trusted_drops(self) -> list[DropRef]:
        """The drops that the served version has, or that a person released."""
        served = self.served.drops if self.served else []
        ids = {*self.inputs.state.released, *(drop.id for drop in served)}
        return [drop for drop in self.inputs.drops if drop.id in ids]

    @cached_property
    def new_drops(self) -> list[DropRef]:
        trusted = set(self.trusted_drops)
        return [drop for drop in self.inputs.drops if drop not in trusted and not drop.is_feedback]

    @cached_property
    def used_drops(self) -> list[DropRef]:
        """The new drops of which the training set has rows."""
        replaced = self.data.replaced(self.inputs.drops)
        return [drop for drop in self.new_drops if drop not in replaced]

    def drops_to_compare(self) -> Iterator[tuple[DropRef, TrainingSet]]:
        """Yields each used drop with its timings, oldest first. A model's only drop has no peer."""
        if len(self.trusted_drops) + len(self.used_drops) < 2:
            return
        harmless, passed = self._too_small_to_judge(), []
        for drop in self.used_drops:
            if drop.id in harmless:
                passed.append(drop)
                continue
            if passed:
                self.history.add(self.read(passed))
                passed = []
            if len((timings := self.read([drop])).pairs):
                yield drop, timings

    def _too_small_to_judge(self) -> set[str]:
        """Finds the drops that void no timing, and have fewer problems than any rule needs."""
        key = self.inputs.key
        small = [drop for drop in self.used_drops if drop.valid_rows <= FEW_ROWS]
        tables = DropTables(self.workspace, str(key), small)
        problems = tables.problems(key.op_type)
        few = {position for position, ids in problems.items() if len(ids) < LEAST_COMPANY}
        counts = Counter(problem for ids in problems.values() for problem in ids)
        repeated = {problem for problem, count in counts.items() if count > 1}
        repeated.update(*(data.problems.index for data in self.history.earlier))
        if len(small) < len(self.used_drops):  # a large drop may have any of them
            repeated.update(counts)
        failing: set[int] = set()
        for rows in (table.rows for table in tables.read(["is_valid"])):
            failed = rows.loc[~rows["is_valid"].to_numpy(bool), DROP]
            timed = set(rows.loc[rows["is_valid"].to_numpy(bool), DROP])
            # On its own new problems, a failure beside timings wipes out nothing.
            failing |= {at for at in set(failed) if at not in timed or problems[at] & repeated}
        return {small[position].id for position in few - failing}

    @cached_property
    def history(self) -> History:
        limits = self.workspace.settings.promotion
        if not any(drop.valid_rows for drop in self.trusted_drops):
            return History(limits, self.data, [])
        return History(limits, self.data, [self.read(self.trusted_drops)], self._trusted_model())

    def _trusted_model(self) -> Model | None:
        served = self.served
        if not served or not served.figures or served.figures.problems < ENOUGH_TO_TRUST:
            return None
        # It learned times that were withdrawn since, or that nobody measured.
        withdrawn = {drop.id for drop in served.drops} - {drop.id for drop in self.inputs.drops}
        if withdrawn or self.data.absent_means("slow").any():
            return None
        with suppress(Damaged):
            model = self.workspace.model(served.key).read_model(served)
            return None if is_renumbered(served, model, self.data) else model
        return None

    @cached_property
    def unordered(self) -> dict[DropRef, UnorderedBuilds]:
        """The new drops whose build only a file's time would order. Copying changes that."""
        inputs, quality = self.inputs, self.data.about.quality
        if not (quality.replaced_by_newer_toolchain or quality.of_renumbered_kernels):
            return {}
        served_build = self.served.newest_toolchain if self.served else None
        other_builds = {drop.toolchain for drop in self.new_drops} - {served_build}
        last = {drop.toolchain: drop for drop in inputs.drops if drop.toolchain and drop.valid_rows}
        unordered: dict[DropRef, UnorderedBuilds] = {}
        for first, second in combinations(sorted(last.values(), key=inputs.drops.index), 2):
            builds = other_builds & {first.toolchain, second.toolchain}
            # A file's time is no earlier than its timings, so only the later one needs a date.
            if not builds or second.id not in inputs.undated or second.id in inputs.state.released:
                continue
            if not differ_in_version(str(first.toolchain), str(second.toolchain)):
                affected = (drop for drop in self.new_drops if drop.toolchain in builds)
                unordered |= dict.fromkeys(affected, UnorderedBuilds(first, second))
        return unordered


def unordered_builds(screening: Screening) -> dict[DropRef, str]:
    return {
        drop: f"it is not known whether {first.toolchain} or {undated.toolchain} is the newer"
        f" build, whose timings replace the other's. Date {undated.name}, by --measured-at or a"
        " sidecar"
        for drop, (first, undated) in screening.unordered.items()
    }


def jumps_in_corrections(screening: Screening) -> dict[DropRef, str]:
    """Finds the corrected files in which nothing changes but that some kernels jump ahead."""
    limits = screening.workspace.settings.promotion
    limit = np.log(limits.lone_jump)
    reasons = {}
    for drop in screening.used_drops:
        if drop.id not in screening.inputs.corrected:
            continue
        originals = screening.read(screening.inputs.corrected[drop.id])
        history = History(limits, screening.data, [originals])
        timings = screening.read([drop])
        gain = np.where(timings.works, history.expects(timings).newest - _log_ms(timings), np.nan)
        # Where rows were mixed up, some become slower as others become faster.
        if 2 * np.count_nonzero(gain < -limit) >= np.count_nonzero(gain > limit):
            continue
        if reason := lone_jump(history, timings):
            reasons[drop] = reason
    return reasons


def noise(history: History, timings: TrainingSet) -> str | None:
    """Finds problems whose timings follow neither the earlier ones nor their kernels."""
    if not timings.works.any():
        return None
    newest, _, predicted, _ = history.expects(timings)
    expected = np.where(np.isnan(newest), predicted, newest)
    usable = timings.works & np.isfinite(expected)
    usable &= np.bincount(timings.problem, usable)[timings.problem] > 1
    if not usable.any():
        return _noise_among_indices(timings)
    part = timings.with_pairs(usable)
    expected = expected[usable]
    # By ranks, so that a spike or two does not pass for noise throughout.
    new, old = (_centred_ranks(values, part.problem) for values in (_log_ms(part), expected))
    products = [
        np.bincount(part.problem, a * b, len(part.problems))
        for a, b in ((new, old), (new, new), (old, old))
    ]
    present = part.timed_count > 0
    # Among a few kernels, one problem's correlation says nothing.
    alone = _is_unrelated(*products) & (part.timed_count >= _KERNELS_TO_CORRELATE)
    together = present & _is_unrelated(*np.sum(products, axis=1))
    for noisy in (together, alone):
        if noisy.sum() < max(LEAST_PROBLEMS, _NOISY_SHARE * present.sum()):
            continue
        efficiency = first_pick_efficiency(part, expected)[noisy].mean()
        costly = efficiency < 1 - 2 * history.limits.unexplained_loss
        if costly and not _follows_kernels(part.with_pairs(noisy[part.problem])):
            return (
                f"its timings look like noise on {noisy.sum():,} of {present.sum():,} problems:"
                " they do not depend on the kernel, and the kernels that should be fastest"
                f" reach only {efficiency:.1%} of the best"
            )
    return None


def _noise_among_indices(timings: TrainingSet) -> str | None:
    """Finds noise in a renumbered build, of which nothing earlier can be expected."""
    has_enough = timings.timed_count >= _KERNELS_TO_CORRELATE
    if not all(map(is_bare_index, timings.kernels.index)) or has_enough.sum() < LEAST_PROBLEMS:
        return None
    part = timings.with_pairs(timings.works & has_enough[timings.problem])
    # Kernels that are nearly equal may well have no order.
    if part.efficiency().mean() > _NEARLY_EQUAL or _follows_kernels(part):
        return None
    return "its timings look like noise: they do not depend on the kernel"


def _is_unrelated(both: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether a correlation is low, from its sum of products and its two sums of squares."""
    return both < _UNRELATED * np.sqrt(first * second)


def _follows_kernels(data: TrainingSet) -> bool:
    """Whether the kernel explains more of the timings than chance, by an F test on ranks."""
    ranks = _centred_ranks(_log_ms(data), data.problem)
    kernels = len(np.unique(data.kernel))
    free = len(ranks) - len(np.unique(data.problem)) - kernels + 1
    unexplained = (centred(ranks, data.kernel, "mean") ** 2).sum()
    if free < 1 or unexplained == 0:
        return True
    ratio = ((ranks**2).sum() - unexplained) / (kernels - 1) / (unexplained / free)
    return bool(special.fdtrc(kernels - 1, free, ratio) < _CHANCE)


def lone_jump(history: History, timings: TrainingSet) -> str | None:
    """Finds kernels that became much faster, on all shapes or on some, while the rest held.

    A kernel that skips its work is fast, easy to learn, and looks like a success.
    """
    if not timings.works.any():
        return None
    newest, fastest, predicted, in_range = history.expects(timings)
    limit = np.log(history.limits.lone_jump)
    log_ms = _log_ms(timings)
    timed_gain = _gain_on_record(history, timings, newest)
    predicted_gain = _gain(timings, predicted)
    gain = np.where(np.isnan(timed_gain), predicted_gain, timed_gain)
    known_toolchains = set(history.earlier[0].origins["toolchain"])
    if not timings.origins["toolchain"].isin(known_toolchains).all():
        gain = _beyond_toolchain(timings, gain, limit)
    # It is no jump to return to an earlier speed, or to hold while the others slow down.
    fastest = np.where(np.isnan(fastest) & in_range, predicted, fastest)
    is_old_speed = fastest - log_ms < limit / 2
    jumped = (gain > limit) & ~is_old_speed & ~timings.pairs["checked"].to_numpy(bool)
    was_predicted = np.isfinite(predicted_gain)
    suspects = _standing_out(timings, np.isfinite(timed_gain), jumped, _USUAL_IF_RECORDED)
    if was_predicted.any():
        rest = pd.Series(np.where(jumped, np.inf, log_ms)).groupby(timings.problem)
        wins = jumped & (log_ms < rest.transform("min").to_numpy())
        rate = history.usual_jump_rate[history.earlier[0].find_kernels(timings.kernels.index)]
        for pairs, happened, usual in (
            (was_predicted, wins, _USUAL_IF_IT_WINS),
            (was_predicted & in_range, jumped, _USUAL_IN_RANGE + 2 * rate),
            (was_predicted & ~in_range, jumped, _USUAL_OUT_OF_RANGE + 2 * rate),
        ):
            suspects |= _standing_out(timings, pairs, happened, usual)
    if not suspects.any():
        return None
    suspect_pairs = suspects[timings.kernel] & np.isfinite(gain)
    return (
        f"{some_of(timings.kernels.index[suspects], 3)} became"
        f" {np.exp(np.median(gain[suspect_pairs & jumped])):.1f} times faster on"
        f" {len(np.unique(timings.problem[suspect_pairs & jumped])):,} of"
        f" {len(np.unique(timings.problem[suspect_pairs])):,} problems while the other kernels"
        " held, as a kernel that computes wrong results does. Time it with a check of its output,"
        " or `release` the file if you know that it is right"
    )


def _gain(timings: TrainingSet, expected: np.ndarray) -> np.ndarray:
    """Measures each pair's gain on its expected log time, beyond its problem's median gain."""
    gain = np.where(timings.works, expected - _log_ms(timings), np.nan)
    has_company = np.bincount(timings.problem, np.isfinite(gain))[timings.problem] >= LEAST_COMPANY
    return np.where(has_company, centred(gain, timings.problem, "median"), np.nan)


def _gain_on_record(history: History, timings: TrainingSet, recorded: np.ndarray) -> np.ndarray:
    """Measures each pair's gain on its earlier time, beyond what all of its problem gained."""
    raw = np.where(timings.works, recorded - _log_ms(timings), np.nan)
    by_problem = pd.Series(raw).groupby(timings.problem)
    # The median follows the kernels that jumped once they are many; the slow side does not.
    slow_side = by_problem.quantile(0.2).reindex(timings.problem).to_numpy()
    gain = np.fmax(_gain(timings, recorded), raw - np.maximum(slow_side, 0))
    # Kernels that were not timed again keep their old times, and so have held.
    timed_before = np.zeros(len(timings.problems))
    for data in history.earlier:
        places = data.problems.index.get_indexer(timings.problems.index)
        timed_before = np.maximum(timed_before, np.append(data.timed_count, 0)[places])
    few = 2 * by_problem.transform("count").to_numpy() <= timed_before[timings.problem]
    return np.where(few, raw, gain)


def _beyond_toolchain(timings: TrainingSet, gain: np.ndarray, limit: float) -> np.ndarray:
    """Takes out of each kernel's gain what a new toolchain explains: a shift like the others'."""
    by_kernel = pd.Series(gain).dropna().groupby(timings.kernel[np.isfinite(gain)])
    if by_kernel.ngroups < LEAST_COMPANY:
        return gain
    # The lower quartile still shows a kernel's shift if it jumped on half of the shapes.
    shift = by_kernel.quantile(0.25)
    shift += (by_kernel.median() - shift).median()
    # Kernels that jumped would widen the spread, so it is measured on the slow side.
    spread = min(shift.median() - shift.quantile(special.ndtr(-1)), _WIDEST_SPREAD)
    allowed = max(limit, -spread * special.ndtri(_CHANCE_OF_A_SHIFT / len(shift)))
    explained = shift.where(shift - shift.median() <= allowed, 0)
    return gain - explained.reindex(timings.kernel).to_numpy()


def _standing_out(
    timings: TrainingSet, pairs: np.ndarray, happened: np.ndarray, usual: float | np.ndarray
) -> np.ndarray:
    """Marks the kernels to whose `pairs` something `happened` more often than chance allows.

    A disturbed machine hits all kernels alike, so the typical kernel's rate is allowed too.
    """
    tries = np.bincount(timings.kernel, pairs, len(timings.kernels))
    counts = np.bincount(timings.kernel, pairs & happened, len(timings.kernels))
    rates = (counts / np.maximum(tries, 1))[tries > 0]
    typical = np.quantile(rates, 0.25, method="lower") if len(rates) > LEAST_COMPANY else 0
    rate = np.minimum(np.maximum(usual, min(3 * typical, 0.5)), 1)
    return (counts >= LEAST_COMPANY) & beyond_chance(counts, tries, rate, _CHANCE)


def lost_timings(history: History, timings: TrainingSet) -> str | None:
    """Finds failures that wipe out most of what worked, or every kernel of many problems.

    That tells of a broken night, such as a lost device, and not of the kernels.
    """
    before, after = history.earlier[0], history.merged
    rows_after = after.rows_of(before)
    rows_in_drop = timings.rows_of(before)
    fails_in_drop = (rows_in_drop >= 0) & ~timings.works[rows_in_drop]
    lost = before.works & fails_in_drop & ~((rows_after >= 0) & after.works[rows_after])
    ran = before.timed_count > 0
    emptied = int((ran & (np.bincount(before.problem, lost, len(ran)) == before.timed_count)).sum())
    if emptied >= max(LEAST_PROBLEMS, ran.sum() / 5) or emptied == ran.sum() > 0:
        return (
            f"{emptied:,} of the {counted(ran.sum(), 'earlier problem')} no longer"
            f" {agreeing(emptied, 'has')} enough valid timings: every kernel failed there"
        )
    # A wrong result among kernels that ran well is the kernel's, and must never be set aside.
    lost &= ~timings.pairs["wrong"].to_numpy()[rows_in_drop]
    if 2 * lost.sum() > before.works.sum() >= LEAST_PROBLEMS:
        return f"{lost.sum():,} of the {before.works.sum():,} pairs that worked before failed in it"
    return None


def _centred_ranks(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return centred(pd.Series(values).groupby(groups).rank(pct=True).to_numpy(), groups, "mean")


def _log_ms(data: TrainingSet) -> np.ndarray:
    return np.log(data.pairs["latency_ms"].to_numpy())
