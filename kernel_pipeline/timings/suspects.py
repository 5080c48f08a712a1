"""Finds the kernels and timings that cannot be trusted.

- A kernel that gave a wrong result may be proposed only where its output was checked and right,
  or on the good side of a simple rule that separates all its wrong results from many right ones.
- A kernel that skips its work is fast. One that is far ahead of its neighbours (the kernels with
  the nearest tile sizes, warps and so on) and was never checked is not proposed.
- Spikes, and kernels with identical timings, are reported and left as they are.
"""

import hashlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd

from kernel_pipeline.runtime.code_hash import AUTOTUNE_FAMILY
from kernel_pipeline.runtime.columns import Columns, name_parts, take
from kernel_pipeline.runtime.constraints import Suspects, WrongValues, barred_pairs
from kernel_pipeline.runtime.errors import some_of
from kernel_pipeline.runtime.expressions import is_name, parsed
from kernel_pipeline.runtime.geometry import SPLITS
from kernel_pipeline.runtime.names import distinct_parameters, parse_name
from kernel_pipeline.runtime.ops import Op
from kernel_pipeline.runtime.values import value_text
from kernel_pipeline.timings.frames import columns_of, is_text, kernel_table
from kernel_pipeline.timings.training_set import TrainingSet

_MANY_SUCCESSES = 10
_CHANCE = 0.005
_DIVISORS = (3, 5, 7, *(2**power for power in range(1, 15)))
# In elements: 2 and 4 GiB for each size of element, where 32-bit offsets overflow.
_OVERFLOWS = 2.0 ** np.arange(28, 34)
_MAX_FACTORS = 8
_ALL_KERNELS = 5
_SEVERAL_KERNELS = 3
_MIN_PROBLEMS = 8
_MIN_KERNELS = 8
_MIN_WINS = 3
_NEIGHBOURS = 4
_TREND_KERNELS = 12
_MAX_VARIANTS = 3
_VARIANTS_FACTOR = 1.5
_MAX_EXAMINED = 200
_SOME_SHAPES = 0.2
_ALONE = 0.9
_GOOD_FIT = 0.05  # the share of the variance that is left
_SPIKE = np.log(4)
_MIN_PEERS = 5


def find_suspects(data: TrainingSet, lone_jump: float, vouched: Collection[str] = ()) -> Suspects:
    """Finds the suspects. `vouched` has the identities of the kernels that a person released."""
    suspects = suspects_by_results(data)
    # `triton.autotune` launches its fastest with no check. To withhold that one would be slower.
    if data.about.key.family == AUTOTUNE_FAMILY:
        return suspects
    while True:  # one false lead may hide another
        leads = unchecked_leads(without_suspects(data, suspects), lone_jump)
        if not (leads := [name for name in leads if parse_name(name).identity not in vouched]):
            return suspects
        suspects |= Suspects({name: [] for name in leads}, unchecked_leads=leads)


def without_suspects(data: TrainingSet, suspects: Suspects) -> TrainingSet:
    """Turns each pair that may not be proposed on a new problem into a failure.

    Where its output was checked, `checked_ms` keeps its time, since it may win that very problem.
    """
    if not suspects:
        return data
    groups = suspects.groups(kernel_table(data.kernels))
    barred = barred_pairs(groups, columns_of(data.problems), data.problem, data.kernel)
    pairs = data.pairs.copy()
    pairs["checked_ms"] = pairs["latency_ms"].where(barred & pairs["checked"], np.inf)
    pairs.loc[barred, ["latency_ms", "label_ms"]] = np.inf
    lost = len(np.unique(data.problem[barred & (data.efficiency() == 1)]))
    quality = data.about.quality.model_copy(update={"barred_oracles": lost})
    about = data.about.model_copy(update={"suspects": suspects, "quality": quality})
    return replace(data, pairs=pairs, about=about)


