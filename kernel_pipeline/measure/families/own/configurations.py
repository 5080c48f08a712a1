"""Finds the configurations that a family's `where` allows, and never lists a huge space."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kernel_pipeline.measure.families.own.axis import Axis
from kernel_pipeline.measure.families.own.file import FamilyFile
from kernel_pipeline.runtime.expressions import Expression

MOST_TRIED = 2**26
"""Up to so many combinations are all tried, where few of them are allowed."""
_MOST_KEPT = 200_000
_ENOUGH = 20_000


@dataclass(frozen=True)
class Allowed:
    places: dict[str, np.ndarray]
    """Some of the allowed combinations: by parameter, the place of each one's value."""
    kept: int = 1
    count: int = 1
    is_counted: bool = True
    """Otherwise `count` is an estimate."""


def count_configurations(file: FamilyFile) -> int:
    found = _within_conditions(file, np.random.default_rng(0))
    return found.count * _size(file.parameters, _free(file, found))


def allowed_configurations(file: FamilyFile) -> Allowed:
    """Gives the same ones each time."""
    random = np.random.default_rng(0)
    found = _within_conditions(file, random)
    return _extended(found, file.parameters, _free(file, found), [], random)


def _free(file: FamilyFile, found: Allowed) -> list[str]:
    return [name for name in file.parameters if name not in found.places]


def _within_conditions(file: FamilyFile, random: np.random.Generator) -> Allowed:
    """Takes a few conditions at a time. Each step builds on the last, so rare ones are found."""
    axes = file.parameters
    found = Allowed({})
    waiting = [each for each in file.conditions if set(each.names) <= set(axes)]

    def added(conditions: Sequence[Expression]) -> list[str]:
        names = dict.fromkeys(name for each in conditions for name in each.names)
        return [name for name in names if name not in found.places]

    while waiting:
        taken = 1
        while taken < len(waiting) and (
            found.kept * _size(axes, added(waiting[: taken + 1]))
            <= max(MOST_TRIED, found.kept * _size(axes, added(waiting[:taken])))
        ):
            taken += 1
        found = _extended(found, axes, added(waiting[:taken]), waiting[:taken], random)
        waiting = waiting[taken:]
    return found


def _size(axes: dict[str, Axis], names: Sequence[str]) -> int:
    return math.prod(len(axes[name].choices) for name in names)


def _extended(
    before: Allowed,
    axes: dict[str, Axis],
    names: Sequence[str],
    conditions: Sequence[Expression],
    random: np.random.Generator,
) -> Allowed:
    """Combines what was kept with every value of `names`, and keeps what the conditions allow."""
    shape = [before.kept, *(len(axes[name].choices) for name in names)]
    if not (total := math.prod(shape)):
        return Allowed({name: np.empty(0, int) for name in [*before.places, *names]}, 0, 0)

    def column(rows: np.ndarray, name: str) -> np.ndarray:
        return rows[1 + names.index(name)] if name in names else before.places[name][rows[0]]

    def allowed(rows: np.ndarray) -> np.ndarray:
        for condition in conditions:
            values = {name: axes[name].values_at(column(rows, name)) for name in condition.names}
            rows = rows[:, np.broadcast_to(condition(values) != 0, rows.shape[1])]
        return rows

    def drawn() -> np.ndarray:
        return allowed(random.integers(np.array(shape)[:, None], size=(len(shape), _MOST_KEPT)))

    parts = [drawn()] if total > _MOST_KEPT else []
    if is_whole := not parts or (total <= MOST_TRIED and parts[0].shape[1] < _ENOUGH):
        parts, tried = list(map(allowed, _all_rows(shape))), total
    else:
        most_parts = MOST_TRIED // (_MOST_KEPT * len(shape))
        while len(parts) < most_parts and sum(part.shape[1] for part in parts) < _ENOUGH:
            parts.append(drawn())
        tried = len(parts) * _MOST_KEPT
    rows = np.hstack(parts)
    count = before.count * _size(axes, names) * rows.shape[1] // tried
    has_tried_all = is_whole and before.kept == before.count
    is_counted = before.is_counted and (has_tried_all or not conditions)
    if rows.shape[1] > _MOST_KEPT:
        rows = rows[:, random.permutation(rows.shape[1])[:_MOST_KEPT]]
    places = {name: column(rows, name) for name in [*before.places, *names]}
    return Allowed(places, rows.shape[1], count, is_counted)


def _all_rows(shape: Sequence[int]) -> Iterator[np.ndarray]:
    total = math.prod(shape)
    for start in range(0, total, _MOST_KEPT):
        rest = np.arange(start, min(start + _MOST_KEPT, total))
        rows = np.empty((len(shape), len(rest)), np.int64)
        for place in reversed(range(len(shape))):
            rest, rows[place] = np.divmod(rest, shape[place])
        yield rows
