"""Counts and draws the kernels and problems that a family's file allows.

A space may be huge, so none is ever listed in full.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from pathlib import Path
from random import Random

import numpy as np

from kernel_pipeline.common.files import stat_key
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.measure.families.user.file import (
    FamilyAxis,
    FamilyFile,
    family_paths,
    read_family,
)
from kernel_pipeline.measure.runner import Kernel
from kernel_pipeline.measure.spaces import Grid
from kernel_pipeline.runtime.errors import PipelineError
from kernel_pipeline.runtime.expressions import Expression
from kernel_pipeline.runtime.model_key import ModelKey, safe_name
from kernel_pipeline.runtime.names.builtin import custom_name
from kernel_pipeline.runtime.values import Value, value_text

MAX_TRIED = 2**26
"""Up to so many combinations are all tried, where few of them are allowed."""
_MAX_SAMPLED = 200_000
_ENOUGH_SAMPLED = 20_000
_USUAL_ALIGNMENT = 16
_TRIES_PER_PROBLEM = 200
_MAX_COUNT = 10**18


@dataclass(frozen=True)
class AllowedCombinations:
    places: dict[str, np.ndarray]
    """Some of the allowed combinations: by parameter, the place of each one's value."""
    sampled: int = 1
    count: int = 1
    is_counted: bool = True
    """Whether `count` is exact, and no estimate."""


def count_configurations(file: FamilyFile) -> int:
    allowed = _within_conditions(file, np.random.default_rng(0))
    return allowed.count * _size(file.parameters, _free(file, allowed))


def allowed_configurations(file: FamilyFile) -> AllowedCombinations:
    """Samples the configurations that `where` allows, the same ones each time."""
    random = np.random.default_rng(0)
    allowed = _within_conditions(file, random)
    return _extended(allowed, file.parameters, _free(file, allowed), [], random)


def _free(file: FamilyFile, allowed: AllowedCombinations) -> list[str]:
    return [name for name in file.parameters if name not in allowed.places]


def _within_conditions(file: FamilyFile, random: np.random.Generator) -> AllowedCombinations:
    """Takes a few conditions at a time. Each step builds on the last, so rare ones are found."""
    axes = file.parameters
    allowed = AllowedCombinations({})
    waiting = [condition for condition in file.conditions if set(condition.names) <= set(axes)]

    def added(conditions: Sequence[Expression]) -> list[str]:
        names = dict.fromkeys(name for condition in conditions for name in condition.names)
        return [name for name in names if name not in allowed.places]

    while waiting:
        taken = 1
        while taken < len(waiting) and (
            allowed.sampled * _size(axes, added(waiting[: taken + 1]))
            <= max(MAX_TRIED, allowed.sampled * _size(axes, added(waiting[:taken])))
        ):
            taken += 1
        allowed = _extended(allowed, axes, added(waiting[:taken]), waiting[:taken], random)
        waiting = waiting[taken:]
    return allowed


def _size(axes: dict[str, FamilyAxis], names: Sequence[str]) -> int:
    return math.prod(len(axes[name].choices) for name in names)


def _extended(
    before: AllowedCombinations,
    axes: dict[str, FamilyAxis],
    names: Sequence[str],
    conditions: Sequence[Expression],
    random: np.random.Generator,
) -> AllowedCombinations:
    """Combines the sample with every value of `names`, and keeps what the conditions allow."""
    shape = [before.sampled, *(len(axes[name].choices) for name in names)]
    if not (total := math.prod(shape)):
        return AllowedCombinations(
            {name: np.empty(0, int) for name in [*before.places, *names]}, 0, 0
        )

    def column(rows: np.ndarray, name: str) -> np.ndarray:
        return rows[1 + names.index(name)] if name in names else before.places[name][rows[0]]

    def allowed(rows: np.ndarray) -> np.ndarray:
        for condition in conditions:
            values = {name: axes[name].values_at(column(rows, name)) for name in condition.names}
            rows = rows[:, np.broadcast_to(condition(values) != 0, rows.shape[1])]
        return rows

    def drawn() -> np.ndarray:
        return allowed(random.integers(np.array(shape)[:, None], size=(len(shape), _MAX_SAMPLED)))

    parts = [drawn()] if total > _MAX_SAMPLED else []
    if is_exhaustive := not parts or (total <= MAX_TRIED and parts[0].shape[1] < _ENOUGH_SAMPLED):
        parts, tried = list(map(allowed, _all_rows(shape))), total
    else:
        most_parts = MAX_TRIED // (_MAX_SAMPLED * len(shape))
        while len(parts) < most_parts and sum(part.shape[1] for part in parts) < _ENOUGH_SAMPLED:
            parts.append(drawn())
        tried = len(parts) * _MAX_SAMPLED
    rows = np.hstack(parts)
    count = before.count * _size(axes, names) * rows.shape[1] // tried
    has_tried_all = is_exhaustive and before.sampled == before.count
    is_counted = before.is_counted and (has_tried_all or not conditions)
    if rows.shape[1] > _MAX_SAMPLED:
        rows = rows[:, random.permutation(rows.shape[1])[:_MAX_SAMPLED]]
    places = {name: column(rows, name) for name in [*before.places, *names]}
    return AllowedCombinations(places, rows.shape[1], count, is_counted)


def _all_rows(shape: Sequence[int]) -> Iterator[np.ndarray]:
    total = math.prod(shape)
    for start in range(0, total, _MAX_SAMPLED):
        rest = np.arange(start, min(start + _MAX_SAMPLED, total))
        rows = np.empty((len(shape), len(rest)), np.int64)
        for place in reversed(range(len(shape))):
            rest, rows[place] = np.divmod(rest, shape[place])
        yield rows


