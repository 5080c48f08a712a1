"""Draws a family's kernels and problems from its file. No space is ever expanded whole."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from random import Random

import numpy as np

from kernel_pipeline.measure.families.own.axis import Axis
from kernel_pipeline.measure.families.own.configurations import allowed_configurations
from kernel_pipeline.measure.families.own.file import FamilyFile
from kernel_pipeline.runtime.values import Value, value_text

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
        count = f"{_in_short(self.combinations)} configurations"
        if self.allowed != self.combinations:
            about = "" if self.is_counted else "about "
            count += f", of which `where` allows {about}{_in_short(self.allowed)}"
        return f"it has {count}. The sweep draws {len(self.configurations):,}"


def sample_configurations(file: FamilyFile, most: int) -> Sample:
    """Draws configurations that `where` allows, the same ones each time."""
    axes = file.parameters
    allowed = allowed_configurations(file)
    columns = [allowed.places[name] for name in axes]
    rows = np.unique(np.array(columns, np.int64).reshape(len(axes), allowed.kept).T, axis=0)
    chosen = rows[np.sort(np.random.default_rng(0).permutation(len(rows))[:most])].tolist()
    found = [{n: axes[n].choices[at] for n, at in zip(axes, row, strict=True)} for row in chosen]
    combinations = math.prod(len(axis.choices) for axis in axes.values())
    count = allowed.count if allowed.is_counted else int(Decimal(f"{Decimal(allowed.count):.2g}"))
    return Sample(found, combinations, count, allowed.is_counted)


def _in_short(count: int) -> str:
    return f"{count:,}" if count < 10**18 else f"{Decimal(count):.2g}"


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
