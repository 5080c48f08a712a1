"""The part of a header that finds its kernels in Composable Kernel's registries."""

from collections.abc import Sequence
from pathlib import Path

from kernel_pipeline.exporting.cpp.header import HeaderAdapter
from kernel_pipeline.runtime.names.ck.tile import dispatcher_name, parse_gemm, registered_names
from kernel_pipeline.runtime.ops import CONV, GEMM, Op


def header_adapter(family: str, op: Op, names: Sequence[str]) -> HeaderAdapter | None:
    """Returns `heuristic_for`, if the header's kernels are CK's."""
    if family != "ck" or not (registered := spellings(op, names)):
        return None
    return HeaderAdapter(Path(__file__).with_suffix(".hpp.j2"), {"spellings": registered}, ["map"])


def spellings(op: Op, names: Sequence[str]) -> list[tuple[int, str]]:
    """Pairs each kernel's position with each name that it may be registered under.

    There are none unless every name is that of a CK GEMM or convolution. A name with a Stream-K
    budget keeps it, and so matches nothing: the dispatcher would launch it with another.
    """
    if op is GEMM:
        aliases = [[dispatcher_name(name)] if parse_gemm(name) else [] for name in names]
    else:
        aliases = [registered_names(name) if op is CONV else [] for name in names]
    if not all(aliases):
        return []
    return [
        (place, spelling)
        for place, name in enumerate(names)
        for spelling in dict.fromkeys([name, *aliases[place]])
    ]
