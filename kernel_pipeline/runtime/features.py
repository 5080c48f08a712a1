"""What a model sees of a (problem, kernel) pair. A pair's features depend on no other pair.

A model names the features that it reads, and holds the constants of their formulas. So a new
feature changes no stored model. To change a formula, add it under a new name and keep the old one.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from .cache import cached_property
from .columns import (
    Columns,
    Encoding,
    as_matrix,
    distinct,
    name_parts,
    row_count,
    scalars_if_single,
)
from .dtypes import element_bytes
from .expressions import parsed
from .geometry import SPLITS, CostModel, Footprint, Geometry, Tiles, Tiling, tiles_of, usual_tiles
from .kernels import KernelBlock, KernelTable
from .model_key import DeviceProperties, ModelKey
from .names import REQUIREMENTS, family_named
from .ops import GEMM, Fields, GemmView, Op, op_by_columns
from .problems import ProblemBlock
from .values import Value, value_text

_GRID_CELLS = 200_000
_WIDEST_LOAD = 64  # elements; alignment beyond it changes nothing
_LARGEST_TILE = 256
_LOG_2 = np.array(np.log(2))
_OTHER_RESIDENTS = {f"fill_if_{n}_resident": np.array(n, float) for n in (2, 3, 4)}


@dataclass(frozen=True)
class FeatureNames:
    """The columns of a model's feature matrix, in order."""

    problem: list[str]
    kernel: list[str]
    pair: list[str]

    def all(self) -> list[str]:
        return [*self.problem, *self.kernel, *self.pair]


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
    """Whether names are features too, because the parameters do not distinguish the kernels."""
    model_tiles: list[list[float]]
    cost_model: CostModel
    names: FeatureNames
    tiling: Tiling | None = None
    """Replaces the op's view as a GEMM, and the usual names of the tile's parameters."""
    conditions: list[str] = field(default_factory=list)
    """What the family's `where` asks of a pair."""
    reads_divisors: bool = False
    """Whether the kernels hide their tiles, so that a model must learn which sizes they divide."""

    @cached_property
    def op(self) -> Op:
        return op_by_columns(self.key.op_type, self.problem_columns)

    @cached_property
    def element_bytes(self) -> float:
        return element_bytes(self.key.dtype) or 2.0

    @cached_property
    def formula_names(self) -> list[str]:
        """Lists the fields and parameters that the tiling and the conditions read."""
        in_conditions = (name for text in self.conditions for name in parsed(text).names)
        return list(dict.fromkeys([*(self.tiling.typical if self.tiling else ()), *in_conditions]))

    def is_ruled_out(self, values: Fields) -> Any:
        """Marks the pairs that break a condition. `values` has each pair's `formula_names`."""
        return reduce(np.logical_or, (parsed(text)(values) == 0 for text in self.conditions))

    def tiled_view(self, problem: Fields) -> GemmView | None:
        """Returns the problem as a GEMM, with the axes as this family's tiles see them."""
        if self.tiling:
            return self.tiling.view(problem)
        return family_named(self.key.family).tiled_view(self.key, self.op, problem)

    def counted_as(self, problem: Fields) -> tuple[Op, Fields]:
        """Returns the op and the fields by which a problem's FLOPs and bytes are counted."""
        if self.tiling is None or self.op.required:
            return self.op, problem
        batch, m, n, k = self.tiling.view(problem)
        return GEMM, {"batch_count": batch, "m": m, "n": n, "k": k}

    def tiles(self, parameters: Columns, count: int) -> Tiles | None:
        """Returns the tiles of `count` kernels, or None if their parameters name none."""
        if self.tiling is None:
            return tiles_of(parameters)
        # A split that the tiling itself speaks of must not count twice.
        splits = [name for name in self.tiling.typical if name.lower() in SPLITS]
        rest = {name: values for name, values in parameters.items() if name not in splits}
        return self.tiling.tiles(parameters, usual_tiles(rest, count))

    def geometry(self, view: GemmView, tiles: Tiles, values: Fields) -> Geometry:
        """Lays tiles over problems. `values` has each pair's `formula_names`."""
        if self.tiling:
            view = self.tiling.view(values)
            tiles = self.tiling.tiles(values, tiles)
        return Geometry(view, Footprint(tiles, self.device, self.element_bytes))

    def kernels(self, table: KernelTable) -> KernelBlock:
        """Computes the features of kernels."""
        parameters = parameter_columns(table, self.kernel_columns, self.kernel_text_columns)
        encoding = self.kernel_encoding
        columns = dict(parameters)
        if self.reads_names:
            gaps = {name: np.full(len(table), np.nan) for name in encoding.numbers}
            gaps |= {name: np.full(len(table), "", object) for name in encoding.levels}
            columns = gaps | columns | name_parts(table.names)
        features = encoding.apply(columns)
        tiles = self.tiles(parameters, len(table)) if self.model_tiles else None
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
        for requirements in REQUIREMENTS:
            parameters |= requirements.columns(table.names, parameters, self.key)
        return KernelBlock(
            table,
            parameters,
            tiles,
            features,
            self.names.kernel,
            self.formula_names,
            self.model_tiles,
        )

    def problems(self, fields: Columns) -> ProblemBlock:
        """Computes the features of problems."""
        count = row_count(fields)
        features = self.problem_encoding.apply(fields)
        values = fields if self.tiling else scalars_if_single(fields)
        view = self.tiled_view(values)
        if view is None:
            sizes = [np.nan_to_num(features[name]) for name in self.problem_encoding.numbers]
            features["size"] = sum(sizes, np.zeros(count))
            features |= self._divisors({n: fields[n] for n in self.problem_encoding.numbers})
            prior = np.zeros(count)
            return ProblemBlock(count, fields, None, features, self.names.problem, None, prior)
        op, counted = self.counted_as(values)
        flops = op.flops(counted)
        moved = sum(op.elements(counted, self.key.variant) or ())
        features |= _logs(flops=flops, bytes=moved, intensity=flops / moved)
        features |= _logs(outputs=view.batch * view.m * view.n, aspect=view.m / view.n)
        if "m" not in fields or self.tiling:
            features |= _logs(gemm_m=view.m, gemm_n=view.n, gemm_k=view.k)
        extents = op.contiguous(counted, self.key.variant, self.key.layout)
        by_name = dict(zip("abc", extents, strict=True))
        if op is not self.op:  # nothing says which of its fields is contiguous
            by_name = {f"of_{name}": fields[name] for name in self.problem_encoding.numbers}
        features |= _alignments("alignment", by_name, _WIDEST_LOAD)
        features |= _logs(**op.extra_sizes(counted, self.key.variant))
        zeros = np.zeros(count)
        view = GemmView(*(zeros + extent for extent in view))
        features |= self._divisors({"gemm_m": view.m, "gemm_n": view.n, "gemm_k": view.k})
        least = partial(self._least_costs, view) if self.model_tiles else None
        prior = np.log(self.cost_model.roofline(self.device, flops, moved * self.element_bytes))
        return ProblemBlock(count, fields, view, features, self.names.problem, least, zeros + prior)

    def available(self, fields: Columns, table: KernelTable) -> FeatureNames:
        """Names every feature that this release can work out for such problems and kernels."""
        problems = self.problems(fields)
        kernels = self.kernels(table)
        first = np.zeros(1, int)
        joint = Pairs(self, problems, kernels, first, first).joint_table()
        pair = list(joint.places) if joint else []
        return FeatureNames(list(problems.features), list(kernels.features), pair)

    def _divisors(self, sizes: Fields) -> dict[str, Any]:
        return _alignments("divisor_of", sizes, _LARGEST_TILE) if self.reads_divisors else {}

    def _least_costs(self, view: GemmView) -> np.ndarray:
        least = []
        step = max(1, _GRID_CELLS // len(self.model_tiles))
        for start in range(0, len(view.m), step):
            part = GemmView(*(extent[start : start + step, None] for extent in view))
            geometry = Geometry(part, self.model_footprint)
            least.append(np.min(list(self.cost_model.costs(geometry).values()), axis=2))
        return np.hstack(least)

    @cached_property
    def model_footprint(self) -> Footprint:
        tiles = Tiles(*np.array(self.model_tiles).T.copy())
        return Footprint(tiles, self.device, self.element_bytes)


class JointTable(NamedTuple):
    """Every joint feature that this release computes, with a column for each pair."""

    places: dict[str, int]
    """Each feature's row of `values`."""
    values: np.ndarray


class Joint(NamedTuple):
    """The features that depend on both problem and kernel. Kernels that tile alike share a row."""

    matrix: np.ndarray
    prior: np.ndarray
    """An analytic guess at the log time."""
    p: np.ndarray
    row: np.ndarray
    """Each pair's row in `matrix`, `prior` and `p`."""


@dataclass(frozen=True)
class Pairs:
    """Problem p[i] with kernel k[i], for each i. The model's kernels come first in the block."""

    features: Features
    problems: ProblemBlock
    kernels: KernelBlock
    p: np.ndarray
    k: np.ndarray
    scores: dict[int, Any] = field(default_factory=dict)
    """Each predictor's scores, by its id, for other predictors that build on it."""

    def __len__(self) -> int:
        return len(self.p)

    def others(self, p: np.ndarray, k: np.ndarray) -> "Pairs":
        """Returns other pairs of the same problems and kernels."""
        return Pairs(self.features, self.problems, self.kernels, p, k)

    def chunks(self, size: int) -> list["Pairs"]:
        """Splits the pairs into runs of at most `size`."""
        if 0 < len(self) <= size:
            return [self]
        runs = (slice(start, start + size) for start in range(0, len(self), size))
        return [self.others(self.p[run], self.k[run]) for run in runs]

    def geometry(self) -> Geometry | None:
        """Lays each kernel's tiles over its problem. None if either has no such shape."""
        if self.problems.view is None or self.kernels.tiles is None:
            return None
        view = GemmView(*(extent[self.p] for extent in self.problems.view))
        values = self.values(self.features.formula_names)
        return self.features.geometry(view, self.kernels.tiles.take(self.k), values)

    def values(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        """Returns these problem fields and kernel parameters, for each pair."""
        fields = self.problems.fields
        return {
            name: fields[name][self.p] if name in fields else self.kernels.parameters[name][self.k]
            for name in names
        }

    def matrix(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns a row of features for each pair, and an analytic guess at its log time."""
        joint = self.joint()
        return self.rows(joint, slice(None)), joint.prior[joint.row]

    def rows(self, joint: Joint, which: Any) -> np.ndarray:
        """Returns all the features of some of the pairs."""
        parts = [
            self.problems.matrix.take(self.p[which], axis=0),
            self.kernels.matrix.take(self.k[which], axis=0),
            joint.matrix.take(joint.row[which], axis=0),
        ]
        return np.concatenate(parts, axis=1)

    def joint(self) -> Joint:
        """Computes the features that depend on both the problem and the kernel."""
        features = self.features
        model_tile_index = self.kernels.model_tile_index
        view = self.problems.view
        table: JointTable | None
        if (
            self.problems.count == 1
            and view
            and model_tile_index is not None
            and not features.tiling
        ):
            # The least costs need all the model's tiles anyway, and what they take is known.
            row = model_tile_index[self.k]
            p = np.zeros(len(features.model_tiles), int)
            single = GemmView(*[extent[0, ...] for extent in view])
            table = self._joint_table(Geometry(single, features.model_footprint), p, None)
        else:
            unique, row = self.distinct(self.p, self.kernels.tiled_alike[self.k])
            p = unique.p
            table = unique.joint_table()
        prior = self.problems.prior[p]
        if table is None:
            return Joint(as_matrix({}, features.names.pair, len(p)), prior, p, row)
        places, values = table
        total = values[places["total_cost"]]
        np.copyto(prior, total * _LOG_2, where=~np.isnan(total))
        used = values.take([places[name] for name in features.names.pair], axis=0)
        return Joint(used.T.astype(np.float32, order="C"), prior, p, row)

    def distinct(self, p: np.ndarray, k: np.ndarray) -> tuple["Pairs", np.ndarray]:
        """Returns other pairs, sorted and each once, and the place of each given one among them."""
        width = len(self.kernels.table)
        if self.problems.count == 1:
            k, place = distinct(k, width)
            return self.others(p[: len(k)], k), place
        cells, place = distinct(p * np.int64(width) + k, self.problems.count * width)
        return self.others(*np.divmod(cells, width)), place

    def joint_table(self) -> JointTable | None:
        """Computes every joint feature of each pair. None if there are none."""
        g = self.geometry()
        if g is None or self.problems.least_costs is None:
            return None
        return self._joint_table(g, self.p, self.problems.least_costs.take(self.p, axis=1))

    def _joint_table(self, g: Geometry, p: np.ndarray, least: np.ndarray | None) -> JointTable:
        """Computes the joint features. `least` costs default to the minimum over these pairs."""
        useful_m, useful_n, useful_k = g.useful
        sizes = {
            "tiles_m": g.tiles_m,
            "tiles_n": g.tiles_n,
            "k_steps": g.steps,
            "workgroups_a_cu": g.per_cu,
            "resident": g.resident,
            "useful_m": useful_m,
            "useful_n": useful_n,
            "useful_k": useful_k,
            "useful": useful_m * useful_n * useful_k,
            "last_round_fill": g.per_cu / g.rounds,
            "resident_round_fill": g.per_cu / (g.resident * g.resident_rounds),
            "rounds": g.rounds,
            "waves_a_cu": np.minimum(g.rounds, g.resident) * g.tile.waves,
            "steps_a_stage": g.steps / g.tile.stages,
        }
        # The estimate of resident workgroups is rough, so the model may learn another.
        for name, resident in _OTHER_RESIDENTS.items():
            turns = g.rounds / resident
            sizes[name] = turns / np.ceil(turns)
        features = self.features
        channels = features.op.channels_per_tap(self.problems.values, features.key.variant)
        if channels is not None:
            channels = np.atleast_1d(channels)[p].round()
            turns = np.ceil(channels / g.tile.k)
            sizes |= {"useful_channels": channels / (turns * g.tile.k), "channel_steps": turns}
        costs = features.cost_model.costs(g)
        values = np.array([*sizes.values(), *costs.values(), *costs.values()])
        over_least = values[-len(costs) :]
        over_least /= over_least.min(axis=1, keepdims=True) if least is None else least
        return JointTable(_joint_places(tuple(sizes), tuple(costs)), np.log2(values, out=values))


@cache
def _joint_places(sizes: tuple[str, ...], costs: tuple[str, ...]) -> dict[str, int]:
    places = {name: place for place, name in enumerate(sizes)}
    for place, name in enumerate(costs, len(sizes)):
        places |= {f"{name}_cost": place, f"{name}_cost_over_least": place + len(costs)}
    return places


def parameter_columns(
    table: KernelTable, names: Sequence[str], text: Sequence[str]
) -> dict[str, np.ndarray]:
    """Returns these parameters as columns. In a column of numbers, a word is a gap."""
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


def _alignments(prefix: str, sizes: Fields, most: int) -> dict[str, Any]:
    """Returns the logarithm of the largest power of two, up to `most`, that divides each size."""
    sides = np.array(list(sizes.values()), float)
    integers = np.where(np.isfinite(sides), sides, 0).astype(np.int64)
    logs = np.log2(np.gcd(integers, most))
    return {f"{prefix}_{name}": log for name, log in zip(sizes, logs, strict=True)}


def _logs(**values: Any) -> dict[str, Any]:
    return {name: np.log2(value) for name, value in values.items()}
