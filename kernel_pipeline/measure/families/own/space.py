"""Draws a family's kernels and problems from its file. No space is ever expanded whole."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from random import Random

import numpy as np

from kernel_pipeline.common.axis import Axis
from kernel_pipeline.common.family_file import FamilyFile
from kernel_pipeline.runtime.values import Value, value_text

_MOST_ROWS = 200_000
_USUAL_ALIGNMENT = 16
_TRIES_A_PROBLEM = 200


@dataclass(frozen=True)
class Sample:
    configurations: list[dict[str, Value]]
    combinations: int
    allowed: int
    """By `where`."""
    is_counted: bool
    """Otherwise `allowed` is an estimate."""

    def remark(self) -> str | None:
        """Says so if these are not all."""
        if self.is_counted and self.allowed == len(self.configurations):
            return None
        count = f"{self.combinations:,} configurations"
        if self.allowed != self.combinations:
            count += (
                f", of which `where` allows {'' if self.is_counted else 'about '}{self.allowed:,}"
            )
        return f"it has {count}. The sweep draws {len(self.configurations):,}"


def sample_configurations(file: FamilyFile, most: int) -> Sample:
    """Draws configurations that `where` allows, the same ones each time.

    It adds one parameter at a time and applies each condition as soon as it can, so it finds
    them even where nearly all of a huge space is ruled out.
    """
    axes = file.parameters
    waiting = [each for each in file.conditions if set(each.names) <= set(axes)]
    order = list(dict.fromkeys([*(name for each in waiting for name in each.names), *axes]))
    random = np.random.default_rng(0)
    rows = np.zeros((1, 0), np.int64)
    share = 1.0
    is_counted = True
    for taken, name in enumerate(order, 1):
        size = len(axes[name].choices)
        if len(rows) * size <= _MOST_ROWS:
            earlier, own = np.divmod(np.arange(len(rows) * size), size or 1)
        else:
            earlier, own = random.integers([[len(rows)], [size]], size=(2, _MOST_ROWS))
            is_counted = False
        rows = np.column_stack([rows[earlier], own])
        ready = [each for each in waiting if set(each.names) <= set(order[:taken])]
        waiting = [each for each in waiting if each not in ready]
        for condition in ready if len(rows) else ():
            values = {n: axes[n].values_at(rows[:, order.index(n)]) for n in condition.names}
            kept = np.broadcast_to(condition(values) != 0, len(rows))
            share *= kept.mean() if len(rows) else 0
            rows = rows[kept]
    rows = np.unique(rows, axis=0)
    combinations = math.prod(len(axis.choices) for axis in axes.values())
    estimate = combinations if share == 1 else int(float(f"{combinations * share:.2g}"))
    chosen = rows[np.sort(random.permutation(len(rows))[:most])].tolist()
    found = [{name: axes[name].choices[row[order.index(name)]] for name in axes} for row in chosen]
    return Sample(found, combinations, len(rows) if is_counted else estimate, is_counted)


def draw_problems(file: FamilyFile, count: int, seed: int) -> Iterator[dict[str, Value]]:
    """Yields distinct problems that `where` allows. It gives up where `count` are not found."""
    seen = set()
    for problem in islice(
        _draws(file.problem, Random(seed), ends=not seed), count * _TRIES_A_PROBLEM
    ):
        if (values := tuple(problem.values())) not in seen and not broken_condition(file, problem):
            seen.add(values)
            yield problem


def broken_condition(file: FamilyFile, values: Mapping[str, Value]) -> str | None:
    """Gives a condition of `where` that these values break, among those that need no others."""
    given = {n: value_text(v) if file.axes[n].is_text else v for n, v in values.items()}
    ready = (each for each in file.conditions if set(each.names) <= set(given))
    return next((each.text for each in ready if each(given) == 0), None)


def _draws(axes: Mapping[str, Axis], random: Random, *, ends: bool) -> Iterator[dict[str, Value]]:
    def anywhere() -> dict[str, Value]:
        return {name: _draw(axis, random) for name, axis in axes.items()}

    # A sweep takes both ends of each range first, so that its model's range is the family's.
    for name, axis in axes.items():
        if ends and isinstance(axis.choices, range):
            yield from (anywhere() | {name: axis.choices[end]} for end in (0, -1))
    while True:
        yield anywhere()


def _draw(axis: Axis, random: Random) -> Value:
    """Draws from a list evenly, and from a range evenly in the logarithm."""
    choices = axis.choices
    if not isinstance(choices, range):
        return random.choice(choices)
    low = max(choices.start, 1)
    span = choices[-1] - choices.start + choices.step
    offset = low * ((low + span) / low) ** random.random() - low
    value = choices[min(int(offset / choices.step), len(choices) - 1)]
    # Real sizes are often aligned, and kernels are compiled differently for those.
    aligned = round(value / _USUAL_ALIGNMENT) * _USUAL_ALIGNMENT
    return aligned if random.random() < 0.5 and aligned and aligned in choices else value
