"""Where CK's example_kernel_builder.py, which builds declarations, departs from what they say."""

from collections.abc import Iterator, Mapping
from typing import Any

from kernel_pipeline.kernel_sets.kernel_set import Product, triple

# The script has these built in, whatever the arch.
_WAVES = ((1, 4, 1), (2, 2, 1), (4, 1, 1))
_MOST_WARP_TILES = 16


def builder_changes(product: Product, kernel: Mapping[str, Any]) -> Iterator[str]:
    """Yield each thing that the script does to this kernel's declaration."""
    if product.is_conv:
        yield "reads a convolution's tile as (G, M, N), not as (M, N, K)"
        return
    if triple(kernel, "warp") not in _WAVES:
        yield "replaces every wave layout but 1x4x1, 2x2x1 and 4x1x1"
    rows, columns = (kernel[f"tile_{x}"] // max(kernel[f"warp_tile_{x}"], 1) for x in "mn")
    if rows * columns > _MOST_WARP_TILES:
        yield f"rewrites the warp tile where a tile holds more than {_MOST_WARP_TILES} of them"
    if kernel["scheduler"] == "interwave" and kernel["pipeline"] in ("compv3", "compv4"):
        yield "turns interwave into intrawave for compv3 and compv4"
    if kernel["dtype_a"] != kernel["dtype_b"]:
        yield "reads only the type of A"
    if product.variant == "preshuffle":
        yield "does not read preshuffle"
