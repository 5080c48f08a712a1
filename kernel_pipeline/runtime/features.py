"""What a model sees of a (problem, kernel) pair. A pair's features depend on no other pair.

A model names the features that it reads, and holds the constants of their formulas. So a new
feature changes no stored model. To change a formula, add it under a new name and keep the old one.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any

import numpy as np

from .costs import CostModel
from .device import DeviceProperties
from .encoding import Columns, Encoding, name_parts, row_count
from .expressions import parsed
from .families import family_named
from .geometry import SPLITS, Geometry, Tiles, tiles_of, usual_tiles
from .kernels import KernelTable
from .model_key import ModelKey
from .ops import GEMM, shape_for
from .ops.base import Fields, GemmView, Op
from .ops.dtypes import element_bytes
from .tiling import Tiling
from .values import Value, value_text

_GRID_CELLS = 200_000
_WIDEST_LOAD = 64  # elements; alignment beyond it changes nothing


@dataclass(frozen=True)
class FeatureNames:
    """The columns of a model's feature matrix, in order."""

    problem: list[str]
    kernel: list[str]
    pair: list[str]

    def all(self) -> list[str]:
        return [*self.problem, *self.kernel, *self.pair]


@dataclass(frozen=True)
class KernelBlock:
    """Some kernels, with all that depends on no problem worked out."""

    table: KernelTable
    parameters: Columns
    tiles: Tiles | None
    features: dict[str, np.ndarray]
    used: list[str]

    @cached_property
    def matrix(self) -> np.ndarray:
        return _matrix(self.features, self.used, len(self.table))

    @cached_property
    def shared_bytes(self) -> np.ndarray:
        """Estimates each kernel's shared memory, with every stage. NaN where it is not known."""
        return np.exp2(self.features.get("shared_memory", np.full(len(self.table), np.nan))).round()


@dataclass(frozen=True)
class ProblemBlock:
    """Some problems, with all that depends on no kernel worked out."""

    count: int
    fields: Columns
    view: GemmView | None
    features: dict[str, np.ndarray]
    used: list[str]
    least_costs: np.ndarray | None
    """Each analytic cost at its best over the model's own kernels, whatever the candidates are."""
    prior: np.ndarray
    """A roofline's log time, for kernels whose tiles are not known."""

    @cached_property
    def matrix(self) -> np.ndarray:
        return _matrix(self.features, self.used, self.count)


