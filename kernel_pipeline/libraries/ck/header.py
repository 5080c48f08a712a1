"""The names by which a header finds its kernels in Composable Kernel's registries."""

from collections.abc import Sequence

from kernel_pipeline.runtime.families.ck_conv import registered_names
from kernel_pipeline.runtime.families.ck_gemm import dispatcher_name, parse_gemm
from kernel_pipeline.runtime.ops import CONV, GEMM
from kernel_pipeline.runtime.ops.base import Op


def spellings(op: Op, names: Sequence[str]) -> list[tuple[int, str]]:
    """Pairs each kernel's position with each name that it may be registered under.

    There are none unless every name is that of a CK GEMM or convolution. A name with a Stream-K
    budget stays whole, and so matches nothing: the dispatcher would launch it with another.
    """
    if op is GEMM:
        others = [[dispatcher_name(name)] if parse_gemm(name) else [] for name in names]
    else:
        others = [registered_names(name) if op is CONV else [] for name in names]
    if not all(others):
        return []
    return [
        (place, spelling)
        for place, name in enumerate(names)
        for spelling in dict.fromkeys([name, *others[place]])
    ]
