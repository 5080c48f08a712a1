"""How a kernel's tiles cover a problem and fill a device, and what that costs.

All arrays broadcast.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .cache import cached_property
from .expressions import parsed
from .model_key import DeviceProperties
from .ops import GemmView

_REGISTER_BYTES = {32: 256 * 1024, 64: 512 * 1024}  # a CU's register file, by wave size
_TILE_SPELLINGS = ("tile_{}", "block_{}", "block_size_{}", "tile_{}0", "b{}", "{}_per_block")
SPLITS = ("split_k_factor", "split_k", "splitk", "ksplit")
_DOUBLE_BUFFERED = ("compv4", "compv6", "comp_async", "preshufflev1", "preshufflev2")
AXES = GemmView._fields
TILES = ("tile_m", "tile_n", "tile_k")
_LARGEST_EXTENT = 2.0**40


class Tiles(NamedTuple):
    m: Any
    n: Any
    k: Any
    waves: Any
    stages: Any
    split: Any

    def take(self, index: Any) -> "Tiles":
        return Tiles(*(values[index] for values in self))


def tile_parameters(names: Collection[str]) -> list[str | None]:
    """Finds the parameters that give the tile's m, n and k, under any of their usual names."""
    lower = {name.lower(): name for name in names}
    spellings = ([form.format(axis) for form in _TILE_SPELLINGS] for axis in "mnk")
    return [next((lower[name] for name in forms if name in lower), None) for forms in spellings]


def tiles_of(parameters: Mapping[str, np.ndarray]) -> Tiles | None:
    """Finds the tile geometry in columns of kernel parameters. None if they name no tile."""
    m, n, _ = tile_parameters([name for name, v in parameters.items() if v.dtype != object])
    return usual_tiles(parameters, len(parameters[m])) if m and n else None


def usual_tiles(parameters: Mapping[str, np.ndarray], count: int) -> Tiles:
    """Reads the tiles of `count` kernels from parameters of the usual names, with defaults."""
    lower = {name.lower(): v for name, v in parameters.items() if v.dtype != object}

    def first(*names: str) -> Any:
        return next((lower[name] for name in names if name in lower), None)

    def known(values: Any, default: Any) -> np.ndarray:
        values = np.full(count, np.nan) if values is None else values
        return np.where(values > 0, values, default)

    m, n, k = (lower[name] if name else None for name in tile_parameters(lower))
    layout = [
        known(first(f"warp_{axis}", f"wave_{axis}"), np.nan if axis != "k" else 1) for axis in "mnk"
    ]
    waves = known(first("num_warps", "num_waves", "waves"), known(np.prod(layout, axis=0), 4))
    doubled = known(first("has_dsb"), 0) > 0
    if "pipeline" in parameters:
        doubled |= np.isin(parameters["pipeline"], _DOUBLE_BUFFERED)
    stages = known(first("num_stages", "stages"), np.where(doubled, 2, 1))
    split = known(first(*SPLITS), 1)
    return Tiles(known(m, np.nan), known(n, np.nan), known(k, 32), waves, stages, split)


@dataclass(frozen=True)
class Footprint:
    """What tiles take of a device, on any problem."""

    tile: Tiles
    device: DeviceProperties
    element_bytes: float

    @cached_property
    def step_depth(self) -> Any:
        """The run of K that one turn of the loop covers, over all splits."""
        return self.tile.k * self.tile.split

    @cached_property
    def step_flops(self) -> Any:
        return self.tile.m * self.tile.n * self.tile.k * 2

    @cached_property
    def step_bytes(self) -> Any:
        return (self.tile.m + self.tile.n) * self.tile.k * self.element_bytes

    @cached_property
    def shared_bytes(self) -> Any:
        return self.step_bytes * self.tile.stages

    @cached_property
    def resident(self) -> Any:
        """Estimates how many workgroups one CU holds, by shared memory, waves and registers."""
        device = self.device
        tile = self.tile
        by_shared = (device.lds_capacity or 65536) / self.shared_bytes
        by_waves = (device.max_waves_per_cu or 32) / tile.waves
        registers = 4 * (tile.m * tile.n + 36 * tile.waves * device.wavefront_size)
        by_registers = _REGISTER_BYTES.get(device.wavefront_size, 0) / registers
        return np.maximum(np.floor(np.minimum(np.minimum(by_shared, by_waves), by_registers)), 1)


