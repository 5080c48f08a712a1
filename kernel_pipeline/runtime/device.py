"""What a model knows of its device."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DeviceProperties:
    name: str
    arch: str
    is_host: bool
    num_cus: int
    wavefront_size: int
    lds_capacity: int | None
    max_waves_per_cu: int | None
    memory_gb_s: int | None
    peak_tflops: float | None
    """For the model's dtype."""
