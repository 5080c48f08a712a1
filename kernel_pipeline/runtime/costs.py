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
        return {
            "compute": compute,
            "load": loads,
            "traffic": traffic,
            "latency": latency,
            "bound": np.maximum(np.maximum(compute, loads), np.maximum(traffic, latency)),
            "total": compute + loads + latency + self.launch,
        }