@dataclass(frozen=True)
class Features:
    key: ModelKey
    device: DeviceProperties
    problem_columns: list[str]
    text_columns: list[str]
    problem_encoding: Encoding
    kernel_columns: list[str]
    kernel_text_columns: list[str]
    kernel_encoding: Encoding
    reads_names: bool
    """The parameters do not tell the kernels apart, so their names must."""
    own_tiles: list[list[float]]
    cost_model: CostModel
    names: FeatureNames
    tiling: Tiling | None = None
    """It stands in for the op's own view as a GEMM, and for the tile's usual names."""
    conditions: list[str] = field(default_factory=list)
    """What the family's `where` asks of a pair."""

    @cached_property
    def op(self) -> Op:
        return shape_for(self.key.op_type, self.problem_columns)

    @cached_property
    def element_bytes(self) -> float:
        return element_bytes(self.key.dtype) or 2.0

    @cached_property
    def told_names(self) -> list[str]:
        """Lists the fields and parameters that the tiling and the conditions read."""
        asked = (name for text in self.conditions for name in parsed(text).names)
        return list(dict.fromkeys([*(self.tiling.typical if self.tiling else ()), *asked]))

    def is_ruled_out(self, values: Fields) -> Any:
        """Marks the pairs that break a condition. `values` has each pair's `told_names`."""
        return reduce(np.logical_or, (parsed(text)(values) == 0 for text in self.conditions))

    def tiled_view(self, problem: Fields) -> GemmView | None:
        """Gives the problem as a GEMM, with the axes as this family's tiles see them."""
        if self.tiling:
            return self.tiling.view(problem)
        return family_named(self.key.family).tiled_view(self.key, self.op, problem)

    def counted_as(self, problem: Fields) -> tuple[Op, Fields]:
        """Gives the op and the fields by which a problem's FLOPs and bytes are counted."""
        if self.tiling is None or self.op.required:
            return self.op, problem
        batch, m, n, k = self.tiling.view(problem)
        return GEMM, {"batch_count": batch, "m": m, "n": n, "k": k}

    def tiles(self, parameters: Columns, count: int) -> Tiles | None:
        """Gives the tiles of `count` kernels, if their parameters tell."""
        if self.tiling is None:
            return tiles_of(parameters)
        # A split that the tiling itself speaks of must not count twice.
        told = [name for name in self.tiling.typical if name.lower() in SPLITS]
        rest = {name: values for name, values in parameters.items() if name not in told}
        return self.tiling.tiles(parameters, usual_tiles(rest, count))

    def geometry(self, view: GemmView, tiles: Tiles, values: Fields) -> Geometry:
        """Lays tiles over problems. `values` has each pair's `told_names`."""
        if self.tiling:
            view = self.tiling.view(values)
            tiles = self.tiling.tiles(values, tiles)
        return Geometry(view, tiles, self.device, self.element_bytes)

    def kernels(self, table: KernelTable) -> KernelBlock:
        """Works out the features of kernels."""
        parameters = parameter_columns(table, self.kernel_columns, self.kernel_text_columns)
        encoding = self.kernel_encoding
        columns = dict(parameters)
        if self.reads_names:
            gaps = {name: np.full(len(table), np.nan) for name in encoding.numbers}
            gaps |= {name: np.full(len(table), "", object) for name in encoding.levels}
            columns = gaps | columns | name_parts(table.names)
        features = encoding.apply(columns)
        tiles = self.tiles(parameters, len(table)) if self.own_tiles else None
        if tiles:
            threads = tiles.waves * self.device.wavefront_size
            step = (tiles.m + tiles.n) * tiles.k * self.element_bytes
            features |= _logs(
                tile_area=tiles.m * tiles.n,
                tile_aspect=tiles.m / tiles.n,
                tile_intensity=tiles.m * tiles.n / (tiles.m + tiles.n),
                shared_memory=step * tiles.stages,
                outputs_a_thread=tiles.m * tiles.n / threads,
                loads_a_thread=step / threads,
            )
        return KernelBlock(table, parameters, tiles, features, self.names.kernel)

    def problems(self, fields: Columns) -> ProblemBlock:
        """Works out the features of problems."""
        count = row_count(fields)
        features = self.problem_encoding.apply(fields)
        view = self.tiled_view(fields)
        if view is None:
            sizes = [np.nan_to_num(features[name]) for name in self.problem_encoding.numbers]
            features["size"] = sum(sizes, np.zeros(count))
            prior = np.zeros(count)
            return ProblemBlock(count, fields, None, features, self.names.problem, None, prior)
        view = GemmView(*(np.zeros(count) + extent for extent in view))
        op, own = self.counted_as(fields)
        flops = np.zeros(count) + op.flops(own)
        moved = np.zeros(count) + sum(op.elements(own, self.key.variant) or ())
        features |= _logs(flops=flops, bytes=moved, intensity=flops / moved)
        features |= _logs(outputs=view.batch * view.m * view.n, aspect=view.m / view.n)
        if "m" not in fields or self.tiling:
            features |= _logs(gemm_m=view.m, gemm_n=view.n, gemm_k=view.k)
        extents = op.contiguous(own, self.key.variant, self.key.layout)
        by_name = dict(zip("abc", extents, strict=True))
        if op is not self.op:  # nothing says which of its fields is contiguous
            by_name = {f"of_{name}": fields[name] for name in self.problem_encoding.numbers}
        for name, extent in by_name.items():
            whole = np.nan_to_num(extent).astype(np.int64)
            features[f"alignment_{name}"] = np.log2(np.gcd(whole, _WIDEST_LOAD))
        features |= _logs(**op.telling_sizes(own, self.key.variant))
        least = self._least_costs(view) if self.own_tiles else None
        prior = np.log(self.cost_model.roofline(self.device, flops, moved * self.element_bytes))
        return ProblemBlock(count, fields, view, features, self.names.problem, least, prior)

    def available(self, fields: Columns, table: KernelTable) -> FeatureNames:
        """Names every feature that this release can work out for such problems and kernels."""
        problems = self.problems(fields)
        kernels = self.kernels(table)
        first = np.zeros(1, int)
        pair = Pairs(self, problems, kernels, first, first).joint_features()
        return FeatureNames(list(problems.features), list(kernels.features), list(pair))

    def _least_costs(self, view: GemmView) -> np.ndarray:
        least = []
        step = max(1, _GRID_CELLS // len(self.own_tiles))
        for start in range(0, len(view.m), step):
            part = GemmView(*(extent[start : start + step, None] for extent in view))
            geometry = Geometry(part, self._own_tiles, self.device, self.element_bytes)
            least.append(np.min(list(self.cost_model.costs(geometry).values()), axis=2))
        return np.hstack(least)

    @cached_property
    def _own_tiles(self) -> Tiles:
        return Tiles(*np.array(self.own_tiles).T.copy())


@dataclass(frozen=True)
class Pairs:
    """Problem p[i] with kernel k[i], for each i. The kernels start with the model's own."""

    features: Features
    problems: ProblemBlock
    kernels: KernelBlock
    p: np.ndarray
    k: np.ndarray
    scores: dict[int, Any] = field(default_factory=dict)
    """What a predictor worked out, by its id, for others that build on it."""

    def __len__(self) -> int:
        return len(self.p)

    def others(self, p: np.ndarray, k: np.ndarray) -> "Pairs":
        """Gives other pairs of the same problems and kernels."""
        return Pairs(self.features, self.problems, self.kernels, p, k)

    def chunks(self, size: int) -> list["Pairs"]:
        """Splits the pairs into runs of at most `size`."""
        runs = (slice(start, start + size) for start in range(0, len(self), size))
        return [self.others(self.p[run], self.k[run]) for run in runs]

    def geometry(self) -> Geometry | None:
        """Lays each kernel's tiles over its problem. None if either has no such shape."""
        if self.problems.view is None or self.kernels.tiles is None:
            return None
        view = GemmView(*(extent[self.p] for extent in self.problems.view))
        values = self.values(self.features.told_names)
        return self.features.geometry(view, self.kernels.tiles.take(self.k), values)

    def values(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        """Gives these problem fields and kernel parameters, for each pair."""
        fields = self.problems.fields
        return {
            name: fields[name][self.p] if name in fields else self.kernels.parameters[name][self.k]
            for name in names
        }

    def matrix(self) -> tuple[np.ndarray, np.ndarray]:
        """Gives a row of features for each pair, and an analytic guess at its log time."""
        joint = self.joint_features()
        prior = self.problems.prior[self.p]
        if joint:
            prior = np.where(np.isnan(joint["total_cost"]), prior, joint["total_cost"] * np.log(2))
        parts = [
            self.problems.matrix[self.p],
            self.kernels.matrix[self.k],
            _matrix(joint, self.features.names.pair, len(self)),
        ]
        return np.hstack(parts), prior

    def joint_features(self) -> dict[str, Any]:
        """Works out the features that depend on both the problem and the kernel."""
        g = self.geometry()
        if g is None or self.problems.least_costs is None:
            return {}
        useful_m, useful_n, useful_k = g.useful
        found = _logs(
            tiles_m=g.tiles_m,
            tiles_n=g.tiles_n,
            k_steps=g.steps,
            workgroups_a_cu=g.per_cu,
            resident=g.resident,
            useful_m=useful_m,
            useful_n=useful_n,
            useful_k=useful_k,
            useful=useful_m * useful_n * useful_k,
            last_round_fill=g.per_cu / g.rounds,
            resident_round_fill=g.per_cu / (g.resident * g.resident_rounds),
            rounds=g.rounds,
            waves_a_cu=np.minimum(g.rounds, g.resident) * g.tile.waves,
            steps_a_stage=g.steps / g.tile.stages,
        )
        # The estimate of resident workgroups is rough, so the model may learn another.
        found |= _logs(
            **{f"fill_if_{n}_resident": g.rounds / (n * np.ceil(g.rounds / n)) for n in (2, 3, 4)}
        )
        features = self.features
        channels = features.op.channels_a_tap(self.problems.fields, features.key.variant)
        if channels is not None:
            channels = channels[self.p].round()
            turns = np.ceil(channels / g.tile.k)
            found |= _logs(useful_channels=channels / (turns * g.tile.k), channel_steps=turns)
        costs = features.cost_model.costs(g)
        for (name, cost), least in zip(costs.items(), self.problems.least_costs, strict=True):
            found[f"{name}_cost"] = np.log2(cost)
            found[f"{name}_cost_over_least"] = np.log2(cost / least[self.p])
        return found


def parameter_columns(
    table: KernelTable, names: Sequence[str], text: Sequence[str]
) -> dict[str, np.ndarray]:
    """Gives these parameters as columns. In a column of numbers, a word is a gap."""
    columns = {}
    for name in names:
        values = table.columns.get(name) or [None] * len(table)
        if name in text:
            columns[name] = np.array(["" if v is None else value_text(v) for v in values], object)
        else:
            columns[name] = np.array([_number(value) for value in values], np.float64)
    return columns


def _number(value: Value | None) -> float:
    return np.nan if value is None or isinstance(value, str) else value


def _logs(**values: Any) -> dict[str, Any]:
    return {name: np.log2(value) for name, value in values.items()}


def _matrix(features: Mapping[str, Any], names: Sequence[str], rows: int) -> np.ndarray:
    matrix = np.empty((rows, len(names)), np.float32)
    for place, name in enumerate(names):
        matrix[:, place] = features[name]
    return matrix
