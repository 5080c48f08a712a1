"""How the kernels of any op tile its work, told as a batched GEMM."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .expressions import parsed
from .geometry import Tiles
from .ops.base import GemmView

AXES = GemmView._fields
TILES = ("tile_m", "tile_n", "tile_k")
_LARGEST = 2.0**40


@dataclass(frozen=True)
class Tiling:
    expressions: dict[str, str]
    """One for each of AXES and TILES, over problem fields and kernel parameters."""
    typical: dict[str, float]
    """A usual value of each name in them, for a problem or a kernel that is looked at alone."""
    is_inferred: bool = False
    """It was found from the timings, so it explains them but need not be the kernel's own."""

    def view(self, values: Mapping[str, Any]) -> GemmView:
        return GemmView(*(self._extent(axis, values) for axis in AXES))

    def tiles(self, values: Mapping[str, Any], usual: Tiles) -> Tiles:
        """Gives `usual` with these tile sizes in place of its own."""
        m, n, k = (self._extent(tile, values) + 0 * usual.waves for tile in TILES)
        return usual._replace(m=m, n=n, k=k)

    def __str__(self) -> str:
        """Spells it as a sidecar's `as_gemm`."""
        told = (f"{part}: {text}" for part, text in self.expressions.items() if text != "1")
        return "{" + ", ".join(told) + "}"

    def _extent(self, part: str, values: Mapping[str, Any]) -> Any:
        # An extent is at least 1, also where a formula gives 0 or nothing at all.
        return np.minimum(
            np.fmax(parsed(self.expressions[part])({**self.typical, **values}), 1), _LARGEST
        )
