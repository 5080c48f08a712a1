"""What a model is for: its key, and its device's properties.

Measurements with different keys never share an oracle.
"""

import re
from dataclasses import dataclass

from .values import digest

KEY_COLUMNS = ("op_type", "variant", "dtype", "layout", "device", "family")
KEY_PARTS = ("op_type", "variant", "dtype", "layout", "family")
"""The parts that a kernel's name may give."""


@dataclass(frozen=True, kw_only=True)
class ModelKey:
    op_type: str
    variant: str | None = None
    dtype: str | None = None
    layout: str | None = None
    device: str
    family: str

    def __str__(self) -> str:
        """Spells the key so that it is safe as a file name and a partition key."""
        return ".".join(map(safe_name, self.parts().values()))

    def is_related_to(self, other: "ModelKey | None") -> bool:
        """Returns whether one model may start from the other."""
        return other is not None and (self.op_type, self.family) == (other.op_type, other.family)

    def parts(self) -> dict[str, str]:
        """Returns the parts that are set, by name."""
        return {name: part for name in KEY_COLUMNS if (part := getattr(self, name))}


def safe_name(text: str, length: int = 40) -> str:
    """Makes a file name of a user's text."""
    safe = re.sub(r"[^A-Za-z0-9_-]+", "-", text).strip("-")
    if safe == text and len(text) <= length:
        return text
    # The digest keeps two texts apart that would otherwise get one name.
    return f"{safe[: length - 7]}-{digest(text)[:6]}".lstrip("-")


@dataclass(frozen=True)
class DeviceProperties:
    """What a model stores of its device."""

    name: str
    arch: str
    is_host: bool
    num_cus: int
    wavefront_size: int
    lds_capacity: int | None
    max_waves_per_cu: int | None
    memory_gb_s: int | None
    peak_tflops: float | None
    """Peak speed for the model's dtype."""
