"""What a header's model sees. The same code runs on numpy arrays and on generated C++ values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any

import numpy as np

from kernel_pipeline.exporting.cpp.expressions import CppText
from kernel_pipeline.runtime.columns import Columns
from kernel_pipeline.runtime.constraints import (
    RULE_PARAMETERS,
    Groups,
    Restriction,
    is_unsafe,
    known_rules,
)
from kernel_pipeline.runtime.expressions import parsed
from kernel_pipeline.runtime.features import Features
from kernel_pipeline.runtime.geometry import Tiles
from kernel_pipeline.runtime.kernels import KernelBlock
from kernel_pipeline.runtime.problems import Domain
from kernel_pipeline.runtime.rules import FAILED_BEFORE, RULED_OUT, WRONG_RESULTS, Rule

Numbers = Mapping[str, Any]
_ALIGNMENTS = (2, 4, 8, 16, 32, 64)
_DIVISORS = (*_ALIGNMENTS, 128, 256)
_DECLARED = "declared:"
_TILE = tuple(f"geometry_{name}" for name in Tiles._fields)


@dataclass(frozen=True)
class HeaderEncoder:
    features: Features
    domain: Domain
    restrictions: Sequence[Restriction] = ()
    suspects: Groups = field(default_factory=dict)
    failed_pairs: Sequence[tuple[int, Numbers]] = ()
    """A kernel's position and an encoded problem, for each failure that nothing else would bar."""

    @cached_property
    def fields(self) -> list[str]:
        return self.domain.names(self.features.op)

    def encode(self, fields: Columns) -> dict[str, np.ndarray]:
        """Turns text into its level's position, and -1 where it is none of them."""
        return {name: self._codes(name, fields[name]) for name in self.fields}

    def describe(self, kernels: KernelBlock) -> dict[str, np.ndarray]:
        """Returns all that is needed of each kernel, as numbers."""
        columns = (
            dict(zip(_TILE, map(np.nan_to_num, kernels.tiles), strict=True))
            if kernels.tiles
            else {}
        )
        columns = {name: np.maximum(values, 1) for name, values in columns.items()}
        for name, values in kernels.parameters.items():
            if name in RULE_PARAMETERS and (
                values.dtype != object or name.removeprefix("for_") in self.domain.levels
            ):
                columns[name] = self._codes(name.removeprefix("for_"), values)
        for name in (name for name in self.features.formula_names if name in kernels.parameters):
            values = kernels.parameters[name]
            if values.dtype == object:
                values = np.array([self._words.get(word, -1) for word in values], np.float64)
            columns[_DECLARED + name] = values
        columns["position"] = np.arange(len(kernels.table), dtype=np.float64)
        for place, restriction in enumerate(self.restrictions):
            columns[f"restriction_{place}"] = np.isin(
                columns["position"], restriction.kernels
            ).astype(float)
        for place, kernels_of_group in enumerate(self.suspects.values()):
            columns[f"suspect_{place}"] = kernels_of_group.astype(float)
        return columns

    def of_problem(self, problem: Numbers) -> list[Any]:
        key = self.features.key
        encoding = self.features.problem_encoding
        inputs: list[Any] = [
            np.where(np.isnan(problem[name]), 0.0, np.arcsinh(problem[name]))
            for name in encoding.numbers
        ]
        inputs += [np.isnan(problem[name]) for name in encoding.gappy]
        for name, levels in encoding.levels.items():
            inputs += [
                problem[name] == self.domain.levels[name].index(level)
                for level in levels
                if level in self.domain.levels[name]
            ]
        if view := self.features.tiled_view(problem):
            op, counted_fields = self.features.counted_as(problem)
            flops = op.flops(counted_fields)
            moved = sum(op.elements(counted_fields, key.variant) or ())
            inputs += map(
                np.log2,
                (flops, flops / moved, view.batch * view.m * view.n, view.m, view.n, view.k),
            )
            extents = op.contiguous(counted_fields, key.variant, key.layout)
            if op is not self.features.op:
                extents = [problem[name] for name in encoding.numbers]
            for extent in {id(value): value for value in extents}.values():
                inputs += [extent % alignment == 0 for alignment in _ALIGNMENTS]
            for extent in view[1:] if self.features.reads_divisors else ():
                inputs.append(sum(1.0 * (extent % divisor == 0) for divisor in _DIVISORS))
        return inputs or [problem[self.fields[0]] == 0]

    def of_pair(self, problem: Numbers, kernel: Numbers) -> tuple[list[Any], Any]:
        """Returns the inputs of the pair, and the analytic log time that the model corrects."""
        features = self.features
        view = features.tiled_view(problem)
        if view is None or _TILE[0] not in kernel:
            return [], 0.0
        tiles = Tiles(*(kernel[name] for name in _TILE))
        geometry = features.geometry(view, tiles, self._declared_values(problem, kernel))
        fills = [
            geometry.per_cu / geometry.rounds,
            geometry.per_cu / (geometry.resident * geometry.resident_rounds),
            geometry.rounds / (2 * np.ceil(geometry.rounds / 2)),
            geometry.rounds / (3 * np.ceil(geometry.rounds / 3)),
        ]
        prior = np.log2(features.cost_model.costs(geometry)["total"])
        inputs = [
            *geometry.useful,
            *fills,
            np.log2(geometry.rounds),
            np.log2(geometry.per_cu),
            np.log2(geometry.steps),
            np.log2(geometry.useful[0] * geometry.useful[1] * geometry.useful[2]),
            prior,
        ]
        if (channels := features.op.channels_per_tap(problem, features.key.variant)) is not None:
            inputs.append(channels / (np.ceil(channels / geometry.tile.k) * geometry.tile.k))
        return inputs, prior * float(np.log(2))

    def rules(self, problem: Numbers, kernel: Numbers) -> dict[Rule, Any]:
        """Returns, for each rule, whether it bars the pair."""
        barred = known_rules(self.features.key, self.features.device, problem, kernel)
        if self.features.conditions:
            barred[RULED_OUT] = self.features.is_ruled_out(self._declared_values(problem, kernel))
        for place, restriction in enumerate(self.restrictions):
            bars = (kernel[f"restriction_{place}"] == 1) & self._is_restricted(
                restriction, problem[restriction.field]
            )
            barred[restriction.rule] = barred.get(restriction.rule, False) | bars
        for place, conditions in enumerate(self.suspects):
            is_barred = is_unsafe(conditions, self._with_texts(problem))
            bars = (kernel[f"suspect_{place}"] == 1) & is_barred
            barred[WRONG_RESULTS] = barred.get(WRONG_RESULTS, False) | bars
        for position, failed in self.failed_pairs:
            same = reduce(
                np.bitwise_and, (_equals(problem[name], failed[name]) for name in self.fields)
            )
            barred[FAILED_BEFORE] = barred.get(FAILED_BEFORE, False) | (
                same & (kernel["position"] == position)
            )
        return barred

    def is_impossible(self, problem: Numbers) -> Any:
        """Returns whether a problem cannot exist, or is of a computation that was never seen."""
        domain = self.domain
        faults = [wrong for wrong, _ in self.features.op.faults(problem)]
        faults += domain.unseen_switches(problem).values()
        faults += [problem[name] < 0 for name in domain.levels]
        faults += [np.isnan(problem[name]) for name in domain.levels if name not in domain.optional]
        return reduce(np.logical_or, faults, False)

    def is_outside(self, problem: Numbers) -> Any:
        op = self.features.op
        domain = self.domain
        outside = []
        for name in self.fields:
            low, high = (
                (0, np.inf)
                if name in domain.levels
                else domain.bounds.get(name) or (op.defaults[name],) * 2
            )
            outside += [problem[name] < low, problem[name] > high]
        outside += [problem[name] % unit > 0 for name, unit in domain.alignment.items()]
        if domain.flops:
            outside += [op.flops(problem) < domain.flops[0], op.flops(problem) > domain.flops[1]]
        return reduce(np.logical_or, outside)

    def _declared_values(self, problem: Numbers, kernel: Numbers) -> dict[str, Any]:
        """Returns the fields and parameters that a family's conditions may name."""
        values = self._with_texts(problem)
        for name in (name for name in self.features.formula_names if name not in problem):
            values[name] = kernel[_DECLARED + name]
            if name in self.features.kernel_text_columns:
                values[name] = CppText(values[name], list(self._words))
        return values

    def _with_texts(self, problem: Numbers) -> dict[str, Any]:
        levels = self.domain.levels
        return {n: CppText(v, levels[n]) if n in levels else v for n, v in problem.items()}

    @cached_property
    def _words(self) -> dict[str, int]:
        """Numbers each text that a condition may compare a parameter with."""
        words = [word for text in self.features.conditions for word in parsed(text).words]
        words += [level for levels in self.domain.levels.values() for level in levels]
        words += [w for levels in self.features.kernel_encoding.levels.values() for w in levels]
        return {word: place for place, word in enumerate(dict.fromkeys(words))}

    def _is_restricted(self, restriction: Restriction, value: Any) -> Any:
        listed = restriction.never or self._codes(
            restriction.field, np.array(restriction.only, object)
        )
        is_listed = reduce(np.logical_or, (_equals(value, code) for code in listed))
        return is_listed if restriction.never else is_listed == 0

    def _codes(self, name: str, values: np.ndarray) -> np.ndarray:
        if values.dtype != object:
            return values
        places = {"": np.nan} | {
            level: place for place, level in enumerate(self.domain.levels[name])
        }
        return np.array([places.get(value, -1) for value in values], np.float64)


def _equals(value: Any, number: float) -> Any:
    return np.isnan(value) if np.isnan(number) else value == number
