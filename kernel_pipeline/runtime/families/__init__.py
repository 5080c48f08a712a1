"""What a pick needs to know of each family of kernels. A new family is one file and one row."""

from collections.abc import Collection

from .aiter import Aiter
from .aiter_needs import AiterKernels
from .base import Family
from .builtin import Builtin
from .ck import ComposableKernel
from .ck_instances import CkInstances
from .ck_profiler import CkProfiler
from .cutlass import Cutlass
from .library import Library
from .miopen import MiopenSolvers
from .requirements import Requirements
from .rocmlir import RocMlir
from .tensile import HipBlasLt, HipBlasLtSolutions, Tensile

# A name is tried against each grammar in this order.
FAMILIES: dict[str, Family] = {
    "ck": ComposableKernel(),
    **dict.fromkeys(("triton", "cpu"), Builtin()),
    "rocmlir": RocMlir(),
}
LIBRARIES: dict[str, Library] = {
    each.name: each for each in (Aiter(), CkProfiler(), Cutlass(), HipBlasLt(), Tensile())
}
REQUIREMENTS: tuple[Requirements, ...] = (
    AiterKernels(),
    CkInstances(),
    HipBlasLtSolutions(),
    MiopenSolvers(),
)
REQUIREMENT_NAMES = frozenset(name for each in REQUIREMENTS for name in each.parameter_names)
_UNKNOWN = Family()


def family_named(name: str) -> Family:
    """Gives the family of this name. Of a user's own, nothing is known."""
    return FAMILIES.get(name, _UNKNOWN)


def distinct_parameters(names: Collection[str]) -> list[str]:
    """Leaves out second names for one thing, what only rules read, and fixed-up pad flags."""
    aliases = {alias for family in FAMILIES.values() for alias in family.aliases(names)}
    aliases |= REQUIREMENT_NAMES
    return [name for name in names if name not in aliases and f"built_{name}" not in names]