@dataclass(frozen=True)
class ConfigurationSample:
    configurations: list[dict[str, Value]]
    combinations: int
    allowed: int
    """How many of the combinations `where` allows."""
    is_counted: bool
    """Whether `allowed` is exact, and no estimate."""

    def remark(self) -> str | None:
        """Describes the whole space, if these are not all of it."""
        if self.is_counted and self.allowed == len(self.configurations):
            return None
        count = f"{_in_short(self.combinations)} configurations"
        if self.allowed != self.combinations:
            about = "" if self.is_counted else "about "
            count += f", of which `where` allows {about}{_in_short(self.allowed)}"
        return f"it has {count}. The sweep draws {len(self.configurations):,}"


def sample_configurations(file: FamilyFile, most: int) -> ConfigurationSample:
    """Draws configurations that `where` allows, the same ones each time."""
    axes = file.parameters
    allowed = allowed_configurations(file)
    rows = _distinct_rows(file, allowed)
    chosen = rows[np.sort(np.random.default_rng(0).permutation(len(rows))[:most])].tolist()
    configurations = [_configuration(file, row) for row in chosen]
    combinations = math.prod(len(axis.choices) for axis in axes.values())
    count = allowed.count if allowed.is_counted else int(Decimal(f"{Decimal(allowed.count):.2g}"))
    return ConfigurationSample(configurations, combinations, count, allowed.is_counted)


class FileGrid(Grid):
    """Every configuration that a family's file allows."""

    def __init__(self, file: FamilyFile) -> None:
        self._file = file
        allowed = allowed_configurations(file)
        rows = np.random.default_rng(0).permutation(_distinct_rows(file, allowed))
        axes = {name: axis.choices for name, axis in file.parameters.items()}
        super().__init__(axes, rows, min(allowed.count, _MAX_COUNT))

    def allows(self, rows: np.ndarray) -> np.ndarray:
        axes = self._file.parameters
        values = {name: axes[name].values_at(rows[:, n]) for n, name in enumerate(axes)}
        allowed = np.ones(len(rows), bool)
        for condition in self._file.conditions:
            if set(condition.names) <= set(axes):
                allowed &= condition(values) != 0
        return allowed

    def names(self, rows: np.ndarray) -> list[str]:
        return [kernel_name(self._file, _configuration(self._file, row)) for row in rows.tolist()]

    def values(self, kernel: Kernel) -> dict[str, Value | None]:
        naming = self._file.naming_parameter
        stated = {naming: kernel.name} if naming else kernel.parameters
        axes = self._file.parameters
        return {name: axes[name].member(stated[name]) for name in axes if name in stated}


def kernel_name(file: FamilyFile, configuration: Mapping[str, Value]) -> str:
    naming = file.naming_parameter
    return value_text(configuration[naming]) if naming else custom_name(file.op, configuration)


def _distinct_rows(file: FamilyFile, allowed: AllowedCombinations) -> np.ndarray:
    columns = [allowed.places[name] for name in file.parameters]
    return np.unique(np.array(columns, np.int64).reshape(len(columns), allowed.sampled).T, axis=0)


def _configuration(file: FamilyFile, row: Sequence[int]) -> dict[str, Value]:
    axes = file.parameters.items()
    return {name: axis.choices[place] for (name, axis), place in zip(axes, row, strict=True)}


def _in_short(count: int) -> str:
    return f"{count:,}" if count < 10**18 else f"{Decimal(count):.2g}"


def draw_problems(file: FamilyFile, count: int, seed: int) -> Iterator[dict[str, Value]]:
    """Yields distinct problems that `where` allows. It gives up where `count` are not found."""
    seen = set()
    for problem in islice(
        _draws(file.problem, Random(seed), ends=not seed), count * _TRIES_PER_PROBLEM
    ):
        if (values := tuple(problem.values())) not in seen and not broken_condition(file, problem):
            seen.add(values)
            yield problem


def broken_condition(file: FamilyFile, values: Mapping[str, Value]) -> str | None:
    """Returns a condition of `where` that these values break, among those that need no others."""
    operands = {n: value_text(v) if file.axes[n].is_text else v for n, v in values.items()}
    ready = (condition for condition in file.conditions if set(condition.names) <= set(operands))
    return next((condition.text for condition in ready if condition(operands) == 0), None)


def _draws(
    axes: Mapping[str, FamilyAxis], random: Random, *, ends: bool
) -> Iterator[dict[str, Value]]:
    def anywhere() -> dict[str, Value]:
        return {name: _draw(axis, random) for name, axis in axes.items()}

    # A sweep takes both ends of each range first, so that its model's range is the family's.
    for name, axis in axes.items():
        if ends and isinstance(axis.choices, range):
            yield from (anywhere() | {name: axis.choices[end]} for end in (0, -1))
    while True:
        yield anywhere()


def _draw(axis: FamilyAxis, random: Random) -> Value:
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


def family_size(settings: Settings, key: ModelKey) -> int:
    """Counts the kernels in the file of a model key's family. 0 if it has no valid file."""
    path = family_paths(settings).get(safe_name(key.family))
    try:
        return _size_in(path, safe_name(key.op_type), stat_key(path)) if path else 0
    except (PipelineError, OSError):  # the settings check reports it
        return 0


@lru_cache(maxsize=256)
def _size_in(path: Path, op_type: str, stat_key: str) -> int:
    """Reads and counts a file. `stat_key` keys the cache."""
    file = read_family(path)
    return min(count_configurations(file), _MAX_COUNT) if safe_name(file.op) == op_type else 0
