"""What the model sees of a (problem, kernel) pair. A pair's features depend on no other pair."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from kernel_pipeline.common.devices import Device
from kernel_pipeline.data.frames import columns_of
from kernel_pipeline.data.training_set import TrainingSet
from kernel_pipeline.runtime.encoding import Columns, Encoding, name_parts
from kernel_pipeline.runtime.families.ck_conv import CK_ALIASES
from kernel_pipeline.runtime.geometry import Geometry, Tiles, tiled_view, tiles_of
from kernel_pipeline.runtime.model_key import ModelKey
from kernel_pipeline.runtime.ops import CONV, shape_for
from kernel_pipeline.runtime.ops.base import GemmView, Op
from kernel_pipeline.runtime.ops.dtypes import element_bytes

FORMULAS = 1
"""Raise this when a feature's formula changes, and keep the old one for the models that name it."""
_GRID_CELLS = 200_000
_WIDEST_LOAD = 64  # elements; alignment beyond it changes nothing


@dataclass(frozen=True)
class KernelBlock:
    names: list[str]
    parameters: Columns
    tiles: Tiles | None
    features: dict[str, np.ndarray]

    @cached_property
    def matrix(self) -> np.ndarray:
        return _matrix(self.features, len(self.names))

    @cached_property
    def shared_bytes(self) -> np.ndarray:
        """An estimate, with every stage; NaN where it is not known."""
        return np.exp2(self.features.get("shared_memory", np.full(len(self.names), np.nan))).round()


@dataclass(frozen=True)
class ProblemBlock:
    count: int
    fields: Columns
    view: GemmView | None
    features: dict[str, np.ndarray]
    least_costs: np.ndarray | None
    """Each analytic cost at its best over the model's own kernels, whatever the candidates are."""
    prior: np.ndarray
    """A roofline's log time, for kernels whose tiles are not known."""

    @cached_property
    def matrix(self) -> np.ndarray:
        return _matrix(self.features, self.count)


