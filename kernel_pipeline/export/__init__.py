"""The export formats. A new one is one writer and one row.

A writer takes an `Exporter`, and gives an `Export`. It is imported only when it is used,
so that `--help` can list the formats at no cost.
"""

from typing import NamedTuple


class Format(NamedTuple):
    writer: str
    """As MODULE:FUNCTION within this package."""
    about: str
    takes: tuple[str, ...] = ()
    """Which of `top`, `within` and `problems` it reads. With `problems`, it needs them."""
    is_text: bool = True
    ships: bool = True
    """It ends up in a product, so a version that failed on hardware is refused."""


_FEW = ("top", "within")
FORMATS = {
    "cpp": Format("cpp.writer:header", "a header that selects"),
    "python": Format("package:package", "a package that needs only numpy", is_text=False),
    "model": Format("package:model_file", "one file for Selector.from_file", is_text=False),
    "tile-engine": Format(
        "kernel_sets:tile_engine",
        "the few kernels worth compiling, for CK to build",
        _FEW,
        is_text=False,
    ),
    "decl": Format("kernel_sets:declarations", "the same as CK declarations", _FEW),
    "kernel-set": Format(
        "kernel_sets:kernel_set",
        "the same in this product's own form, which CK does not read",
        _FEW,
    ),
    "pairs": Format("pairs:pairs", "for CK's GEMM driver", ("top", "problems"), ships=False),
}
USUAL_SHARE = 0.95
USUAL_NAMESPACE = "kernel_selector"
