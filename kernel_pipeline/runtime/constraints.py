"""What cannot run: the known rules, and what a model's measurements add or waive."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .device import DeviceProperties
from .encoding import quickest, take
from .families import FAMILIES, REQUIREMENT_NAMES, REQUIREMENTS, family_named
from .features import Pairs
from .model_key import ModelKey
from .ops import GENERIC, OPS, shape_for
from .ops.base import Fields
from .ops.dtypes import element_bytes
from .rules import RULED_OUT, TILES_TOO_LARGE, UNTRIED_AND_LARGE, Parameters, Rule

_CHUNK_ROWS = 250_000
_TILE = ("tile_m", "tile_n", "tile_k")
RULE_PARAMETERS = frozenset(_TILE).union(
    REQUIREMENT_NAMES,
    *(op.rule_parameters for op in OPS.values()),
    *(family.rule_parameters for family in FAMILIES.values()),
)
"""The kernel parameters that the known rules read."""


def known_rules(
    key: ModelKey, device: DeviceProperties, problem: Fields, kernel: Parameters
) -> dict[Rule, Any]:
    """Gives, for each rule of the op, device, family and library, a mask of the pairs it bars."""
    op = OPS.get(key.op_type, GENERIC)
    rules = op.rules(problem, kernel)
    size = element_bytes(key.dtype)
    if op.stages_tiles and size and device.lds_capacity and all(name in kernel for name in _TILE):
        # One stage is the least that any pipeline needs.
        stage = (kernel["tile_m"] + kernel["tile_n"]) * kernel["tile_k"] * size
        rules[TILES_TOO_LARGE] = stage > device.lds_capacity
    rules |= family_named(key.family).rules(key, problem, kernel)
    for library in REQUIREMENTS:
        names = library.parameter_names
        if needs := {own: kernel[name] for name, own in names.items() if name in kernel}:
            shape = shape_for(key.op_type, list(problem))
            for rule, mask in library.rules(key, shape, problem, needs).items():
                rules[rule] = rules[rule] | mask if rule in rules else mask
    return rules


def rules_by_chunk(pairs: Pairs) -> Iterator[tuple[slice, Rule, np.ndarray]]:
    """Applies the known rules to a run of the pairs at a time, to keep memory low."""
    parameters = {
        name: values
        for name, values in pairs.kernels.parameters.items()
        if name in RULE_PARAMETERS and (values.dtype != object or name.startswith("for_"))
    }
    features = pairs.features
    fields = pairs.problems.fields
    for start in range(0, len(pairs), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        problem = quickest(fields) if pairs.problems.count == 1 else take(fields, pairs.p[rows])
        kernel = {name: values[pairs.k[rows]] for name, values in parameters.items()}
        for rule, mask in known_rules(features.key, features.device, problem, kernel).items():
            yield rows, rule, mask
        if features.conditions:
            run = pairs.others(pairs.p[rows], pairs.k[rows])
            yield rows, RULED_OUT, features.is_ruled_out(run.values(features.told_names))


@dataclass(frozen=True)
class Restriction:
    """Kernels that serve only some values of one field."""

    field: str
    kernels: list[int]
    only: list[str]
    """Of a text field: the values that they were seen to work with."""
    never: list[float]
    """Of a numeric field: the other values. One that was never seen may be a size, so it passes."""

    @property
    def rule(self) -> Rule:
        return Rule(f"only_{self.field}", f"it was never seen to work with this {self.field}")

    def bars(self, values: np.ndarray) -> np.ndarray:
        """Marks the values of the field that these kernels do not serve."""
        return np.isin(values, self.never) if self.never else ~np.isin(values, self.only)


@dataclass(frozen=True)
class Constraints:
    """What the measurements say of the rules. Kernels are given by position."""

    waived: dict[str, list[int]] = field(default_factory=dict)
    """By rule id: the kernels that ran against it, and never failed where it applied."""
    tried: list[int] = field(default_factory=list)
    most_shared_bytes: float | None = None
    """Compilers differ in how many stages they keep, so a kernel that works may raise this."""
    restrictions: list[Restriction] = field(default_factory=list)
    never_worked: list[int] = field(default_factory=list)
    """The kernels that failed each time, on problems that others ran."""
    lists_all_that_apply: bool = False
    """The library has its own test of what applies, and the data lists all that passed it."""

    def by_rule(self, pairs: Pairs) -> dict[Rule, np.ndarray]:
        """Gives, for each known rule, a mask of the pairs that it bars."""
        masks: dict[Rule, np.ndarray] = {}
        for rows, rule, mask in rules_by_chunk(pairs):
            if rule.id in self.waived:
                mask = mask & ~np.isin(pairs.k[rows], self.waived[rule.id])
            masks.setdefault(rule, np.zeros(len(pairs), bool))[rows] = mask
        if self.most_shared_bytes and len(pairs.kernels.table) > len(self.tried):
            too_large = pairs.kernels.shared_bytes > self.most_shared_bytes
            too_large[self.tried] = False
            masks[UNTRIED_AND_LARGE] = too_large[pairs.k]
        return masks

    def by_restriction(self, pairs: Pairs) -> dict[Rule, np.ndarray]:
        """Gives, for each restricted field, a mask of the pairs that it bars."""
        masks: dict[Rule, np.ndarray] = {}
        for each in self.restrictions:
            rows = np.flatnonzero(np.isin(pairs.k, each.kernels))
            mask = masks.setdefault(each.rule, np.zeros(len(pairs), bool))
            mask[rows] = each.bars(pairs.problems.fields[each.field][pairs.p[rows]])
        return masks
