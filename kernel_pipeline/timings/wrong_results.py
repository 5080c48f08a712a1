"""Finds where a kernel that gave a wrong result may still be proposed.

That is where its output was checked and right, or on the good side of a simple rule that separates
all its wrong results from many right ones.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import special

from kernel_pipeline.runtime.encoding import Columns, take
from kernel_pipeline.runtime.expressions import is_name, parsed
from kernel_pipeline.runtime.families import distinct_parameters
from kernel_pipeline.runtime.ops import shape_for
from kernel_pipeline.runtime.ops.base import Op
from kernel_pipeline.runtime.suspects import Suspects, WrongValues
from kernel_pipeline.runtime.values import value_text
from kernel_pipeline.timings.frames import columns_of, kernel_table
from kernel_pipeline.timings.training_set import TrainingSet

_MANY_SUCCESSES = 10
_CHANCE = 0.005
_DIVISORS = (3, 5, 7, *(2**power for power in range(1, 15)))
# In elements: 2 and 4 GiB for each size of element, where 32-bit offsets overflow.
_OVERFLOWS = 2.0 ** np.arange(28, 34)
_MAX_FACTORS = 8
_ALL_KERNELS = 5
_SEVERAL_KERNELS = 3


def suspects_by_results(data: TrainingSet) -> Suspects:
    """Gives the kernels, and the values of parameters, that wrong results count against."""
    wrong = data.pairs["wrong"].to_numpy(bool)
    if not wrong.any():
        return Suspects()
    right = data.works & data.pairs["checked"].to_numpy(bool)
    wrong_count = np.bincount(data.problem, wrong, len(data.problems))
    # Where every kernel is wrong, the reference or the tolerance may be at fault instead.
    everyone = np.clip(len(data.kernels), 2, _ALL_KERNELS)
    is_shared = ((wrong_count >= everyone) & (data.timed_count == 0))[data.problem]
    op = shape_for(data.about.key.op_type, list(data.problems))
    search = _RuleSearch(op, columns_of(data.problems))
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
        """Gives the rules that best separate these problems, given by position. All must hold."""
        if len(good) < _MANY_SUCCESSES:
            return []
        successes, failures = take(self.fields, good), take(self.fields, bad)
        candidates = dict(self._candidates(successes, failures))
        lost = {}
        for text in candidates:
            rule = parsed(text)
            kept = int(np.count_nonzero(rule(successes)))
            if kept >= _MANY_SUCCESSES and not np.any(rule(failures)):
                lost[text] = len(good) - kept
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
            whole = successes[name][np.abs(successes[name]) < 2**53].astype(np.int64)
            for divisor in sorted({*_DIVISORS, int(np.gcd.reduce(whole))} - {0, 1}):
                is_multiple = failures[name] % divisor == 0
                # Rules that keep no success would only raise the count of chances.
                if not (whole % divisor == 0).any() and not is_multiple.any():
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
    """Gives the logarithm of the number of orders that these can come in."""
    return -np.log(successes + failures + 1) - special.betaln(successes + 1, failures + 1)


def _literal(number: float) -> str:
    return value_text(number) if abs(number) < 2**53 else repr(float(number))