class Geometry:
    """Tiles laid over problems."""

    def __init__(self, view: GemmView, footprint: Footprint) -> None:
        self.view = view
        self.tile = tile = footprint.tile
        self.device = footprint.device
        self.element_bytes = footprint.element_bytes
        self.step_depth = footprint.step_depth
        self.step_flops = footprint.step_flops
        self.step_bytes = footprint.step_bytes
        self.shared_bytes = footprint.shared_bytes
        self.resident = footprint.resident
        self.tiles_m = np.ceil(view.m / tile.m)
        self.tiles_n = np.ceil(view.n / tile.n)
        self.steps = np.ceil(view.k / self.step_depth)
        """The turns of one workgroup's loop over K."""
        self.workgroups = self.tiles_m * self.tiles_n * (view.batch * tile.split)
        self.per_cu = self.workgroups / self.device.num_cus
        self.rounds = np.ceil(self.per_cu)
        """The workgroups that the busiest CU runs."""
        self.resident_rounds = np.ceil(self.per_cu / self.resident)

    @property
    def useful(self) -> tuple[Any, Any, Any]:
        """Returns, on each axis, the share of the tiles that is not padding."""
        view = self.view
        tile = self.tile
        return (
            view.m / (self.tiles_m * tile.m),
            view.n / (self.tiles_n * tile.n),
            view.k / (self.steps * self.step_depth),
        )


@dataclass(frozen=True)
class Tiling:
    """How the kernels of any op tile its work, expressed as a batched GEMM."""

    expressions: dict[str, str]
    """An expression for each of AXES and TILES, over problem fields and kernel parameters."""
    typical: dict[str, float]
    """A usual value of each name in them, for a problem or a kernel that is looked at alone."""
    is_inferred: bool = False
    """Whether it was fitted to the timings, and so need not be the kernel's real tiling."""

    def view(self, values: Mapping[str, Any]) -> GemmView:
        return GemmView(*(self._extent(axis, values) for axis in AXES))

    def tiles(self, values: Mapping[str, Any], usual: Tiles) -> Tiles:
        """Returns `usual` with its tile sizes replaced by this tiling's."""
        m, n, k = (self._extent(tile, values) + 0 * usual.waves for tile in TILES)
        return usual._replace(m=m, n=n, k=k)

    def __str__(self) -> str:
        """Formats the tiling as a sidecar's `as_gemm`."""
        entries = (f"{part}: {text}" for part, text in self.expressions.items() if text != "1")
        return "{" + ", ".join(entries) + "}"

    def _extent(self, part: str, values: Mapping[str, Any]) -> Any:
        # An extent is at least 1, also where a formula gives 0 or nothing at all.
        return np.minimum(
            np.fmax(parsed(self.expressions[part])({**self.typical, **values}), 1), _LARGEST_EXTENT
        )


@dataclass(frozen=True)
class CostModel:
    """Crude analytic times, in microseconds. A model learns its corrections to them.

    Rates are per microsecond.
    """

    flops_per_cu: float
    memory_bytes: float
    load_bytes_per_cu: float
    cache_gain: float
    """How many times faster than from memory the tiles' traffic moves."""
    step_latency: float
    round_latency: float
    launch: float
    memory_passes: float = 0
    """How often the operands cross the memory bus, whatever the tiles are."""

    def roofline(self, device: DeviceProperties, flops: Any, moved_bytes: Any) -> Any:
        """Returns the time of a kernel that wastes nothing."""
        computing = flops / (self.flops_per_cu * device.num_cus)
        return computing + moved_bytes / self.memory_bytes + self.launch

    def costs(self, geometry: Geometry) -> dict[str, Any]:
        """Returns one time for each thing that may bound a tiled kernel."""
        tile = geometry.tile
        turns = geometry.rounds * geometry.steps
        compute = turns * (geometry.step_flops / self.flops_per_cu)
        loads = turns * geometry.step_bytes / self.load_bytes_per_cu
        traffic = (
            geometry.workgroups
            * geometry.steps
            * geometry.step_bytes
            / (self.cache_gain * self.memory_bytes)
        )
        waiting = geometry.steps * self.step_latency / tile.stages + self.round_latency
        latency = geometry.resident_rounds * waiting
        total = compute + loads + latency + self.launch
        if self.memory_passes:
            batch, m, n, k = geometry.view
            moved = batch * ((m + n) * k + m * n) * geometry.element_bytes
            total = total + self.memory_passes * moved / self.memory_bytes
        return {
            "compute": compute,
            "load": loads,
            "traffic": traffic,
            "latency": latency,
            "bound": np.maximum(np.maximum(compute, loads), np.maximum(traffic, latency)),
            "total": total,
        }