def remarks_on(suspects: Suspects) -> list[str]:
    """Describes which kernels wrong results have restricted, and to what."""
    groups: dict[str, list[str]] = {}
    for name, conditions in suspects.safe_where.items():
        if name not in suspects.unchecked_leads:
            groups.setdefault(" and ".join(conditions), []).append(name)
    return [
        f"{some_of(names, 3)} gave wrong results, and may be proposed only where the output was"
        f" checked and right{f', or where {rule}' if rule else ''}"
        for rule, names in list(groups.items())[:5]
    ]


def leads_in_words(suspects: Suspects, way_out: str) -> str:
    return (
        f"not proposed: {some_of(suspects.unchecked_leads, 3)}, far ahead of all similar kernels,"
        f" as one that skips its work is. If the output is right, {way_out}"
    )


def suspects_by_results(data: TrainingSet) -> Suspects:
    """Returns the kernels, and the values of parameters, that wrong results count against."""
    wrong = data.pairs["wrong"].to_numpy(bool)
    if not wrong.any():
        return Suspects()
    right = data.works & data.pairs["checked"].to_numpy(bool)
    wrong_count = np.bincount(data.problem, wrong, len(data.problems))
    # Where every kernel is wrong, the reference or the tolerance may be at fault instead.
    everyone = np.clip(len(data.kernels), 2, _ALL_KERNELS)
    is_shared = ((wrong_count >= everyone) & (data.timed_count == 0))[data.problem]
    search = _RuleSearch(data.op, columns_of(data.problems))
    rows_of_kernel = data.pairs.groupby("kernel").indices
    safe_where = {}
    checked = {}
    for kernel in np.unique(data.kernel[wrong]).tolist():
        rows = rows_of_kernel[kernel]
        good, bad = data.problem[rows[right[rows]]], data.problem[rows[wrong[rows]]]
        is_alone = not is_shared[rows[wrong[rows]]].all()
        conditions = search.conditions(good, bad, must_be_beyond_chance=is_alone)
        if conditions or is_alone:
            name = data.kernels.index[kernel]
            safe_where[name] = conditions
            checked[name] = data.problems.index[good].tolist()
    return Suspects(safe_where, checked, list(_wrong_values(data, wrong & ~is_shared, right)))


def without_cleared(earlier: TrainingSet, later: TrainingSet) -> TrainingSet:
    """Takes out the pairs whose output a later set has checked and found right."""
    rows = later.rows_of(earlier)
    is_right = later.works & later.pairs["checked"].to_numpy(bool)
    cleared = earlier.pairs["wrong"].to_numpy(bool) & (rows >= 0) & is_right[rows]
    return earlier.with_pairs(~cleared)


