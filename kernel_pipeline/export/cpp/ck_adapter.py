"""The names by which a header finds its kernels in Composable Kernel's registries."""

from collections.abc import Sequence
from dataclasses import dataclass

from kernel_pipeline.runtime.families.ck_conv import registered_names
from kernel_pipeline.runtime.families.ck_gemm import dispatcher_name, registry_key
from kernel_pipeline.runtime.ops import CONV, GEMM
from kernel_pipeline.runtime.ops.base import Op


@dataclass(frozen=True)
class Adapter:
    spellings: list[tuple[int, str]]
    """A kernel's position, and a name that it may be registered under."""
    registry_keys: list[str]
    """For GEMM alone."""


def ck_adapter(op: Op, names: Sequence[str]) -> Adapter | None:
    """Gives the adapter's tables, or None unless every name is that of a CK GEMM or convolution."""
    if op is GEMM:
        keys = [key for name in names if (key := registry_key(name))]
        if len(keys) == len(names):
            return Adapter(_spellings(names, [[dispatcher_name(name)] for name in names]), keys)
    if op is CONV:
        registered = [registered_names(name) for name in names]
        if all(registered):
            return Adapter(_spellings(names, registered), [])
    return None


def _spellings(names: Sequence[str], others: Sequence[list[str]]) -> list[tuple[int, str]]:
    return [
        (place, spelling)
        for place, name in enumerate(names)
        for spelling in dict.fromkeys([name, *others[place]])
    ]
