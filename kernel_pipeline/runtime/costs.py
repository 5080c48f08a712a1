"""Crude analytic times, in microseconds. A model learns its corrections to them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .device import DeviceProperties
from .geometry import Geometry


@dataclass(frozen=True)
class CostModel:
    flops_a_cu: float
    """In a microsecond, as are the next two."""
    memory_bytes: float
    load_bytes_a_cu: float
    cache_gain: float
    """How many times faster than from memory the tiles' traffic moves."""
    step_latency: float
    round_latency: float
    launch: float
    memory_passes: float = 0
    """How often the operands cross the memory bus, whatever the tiles are."""

    def roofline(self, device: DeviceProperties, flops: Any, moved_bytes: Any) -> Any:
        """Gives the time of a kernel that wastes nothing."""
        computing = flops / (self.flops_a_cu * device.num_cus)
        return computing + moved_bytes / self.memory_bytes + self.launch

    def costs(self, g: Geometry) -> dict[str, Any]:
        """Gives one time for each thing that may bound a tiled kernel."""
        tile = g.tile
        turns = g.rounds * g.steps
        compute = turns * (tile.m * tile.n * tile.k * 2 / self.flops_a_cu)
        loads = turns * g.step_bytes / self.load_bytes_a_cu
        traffic = g.workgroups * g.steps * g.step_bytes / (self.cache_gain * self.memory_bytes)
        waiting = g.steps * self.step_latency / tile.stages + self.round_latency
        latency = g.resident_rounds * waiting
        total = compute + loads + latency + self.launch
        if self.memory_passes:
            batch, m, n, k = g.view
            moved = batch * ((m + n) * k + m * n) * g.element_bytes
            total = total + self.memory_passes * moved / self.memory_bytes
        return {
            "compute": compute,
            "load": loads,
            "traffic": traffic,
            "latency": latency,
            "bound": np.maximum(np.maximum(compute, loads), np.maximum(traffic, latency)),
            "total": total,
        }