@dataclass(frozen=True)
class _RuleSearch:
    """Looks for thresholds, divisibilities and text values that explain wrong results."""

    op: Op
    fields: Columns

    def conditions(
        self, good: np.ndarray, bad: np.ndarray, *, must_be_beyond_chance: bool
    ) -> list[str]:
        """Returns the rules that best separate these problems, given by position. All must hold."""
        if len(good) < _MANY_SUCCESSES:
            return []
        successes, failures = take(self.fields, good), take(self.fields, bad)
        candidates = dict(self._candidates(successes, failures))
        lost = {}
        for text in candidates:
            rule = parsed(text)
            passing = int(np.count_nonzero(rule(successes)))
            if passing >= _MANY_SUCCESSES and not np.any(rule(failures)):
                lost[text] = len(good) - passing
        if not lost:
            return []
        fewest = min(lost.values())
        best = [text for text in lost if lost[text] == fewest]
        # The chance that failures at random all lie on so small a bad side, for any of the rules.
        log_chance = _log_ways(fewest, len(bad)) - _log_ways(len(good), len(bad))
        if log_chance + np.log(len(candidates)) < np.log(_CHANCE):
            return best
        if fewest:
            return []
        return [text for text in best if candidates[text] or not must_be_beyond_chance]

    def _candidates(self, successes: Columns, failures: Columns) -> Iterator[tuple[str, bool]]:
        """Yields each rule, and whether it is a known limit, which needs no more evidence."""
        names = [
            name
            for name, values in successes.items()
            if is_name(name) and (np.append(values, failures[name]) != values[0]).any()
        ]
        numbers = [name for name in names if successes[name].dtype != object]
        tensors = self._tensors(numbers)
        for size in dict.fromkeys([*numbers, *tensors]):
            good, bad = parsed(size)(successes), parsed(size)(failures)
            # The threshold stops at the last success, since nothing is known of the gap.
            if (below := good[good < bad.min()]).size:
                overflows = (below.max() <= _OVERFLOWS) & (bad.min() >= _OVERFLOWS)
                yield f"{size} <= {_literal(below.max())}", size in tensors and overflows.any()
            if (above := good[good > bad.max()]).size:
                yield f"{size} >= {_literal(above.min())}", False
        for name in numbers:
            integers = successes[name][np.abs(successes[name]) < 2**53].astype(np.int64)
            for divisor in sorted({*_DIVISORS, int(np.gcd.reduce(integers))} - {0, 1}):
                is_multiple = failures[name] % divisor == 0
                # Rules that keep no success would only raise the count of chances.
                if not (integers % divisor == 0).any() and not is_multiple.any():
                    continue
                if is_multiple.all() or not is_multiple.any():
                    yield f"{name} % {divisor} {'>' if is_multiple.all() else '=='} 0", False
        for name in (name for name in names if name not in numbers):
            if len(levels := set(failures[name])) == 1 and 0 < len(level := levels.pop()) < 100:
                yield f"{name} != {level!r}", False

    def _tensors(self, numbers: list[str]) -> list[str]:
        """Spells the tensors' sizes. For an unknown op, any product of its fields may be one."""
        if not self.op.tensors:
            few = numbers[:_MAX_FACTORS]
            counts = (count for count in sorted({1, 2, 3, len(few)}) if count)
            return ["*".join(factors) for count in counts for factors in combinations(few, count)]
        absent = {name: str(v) for name, v in self.op.defaults.items() if name not in self.fields}
        tensors = [
            parsed(text).renamed(absent).text.replace(" * 1", "") for text in self.op.tensors
        ]
        inputs = ", ".join(tensors[:2])
        return [*tensors, f"max({inputs})", f"max({', '.join(tensors)})", " + ".join(tensors)]


def _wrong_values(data: TrainingSet, wrong: np.ndarray, right: np.ndarray) -> Iterator[WrongValues]:
    """Finds the values of each parameter with which no kernel has given a right result."""
    is_wrong, is_right, ran = (
        np.bincount(data.kernel, rows, len(data.kernels)) > 0 for rows in (wrong, right, data.works)
    )
    columns = kernel_table(data.kernels).columns
    for parameter in distinct_parameters(columns):
        values = np.array(columns[parameter], object)
        fine = set(values[ran])
        if is_right.any():  # timings that nobody checked do not outweigh several wrong kernels
            failing, counts = np.unique(list(map(value_text, values[is_wrong])), return_counts=True)
            often = set(failing[counts >= _SEVERAL_KERNELS])
            fine = {v for v in fine if value_text(v) not in often} | set(values[is_right])
        bad = set(values[is_wrong]) - fine - {None}
        if not bad or not fine:
            continue
        below = above = None
        if all(type(value) in (int, float) for value in bad | fine):
            below = min(fine) if min(bad) < min(fine) else None
            above = max(fine) if max(bad) > max(fine) else None
        yield WrongValues(parameter, sorted(map(value_text, bad)), below, above)


def _log_ways(successes: int, failures: int) -> float:
    """Returns the logarithm of the number of orders that these can come in."""
    from scipy import special

    return -np.log(successes + failures + 1) - special.betaln(successes + 1, failures + 1)


def _literal(number: float) -> str:
    return value_text(number) if abs(number) < 2**53 else repr(float(number))