class Features(BaseModel):
    key: ModelKey
    device: Device
    problem_columns: list[str]
    text_columns: list[str]
    problem_encoding: Encoding
    kernel_columns: list[str]
    kernel_text_columns: list[str]
    kernel_encoding: Encoding
    reads_names: bool
    """The parameters do not tell the kernels apart, so their names must."""
    own_tiles: list[list[float]]
    formulas: int = 1

    @classmethod
    def of(cls, data: TrainingSet) -> "Features":
        fields, known = columns_of(data.problems), columns_of(data.kernels)
        told_apart = len(data.kernels.drop_duplicates()) if known else 1
        reads_names = told_apart < len(data.kernels)
        parts = name_parts(list(data.kernels.index)) if reads_names else {}
        tiles = _tiles(known) if shape_for(data.about.key.op_type, fields).required else None
        rows = np.column_stack(tiles) if tiles else np.empty((0, 6))
        return cls(
            key=data.about.key,
            device=data.about.device,
            problem_columns=list(fields),
            text_columns=[name for name, values in fields.items() if values.dtype == object],
            problem_encoding=Encoding.of(fields),
            kernel_columns=list(known),
            kernel_text_columns=[name for name, values in known.items() if values.dtype == object],
            kernel_encoding=Encoding.of(_independent(known) | parts),
            reads_names=reads_names,
            formulas=FORMULAS,
            own_tiles=np.unique(rows[np.isfinite(rows).all(axis=1)], axis=0).tolist(),
        )

    @cached_property
    def op(self) -> Op:
        return shape_for(self.key.op_type, self.problem_columns)

    def kernels(self, table: pd.DataFrame) -> KernelBlock:
        """`table` has the parameters, indexed by name."""
        names, table = list(table.index), table.reindex(columns=self.kernel_columns)
        numbers = {
            name: pd.to_numeric(table[name].astype(object), errors="coerce")
            for name in table
            if name not in self.kernel_text_columns
        }
        known = columns_of(table.assign(**numbers), self.kernel_text_columns)
        encoding, columns = self.kernel_encoding, dict(known)
        if self.reads_names:
            columns |= name_parts(names)
            columns |= {
                n: np.full(len(names), np.nan) for n in encoding.numbers if n not in columns
            }
            columns |= {
                n: np.full(len(names), "", object) for n in encoding.levels if n not in columns
            }
        features, tiles = encoding.apply(columns), _tiles(known) if self.own_tiles else None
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
        return KernelBlock(names, known, tiles, features)

    def problems(self, fields: Columns) -> ProblemBlock:
        count = len(next(iter(fields.values())))
        op, features, least = self.op, self.problem_encoding.apply(fields), None
        view = tiled_view(self.key, op, fields)
        if view is None:
            sizes = [np.nan_to_num(features[name]) for name in self.problem_encoding.numbers]
            return ProblemBlock(
                count,
                fields,
                None,
                features | {"size": sum(sizes, np.zeros(count))},
                None,
                np.zeros(count),
            )
        view = GemmView(*(np.zeros(count) + extent for extent in view))
        flops, moved = op.flops(fields), sum(op.elements(fields, self.key.variant) or ())
        features |= _logs(flops=flops, bytes=moved, intensity=flops / moved)
        features |= _logs(outputs=view.batch * view.m * view.n, aspect=view.m / view.n)
        if "m" not in fields:
            features |= _logs(gemm_m=view.m, gemm_n=view.n, gemm_k=view.k)
        extents = op.contiguous(fields, self.key.variant, self.key.layout)
        for operand, extent in zip("abc", extents, strict=True):
            whole = np.nan_to_num(extent).astype(np.int64)
            features[f"alignment_{operand}"] = np.log2(np.gcd(whole, _WIDEST_LOAD))
        if op is CONV:
            filled = op.filled(fields)
            features |= _logs(taps=filled["Z"] * filled["Y"] * filled["X"])
            features |= _logs(group_channels=extents[0], pixels=filled["Hi"] * filled["Wi"])
        if self.own_tiles:
            least = self._least_costs(view)
        moving = moved * self.element_bytes / self._bytes_a_microsecond
        roofline = flops / (self._flops_a_cu * self.device.num_cus) + moving + 3
        return ProblemBlock(count, fields, view, features, least, np.log(roofline))

    def geometry(
        self, problems: ProblemBlock, kernels: KernelBlock, p: Any, k: Any
    ) -> Geometry | None:
        if problems.view is None or kernels.tiles is None:
            return None
        view = GemmView(*(extent[p] for extent in problems.view))
        return Geometry(view, kernels.tiles.take(k), self.device, self.element_bytes)

    def pairs(
        self, problems: ProblemBlock, kernels: KernelBlock, p: np.ndarray, k: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """One row for each problem p[i] with kernel k[i], and an analytic guess at its log time."""
        joint, prior = self._joint(problems, kernels, p, k), problems.prior[p]
        if joint:
            prior = np.where(np.isnan(joint["total_cost"]), prior, joint["total_cost"] * np.log(2))
        return np.hstack([problems.matrix[p], kernels.matrix[k], _matrix(joint, len(p))]), prior

    def names(self, problems: ProblemBlock, kernels: KernelBlock) -> list[str]:
        first = np.zeros(1, int)
        return [
            *problems.features,
            *kernels.features,
            *self._joint(problems, kernels, first, first),
        ]

    def _joint(
        self, problems: ProblemBlock, kernels: KernelBlock, p: np.ndarray, k: np.ndarray
    ) -> dict[str, Any]:
        g = self.geometry(problems, kernels, p, k)
        if g is None or problems.least_costs is None:
            return {}
        useful_m, useful_n, useful_k = g.useful
        features = _logs(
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
        features |= _logs(
            **{f"fill_if_{n}_resident": g.rounds / (n * np.ceil(g.rounds / n)) for n in (2, 3, 4)}
        )
        if self.op is CONV and self.key.variant != "bwd_weight":
            # Some kernels loop over the filter's taps, and pad the channels of each.
            channels = np.exp2(problems.features["group_channels"])[p].round()
            turns = np.ceil(channels / g.tile.k)
            features |= _logs(useful_channels=channels / (turns * g.tile.k), channel_steps=turns)
        for (name, cost), least in zip(self.costs(g).items(), problems.least_costs, strict=True):
            features[f"{name}_cost"] = np.log2(cost)
            features[f"{name}_cost_over_least"] = np.log2(cost / least[p])
        return features

    def costs(self, g: Geometry) -> dict[str, Any]:
        """Crude times in microseconds, one for each thing that may bound a kernel."""
        tile, turns = g.tile, g.rounds * g.steps
        compute = turns * (tile.m * tile.n * tile.k * 2 / self._flops_a_cu)
        loads = turns * g.step_bytes / 1e5
        traffic = g.workgroups * g.steps * g.step_bytes / (2 * self._bytes_a_microsecond)
        latency = g.resident_rounds * (g.steps * 0.5 / tile.stages + 2)
        return {
            "compute": compute,
            "load": loads,
            "traffic": traffic,
            "latency": latency,
            "bound": np.maximum(np.maximum(compute, loads), np.maximum(traffic, latency)),
            "total": compute + loads + latency + 3,
        }

    def _least_costs(self, view: GemmView) -> np.ndarray:
        least, step = [], max(1, _GRID_CELLS // len(self.own_tiles))
        for start in range(0, len(view.m), step):
            part = GemmView(*(extent[start : start + step, None] for extent in view))
            costs = self.costs(Geometry(part, self._own_tiles, self.device, self.element_bytes))
            least.append(np.min(list(costs.values()), axis=2))
        return np.hstack(least)

    @cached_property
    def _flops_a_cu(self) -> float:
        """In a microsecond. Where the peak is not known, a typical one will do."""
        device = self.device
        typical = 0.1 if device.is_host else 2.0 * device.num_cus
        return (device.peak(self.key.dtype) or typical) * 1e6 / device.num_cus

    @cached_property
    def _bytes_a_microsecond(self) -> float:
        return (self.device.memory_gb_s or (20 if self.device.is_host else 1000)) * 1e3

    @cached_property
    def _own_tiles(self) -> Tiles:
        return Tiles(*np.array(self.own_tiles).T.copy())

    @cached_property
    def element_bytes(self) -> float:
        return element_bytes(self.key.dtype) or 2.0


def _tiles(parameters: Columns) -> Tiles | None:
    numbers = {name: values for name, values in parameters.items() if values.dtype != object}
    return tiles_of(numbers, parameters.get("pipeline"))


def _independent(parameters: Columns) -> dict[str, np.ndarray]:
    """Without second names for one thing, and without pad flags that the fix-up may have set."""
    repeats: Sequence[str] = CK_ALIASES if "ndim_spatial" in parameters else ()
    return {
        name: values
        for name, values in parameters.items()
        if name not in repeats and f"built_{name}" not in parameters
    }


def _logs(**values: Any) -> dict[str, Any]:
    return {name: np.log2(value) for name, value in values.items()}


def _matrix(features: dict[str, Any], rows: int) -> np.ndarray:
    matrix = np.empty((rows, len(features)), np.float32)
    for place, values in enumerate(features.values()):
        matrix[:, place] = values
    return matrix
