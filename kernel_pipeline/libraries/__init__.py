"""One folder for each GPU library: all that we know of its files and tools.

To add a library, add its folder and a row to `LIBRARIES`. A folder's modules are imported only
when they are used.
"""

from importlib import import_module
from types import ModuleType
from typing import Literal, NamedTuple

Part = Literal["timings", "workload"]


class Library(NamedTuple):
    parts: tuple[Part, ...] = ()
    """The modules of its folder that read benchmark files and workloads."""


# Readers are tried in this order.
LIBRARIES = {
    "triton": Library(("timings",)),
    "ck": Library(("timings",)),
    "rocmlir": Library(("timings", "workload")),
    "miopen": Library(("timings", "workload")),
    "aiter": Library(("timings",)),
    "hipblaslt": Library(("timings", "workload")),
    "cutlass": Library(("timings",)),
    "pytorch": Library(("workload",)),
    "vllm": Library(),
}


def modules_for(part: Part) -> list[ModuleType]:
    """Imports that module of each library which has one."""
    names = (name for name, library in LIBRARIES.items() if part in library.parts)
    return [import_module(f"{__name__}.{name}.{part}") for name in names]