def unchecked_leads(data: TrainingSet, factor: float) -> list[str]:
    """Names the winners that beat all their neighbours by `factor`, against the trend."""
    checked = data.pairs["checked"].to_numpy(bool)
    wins = np.bincount(data.kernel, (data.efficiency() == 1) & ~checked, len(data.kernels))
    winners = np.argsort(-wins, kind="stable")[: np.count_nonzero(wins >= _MIN_WINS)]
    if not len(winners) or np.count_nonzero(data.timed_count) < _MIN_PROBLEMS:
        return []
    steps, kinds = _positions(data.kernels)
    timed = data.with_pairs(data.works)
    rows_of_kernel = timed.pairs.groupby("kernel").indices
    has_timings = np.bincount(timed.kernel, minlength=len(data.kernels)) > 0
    limit = np.log(factor)
    counts = {}
    for kernel in winners[:_MAX_EXAMINED].tolist():
        others = np.flatnonzero((kinds == kinds[kernel]) & has_timings)
        others = others[others != kernel]
        offsets = steps[others] - steps[kernel]
        # Along one parameter alone, a sharp optimum is nothing unusual.
        if len(others) < _MIN_KERNELS or np.count_nonzero(offsets.any(axis=0)) < 2:
            continue
        distance = np.abs(offsets).sum(axis=1)
        nearest = np.argsort(distance, kind="stable")[:_TREND_KERNELS]
        kernel_pairs = timed.pairs.iloc[rows_of_kernel[kernel]]
        problems = kernel_pairs["problem"].to_numpy()
        behind = np.log(timed.recorded_ms(problems[:, None], others[nearest]))
        behind -= np.log(kernel_pairs["latency_ms"].to_numpy())[:, None]
        leads, judged = _leads(offsets[nearest], behind, limit)
        # A broken tile is fast in all its variants, which shield each other. That takes more proof.
        is_variant = pd.DataFrame(behind).median().to_numpy() < limit
        most_variants = min(_MAX_VARIANTS, len(nearest) - _MIN_KERNELS)
        if 0 < is_variant.sum() <= most_variants and 2 * leads.sum() < judged:
            rest = offsets[nearest][~is_variant], behind[:, ~is_variant]
            together, judged_together = _leads(*rest, _VARIANTS_FACTOR * limit)
            if 2 * together.sum() >= judged_together > 0:
                leads, judged = together, judged_together
        if leads.any() and (leads & kernel_pairs["checked"].to_numpy(bool)).sum() < _MIN_WINS:
            counts[kernel] = (leads.sum(), judged)
    # If many kernels lead on a few shapes each, the op simply has sharp optima.
    total = sum(led for led, _ in counts.values())
    return sorted(
        data.kernels.index[kernel]
        for kernel, (led, judged) in counts.items()
        if led >= _MIN_PROBLEMS
        and (2 * led >= judged or (led >= _SOME_SHAPES * judged and led >= _ALONE * total))
    )


def _leads(offsets: np.ndarray, behind: np.ndarray, limit: float) -> tuple[np.ndarray, int]:
    """Masks the problems on which a kernel leads, and counts those on which it can be judged.

    `behind` has a column for each nearby kernel, nearest first, and `offsets` a row.
    """
    distance = np.abs(offsets).sum(axis=1)
    neighbours = behind[:, distance <= distance[_NEIGHBOURS - 1]]
    judged = np.isfinite(neighbours).sum(axis=1) >= _NEIGHBOURS - 1
    leads = judged & (np.fmin.reduce(neighbours, axis=1) > limit)
    if leads.any():
        leads &= _over_trend(offsets, behind[leads]) > limit
    return leads, int(judged.sum())


