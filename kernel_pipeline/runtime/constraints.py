"""Which pairs are barred: by known rules, by a model's measurements, and for wrong results."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from .columns import take
from .dtypes import element_bytes
from .expressions import parsed
from .features import Pairs
from .geometry import TILES
from .kernels import KernelTable
from .model_key import DeviceProperties, ModelKey
from .names import FAMILIES, REQUIREMENT_PARAMETERS, REQUIREMENTS, family_named, parse_name
from .ops import GENERIC, OPS, Fields, op_by_columns
from .rules import RULED_OUT, TILES_TOO_LARGE, UNTRIED_AND_LARGE, Parameters, Rule
from .values import Value, value_text

_CHUNK_ROWS = 250_000
RULE_PARAMETERS = frozenset(TILES).union(
    REQUIREMENT_PARAMETERS,
    *(op.rule_parameters for op in OPS.values()),
    *(family.rule_parameters for family in FAMILIES.values()),
)
"""The kernel parameters that the known rules read."""
Groups = dict[tuple[str, ...], np.ndarray]
"""Maps conditions to a mask of the kernels that are safe under them."""


def known_rules(
    key: ModelKey, device: DeviceProperties, problem: Fields, kernel: Parameters
) -> dict[Rule, Any]:
    """Returns, for each rule of the op, device, family and library, a mask of the pairs it bars."""
    op = OPS.get(key.op_type, GENERIC)
    rules = op.rules(problem, kernel)
    size = element_bytes(key.dtype)
    if op.stages_tiles and size and device.lds_capacity and all(name in kernel for name in TILES):
        # One stage is the least that any pipeline needs.
        stage = (kernel["tile_m"] + kernel["tile_n"]) * kernel["tile_k"] * size
        rules[TILES_TOO_LARGE] = stage > device.lds_capacity
    rules |= family_named(key.family).rules(key, problem, kernel)
    for requirements in REQUIREMENTS:
        names = requirements.parameter_names
        if needs := {need: kernel[name] for name, need in names.items() if name in kernel}:
            shape = op_by_columns(key.op_type, list(problem))
            for rule, mask in requirements.rules(key, shape, problem, needs).items():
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
    problems = pairs.problems
    for start in range(0, len(pairs), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        problem = problems.values if problems.count == 1 else take(problems.fields, pairs.p[rows])
        kernel = {name: values[pairs.k[rows]] for name, values in parameters.items()}
        for rule, mask in known_rules(features.key, features.device, problem, kernel).items():
            yield rows, rule, mask
        if features.conditions:
            run = pairs.others(pairs.p[rows], pairs.k[rows])
            yield rows, RULED_OUT, features.is_ruled_out(run.values(features.formula_names))


@dataclass(frozen=True)
class Restriction:
    """Kernels that serve only some values of one field."""

    field: str
    kernels: list[int]
    only: list[str]
    """The values of a text field that the kernels were seen to work with."""
    never: list[float]
    """The barred values of a numeric field. An unseen value may be a size, so it passes."""

    @property
    def rule(self) -> Rule:
        return Rule(f"only_{self.field}", f"it was never seen to work with this {self.field}")

    def bars(self, values: np.ndarray) -> np.ndarray:
        """Marks the values of the field that these kernels do not serve."""
        return np.isin(values, self.never) if self.never else ~np.isin(values, self.only)


@dataclass(frozen=True)
class Constraints:
    """What the measurements add to the rules, or waive. Kernels are identified by position."""

    waived: dict[str, list[int]] = field(default_factory=dict)
    """Maps a rule id to the kernels that ran against it, and never failed where it applied."""
    tried: list[int] = field(default_factory=list)
    most_shared_bytes: float | None = None
    """Compilers differ in how many stages they keep, so a kernel that works may raise this."""
    restrictions: list[Restriction] = field(default_factory=list)
    never_worked: list[int] = field(default_factory=list)
    """The kernels that failed each time, on problems that others ran."""
    lists_all_that_apply: bool = False
    """Whether the library tests what applies, and the data lists all that passed the test."""

    def by_rule(self, pairs: Pairs) -> dict[Rule, np.ndarray]:
        """Returns, for each known rule, a mask of the pairs that it bars."""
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
        """Returns, for each restricted field, a mask of the pairs that it bars."""
        masks: dict[Rule, np.ndarray] = {}
        for restriction in self.restrictions:
            rows = np.flatnonzero(np.isin(pairs.k, restriction.kernels))
            mask = masks.setdefault(restriction.rule, np.zeros(len(pairs), bool))
            mask[rows] = restriction.bars(pairs.problems.fields[restriction.field][pairs.p[rows]])
        return masks


@dataclass(frozen=True)
class WrongValues:
    """Values of one kernel parameter that have only ever given wrong results."""

    parameter: str
    values: list[str]
    below: float | None = None
    above: float | None = None
    """Past the last number that worked, all are taken to be wrong, whether tried or not."""

    def holds(self, value: Value | None) -> bool:
        if value is None:
            return False
        if not isinstance(value, str):
            is_below = self.below is not None and value < self.below
            if is_below or (self.above is not None and value > self.above):
                return True
        return value_text(value) in self.values


@dataclass(frozen=True, eq=False)
class Suspects:
    """Kernels whose results cannot be trusted, and where each may still be proposed.

    Kernels go by name, so that today's evidence also binds an older version.
    """

    safe_where: dict[str, list[str]] = field(default_factory=dict)
    """Maps a kernel to the conditions that a problem must all meet. With none, none is safe."""
    checked: dict[str, list[int]] = field(default_factory=dict)
    """Maps a kernel to the ids of further problems, on which its output was checked and right."""
    wrong_values: list[WrongValues] = field(default_factory=list)
    unchecked_leads: list[str] = field(default_factory=list)
    """Kernels with no wrong result, but far ahead of their neighbours with no check."""

    def __bool__(self) -> bool:
        return bool(self.safe_where or self.wrong_values)

    def __or__(self, other: "Suspects") -> "Suspects":
        """Bars all that either bars."""
        safe_where = self.safe_where | other.safe_where
        checked = self.checked | other.checked
        for name in self.safe_where.keys() & other.safe_where.keys():
            left, right = self.safe_where[name], other.safe_where[name]
            safe_where[name] = list(dict.fromkeys(left + right)) if left and right else []
            checked[name] = sorted({*self.checked.get(name, ())} & {*other.checked.get(name, ())})
        more = [values for values in other.wrong_values if values not in self.wrong_values]
        leads = sorted({*self.unchecked_leads, *other.unchecked_leads})
        return Suspects(safe_where, checked, self.wrong_values + more, leads)

    def groups(self, kernels: KernelTable) -> Groups:
        """Finds the suspects in a table of kernels, under any of their spellings."""
        groups: Groups = {}

        def add(conditions: Sequence[str], position: int) -> None:
            groups.setdefault(tuple(conditions), np.zeros(len(kernels), bool))[position] = True

        names = kernels.names if self.safe_where else ()
        positions = {parse_name(name).identity: place for place, name in enumerate(names)}
        for name, conditions in self.safe_where.items():
            if (position := positions.get(parse_name(name).identity)) is not None:
                add(conditions, position)
        for wrong in self.wrong_values:
            for position, value in enumerate(kernels.columns.get(wrong.parameter, ())):
                if wrong.holds(value):
                    add((), position)
        return groups


def is_unsafe(conditions: Sequence[str], problems: Mapping[str, Any]) -> Any:
    """Marks the problems that break a condition. All do if there is none that can be tested."""
    expressions = [parsed(text) for text in conditions]
    if not expressions or any(name not in problems for e in expressions for name in e.names):
        return True
    return reduce(np.logical_or, (expression(problems) == 0 for expression in expressions))


def barred_pairs(
    groups: Groups, problems: Mapping[str, np.ndarray], p: np.ndarray, k: np.ndarray
) -> np.ndarray:
    """Marks each pair of problem p[i] and kernel k[i] that no condition makes safe."""
    barred = np.zeros(len(p), bool)
    for conditions, kernels in groups.items():
        rows = np.flatnonzero(kernels[k])
        fields = {name: values[p[rows]] for name, values in problems.items()}
        barred[rows] |= is_unsafe(conditions, fields)
    return barred
