"""Turns kernel benchmarks into a kernel selector, and checks its picks on hardware."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kernel_pipeline.runtime.errors import NothingFits, PipelineError

if TYPE_CHECKING:
    from kernel_pipeline.api import (
        Evaluation,
        Selector,
        autotune,
        evaluate,
        patch_triton,
        read,
        train,
    )
    from kernel_pipeline.runtime.selector import Pick

__all__ = [
    "Evaluation",
    "NothingFits",
    "Pick",
    "PipelineError",
    "Selector",
    "autotune",
    "evaluate",
    "patch_triton",
    "read",
    "train",
]
_HOMES = {"Pick": "runtime.selector"} | dict.fromkeys(
    ("Evaluation", "Selector", "autotune", "evaluate", "patch_triton", "read", "train"), "api"
)


def __getattr__(name: str) -> Any:
    # Lazy, so that the measuring worker and --help load no model code.
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