def _positions(kernels: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Places kernels by their numbers' ranks. Those of one kind share every word and flag."""
    table = kernels[distinct_parameters(list(kernels))]
    if table.duplicated().any() or table.empty:  # the names must supply the rest
        parts = pd.DataFrame(name_parts(list(kernels.index)), kernels.index).drop(columns="name")
        table = pd.concat([table, parts], axis=1) if table.nunique().gt(1).sum() < 2 else table
    is_word = [is_text(column) or pd.api.types.is_bool_dtype(column) for _, column in table.items()]
    words = table.loc[:, is_word].astype(str)
    numbers = table.loc[:, [not flag for flag in is_word]].astype(float)
    # To split k wins by far on skinny problems, so the only kernel that does has no neighbours.
    is_split = (numbers[[name for name in numbers if name.lower() in SPLITS]] > 1).any(axis=1)
    words["is_lone_split"] = is_split & (is_split.sum() == 1)
    kinds = words.groupby(list(words), dropna=False).ngroup().to_numpy()
    return numbers.rank(method="dense").fillna(0).to_numpy(), kinds


def _over_trend(offsets: np.ndarray, behind: np.ndarray) -> float:
    """Measures a kernel's lead over a plane through the nearby kernels' times, or their logs."""
    usual = pd.DataFrame(behind).median().to_numpy()
    offsets, usual = offsets[np.isfinite(usual)], usual[np.isfinite(usual)]
    centre = offsets.mean(axis=0)
    times = np.column_stack([usual, np.exp(usual)])
    slopes = np.linalg.lstsq(offsets - centre, times - times.mean(axis=0))[0]
    by_logs, by_times = times.mean(axis=0) - centre @ slopes
    # On real timings the second plane is far off, so it counts only where it fits well.
    misfit = times[:, 1] - times[:, 1].mean() - (offsets - centre) @ slopes[:, 1]
    if (misfit**2).mean() < _GOOD_FIT * times[:, 1].var():
        return float(min(by_logs, np.log(max(by_times, 1))))
    return float(by_logs)


def note_anomalies(data: TrainingSet) -> None:
    quality = data.about.quality
    timed = data.with_pairs(data.works)
    spikes = timed.pairs.iloc[_spikes(timed)]
    quality.spikes = len(spikes)
    quality.spike_examples = [
        f"{data.kernels.index[pair.kernel]} at {pair.latency_ms:.4g} ms on "
        + data.describe(pair.problem)
        for pair in spikes.head(1).itertuples()
    ]
    quality.alike_kernels = _identical_kernels(timed)[:20]
    quality.restrictions = remarks_on(data.about.suspects)


def _spikes(data: TrainingSet) -> np.ndarray:
    """Finds rows far from every other kernel on their problem, and from their kernel's habit."""
    log_ms = pd.Series(np.log(data.pairs["latency_ms"].to_numpy()))
    off = (log_ms - log_ms.groupby(data.problem).transform("median")).to_numpy()
    order = np.lexsort((off, data.problem))
    counts = data.timed_count[data.timed_count > 0]
    ends = np.cumsum(counts)[counts >= _MIN_PEERS]
    starts = ends - counts[counts >= _MIN_PEERS]
    by_kernel = pd.Series(off).groupby(data.kernel)
    often_timed = np.bincount(data.kernel) >= _MIN_PEERS
    spikes = []
    for sign, edge, habit in ((1, ends - 1, 0.9), (-1, starts, 0.1)):
        outer = order[edge]
        inner = order[edge - sign]
        kernel = data.kernel[outer]
        usual = by_kernel.quantile(habit, interpolation="lower" if sign > 0 else "higher")
        apart = np.minimum(
            sign * (off[outer] - off[inner]), sign * (off[outer] - usual[kernel].to_numpy())
        )
        spikes.append(outer[(apart > _SPIKE) & often_timed[kernel]])
    return np.sort(np.concatenate(spikes))


def _identical_kernels(data: TrainingSet) -> list[list[str]]:
    groups: dict[bytes, list[str]] = {}
    latency = data.pairs["latency_ms"].to_numpy()
    for kernel, rows in data.pairs.groupby("kernel").indices.items():
        # A coarse clock makes any two kernels equal on a problem or two.
        if len(np.unique(latency[rows])) >= 3:
            timings = data.problem[rows].tobytes() + latency[rows].tobytes()
            groups.setdefault(hashlib.sha256(timings).digest(), []).append(
                data.kernels.index[kernel]
            )
    return [names for names in groups.values() if len(names) > 1]
